import pytest

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.stereo_tracks import read_stereo_tracks
from ros2_gbp_slam.geometry.camera import Camera

FILES = {
    "VO_calibration.txt": "700 710 0 600 180 0.5",
    "VO_camera_poses_large.txt": "".join(
        f"{i} 1 0 0 0 0 1 0 0 0 0 1 {i} 0 0 0 1\n" for i in (7, 3, 5)
    ),
    "VO_stereo_factors_large.txt": "3 9 10 8 20 1 2 3\n7 9 11 9 21 1 2 2\n3 4 30 25 40 4 5 6\n",
}


def write(folder, old="", new=""):
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    return folder


def test_events_come_in_the_order_of_ids(tmp_path):
    recording = read_stereo_tracks(write(tmp_path))
    camera, first, seen, blind, last, seen_last = recording.events
    assert camera == Camera(700, 710, 600, 180, 0.5)
    assert [e.stamp // 10**8 for e in (first, seen, blind, last, seen_last)] == [13, 13, 15, 17, 17]
    assert last.pose.tolist() == [0, 0, 7, 0, 0, 0, 1]
    assert seen.ids.tolist() == [4, 9]
    assert seen.pixels.tolist() == [[30, 40], [10, 20]]
    assert seen.right_u.tolist() == [25, 8]
    assert seen.points.tolist() == [[4, 5, 6], [1, 2, 3]]
    assert (recording.keyframe_count, recording.ground_truth) == (3, None)


def test_line_k_of_a_kitti_ground_truth_is_keyframe_k(tmp_path):
    lines = [f"1 0 0 {k} 0 1 0 0 0 0 1 0\n" for k in range(8)]
    (tmp_path / "GroundTruth.TXT").write_text("".join(lines))
    recording = read_stereo_tracks(write(tmp_path))
    stamps, poses = recording.ground_truth
    assert poses[stamps == recording.events[1].stamp, 0].tolist() == [3]


def test_one_of_several_data_sets_is_picked_by_its_factors_file(tmp_path):
    write(tmp_path)
    (tmp_path / "VO_calibration00.txt").write_text("1 1 0 1 1 1")
    (tmp_path / "VO_stereo_factors00.txt").write_text("3 9 10 8 20 1 2 3")
    with pytest.raises(InputError, match="several data sets"):
        read_stereo_tracks(tmp_path)
    assert read_stereo_tracks(tmp_path / "VO_stereo_factors_large.txt").events[0].fx == 700
    assert read_stereo_tracks(tmp_path / "VO_stereo_factors00.txt").events[0].fx == 1


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(tmp_path, name):
    (write(tmp_path) / name).unlink()
    with pytest.raises(InputError, match=name[3:12]):
        read_stereo_tracks(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("180 0.5", "180", "calibration.txt, line 1: found 5 values"),
        ("180 0.5", "180 -0.5", "line 1: .*swapped"),
        ("710 0", "710 2", "no skew"),
        ("7 9 11", "8 9 11", "factors_large.txt, line 2: .*lacks this keyframe"),
        ("3 4 30", "3 9 30", "line 3: an earlier line has the same"),
        ("3 4 30", "3 4294967296 30", "line 3: the landmark id"),
        ("3 4 30", "3 4 3e9", "line 3: a pixel or a position"),
    ],
)
def test_faults_are_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_stereo_tracks(write(tmp_path, old, new))
