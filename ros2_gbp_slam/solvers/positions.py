"""Move positions, with rotations held, so that each edge spans a wanted vector if it can.

With one weight for each edge this is a scalar Laplacian that never changes, so it is factored once.
"""

from __future__ import annotations

from typing import Any

from ros2_gbp_slam.simd.blocks import Blocks, carry, head, traced_blocks, transpose, widen
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.solvers.cholesky import BlockCholesky, Flags
from ros2_gbp_slam.solvers.edges import block_weight, space_of
from ros2_gbp_slam.solvers.pattern import Indices, Pattern


class Positions:
    def __init__(self, pattern: Pattern, held: Flags, used: Indices, information: Blocks) -> None:
        size = 3 if information.rows == 6 else 2
        self._ends, self._used = pattern.ends, used
        self._weights, self._span = Blocks.empty(len(used), 1, 1), Blocks.empty(1, size, 1)
        self._shifts = Blocks.empty(len(held), 1, size)
        self._system = system = BlockCholesky(pattern, 1, held)
        system.clear()
        edges = pattern.ends, pattern.slots, used, information
        _assemble(*edges, size, self._weights, system.lower, system.diagonal)
        system.factor()

    def follow_measurements(self, poses: Blocks, measurements: Blocks) -> None:
        self._shifts.data.fill(0)
        _pull_to_measurements(
            poses, self._ends, self._used, measurements, self._weights, self._span, self._shifts
        )
        self._shift(poses)

    def follow_step(self, poses: Blocks, before: Blocks, step: Blocks, turns: Blocks) -> None:
        """Give each edge the translation that `step` promised it, now that poses have `turns`.

        A step turns long chains and stiff edges only to first order. Without this correction the
        rest shows up as an error of translation, which would take more steps to remove.
        """
        self._shifts.data.fill(0)
        _pull_to_promise(
            poses, before, step, turns, self._ends, self._weights, self._span, self._shifts
        )
        self._shift(poses)

    def _shift(self, poses: Blocks) -> None:
        self._system.solve(self._shifts)
        _add_shifts(self._shifts, self._span.rows, poses)


@kernel
def _assemble(
    ends: Indices,
    slots: Indices,
    used: Indices,
    information: Blocks,
    size: int,
    weights: Blocks,
    lower: Blocks,
    diagonal: Blocks,
) -> None:
    for k in range(len(ends)):
        weights[k, 0, 0] = weight = block_weight(information, used[k], 0, size)
        diagonal[ends[k, 0], 0, 0] += weight
        diagonal[ends[k, 1], 0, 0] += weight
        lower[slots[k], 0, 0] -= weight


@traced_blocks
def _measured_gap(poses: Any, i: int, j: int, measurements: Any, e: int, out: Any) -> None:
    out[0] = (space_of(poses).compose(poses[i], measurements[e]) - poses[j])[: out.rows]


@kernel
def _pull_to_measurements(
    poses: Blocks,
    ends: Indices,
    used: Indices,
    measurements: Blocks,
    weights: Blocks,
    gap: Blocks,
    pulls: Blocks,
) -> None:
    for k in range(len(ends)):
        i, j = ends[k, 0], ends[k, 1]
        _measured_gap(poses, i, j, measurements, used[k], gap)
        pull = transpose(gap[0] * weights[k, 0, 0])
        pulls[j] += pull
        pulls[i] -= pull


@kernel
def _pull_to_promise(
    poses: Blocks,
    before: Blocks,
    step: Blocks,
    turns: Blocks,
    ends: Indices,
    weights: Blocks,
    span: Blocks,
    pulls: Blocks,
) -> None:
    for k in range(len(ends)):
        i, j = ends[k, 0], ends[k, 1]
        lever = head(before[j] - before[i], span)
        promised = turns[i] @ (lever + head(step[j] - carry(widen(step[i]), lever), span))
        pull = transpose((promised - head(poses[j] - poses[i], span)) * weights[k, 0, 0])
        pulls[j] += pull
        pulls[i] -= pull


@kernel
def _add_shifts(shifts: Blocks, size: int, poses: Blocks) -> None:
    for i in range(len(poses)):
        for axis in range(size):
            poses[i, axis, 0] += shifts[i, 0, axis]
