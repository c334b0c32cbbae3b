import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from ros2_gbp_slam.cli import run_view
from ros2_gbp_slam.formats.bag import write_bag
from ros2_gbp_slam.formats.trajectory import read_trajectory, write_trajectory
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.events import Keyframe, Loop, Observations
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.drive import simulate_drive


@pytest.fixture
def tracks(tmp_path):
    """A folder of stereo tracks, whose name would be a broken formula in a plot."""
    drive = simulate_drive(25, laps=0.2, pixel_noise=0.3, odometry_noise=(0.1, 0.01))
    camera, *events = drive.events
    poses = [se3.to_matrix(event.pose).ravel() for event in events if isinstance(event, Keyframe)]
    factors = []
    for k, seen in enumerate(event for event in events if isinstance(event, Observations)):
        u, v = seen.pixels.T
        points = camera.unproject(seen.pixels, camera.fx * camera.baseline / (u - seen.right_u))
        factors += np.c_[np.full(len(u), k), seen.ids, u, seen.right_u, v, points].tolist()
    folder = tmp_path / "tracks $\\x$"
    folder.mkdir()
    calibration = [camera.fx, camera.fy, 0, camera.cx, camera.cy, camera.baseline]
    np.savetxt(folder / "VO_calibration.txt", [calibration])
    np.savetxt(folder / "VO_camera_poses.txt", np.c_[np.arange(25), poses])
    np.savetxt(folder / "VO_stereo_factors.txt", factors)
    write_trajectory(folder / "groundtruth.txt", drive.ground_truth)
    return folder


def report_of(folder):
    return json.loads(Path(folder, "report.json").read_text())


def test_run_writes_five_files_and_improves_on_the_odometry(gbp_slam, tracks):
    status, out, _ = gbp_slam("run", tracks, "--output", "out")
    report, truth = report_of("out"), read_trajectory(tracks / "groundtruth.txt")
    ate, odometry_ate = (
        measure_accuracy(read_trajectory(path), truth).ate
        for path in ("out/trajectory.tum", tracks / "VO_camera_poses.txt")
    )
    assert status == 0
    assert report["ate"] == pytest.approx(ate)
    assert ate < odometry_ate / 4
    assert f"{ate:.4f} m" in out
    assert len(report["keyframe_seconds"]) == report["keyframes"] == 25
    assert f"element vertex {report['landmarks']}\n".encode() in Path("out/map.ply").read_bytes()
    assert imread("out/summary.png")[..., :3].min() < 0.5
    assert len(list(Path("out").iterdir())) == 5


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_a_converted_bag_gives_the_same_result(gbp_slam, tracks, storage):
    assert gbp_slam("convert", tracks, "bag", "--storage", storage).status == 0
    direct, bagged = (
        json.loads(gbp_slam("run", source, "-o", "out", "--json").out) for source in (tracks, "bag")
    )
    assert bagged["ate"] == pytest.approx(direct["ate"], abs=1e-3)
    assert bagged["observations"] == direct["observations"]
    assert "already exists" in gbp_slam("convert", tracks, "bag").error


def test_a_run_with_a_loop_repeats_exactly_and_a_bad_message_changes_nothing(gbp_slam):
    drive = simulate_drive(66)
    loop = next(event for event in drive.events if isinstance(event, Loop))
    write_bag("clean", drive)
    write_bag("dirty", replace(drive, events=[*drive.events, replace(loop, from_stamp=5)]))
    assert "warning" not in gbp_slam("run", "clean", "-o", "a").err
    assert "0.000000005" in gbp_slam("run", "dirty", "-o", "b").err
    (cause,) = report_of("b")["rejected_messages"]
    assert "0.000000005" in cause
    assert report_of("b")["loops"] == [["1.000000000", "7.000000000"]]
    for name in "trajectory.tum", "map.ply":
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()


def test_settings_reach_the_solver(gbp_slam, tracks):
    gbp_slam("run", tracks, "-o", "a")
    gbp_slam("run", tracks, "-o", "b", "--set", "huber=0.1", "--set", "iterations:=2")
    assert report_of("b")["settings"] == report_of("a")["settings"] | {
        "huber": 0.1,
        "iterations": 2,
    }
    assert report_of("b")["ate"] != report_of("a")["ate"]
    gbp_slam("run", tracks, "-o", "c", "--solver", "cgnr")
    assert report_of("c")["settings"]["solver"] == "cgnr"
    assert report_of("c")["ate"] == pytest.approx(report_of("a")["ate"], abs=0.005)


def test_ground_truth_from_another_time_costs_only_the_ate(gbp_slam, tracks):
    Path("truth.tum").write_text("1000 0 0 0 0 0 0 1")
    status, _, err = gbp_slam("run", tracks, "-o", "out", "--ground-truth", "truth.tum")
    assert (status, report_of("out")["ate"]) == (0, None)
    assert "no ATE" in err


def test_a_late_failure_leaves_the_earlier_results(gbp_slam, tracks, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    earlier = Path("out/trajectory.tum")
    earlier.parent.mkdir()
    earlier.write_text("1 0 0 0 0 0 0 1")
    assert "also an input" in gbp_slam("run", tracks, "-o", "out", "--ground-truth", earlier).error
    monkeypatch.setattr(run_view, "draw_run", fill_the_disk)
    assert "No space left" in gbp_slam("run", tracks, "-o", "out").error
    assert list(earlier.parent.iterdir()) == [earlier]
    assert earlier.read_text() == "1 0 0 0 0 0 0 1"
