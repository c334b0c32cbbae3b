"""`VisualSlam` in a map that it has loaded."""

from dataclasses import replace

import numpy as np
import pytest

from ros2_gbp_slam import InputError, VisualSlam, read_map, write_map
from ros2_gbp_slam.frontend.aids import Aids
from ros2_gbp_slam.frontend.tracked import State
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import corridors


def loaded(sequence, path, localising=True):
    slam = VisualSlam(sequence.rig, saved=read_map(path))
    slam.localising = localising
    return slam


def truth(sequence, index):
    """The map's frame is that of the first camera."""
    return se3.between(sequence.ground_truth.poses[0], sequence.ground_truth.poses[index])


def distances(poses, sequence, index):
    return np.linalg.norm((poses - truth(sequence, index))[..., :3], axis=-1)


def dark(frame):
    return replace(frame, image=0 * frame.image)


def test_save_load_save_gives_the_same_bytes(half_mapped, laps, tmp_path):
    write_map(tmp_path / "again.gbp", loaded(laps, half_mapped).save())
    assert (tmp_path / "again.gbp").read_bytes() == half_mapped.read_bytes()


def test_an_empty_map_can_be_saved_and_continued(laps, tmp_path):
    write_map(tmp_path / "map.gbp", VisualSlam(laps.rig).save())
    assert loaded(laps, tmp_path / "map.gbp", False).track(laps.frames[0]).is_keyframe


def test_a_copy_is_of_its_own_moment(laps, tmp_path):
    slam = VisualSlam(laps.rig)
    for frame in laps.frames[:20]:
        slam.track(frame)
    write_map(tmp_path / "now.gbp", slam.save())
    saved, ids = slam.save(), slam.slam.snapshot().landmark_ids
    for frame in laps.frames[20:50]:
        slam.track(frame)
    assert not np.isin(ids, slam.slam.snapshot().landmark_ids).all()  # some rows were freed
    write_map(tmp_path / "later.gbp", saved)
    assert (tmp_path / "later.gbp").read_bytes() == (tmp_path / "now.gbp").read_bytes()


@pytest.mark.parametrize("start", [120, 143, 165])
def test_it_finds_itself_anywhere_and_leaves_the_map_alone(half_mapped, laps, start):
    slam = loaded(laps, half_mapped)
    for index in range(start, start + 12):
        tracked = slam.track(laps.frames[index])
        assert tracked.state is State.TRACKING and not tracked.is_keyframe
        assert distances(tracked.map_T_camera, laps, index) < 0.03
    slam.finish()
    assert distances(slam.trajectory()[1], laps, slice(start, start + 12)).max() < 0.03
    before, after = read_map(half_mapped).tables, slam.save().tables
    assert all(np.array_equal(before[name], after[name]) for name in ("keyframes", "landmarks"))


def test_no_pose_is_assumed_in_a_place_that_is_not_mapped(half_mapped, laps):
    slam = loaded(laps, half_mapped)
    results = [slam.track(frame) for frame in laps.frames[85:125]]
    assert all(each.state is State.UNLOCALISED and each.covariance is None for each in results[:15])
    assert results[-1].state is State.TRACKING
    assert slam.trajectory()[0][0] > results[14].stamp


def test_mapping_goes_on_from_known_space_even_with_older_stamps(half_mapped, laps, tmp_path):
    slam = loaded(laps, half_mapped, localising=False)
    old = slam.slam.snapshot()
    results = [slam.track(frame) for frame in laps.frames[40:90]]
    assert all(each.state is State.TRACKING for each in results)
    assert not any(each.is_keyframe for each in results[:15])
    slam.finish()
    assert distances(slam.trajectory()[1], laps, slice(40, 90)).max() < 0.05
    np.testing.assert_allclose(slam.slam.poses(old.stamps), old.poses, atol=0.01)
    write_map(tmp_path / "larger.gbp", slam.save())
    tracked = loaded(laps, tmp_path / "larger.gbp").track(laps.frames[205])
    assert distances(tracked.map_T_camera, laps, 205) < 0.05


def test_what_is_mapped_before_the_first_overlap_is_merged_at_it(half_mapped, laps):
    slam = loaded(laps, half_mapped, localising=False)
    results = [slam.track(frame) for frame in laps.frames[85:130]]
    assert all(each.state is State.UNLOCALISED for each in results[:15])
    assert results[10].map_T_camera[0] > 20 and results[-1].state is State.TRACKING
    slam.finish()
    assert slam.statistics()["components"] == 1
    assert distances(slam.trajectory()[1], laps, slice(88, 130)).max() < 0.05


def test_the_mode_can_change_at_any_frame(half_mapped, laps):
    slam = loaded(laps, half_mapped)
    for start, localising in (45, True), (60, False), (75, True):
        slam.localising = localising
        results = [slam.track(frame) for frame in laps.frames[start : start + 15]]
        assert any(each.is_keyframe for each in results) != localising
        assert distances(results[0].map_T_camera, laps, start) < 0.05


def test_a_hint_settles_which_of_two_identical_corridors_it_is(tmp_path):
    walk = film(corridors(alike=1.0, count=2), size=(320, 240), rate=5)
    slam = VisualSlam(walk.rig)
    for frame in walk.frames[:75]:
        slam.track(frame)
    write_map(tmp_path / "map.gbp", slam.save())
    for start in 8, 64:
        slam = loaded(walk, tmp_path / "map.gbp")
        assert slam.track(walk.frames[start]).state is State.UNLOCALISED
        slam.hint(se3.retract(truth(walk, start), np.array([0.5, 0, -0.8, 0, 0.4, 0])))
        tracked = slam.track(walk.frames[start + 1])
        assert tracked.state is State.TRACKING
        assert distances(tracked.map_T_camera, walk, start + 1) < 0.2


def test_in_the_dark_the_wheels_carry_a_hint_until_a_view_corrects_it(half_mapped, laps):
    slam = loaded(laps, half_mapped)
    slam.hint(truth(laps, 130) + np.array([0.4, 0, 0, 0, 0, 0, 0]))
    for index in range(130, 136):
        odometry = Aids(odometry=laps.ground_truth.poses[index])
        tracked = slam.track(dark(laps.frames[index]), odometry)
        assert distances(tracked.map_T_camera, laps, index) == pytest.approx(0.4, abs=0.01)
    assert tracked.state is State.COASTING and tracked.covariance[0, 0] > 0.4**2
    tracked = slam.track(laps.frames[136], Aids(odometry=laps.ground_truth.poses[136]))
    assert distances(tracked.map_T_camera, laps, 136) < 0.03 and tracked.covariance[0, 0] < 1e-3


def test_a_wrong_hint_fades(half_mapped, laps):
    slam = loaded(laps, half_mapped)
    slam.hint(truth(laps, 125) + np.array([2.5, 0, 0, 0, 0, 0, 0]))
    frame, second = laps.frames[125], 10**9
    states = [
        slam.track(replace(frame, stamp=frame.stamp + each * second)).state for each in range(5)
    ]
    assert states[:2] == [State.LOST] * 2 and states[-1] is State.TRACKING


def test_mapping_starts_at_a_hint_where_nothing_is_known(half_mapped, laps):
    slam = loaded(laps, half_mapped, localising=False)
    slam.hint(truth(laps, 85))
    results = [slam.track(frame) for frame in laps.frames[85:95]]
    assert results[-1].state is State.TRACKING
    assert distances(results[-1].map_T_camera, laps, 94) < 0.5


def test_a_part_that_never_met_the_map_is_not_trusted_after_the_next_load(half_mapped, laps):
    apart = loaded(laps, half_mapped, localising=False)
    assert {apart.track(frame).state for frame in laps.frames[85:95]} == {State.UNLOCALISED}
    slam = VisualSlam(laps.rig, saved=apart.save())
    results = [slam.track(frame) for frame in laps.frames[87:92]]
    assert results[-1].state is State.UNLOCALISED and slam.statistics()["relocalisations"]


def test_a_bad_hint_is_named(half_mapped, laps):
    with pytest.raises(InputError, match="no map yet"):
        VisualSlam(laps.rig).hint(se3.IDENTITY)
    with pytest.raises(InputError, match="hint holds NaN"):
        loaded(laps, half_mapped).hint(np.full(7, np.nan))
    with pytest.raises(InputError, match="must be positive"):
        loaded(laps, half_mapped).hint(se3.IDENTITY, metres=0)
