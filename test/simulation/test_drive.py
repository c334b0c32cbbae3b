import pickle
from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.events import Keyframe, Loop, Observations
from ros2_gbp_slam.simulation.drive import simulate_drive


def of_type(drive, kind):
    return [event for event in drive.events if isinstance(event, kind)]


def column(drive, name):
    return np.concatenate([getattr(seen, name) for seen in of_type(drive, Observations)])


def chi_squared(true, measured, covariance):
    error = se3.between(true, measured)
    error = np.append(error[:3], Rotation.from_quat(error[3:]).as_rotvec())
    return error @ np.linalg.solve(covariance, error)


def test_a_seed_fixes_the_drive():
    first, again, other = (pickle.dumps(simulate_drive(30, seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_the_camera_is_upright_and_looks_along_a_closed_hilly_road():
    poses = simulate_drive(200, laps=1, spacing=2).ground_truth.poses
    steps = np.diff(poses[:, :3], axis=0)
    axes = Rotation.from_quat(poses[:-1, 3:]).as_matrix()
    np.testing.assert_allclose((axes[:, :, 2] * steps).sum(axis=1), 2, rtol=0.05)
    assert (axes[:, 2, 1] < -0.98).all()
    assert np.ptp(poses[:, 2]) > 2
    assert np.linalg.norm(poses[-1, :3] - poses[0, :3]) < 3


@pytest.mark.parametrize("sensor", ["stereo", "rgbd"])
def test_without_noise_a_track_is_one_point_in_the_world(sensor):
    drive = simulate_drive(60, sensor=sensor, pixel_noise=0, track_length=4)
    camera, truth, tracks = drive.events[0], dict(zip(*drive.ground_truth, strict=True)), {}
    for seen in of_type(drive, Observations):
        u, v = seen.pixels.T
        z = seen.depth if sensor == "rgbd" else camera.fx * camera.baseline / (u - seen.right_u)
        local = np.c_[(u - camera.cx) / camera.fx * z, (v - camera.cy) / camera.fy * z, z]
        pose = truth[seen.stamp]
        world = Rotation.from_quat(pose[3:]).apply(local) + pose[:3]
        matched = z > 0 if sensor == "rgbd" else seen.right_u >= 0
        for landmark, point in zip(seen.ids[matched], world[matched], strict=True):
            tracks.setdefault(landmark, []).append(point)
    assert max(map(len, tracks.values())) == 4
    assert max(np.ptp(points, axis=0).max() for points in tracks.values()) < 1e-9


def test_pixel_noise_and_wrong_share_are_as_asked():
    exact = column(simulate_drive(100, pixel_noise=0), "pixels")
    noisy = simulate_drive(100, pixel_noise=0.5, sensor="monocular")
    wrong = column(simulate_drive(100, pixel_noise=0, wrong_share=0.1), "pixels")
    assert np.std(column(noisy, "pixels") - exact) == pytest.approx(0.5, rel=0.03)
    assert set(column(noisy, "sigma")) == {0.5}
    assert (wrong != exact).any(axis=1).mean() == pytest.approx(0.1, rel=0.03)
    assert all(seen.depth is seen.right_u is None for seen in of_type(noisy, Observations))


def test_covariances_are_honest():
    drive = simulate_drive(600, laps=3, loop_interval=1, step_covariance=True)
    truth = dict(zip(*drive.ground_truth, strict=True))
    keyframes = of_type(drive, Keyframe)
    steps = [
        chi_squared(
            se3.between(truth[a.stamp], truth[b.stamp]),
            se3.between(a.pose, b.pose),
            b.step_covariance,
        )
        for a, b in pairwise(keyframes)
    ]
    loops = [
        chi_squared(se3.between(truth[e.from_stamp], truth[e.to_stamp]), e.pose, e.covariance)
        for e in of_type(drive, Loop)
    ]
    assert (np.mean(steps), np.mean(loops)) == pytest.approx((6, 6), abs=0.5)


def test_the_loop_follows_the_keyframe_that_returns():
    drive = simulate_drive(110, laps=1.1)
    (loop,) = of_type(drive, Loop)
    assert [loop.from_stamp, loop.to_stamp] == drive.ground_truth.stamps[[0, 100]].tolist()
    assert drive.events[drive.events.index(loop) - 1].stamp == loop.to_stamp
    assert np.linalg.norm(loop.pose[:3]) < 1
    assert not of_type(simulate_drive(100, laps=0.9), Loop)


@pytest.mark.parametrize(
    "options", [{"keyframes": 1}, {"laps": 0}, {"sensor": "lidar"}, {"wrong_share": 2}]
)
def test_impossible_drives_are_refused(options):
    with pytest.raises(InputError):
        simulate_drive(**options)


def test_a_route_is_followed_and_repeated_with_loops_where_it_returns():
    lap = simulate_drive(121, laps=121 / 120).ground_truth.poses
    drive = simulate_drive(200, route=lap, features=10)
    np.testing.assert_allclose(drive.ground_truth.poses[:121], lap)
    steps = np.linalg.norm(np.diff(drive.ground_truth.poses[:, :3], axis=0), axis=1)
    np.testing.assert_allclose(steps[120:], steps[:79])
    loops = [event for event in drive.events if isinstance(event, Loop)]
    assert len(loops) == 2 and all(np.linalg.norm(loop.pose[:3]) < 3.1 for loop in loops)
