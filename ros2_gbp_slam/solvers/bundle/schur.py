"""The preconditioner's matrix: the Schur complement on the keyframes, in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ros2_gbp_slam.geometry.matrices import mirrored, pack, unpack
from ros2_gbp_slam.simd.blocks import Blocks, accumulate, traced_blocks, transpose, zero
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.solvers.bundle.jacobians import View, strain_jacobian, whitener, wrench
from ros2_gbp_slam.solvers.bundle.layout import Layout
from ros2_gbp_slam.solvers.bundle.structure import APART, SAME
from ros2_gbp_slam.solvers.pattern import Indices


def workspace(layout: Layout) -> tuple[Blocks, Blocks, Blocks, Blocks, Blocks]:
    """Room for one group. The last two are the same memory, by block and by column."""
    tallest = int(np.diff(layout.starts[: layout.coupled + 1]).max(initial=0))
    couplings = Blocks.empty(3 * tallest, 6, LANES)
    by_column = Blocks(couplings.data.reshape(-1, 1, couplings.data.shape[2]), 6)
    own = Blocks.empty(tallest + 1, LANES, 6), Blocks.empty(1, LANES, 9)
    return *own, Blocks.empty(3, LANES, 6), couplings, by_column


@kernel
def assemble(
    starts: Indices,
    viewers: Indices,
    masks: Indices,
    coupled: int,
    slots: Indices,
    views: Blocks,
    levers: Blocks,
    gains: Blocks,
    stiffness: Blocks,
    inverse: Blocks,
    by_lane: Blocks,
    couplings: Blocks,
    columns: Blocks,
    lower: Blocks,
    diagonal: Blocks,
) -> None:
    """Subtract it, in the gains' unit, from the blocks. `slots` has one for each two of a group.

    `stiffness` holds each block's, and then their sum.
    """
    met, last = 0, len(stiffness) - 1
    for group in range(coupled):
        first, height = np.int64(starts[group]), np.int64(starts[group + 1]) - starts[group]
        stiffness[last] = zero(stiffness)
        for i in range(height):
            _stiffness(viewers[first + i], first + i, views, levers, gains, stiffness, i)
            stiffness[last] += stiffness[i]
        _invert(stiffness, last, inverse)
        for i in range(height):
            _couple(viewers[first + i], first + i, levers, stiffness, i, inverse, by_lane, diagonal)
            for axis in range(3):
                couplings[3 * i + axis] = transpose(by_lane[axis])
            for j in range(i):
                if slots[met] != APART:
                    a, b = np.int64(viewers[first + i]), np.int64(viewers[first + j])
                    row, column = (i, j) if a > b else (j, i)
                    shared = np.int64(masks[first + i] & masks[first + j])
                    if slots[met] != SAME:
                        _add_products(columns, row, column, shared, lower, np.int64(slots[met]))
                    else:
                        _add_products(columns, i, j, shared, diagonal, a)
                        _add_products(columns, j, i, shared, diagonal, a)
                met += 1
    inverse[0] = zero(inverse)  # Popular landmarks count as fixed.
    for block in range(np.int64(starts[coupled]), len(viewers)):
        _stiffness(viewers[block], block, views, levers, gains, stiffness, 0)
        _couple(viewers[block], block, levers, stiffness, 0, inverse, by_lane, diagonal)


@inline
def _add_products(columns: Blocks, i: int, j: int, lanes: Any, out: Blocks, slot: Any) -> None:
    block = out[slot]
    while lanes:
        lane = trailing_zeros(lanes)
        lanes &= lanes - 1
        for axis in range(3):
            left, right = (3 * i + axis) * LANES + lane, (3 * j + axis) * LANES + lane
            (block,) = accumulate((block,), columns, left, columns, right)
    out[slot] = block


@traced_blocks
def _stiffness(
    keyframe: int, block: int, views: Any, levers: Any, gains: Any, out: Any, i: int
) -> None:
    rotation = View.of(views[keyframe]).world_R_camera
    jacobian = strain_jacobian(rotation, out.like(levers.lanes(block)), gains.lanes(block))
    out.set_lanes(i, pack(jacobian.T @ jacobian))


@traced_blocks
def _invert(stiffness: Any, i: int, inverse: Any) -> None:
    inverse.set_lanes(0, whitener(stiffness.lanes(i)))


@traced_blocks
def _couple(
    keyframe: int, block: int, levers: Any, stiffness: Any, i: int, inverse: Any, out: Any, own: Any
) -> None:
    """The wrench on the keyframe for each whitened axis of the landmark, and its own block."""
    lever, full = out.like(levers.lanes(block)), unpack(stiffness.lanes(i))
    forces = inverse.lanes(0).reshape(3, 3) @ full
    for axis in range(3):
        out.set_lanes(axis, wrench(forces[axis], lever))
    half = np.array([wrench(force, lever) for force in mirrored(forces.T @ forces - full)])
    own.add_lane_sums(keyframe, mirrored(np.array([wrench(force, lever) for force in half.T])))
