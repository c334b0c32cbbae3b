"""Rotations that need no guess: they are solved for as free matrices, by linear least squares on
the pattern of the pose graph itself, and projected back (Martinec and Pajdla)."""

from __future__ import annotations

from typing import Any

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import matrix
from ros2_gbp_slam.simd.blocks import Blocks, identity, rows, traced_blocks, transpose
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.value import Number, select
from ros2_gbp_slam.solvers.cholesky import BlockCholesky, Flags
from ros2_gbp_slam.solvers.edges import block_weight, space_of
from ros2_gbp_slam.solvers.pattern import Indices, Pattern


def solve_rotations(
    poses: Blocks,
    pattern: Pattern,
    held: Flags,
    used: Indices,
    measurements: Blocks,
    information: Blocks,
) -> None:
    """Replace the rotations of all poses that are not held."""
    # The unknowns are transposed rotations. In the plane, their first columns say it all.
    size, columns = (3, 3) if poses.rows == 7 else (2, 1)
    system, unknowns = BlockCholesky(pattern, size, held), Blocks.zeros(len(poses), size, columns)
    system.clear()
    edges = pattern.ends, pattern.slots, used, measurements, information
    scratch = Blocks.empty(1, size, size), Blocks.empty(1, size, columns)
    _relate_rotations(poses, held, *edges, *scratch, system.lower, system.diagonal, unknowns)
    system.factor()
    system.solve(unknowns)
    _project(unknowns, held, poses)
    if size == 2:
        poses.data[:, 0, 2] = np.arctan2(poses.data[:, 0, 4], poses.data[:, 0, 3])


@traced_blocks
def _read_rotation(poses: Any, i: int, out: Any) -> None:
    """The transposed rotation, or as many of its columns as `out` has."""
    out[0] = space_of(poses).rotation_matrix(poses[i]).T[:, : out.kind.columns]


@kernel
def _relate_rotations(
    poses: Blocks,
    held: Flags,
    ends: Indices,
    slots: Indices,
    used: Indices,
    measurements: Blocks,
    information: Blocks,
    measured: Blocks,
    known: Blocks,
    lower: Blocks,
    diagonal: Blocks,
    right: Blocks,
) -> None:
    for k in range(len(ends)):
        i, j = ends[k, 0], ends[k, 1]
        weight = block_weight(information, used[k], rows(lower), rows(information))
        _read_rotation(measurements, used[k], measured)
        j_by_i = measured[0] * weight
        diagonal[i] += identity(diagonal) * weight
        diagonal[j] += identity(diagonal) * weight
        lower[slots[k]] -= transpose(j_by_i) if i > j else j_by_i
        if held[i] or held[j]:
            _read_rotation(poses, i if held[i] else j, known)
            right[j if held[i] else i] += (j_by_i if held[i] else transpose(j_by_i)) @ known[0]


def _nearest_quaternion(m: Number) -> Number:
    """For a transposed rotation: the top eigenvector of Davenport's matrix, by power iteration."""
    m = m * (1 / np.sqrt((m * m).sum() / 3 + 1e-300))
    x, y, z = m.diagonal()
    xy, xz, yz = m[0, 1] + m[1, 0], m[0, 2] + m[2, 0], m[1, 2] + m[2, 1]
    wx, wy, wz = m[1, 2] - m[2, 1], m[2, 0] - m[0, 2], m[0, 1] - m[1, 0]
    davenport = matrix(
        (1 + x - y - z, xy, xz, wx),
        (xy, 1 - x + y - z, yz, wy),
        (xz, yz, 1 - x - y + z, wz),
        (wx, wy, wz, 1 + x + y + z),
    )
    quaternion, largest = davenport[3], davenport[3, 3]
    for axis, row in enumerate(davenport[:3]):
        larger = row[axis] > largest
        quaternion = np.array([select(larger, *pair) for pair in zip(row, quaternion, strict=True)])
        largest = select(larger, row[axis], largest)
    return davenport @ (davenport @ (davenport @ quaternion))


@traced_blocks
def _project_pose(unknowns: Any, poses: Any, i: int) -> None:
    pose = poses[i]
    if space_of(poses) is se3:
        poses[i] = se3.normalised(np.concatenate([pose[:3], _nearest_quaternion(unknowns[i])]))
    else:
        cos, sin = unknowns[i][0] + 1e-150, -unknowns[i][1]
        scale = 1 / np.sqrt(cos * cos + sin * sin)
        poses[i] = np.array([*pose[:3], cos * scale, sin * scale])


@kernel
def _project(unknowns: Blocks, held: Flags, poses: Blocks) -> None:
    for i in range(len(poses)):
        if not held[i]:
            _project_pose(unknowns, poses, i)
