from contextlib import closing

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ros2_gbp_slam import InputError, Keyframe, Loop, Measurement, Slam, simulate_drive
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.sensors import gravity, planar, wheel_odometry

CAMERA_T_BASE = np.array([0.1, 0.4, -0.2, 0.5, -0.5, 0.5, 0.5])


def gps(map_T_camera, position):
    return map_T_camera[..., :3] - position


def beacon(map_T_camera, value):
    return (
        np.linalg.norm(map_T_camera[..., :3] - value[..., :3], axis=-1, keepdims=True)
        - value[..., 3:]
    )


def with_measurements(events, measure):
    """`measure(k, stamp)` gives those of keyframe k, which follow its other events."""
    stamps = []
    for event in events:
        if isinstance(event, Keyframe):
            yield from measure(len(stamps) - 1, stamps[-1]) if stamps else ()
            stamps.append(event.stamp)
        yield event
    yield from measure(len(stamps) - 1, stamps[-1])


def ups(poses):
    return Rotation.from_quat(poses[:, 3:]).inv().apply([0, 0, 1])


def distances(poses, truth):
    return np.linalg.norm(poses[:, :3] - truth[:, :3], axis=1)


def test_the_optimum_is_that_of_the_residuals_themselves(mapped):
    random = np.random.default_rng(0)
    truth = se3.exp(np.column_stack([random.normal(0, 2, (6, 3)), random.normal(0, 0.4, (6, 3))]))
    odometry = se3.retract(truth, random.normal(0, 0.03, (6, 6)))
    places = random.normal(0, 8, (6, 3))
    ranges = np.linalg.norm(truth[:, :3] - places, axis=1) + random.normal(0, 0.05, 6)
    fixes, tilts = truth[:, :3] + random.normal(0, 0.1, (6, 3)), ups(odometry)
    events = []
    for k in range(6):
        events += [
            Keyframe(k, odometry[k], 0.05**2 * np.eye(6)),
            Measurement(k, gps, fixes[k], 0.1),
            Measurement(k, gravity, 9.8 * tilts[k], 0.05),
            Measurement(k, beacon, [*places[k], ranges[k]], 0.05),
        ]
    slam = mapped(events)
    slam.finish()

    def errors(x):
        positions, turns = x[:18].reshape(6, 3), Rotation.from_rotvec(x[18:].reshape(6, 3))
        given = Rotation.from_quat(odometry[:, 3:])
        step_turns = given[:-1].inv() * given[1:]
        steps = given[:-1].inv().apply(np.diff(odometry[:, :3], axis=0))
        shifts = turns[:-1].inv().apply(np.diff(positions, axis=0)) - steps
        parts = [
            shifts / 0.05,
            2 * (step_turns.inv() * turns[:-1].inv() * turns[1:]).as_quat(True)[:, :3] / 0.05,
            (positions - fixes) / 0.1,
            (turns.inv().apply([0, 0, 1]) - tilts) / 0.05,
            (np.linalg.norm(positions - places, axis=1) - ranges) / 0.05,
        ]
        return np.concatenate([part.ravel() for part in parts])

    start = np.append(truth[:, :3], Rotation.from_quat(truth[:, 3:]).as_rotvec())
    best = least_squares(errors, start).x[:18].reshape(6, 3)
    assert distances(slam.snapshot().poses, best).max() < 1e-3 < 0.02 < distances(truth, best).max()


@pytest.mark.parametrize("solver", ["gbp", "cgnr"])
def test_gps_carries_the_map_to_its_own_frame_despite_a_wild_fix(mapped, solver):
    drive = simulate_drive(120, laps=0.8)
    earth_T_start = se3.exp(np.array([300.0, -500, 20, 0, 0, 2.5]))
    truth = se3.compose(earth_T_start, drive.ground_truth.poses)
    fixes = truth[:, :3] + np.random.default_rng(1).normal(0, 0.5, (120, 3))
    fixes[60] += 200
    measure = lambda k, stamp: [Measurement(stamp, gps, fixes[k], 0.5)]  # noqa: E731
    slam = mapped(with_measurements(drive.events, measure), solver=solver, window=10)
    assert distances(slam.snapshot().poses, truth)[-1] < 2
    slam.finish()
    assert distances(slam.snapshot().poses, truth).max() < 0.4
    assert slam.statistics()["inlier_mean_error"] < 1.5
    assert 0.02 < np.sqrt(slam.snapshot().latest.covariance[0, 0]) < 0.5


@pytest.mark.parametrize("solver", ["gbp", "cgnr"])
def test_gravity_levels_the_map_and_leaves_its_place_and_heading(mapped, solver):
    drive = simulate_drive(120)
    truth, askew = drive.ground_truth.poses, se3.exp(np.array([0, 0, 0, 0.2, -0.1, 0]))
    events = [
        Keyframe(e.stamp, se3.compose(askew, e.pose)) if isinstance(e, Keyframe) else e
        for e in drive.events
    ]
    felt = ups(truth) + np.random.default_rng(2).normal(0, 0.01, (120, 3))
    measure = lambda k, stamp: [Measurement(stamp, gravity, felt[k], 0.01)]  # noqa: E731
    slam = mapped(with_measurements(events, measure), solver=solver, window=10)
    slam.finish()
    snapshot = slam.snapshot()
    assert snapshot.loops and not snapshot.rejected_loops
    assert np.abs(ups(snapshot.poses) - ups(truth)).max() < 0.01
    assert distances(snapshot.poses, se3.compose(askew, truth))[0] < 1e-4
    heading = Rotation.from_quat(snapshot.poses[0, 3:]) * Rotation.from_quat(truth[0, 3:]).inv()
    assert abs(heading.as_rotvec()[2]) < 0.01
    assert np.isfinite(snapshot.latest.covariance).all()


def test_late_gps_turns_a_level_map_while_it_runs(mapped):
    drive = simulate_drive(130, laps=0.5)
    earth_T_start = se3.exp(np.array([100.0, 200, 0, 0, 0, 1.5]))
    truth = se3.compose(earth_T_start, drive.ground_truth.poses)

    def measure(k, stamp):
        yield Measurement(stamp, gravity, ups(truth)[k], 0.005)
        if k >= 100 and k % 3 == 0:
            yield Measurement(stamp, gps, truth[k, :3], 1.0)

    slam = mapped(with_measurements(drive.events, measure))
    assert distances(slam.snapshot().poses, truth).max() < 10


def circle(count):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    turns = Rotation.from_rotvec(np.outer(angles, [0, 0, 1])).as_quat()
    return np.column_stack([5 * np.sin(angles), 5 - 5 * np.cos(angles), 0 * angles, turns])


def test_wheels_and_a_floor_keep_a_blind_robot_level_round_a_loop(mapped):
    bases, random = circle(40), np.random.default_rng(3)
    cameras = se3.compose(bases, se3.inverse(CAMERA_T_BASE))
    steps = se3.retract(se3.between(bases[:-1], bases[1:]), random.normal(0, 0.01, (39, 6)))
    events, base = [], bases[0]
    for k in range(40):
        base = se3.compose(base, steps[k - 1]) if k else base
        events.append(Keyframe(k, se3.compose(base, se3.inverse(CAMERA_T_BASE))))
        if k:
            events.append(
                Measurement(k, wheel_odometry, [*steps[k - 1], *CAMERA_T_BASE], 0.01, k - 1)
            )
        events.append(Measurement(k, planar, CAMERA_T_BASE, [0.005, 0.002, 0.002]))
    assert abs(base[2]) > 0.1
    slam = mapped([*events, Loop(0, 39, se3.between(cameras[0], cameras[39]), 1e-6 * np.eye(6))])
    slam.finish()
    poses = slam.snapshot().poses
    assert np.abs(se3.compose(poses, CAMERA_T_BASE)[:, 2]).max() < 0.01
    assert distances(poses, cameras)[[0, 39]].max() < 0.01
    slam.remove_keyframe(20)
    slam.finish()
    assert distances(slam.snapshot().poses, np.delete(cameras, 20, 0)).max() < 0.5


def test_a_loop_merges_two_level_components(mapped):
    cameras = se3.compose(circle(8), se3.inverse(CAMERA_T_BASE))
    lost = se3.compose(se3.exp(np.array([1.0, -2, 0, 0, 0, 0.5])), cameras)
    events = []
    for k in range(8):
        events += [
            Keyframe(k, (cameras if k < 4 else lost)[k], None if k == 4 else 1e-4 * np.eye(6)),
            Measurement(k, gravity, ups(cameras)[k], 0.01),
        ]
    slam = mapped([*events, Loop(0, 7, se3.between(cameras[0], cameras[7]), 1e-4 * np.eye(6))])
    slam.finish()
    assert distances(slam.snapshot().poses, cameras).max() < 1e-3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((7, gps, [0, 0, 0], 1), "unknown keyframe"),
        ((1, gps, [0, 0, np.nan], 1), "value holds NaN"),
        ((1, gps, [0, 0, 0], 0), "sigma is below"),
        ((1, gps, [0, 0, 0], [1, 1]), "3 errors, but 2 sigmas"),
        ((1, gps, [0, 0], 1), "gps failed on poses"),
        ((1, gps, [0, 0, 0], 1, 1), "to itself"),
        ((1, gps, [0, 0, 0], 1, 0), "too little to join"),
        ((1, lambda pose, _: pose[0], 0, 1), "gave shape"),
        ((1, lambda pose, _: np.full_like(pose, np.inf), 0, 1), "not finite"),
    ],
)
def test_a_bad_measurement_is_named_and_changes_nothing(arguments, cause):
    with closing(Slam()) as slam:
        for stamp in range(2):
            slam.add(Keyframe(stamp, se3.IDENTITY))
        with pytest.raises(InputError, match=cause), np.errstate(all="ignore"):
            slam.add(Measurement(*arguments))
        assert len(slam.graph.edges) == 0
