"""A camera's pose from known points, of which many may be wrong or moving."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, invert, pack, unpack, vector
from ros2_gbp_slam.graph.factors import UNSEEN_ERROR, in_view, reprojection, reprojection_jacobians
from ros2_gbp_slam.graph.tables import Records, record
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import Number, select

GATE = 4.0  # sigmas
SOFTNESS = 1.5  # sigmas: the error at which a point counts half
SAMPLE = 3
LEAST_HYPOTHESES, MOST_HYPOTHESES = 6, 150
DOUBT = 0.002  # the chance of having drawn no clean sample, at which the search ends

SOLVER = record(
    pose="7f8", intrinsics="4f8", depth_gain="f8", hessian="21f8", gradient="6f8", squared="f8"
)


class Matches(NamedTuple):
    points: Floats  # (n, 3) in the world
    measurements: Floats  # (n, 3): u, v, and the inverse depth or 0
    sigmas: Floats  # pixels
    votes: Floats  # how much say each has in which points are the still ones


def _error(solver: Record, points: Memory, measurements: Memory, i: Any, sigma: Number) -> Number:
    """The squared length of one match's error, the error, and what its Jacobian needs."""
    pose, (u, v, inverse_depth) = solver.pose, measurements.read(3, i)
    rotation = se3.rotation_matrix(pose)
    x, y, z = rotation.T @ (points.read(3, i) - pose[:3])
    visible, gain = in_view(x, y, z), select(inverse_depth > 0, solver.depth_gain, 0.0)
    point, measured = vector(x, y, select(visible, z, 1.0)), vector(u, v, gain * inverse_depth)
    error, projection = reprojection(solver.intrinsics, (0, gain), point, measured, 1 / sigma)
    return select(visible, error @ error, UNSEEN_ERROR**2), error, (projection, point, rotation)


@traced
def _measure(solver: Record, points: Memory, measurements: Memory, i: Any, sigma: Number) -> None:
    solver.squared = _error(solver, points, measurements, i, sigma)[0]


@traced
def _accumulate(solver: Record, *match: Any) -> None:
    *which, softness, gate = match
    squared, error, parts = _error(solver, *which)
    jacobian = reprojection_jacobians(*parts)[0]
    weight = select(squared < gate * gate, 1 / (1 + squared / (softness * softness)), 0.0)
    weighted = jacobian.T * weight
    solver.hessian = solver.hessian + pack(weighted @ jacobian)
    solver.gradient = solver.gradient + weighted @ error


@traced
def _move(solver: Record, information: Memory) -> None:
    """Take the Gauss-Newton step, note its gain in `squared`, and start new sums."""
    information.write(hessian := unpack(solver.hessian))
    step = -(invert(hessian, [1e-6] * 6) @ solver.gradient)
    solver.pose, solver.squared = se3.retract(solver.pose, step), -(step @ solver.gradient)
    solver.hessian, solver.gradient = 0.0, 0.0


@inline
def _refine(
    solver: Any,
    matches: Matches,
    chosen: NDArray[np.int64],
    softness: float,
    gate: float,
    out: Floats,
) -> None:
    for _ in range(8):
        for i in chosen:
            _accumulate(
                solver, matches.points, matches.measurements, i, matches.sigmas[i], softness, gate
            )
        _move(solver, out)
        if not solver.squared > 0.05:
            break


@inline
def _score(solver: Any, matches: Matches, errors: Floats) -> tuple[float, float]:
    """The votes for the pose, those of close matches counting more, and those within the gate."""
    score = support = 0.0
    for i in range(len(errors)):
        _measure(solver, matches.points, matches.measurements, i, matches.sigmas[i])
        errors[i] = solver.squared
        if solver.squared < GATE**2:
            score += matches.votes[i] / (1 + solver.squared / SOFTNESS**2)
            support += matches.votes[i]
    return score, support


@inline
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


def solve_pose(
    matches: Matches, intrinsics: Floats, depth_gain: float, guess: Floats
) -> tuple[Floats, Floats, Floats]:
    """world_T_camera, its information, and each match's error in sigmas. Needs a match.

    RANSAC, with samples drawn by votes and each solved by Gauss-Newton from the guess.
    """
    solvers = np.zeros(1, SOLVER)
    solvers["intrinsics"], solvers["depth_gain"] = intrinsics, depth_gain
    return _solve(solvers, matches, guess)


@kernel
def _solve(solvers: Records, matches: Matches, guess: Floats) -> tuple[Floats, Floats, Floats]:
    solver, information, count = solvers[0], np.empty((6, 6)), len(matches.votes)
    everything, sample, ballot = (
        np.empty(count, np.int64),
        np.empty(SAMPLE, np.int64),
        np.empty(count),
    )
    errors, best, total = np.empty(count), np.empty(7), 0.0
    for i in range(count):
        total += matches.votes[i]
        everything[i], ballot[i] = i, total
    best_score, miss, seed = -1.0, 1.0, 1
    for hypothesis in range(MOST_HYPOTHESES):
        _copy(guess, solver.pose)
        if hypothesis:
            for k in range(SAMPLE):
                seed = seed * 48271 % 2147483647
                sample[k] = _drawn(ballot, total * (seed / 2147483647))
            _refine(solver, matches, sample, np.inf, UNSEEN_ERROR, information)
        if _score(solver, matches, errors)[0] > 0.8 * best_score:
            _refine(solver, matches, everything, SOFTNESS, GATE, information)
            score, support = _score(solver, matches, errors)
            if score > best_score:
                best_score, miss = score, 1 - (support / total) ** SAMPLE
                _copy(solver.pose, best)
        if hypothesis >= LEAST_HYPOTHESES and miss ** float(hypothesis) < DOUBT:
            break
    _copy(best, solver.pose)
    _refine(solver, matches, everything, SOFTNESS, GATE, information)
    _score(solver, matches, errors)
    _copy(solver.pose, best)
    for i in range(count):
        errors[i] = np.sqrt(errors[i])
    return best, information, errors


@inline
def _drawn(ballot: Floats, ticket: float) -> int:
    low, high = 0, len(ballot) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ballot[middle] < ticket else (low, middle)
    return low
