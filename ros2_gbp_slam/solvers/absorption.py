"""By how much a loop raises a solved graph's chi-squared, without solving it again.

A loop's own residual says little. A false loop that bends a soft graph ends with a small one, and
a true loop after long drift starts with a large one. What counts is the cost of absorbing it.

For a group of loops in the graph, this is the gain from freeing them by one common rigid offset:
with f their total force, A their stiffness and Q the part of it that the graph yields to, it is
`f^T (A - Q)^-1 f`. For a loop outside the graph it is `f^T (A + Q)^-1 f`, its innovation.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.simd.blocks import (
    Blocks,
    carry,
    carry_back,
    diagonal,
    diagonal_matrix,
    identity,
    invert,
    times,
    times_transposed,
    total,
    transpose,
    zero,
)
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.edges import evaluate_edge
from ros2_gbp_slam.solvers.pattern import Indices
from ros2_gbp_slam.solvers.pose_problem import PoseProblem

SLACK = 1e-10  # Of A, added to A - Q: that is only rounding noise when nothing opposes a loop.


class Innovations(NamedTuple):
    """Of loops that the graph lacks."""

    costs: Floats
    drifts: Floats  # The sigma of each one's miss over its own sigma: the geometric mean of axes.
    # The logarithm of the volume of all misses that are no costlier. Whatever the true scale of the
    # noise, it ranks loops by the chance that a false one would come so close.
    chances: Floats


class Absorption:
    def __init__(self, problem: PoseProblem) -> None:
        self.problem, self.cholesky = problem, problem.exact_factor()
        # Forces are taken after one more step: a stiff loop magnifies any lack of convergence.
        self._step = problem.descent
        self.cholesky.solve(self._step)
        size = self._step.rows
        self._loads = Blocks.zeros(len(self._step), size, size)
        self._scratch = Blocks.empty(2, size, 1), Blocks.empty(2, size, size)

    def of_groups(self, loops: Ints, labels: Ints) -> Floats:
        """For each of these edges of the problem, the cost of all those that share its label."""
        order = np.argsort(labels, kind="stable")
        _, group_of, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        return self._costs(loops[order], np.concatenate([[0], np.cumsum(sizes)]), -1.0)[0][group_of]

    def of_newcomers(self, loops: Ints) -> Innovations:
        """For each of these edges, which the problem lacks. Each must lie within one component."""
        costs, stiffnesses = self._costs(loops, np.arange(len(loops) + 1), 1.0)
        size, matrices = stiffnesses.rows, stiffnesses.matrices
        floor = SLACK * np.einsum("eii->e", matrices[::2]).repeat(2) + 1e-30  # For unmeasured axes.
        own, net = (
            np.linalg.slogdet(matrices + floor[:, None, None] * np.eye(size))[1].reshape(-1, 2).T
        )
        chances = (net - 2 * own + size * np.log(np.maximum(costs, 1e-30))) / 2
        return Innovations(costs, np.exp((net - own) / (2 * size)), chances)

    def _costs(self, loops: Ints, bounds: Ints, sign: float) -> tuple[Floats, Blocks]:
        """Each group's cost; and its A, followed by its A + sign Q."""
        problem, pattern, count = self.problem, self.problem.pattern, len(self._step)
        pairs = problem.constraints.edges[loops]
        sides = np.where(pairs[:, 0] < pairs[:, 1], 1.0, -1.0)
        known = problem.constraints.measurements, problem.constraints.information
        graph = problem.poses, self._step, pattern.ranks[pairs], sides, loops, *known
        factor = pattern.starts, pattern.rows, self.cholesky.lower, self.cholesky.pivots
        work = *self._scratch, self._loads, np.zeros(count, bool), np.empty(count, np.uint32)
        costs = np.empty(len(bounds) - 1)
        stiffnesses = Blocks.empty(2 * len(costs), self._step.rows, self._step.rows)
        arguments: Any = *graph, bounds, sign, *factor, *work, costs, stiffnesses
        _absorb(*arguments)
        return costs, stiffnesses


@kernel
def _absorb(
    poses: Blocks,
    step: Blocks,
    ends: Indices,
    sides: Floats,
    loops: Ints,
    measurements: Blocks,
    information: Blocks,
    bounds: Ints,
    sign: float,
    starts: Indices,
    rows: Indices,
    lower: Blocks,
    pivots: Blocks,
    error: Blocks,
    slope: Blocks,
    loads: Blocks,
    reached: Flags,
    stack: Indices,
    costs: Floats,
    stiffnesses: Blocks,
) -> None:
    """`loads` holds, transposed, the forces on each pose for a unit offset of the group."""
    for group in range(len(costs)):
        force, own, top = zero(error), zero(slope), len(stack)
        for k in range(bounds[group], bounds[group + 1]):
            i, j = ends[k, 0], ends[k, 1]
            evaluate_edge(poses, i, j, measurements, loops[k], error, slope, 0)
            lever, arm = poses[j] - poses[i], poses[j] - poses[ends[bounds[group], 1]]
            weighted = slope[0] @ information[loops[k]]
            stiffness = times_transposed(weighted, slope, 0)
            pull = weighted @ error[0] + stiffness @ (step[j] - carry(step[i], lever))
            load = stiffness @ carry(identity(slope), arm)
            force += carry_back(pull, arm) * sides[k]
            own += carry_back(load, arm)
            loads[j] += transpose(load) * sides[k]
            loads[i] -= transpose(carry_back(load, lever)) * sides[k]
            top = _reach(
                starts, rows, reached, stack, _reach(starts, rows, reached, stack, top, i), j
            )
        _yield(starts, rows, lower, pivots, loads, reached, stack, top, slope)
        net = own + diagonal_matrix(diagonal(own) * SLACK) + slope[0] * sign
        costs[group] = total((invert(net) @ force) * force)
        stiffnesses[2 * group], stiffnesses[2 * group + 1] = own, net


@inline
def _reach(starts: Indices, rows: Indices, reached: Flags, stack: Indices, top: int, j: int) -> int:
    """Push the part of j's path to the root that is new, so that children come before parents."""
    length = 0
    while not reached[j]:
        reached[j], stack[length] = True, j
        length += 1
        j = rows[starts[j]] if starts[j] < starts[j + 1] else j
    for k in range(length):
        stack[top - 1 - k] = stack[length - 1 - k]
    return top - length


@inline
def _yield(
    starts: Indices,
    rows: Indices,
    lower: Blocks,
    pivots: Blocks,
    loads: Blocks,
    reached: Flags,
    stack: Indices,
    top: int,
    out: Blocks,
) -> None:
    """`out[0] = loads H^-1 loads^T`, by a sparse forward substitution that clears the loads."""
    out[0] = zero(out)
    for position in range(top, len(stack)):
        j = stack[position]
        load = loads[j]
        out[0] += times_transposed(times(load, pivots, j), loads, j)
        for p in range(starts[j], starts[j + 1]):
            loads[rows[p]] -= times_transposed(load, lower, p)
        loads[j], reached[j] = zero(loads), False
