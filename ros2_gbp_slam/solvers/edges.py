"""Kernels over the edges of a pose graph, for SE(2) and SE(3) alike.

A step is a twist for each pose, along world axes and about the pose's own position. Edge (i, j)
then sees only the *strain* `step[j] - carry(step[i], lever)`, where the lever leads from i to j.
Its Jacobian is thus a lever and one square matrix, which its `stiffness` folds into its weight.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.factors import relative_pose
from ros2_gbp_slam.simd.blocks import (
    Blocks,
    carry,
    carry_back,
    diagonal,
    diagonal_matrix,
    head,
    identity,
    rows,
    times_transposed,
    total,
    traced_blocks,
    transpose,
    widen,
    zero,
)
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.value import Number
from ros2_gbp_slam.solvers.pattern import Indices

BATCH = 8  # Edges are evaluated ahead, so that the processor overlaps their long formulas.


def space_of(poses: Any) -> Any:
    """The geometry module for these `Blocks` of poses."""
    return se3 if poses.rows == 7 else se2


@inline
def block_weight(information: Blocks, e: int, first: int, last: int) -> float:
    """The one weight that stands for a diagonal block. It is never quite zero."""
    weight = 1e-100
    for axis in range(rows(information)):
        weight += information[e, axis, axis] * (1.0 if first <= axis < last else 1e-12)
    return weight


def block_diagonal(first: Number, second: Number) -> Number:
    corner = np.zeros((len(first), len(second)), int)
    return np.block([[first, corner], [corner.T, second]])


def world_R_tangent(space: Any, pose: Number) -> Number:
    """The matrix that takes a pose's own tangents to world axes."""
    rotation = space.rotation_matrix(pose)
    return block_diagonal(rotation, rotation if space is se3 else np.ones((1, 1), int))


def edge_error(space: Any, world_T_i: Number, world_T_j: Number, i_T_j: Number) -> Number:
    """An edge's error, and its Jacobian for the tangent of pose j."""
    if space is se3:
        return relative_pose(world_T_i, world_T_j, i_T_j)[::2]
    mismatch = se2.between(i_T_j, se2.between(world_T_i, world_T_j))
    return mismatch[:3], world_R_tangent(se2, mismatch)


@traced_blocks
def evaluate_error(
    poses: Any, i: int, j: int, measurements: Any, e: int, errors: Any, at: int
) -> None:
    errors[at] = edge_error(space_of(poses), poses[i], poses[j], measurements[e])[0]


@traced_blocks
def evaluate_edge(
    poses: Any, i: int, j: int, measurements: Any, e: int, errors: Any, slopes: Any, at: int
) -> None:
    """An edge's error, and its slope: the transpose of its Jacobian for the strain."""
    space = space_of(poses)
    errors[at], for_j = edge_error(space, poses[i], poses[j], measurements[e])
    slopes[at] = world_R_tangent(space, poses[j]) @ for_j.T


@kernel
def linearise(
    poses: Blocks,
    ends: Indices,
    used: Indices,
    measurements: Blocks,
    information: Blocks,
    errors: Blocks,
    slopes: Blocks,
    stiffness: Blocks,
    levers: Blocks,
    descent: Blocks,
) -> float:
    """Returns chi-squared. The edge with `ends[k]` has measurement and information `used[k]`."""
    for i in range(len(descent)):
        descent[i] = zero(descent)
    squares = zero(descent)
    for first in range(0, len(ends), BATCH):
        batch = range(first, min(first + BATCH, len(ends)))
        for k in batch:
            evaluate_edge(
                poses, ends[k, 0], ends[k, 1], measurements, used[k], errors, slopes, k - first
            )
        for k in batch:
            i, j, error = ends[k, 0], ends[k, 1], errors[k - first]
            weight, slope = information[used[k]], slopes[k - first]
            weighted = weight @ error
            squares += weighted * error
            force, lever = slope @ weighted, head(poses[j] - poses[i], levers)
            stiffness[k], levers[k] = times_transposed(slope @ weight, slopes, k - first), lever
            descent[j] -= force
            descent[i] += carry_back(force, lever)
    return total(squares)  # type: ignore[no-any-return]


@kernel
def measure(
    poses: Blocks,
    pairs: Ints,
    measurements: Blocks,
    information: Blocks,
    errors: Blocks,
    costs: Floats,
) -> None:
    for e in range(len(pairs)):
        evaluate_error(poses, pairs[e, 0], pairs[e, 1], measurements, e, errors, e)
    weigh(information, errors, costs)


@kernel
def weigh(information: Blocks, errors: Blocks, costs: Floats) -> None:
    for e in range(len(errors)):
        costs[e] = total((information[e] @ errors[e]) * errors[e])


@kernel
def costs_less(
    poses: Blocks,
    ends: Indices,
    used: Indices,
    measurements: Blocks,
    information: Blocks,
    error: Blocks,
    bound: float,
) -> bool:
    """Whether chi-squared is below `bound`. The last edges, usually loops, tend to settle that."""
    for k in range(len(ends) - 1, -1, -1):
        evaluate_error(poses, ends[k, 0], ends[k, 1], measurements, used[k], error, 0)
        bound -= total((information[used[k]] @ error[0]) * error[0])
        if bound < 0:
            return False
    return True


@kernel
def stiffen(stiffness: Blocks, share: float) -> None:
    for k in range(len(stiffness)):
        stiffness[k] += diagonal_matrix(diagonal(stiffness[k]) * share)


@kernel
def multiply(ends: Indices, stiffness: Blocks, levers: Blocks, step: Blocks, out: Blocks) -> None:
    """J^T W J step, edge by edge."""
    for i in range(len(out)):
        out[i] = zero(out)
    for k in range(len(ends)):
        i, j, lever = ends[k, 0], ends[k, 1], levers[k]
        force = stiffness[k] @ (step[j] - carry(step[i], lever))
        out[j] += force
        out[i] -= carry_back(force, lever)


@kernel
def assemble(
    ends: Indices,
    slots: Indices,
    stiffness: Blocks,
    levers: Blocks,
    ridge: float,
    lower: Blocks,
    blocks: Blocks,
) -> None:
    """Add J^T W J to the blocks below and on the diagonal.

    A `ridge` of the size of the rounding keeps singular information from turning indefinite.
    """
    for k in range(len(ends)):
        i, j, lever = ends[k, 0], ends[k, 1], levers[k]
        # Exactly symmetric, or rigid motions would meet a resistance.
        own = (widen(stiffness[k]) + transpose(stiffness[k])) * 0.5
        own += diagonal_matrix(diagonal(own) * ridge) + identity(blocks) * (
            total(diagonal(own)) * ridge**2
        )
        i_by_j = carry_back(own, lever)
        j_by_i = transpose(i_by_j)
        blocks[j] += own
        blocks[i] += carry_back(j_by_i, lever)
        lower[slots[k]] -= i_by_j if i > j else j_by_i


@traced_blocks
def _retract_pose(before: Any, step: Any, i: int, poses: Any, turns: Any) -> None:
    space, centred = space_of(poses), before[i]
    position, motion = np.zeros_like(centred), space.exp(step[i])
    position[: turns.rows], centred[: turns.rows] = centred[: turns.rows], 0
    poses[i], turns[i] = space.compose(motion, centred) + position, space.rotation_matrix(motion)


@kernel
def retract(before: Blocks, step: Blocks, poses: Blocks, turns: Blocks) -> None:
    """By the exponential, so that poses which are given one rigid motion keep their shape."""
    for i in range(len(poses)):
        _retract_pose(before, step, i, poses, turns)
