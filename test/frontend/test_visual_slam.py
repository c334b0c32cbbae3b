from dataclasses import replace

import numpy as np
import pytest

from ros2_gbp_slam import InputError
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.frontend.tracked import State
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.robot import film_robot
from ros2_gbp_slam.simulation.stages import corridors, ring, room
from ros2_gbp_slam.visual_slam import VisualSlam

SMALL, RATE = (320, 240), 15


def filmed(seconds, sensor="rgbd", **faults):
    return film(replace(room(), seconds=seconds), sensor, SMALL, rate=RATE, **faults)


def mapped(sequence):
    slam = VisualSlam(sequence.rig)
    for frame in sequence.frames:
        slam.track(frame)
    slam.finish()
    return slam


def ate(slam, sequence):
    return measure_accuracy(Trajectory(*slam.trajectory()), sequence.ground_truth).ate


def show(slam, sequence, indices, start):
    """These frames, as the next ones. Returns each one's state and distance from the truth."""
    truth, results = sequence.ground_truth.poses, []
    for number, index in enumerate(indices, start):
        stamp = int(sequence.stamps[0]) + number * 10**9 // RATE
        frame = replace(sequence.frames[index or 0], stamp=stamp)
        if index is None:
            frame = replace(frame, image=0 * frame.image, depth=0 * frame.depth)
        tracked = slam.track(frame)
        error = tracked.map_T_camera - se3.between(truth[0], truth[index or 0])
        results.append((tracked.state, np.linalg.norm(error[:3])))
    return results


@pytest.mark.parametrize(
    ("sensor", "faults"),
    [
        ("rgbd", {}),
        ("stereo", {}),
        ("rgbd", {"people": 2}),
        ("rgbd", {"distortion": True, "readout": 0.03}),
        ("stereo", {"distortion": True, "unrectified": True}),
    ],
    ids=str,
)
def test_every_frame_gets_an_accurate_pose(sensor, faults):
    sequence = filmed(4.0, sensor, **faults)
    slam = mapped(sequence)
    assert len(slam.trajectory()[0]) == sequence.frame_count
    assert ate(slam, sequence) < 0.02


@pytest.mark.parametrize("readout", [0.0, 0.03])
def test_the_readout_time_is_estimated(readout):
    estimate = mapped(filmed(8.0, readout=readout)).statistics()["readout"]
    assert estimate == pytest.approx(readout, abs=0.01)


@pytest.mark.parametrize(("gap", "back_at"), [([None] * 30, 70), ([], 10)], ids=["dark", "jump"])
def test_it_finds_itself_within_ten_frames_of_a_known_view(gap, back_at):
    sequence = filmed(6.0)
    slam = mapped(sequence)
    results = show(slam, sequence, [*gap, *range(back_at, back_at + 10)], sequence.frame_count)
    assert all(state is State.LOST for state, _ in results[: len(gap)])
    assert results[-1][0] is State.TRACKING and results[-1][1] < 0.05
    assert slam.statistics()["components"] == 1


def test_an_unknown_place_starts_a_component_that_merges_at_the_first_overlap():
    sequence = filmed(12.0)
    slam = VisualSlam(sequence.rig)
    show(slam, sequence, [*range(30), *range(150, 110, -1)], 0)
    assert slam.statistics()["components"] == 2
    results = show(slam, sequence, range(110, 0, -1), 70)
    assert slam.statistics()["components"] == 1 and results[-1][1] < 0.05


def test_a_lap_closes_its_loop_and_the_next_adds_little():
    sequence = film(room(laps=2.2), size=SMALL, rate=10)
    slam, sizes = VisualSlam(sequence.rig), []
    for frame in sequence.frames:
        slam.track(frame)
        sizes.append(len(slam.atlas.landmarks))
    assert slam.slam.snapshot().loops and ate(slam, sequence) < 0.03
    assert sizes[-1] < 1.15 * sizes[len(sizes) * 12 // 22]


def test_overconfident_wheels_do_not_keep_a_true_loop_from_closing():
    robot = film_robot(ring(), size=SMALL, rate=5)
    slam = VisualSlam(robot.rig, base_T_camera=robot.base_T_camera)
    for frame in robot.frames:
        slam.track(frame, replace(robot.aids(frame.stamp), odometry_covariance=1e-9 * np.eye(6)))
    slam.finish()
    assert slam.slam.snapshot().loops and ate(slam, robot) < 0.05


def test_identical_corridors_give_no_loop():
    assert not mapped(film(corridors(alike=1, count=2), size=SMALL, rate=10)).slam.snapshot().loops


def test_each_frames_pose_is_told_once_and_before_its_keyframe_is_made():
    sequence = filmed(2.0)
    slam, told = VisualSlam(sequence.rig), []
    results = [slam.track(frame, on_pose=told.append) for frame in sequence.frames]
    assert [each.stamp for each in told] == sequence.stamps.tolist()
    assert any(each.is_keyframe for each in results[1:])
    assert not any(each.is_keyframe for each in told[1:])
    np.testing.assert_allclose(*([t.map_T_camera for t in ts] for ts in (told, results)), atol=0.02)


def test_a_frame_of_another_size_is_named_and_changes_nothing():
    sequence = filmed(1.0)
    slam, frame = VisualSlam(sequence.rig), sequence.frames[0]
    with pytest.raises(InputError, match="320"):
        slam.track(replace(frame, image=frame.image[:100, :100].copy()))
    assert slam.track(frame).state is State.TRACKING
