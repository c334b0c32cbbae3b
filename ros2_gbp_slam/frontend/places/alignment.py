"""The pose between two views, from features that both measured with noise."""

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.places.descriptors import WORDS, Codes
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import bearing
from ros2_gbp_slam.geometry.matrices import Floats, Ints, cross, invert, pack, unpack, vector
from ros2_gbp_slam.graph.factors import in_view, reprojection, reprojection_jacobians
from ros2_gbp_slam.graph.tables import Records, Row, record
from ros2_gbp_slam.simd.bits import count_ones
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import Number, select

FURTHEST = 38  # bits by which paired codes may differ
GATE = 4.0  # sigmas
MOST_DRAWS, MOST_HYPOTHESES = 1000, 40
DOUBT = 0.01  # the chance of having drawn no clean sample, at which the search ends

SOLVER = record(
    pose="7f8",  # a_T_b
    best="7f8",
    a="4f8",  # intrinsics
    b="4f8",
    hessian="21f8",
    gradient="6f8",
    result="f8",
)


@kernel
def pair_features(a: Codes, b: Codes) -> Ints:
    """Rows of an index in a, one in b, and their distance, for codes nearest to each other.

    `b` is transposed: (WORDS, n).
    """
    # A distance in the high bits and an index in the low: the least of these names the nearest.
    count = b.shape[1]
    for_a, for_b = np.empty(len(a), np.int64), np.empty(count, np.int64)
    for j in range(count):
        for_b[j] = 1 << 62
    for i in range(len(a)):
        nearest = 1 << 62
        for j in range(count):
            distance = 0
            for word in range(WORDS):
                distance += count_ones(a[i, word] ^ b[word, j])
            nearest = min(nearest, distance << 32 | j)
            for_b[j] = min(for_b[j], distance << 32 | i)
        for_a[i] = nearest
    pairs, found = np.empty((len(a), 3), np.int64), 0
    for i in range(len(a)):
        distance, j = for_a[i] >> 32, for_a[i] & 0xFFFFFFFF
        if distance <= FURTHEST and for_b[j] & 0xFFFFFFFF == i:
            pairs[found, 0], pairs[found, 1], pairs[found, 2] = i, j, distance
            found += 1
    return pairs[:found]


def align(a: Records, b: Records, a_camera: Floats, b_camera: Floats) -> tuple[Floats, int]:
    """a_T_b and its inliers, by RANSAC on pairs `a[i]`, `b[i]`, the likeliest first."""
    solver = np.zeros(1, SOLVER)
    solver["a"], solver["b"], solver["best"] = a_camera, b_camera, se3.IDENTITY
    inliers = _search(solver, a, b)
    return solver["pose"][0], inliers


@kernel
def _search(solvers: Records, a: Records, b: Records) -> int:
    solver, count = solvers[0], len(a)
    everything, sample = np.empty(count, np.int64), np.empty(3, np.int64)
    for i in range(count):
        everything[i] = i
    best, seed, hypotheses, enough = 0.0, 1, 0, float(MOST_DRAWS)
    for draw in range(MOST_DRAWS):
        if draw > enough or hypotheses == MOST_HYPOTHESES:
            break
        for k in range(3):
            seed = seed * 48271 % 2147483647
            sample[k] = int(min(count, 12 + draw) * (seed / 2147483647) ** 1.5)
        i, j, k = sample[0], sample[1], sample[2]
        if not (
            _is_rigid(solver, a, b, i, j)
            and _is_rigid(solver, a, b, j, k)
            and _is_rigid(solver, a, b, k, i)
        ):
            continue
        hypotheses += 1
        _superpose(solver, a[i], a[j], a[k], b[i], b[j], b[k])
        if not _refine(solver, a, b, sample, np.inf, 3) < GATE**2:
            continue
        if _score(solver, a, b)[0] > max(0.75 * best, 3.5):
            _refine(solver, a, b, everything, 2 * GATE, 3)
            score = _score(solver, a, b)[0]
            if score > best:
                best, enough = score, 8 - np.log(DOUBT) * (count / score) ** 3
                _keep(solver)
    _restore(solver)
    _refine(solver, a, b, everything, GATE, 4)
    return _score(solver, a, b)[1]


@inline
def _is_rigid(solver: Row, a: Records, b: Records, i: int, j: int) -> bool:
    _compare_lengths(solver, a[i], a[j], b[i], b[j])
    return bool(solver.result > 0)


@inline
def _refine(
    solver: Row, a: Records, b: Records, chosen: NDArray[np.int64], gate: float, steps: int
) -> float:
    """Gauss-Newton. Returns the largest squared error before the last step."""
    worst = 0.0
    for _ in range(steps):
        worst = 0.0
        for i in chosen:
            _accumulate(solver, a[i], b[i], gate)
            worst = max(worst, solver.result)
        _step(solver)
    return worst


@inline
def _score(solver: Row, a: Records, b: Records) -> tuple[float, int]:
    """A score in which each inlier counts for less as it nears the gate, and their number."""
    score, inliers = 0.0, 0
    for i in range(len(a)):
        _measure(solver, a[i], b[i])
        if solver.result < GATE**2:
            score, inliers = score + 1 - solver.result / GATE**2, inliers + 1
    return score, inliers


def _point(intrinsics: Number, feature: Record) -> Number:
    u, v, inverse_depth = feature.measurement
    return vector(*bearing(intrinsics, u, v), 1) * (1 / inverse_depth)


@traced
def _compare_lengths(solver: Record, *features: Record) -> None:
    """Positive if two points are as far apart in one view as in the other, and not too close."""
    cameras = solver.a, solver.a, solver.b, solver.b
    p, q, r, s = points = list(map(_point, cameras, features))
    here, there = np.sqrt((p - q) @ (p - q)), np.sqrt((r - s) @ (r - s))
    errors = vector(*(f.depth_sigma * x[2] * x[2] for f, x in zip(features, points, strict=True)))
    slack = 0.05 * here + 2 * np.sqrt(errors @ errors)
    solver.result = select(here > 0.03 * p[2], slack * slack - (here - there) ** 2, -1.0)


def _turn(start: Number, end: Number) -> Number:
    """The least rotation that takes one direction to another, as a pose."""
    real = np.sqrt((start @ start) * (end @ end)) + start @ end
    return se3.normalised(vector(0, 0, 0, *cross(start, end), real + 1e-12))


@traced
def _superpose(solver: Record, *features: Record) -> None:
    """The pose that lays b's triangle on a's."""
    p, q, r = (_point(solver.a, each) for each in features[:3])
    x, y, z = (_point(solver.b, each) for each in features[3:])
    swing = _turn(y - x, q - p)
    normal = se3.transform_points(swing, vector(*cross(y - x, z - x)))
    turn = se3.compose(_turn(normal, vector(*cross(q - p, r - p))), swing)
    solver.pose = vector(*(p + q + r - se3.transform_points(turn, x + y + z)) * (1 / 3), *turn[3:])


def _variances(feature: Record) -> Number:
    return vector(feature.pixel_sigma**2, feature.pixel_sigma**2, feature.depth_sigma**2)


def _transfer(solver: Record, a: Record, b: Record) -> tuple[Number, ...]:
    """Predict b from a: the squared error in sigmas, the error, its weight and its Jacobian.

    The point is scaled by its inverse depth, which keeps the noise of distant ones Gaussian.
    """
    (u, v, inverse_depth), position = a.measurement, solver.pose[:3]
    rotation = se3.rotation_matrix(solver.pose)
    point = rotation.T @ (vector(*bearing(solver.a, u, v), 1) - position * inverse_depth)
    error, projection = reprojection(solver.b, (0, inverse_depth), point, b.measurement)
    for_pose, for_point = reprojection_jacobians(projection, point, rotation)
    for_pose[:, :3] = for_pose[:, :3] * inverse_depth
    for_depth = vector(0, 0, 1 / point[2]) - for_point @ position
    for_a = np.stack([for_point[:, 0] / solver.a[0], for_point[:, 1] / solver.a[1], for_depth], 1)
    weight = invert((for_a * _variances(a)) @ for_a.T + np.diag(_variances(b)))
    return select(in_view(*point), error @ weight @ error, 1e12), error, weight, for_pose


@traced
def _measure(solver: Record, a: Record, b: Record) -> None:
    solver.result = _transfer(solver, a, b)[0]


@traced
def _accumulate(solver: Record, a: Record, b: Record, gate: Number) -> None:
    squared, error, weight, jacobian = _transfer(solver, a, b)
    say = 1 - squared / (gate * gate)
    weighted = jacobian.T @ (weight * select(say > 0, say, 0.0))
    solver.hessian = solver.hessian + pack(weighted @ jacobian)
    solver.gradient, solver.result = solver.gradient + weighted @ error, squared


@traced
def _step(solver: Record) -> None:
    hessian = unpack(solver.hessian)
    solver.pose = se3.retract(solver.pose, -(invert(hessian, [1e-6] * 6) @ solver.gradient))
    solver.hessian, solver.gradient = 0.0, 0.0


@traced
def _keep(solver: Record) -> None:
    solver.best = solver.pose


@traced
def _restore(solver: Record) -> None:
    solver.pose = solver.best
