"""Small problems, and a dense solver for them that shares no arithmetic with the package."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.bundle import Edges
from ros2_gbp_slam.graph.factors import WORLD, Sensor, calibration
from ros2_gbp_slam.simulation.scene import simulate_bundle

CAMERA = Camera(fx=520.0, fy=490.0, cx=320.0, cy=240.0, baseline=0.1)
DEPTH_GAIN = 100.0
IDENTITY = np.array([0.0, 0, 0, 0, 0, 0, 1])


def random_poses(random, count):
    quaternions = Rotation.from_quat(random.normal(size=(count, 4))).as_quat()
    return np.hstack([random.normal(size=(count, 3)), quaternions])


def random_covariances(random, count, sigma):
    roots = np.eye(6) + 0.2 * random.normal(size=(count, 6, 6))
    return sigma**2 * roots @ roots.transpose(0, 2, 1)


def moved(poses, tangents):
    """Equal to the package's retraction to first order."""
    turn, tangents = Rotation.from_quat(poses[..., 3:]), np.array(tangents)
    turned = turn * Rotation.from_rotvec(tangents[..., 3:])
    return np.concatenate([poses[..., :3] + turn.apply(tangents[..., :3]), turned.as_quat()], -1)


def relative(a, b):
    back = Rotation.from_quat(a[:, 3:]).inv()
    turn = back * Rotation.from_quat(b[:, 3:])
    return np.hstack([back.apply(b[:, :3] - a[:, :3]), turn.as_quat(canonical=True)])


def predictions(bundle):
    """What each observation would measure without noise."""
    poses = bundle.poses[bundle.keyframes]
    offsets = bundle.points[bundle.landmarks] - poses[:, :3]
    x, y, z = Rotation.from_quat(poses[:, 3:]).apply(offsets, inverse=True).T
    fx, fy, cx, cy, disparity_gain, depth_gain = bundle.calibrations[bundle.keyframes].T
    u, v = fx * x / z + cx, fy * y / z + cy
    third = np.choose(bundle.sensors, [0 * z, u - disparity_gain / z, depth_gain / z])
    return np.column_stack([u, v, third])


def problem(sensors, seed=0, keyframes=5, landmarks=40, noise=0.5):
    """A rough start and the truth. Each observation takes one of `sensors`."""
    random = np.random.default_rng(seed)
    truth = simulate_bundle(seed, keyframes, landmarks, scale=2.0, camera=CAMERA)[1]
    count = len(truth.keyframes)
    truth = replace(
        truth,
        calibrations=np.tile(calibration(CAMERA, DEPTH_GAIN), (keyframes, 1)),
        sensors=random.choice(np.atleast_1d(sensors), count).astype(np.int64),
        weights=random.uniform(0.5, 1.5, count),
    )
    measurements = random.normal(predictions(truth), noise)
    measurements[truth.sensors == Sensor.MONOCULAR, 2] = 0
    truth = replace(truth, measurements=measurements.astype(np.float32).astype(float))
    errors = random.normal(0, 0.01, (keyframes, 6))
    errors[0] = 0
    start = replace(
        truth, poses=moved(truth.poses, errors), points=random.normal(truth.points, 0.03)
    )
    return start, truth


def noisy_edges(poses, pairs, sigma=0.01, seed=0):
    """Measurements between these true poses. A pair that starts at `WORLD` is a prior."""
    random, pairs = np.random.default_rng(seed), np.array(pairs)
    assert WORLD == -1
    ends = np.vstack([poses, IDENTITY])[pairs]
    measured = moved(relative(ends[:, 0], ends[:, 1]), random.normal(0, sigma, (len(pairs), 6)))
    return Edges(pairs, measured, np.linalg.inv(random_covariances(random, len(pairs), sigma)))


def residuals(bundle):
    """Half their squared length is the cost: Huber's at 3 sigmas, and the edges' chi-squared."""
    parts, edges = [], bundle.edges
    if len(bundle.keyframes):
        errors = (predictions(bundle) - bundle.measurements) * bundle.weights[:, None]
        lengths = np.maximum(np.linalg.norm(errors, axis=1, keepdims=True), 3)
        parts.append(errors * np.sqrt(6 * lengths - 9) / lengths)
    if len(edges.pairs):
        ends = np.vstack([bundle.poses, IDENTITY])[edges.pairs]
        mismatch = relative(edges.measurements, relative(ends[:, 0], ends[:, 1]))
        errors = mismatch[:, :6] * [1, 1, 1, 2, 2, 2]
        parts.append(np.einsum("na,nab->nb", errors, np.linalg.cholesky(edges.information)))
    return np.concatenate([part.ravel() for part in parts])


def cost(bundle):
    return 0.5 * np.sum(residuals(bundle) ** 2)


def central_differences(function, size, step=1e-6):
    """The Jacobian at zero of a function of a vector."""
    columns = [function(change) - function(-change) for change in step * np.eye(size)]
    return np.stack(columns, -1) / (2 * step)


def dense_solve(bundle):
    """The optimum, and each keyframe's covariance. Without a prior the first keyframe is fixed."""
    split = 6 * len(bundle.poses)
    for _ in range(50):
        jacobian = _jacobian(bundle)
        if WORLD not in bundle.edges.pairs:
            jacobian[:, :6] = 0
        inverse = np.linalg.pinv(jacobian, rcond=1e-8)  # a monocular map's scale is free
        step = -inverse @ residuals(bundle)
        bundle = changed(bundle, step[:split], step[split:])
        if np.abs(step).max() < 1e-7:
            rows = inverse[:split].reshape(len(bundle.poses), 6, -1)
            return bundle, rows @ rows.transpose(0, 2, 1)
    raise AssertionError("the reference did not converge")


def changed(bundle, tangents, shifts):
    poses = moved(bundle.poses, tangents.reshape(-1, 6))
    return replace(bundle, poses=poses, points=bundle.points + shifts.reshape(-1, 3))


def _jacobian(bundle):
    """No residual has two landmarks, so all landmarks can be shifted at once."""
    split = 6 * len(bundle.poses)
    columns = central_differences(
        lambda change: residuals(changed(bundle, change[:split], change[split:])), split + 3, 1e-5
    )
    owners = np.repeat(bundle.landmarks, 3)
    for_points = np.zeros((len(columns), len(bundle.points), 3))
    for_points[np.arange(len(owners)), owners] = columns[: len(owners), split:]
    return np.hstack([columns[:, :split], for_points.reshape(len(columns), -1)])


def pose_gap(a, b):
    """The largest difference between two sets of poses, in metres or radians."""
    return np.abs(relative(a, b)[:, :6] * [1, 1, 1, 2, 2, 2]).max()
