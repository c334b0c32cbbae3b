"""A pose graph as a `gauss_newton.Problem`."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.geometry import se2
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers import chordal, edges, gauge
from ros2_gbp_slam.solvers.cholesky import BlockCholesky, Flags
from ros2_gbp_slam.solvers.gauss_newton import Outcome, Report, Settings, minimise
from ros2_gbp_slam.solvers.pattern import Indices, analyse
from ros2_gbp_slam.solvers.positions import Positions
from ros2_gbp_slam.solvers.precision import PRECISIONS, Precision
from ros2_gbp_slam.solvers.preconditioner import Preconditioner

MAX_STEPS = 500
RIDGES = {2: 1e-3, 4: 1e-7, 8: 1e-13}  # By the size of a float.
INCOMPLETE_TRUST = 1e-3  # Such a factor hides most of the gain that is left in soft modes.
SHIFTS = (0.0, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)
ROUNDING = 1e-11  # Metres or radians: errors of this size on each edge are noise.


def pose_blocks(poses: Floats) -> Blocks:
    """Poses as the kernels read them. Planar ones get their directions."""
    poses = se2.with_direction(poses) if poses.shape[1] == 3 else poses
    return Blocks(poses[:, None, :])


class Constraints(NamedTuple):
    """All that is known about the poses."""

    edges: Ints
    measurements: Blocks
    information: Blocks
    fixed: Flags
    weight: float  # The sum of the information's traces.

    def errors(self, poses: Blocks) -> tuple[Blocks, Floats]:
        """Each edge's error at `poses`, and its chi-squared."""
        count, size = len(self.edges), self.information.rows
        errors, costs = Blocks.empty(count, size, 1), np.empty(count)
        known = self.edges, self.measurements, self.information
        edges.measure(poses, *known, errors, costs)
        return errors, costs


class Method(NamedTuple):
    precision: Precision = PRECISIONS["float64"]
    complete: bool = True  # False: incomplete Cholesky, factored once.
    tolerance: float = 1e-4
    report: Report | None = None
    max_steps: int | None = None


class PoseProblem:
    """The sum of squares of the `used` edges, starting from `start`."""

    def __init__(
        self,
        constraints: Constraints,
        used: Indices,
        start: Blocks,
        method: Method,
        hold_anchors: bool = False,
    ) -> None:
        count, size = len(start), constraints.information.rows
        self.constraints, self.used, self.start, self.method = constraints, used, start, method
        precision = method.precision
        pairs = constraints.edges.take(used, axis=0)
        self.pattern = analyse(count, pairs, method.complete)
        self.gauge = gauge.choose_gauge(self.pattern, constraints.fixed, hold_anchors)
        self.poses = Blocks.empty(count, self.start.rows, 1)
        gauge.enter(self.start, self.gauge.anchors, self.pattern.ranks, self.poses)
        self._saved, self._buffers = self.poses, [self.poses]
        self.descent = Blocks.empty(count, size, 1)
        self.stiffness, self.levers = self._edge_blocks(precision.products)
        self._batch = Blocks.empty(edges.BATCH, size, 1), Blocks.empty(edges.BATCH, size, size)
        self._turns = Blocks.empty(count, self.levers.rows, self.levers.rows)
        self.preconditioner = Preconditioner(self.pattern, size, self.gauge.held, precision)

    def solve(self, initialise: bool) -> Outcome:
        method = self.method
        blocks = len(self.pattern.rows) + len(self.used) + 2 * len(self.poses)
        trust = 1.0 if method.complete else INCOMPLETE_TRUST
        settings = Settings(
            method.precision.products,
            method.tolerance * trust,
            negligible=self.constraints.weight * ROUNDING**2,
            max_iterations=method.max_steps or MAX_STEPS,
            stale_limit=int(4 + self.pattern.products / blocks),
            fresh_limit=50 if method.complete else 20_000,
            factor_once=not method.complete,
        )
        return minimise(self, settings, method.report, self.initialise() if initialise else None)

    def exact_factor(self) -> BlockCholesky:
        """Linearise and factor in float64 throughout, as covariances need."""
        exact = self._edge_blocks(np.float64)
        self._linearise(*exact)
        self._assemble(*exact)
        self.preconditioner.cholesky.factor()
        return self.preconditioner.cholesky

    def _edge_blocks(self, dtype: type) -> tuple[Blocks, Blocks]:
        count, size = len(self.used), self.descent.rows
        stiffness = Blocks.empty(count, size, size, dtype)
        return stiffness, Blocks.empty(count, 2 if size == 3 else 3, 1, dtype)

    def initialise(self) -> float:
        """Take the chordal start if it is better than the present one, and linearise there."""
        given = self._advance()
        self.poses.data[:] = given.data
        known = self.used, self.constraints.measurements, self.constraints.information
        chordal.solve_rotations(self.poses, self.pattern, self.gauge.held, *known)
        self._positions.follow_measurements(self.poses, self.constraints.measurements)
        cost = self.linearise()
        if np.isfinite(cost) and not edges.costs_less(
            given, self.pattern.ends, *known, self._batch[0], cost
        ):
            return cost
        self.poses = given
        return self.linearise()

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self.pattern, self.gauge.held, self.used, self.constraints.information)

    def result(self) -> Floats:
        """The poses, numbered and placed like the `start`."""
        poses = np.empty((len(self.start), 7 if self.start.rows == 7 else 3))
        places = self.constraints.fixed, self.gauge.anchors, self.pattern.ranks
        gauge.leave(self.poses, self.start, *places, Blocks(poses[:, None, :]))
        return poses

    def linearise(self) -> float:
        return self._linearise(self.stiffness, self.levers)

    def _linearise(self, stiffness: Blocks, levers: Blocks) -> float:
        known = self.used, self.constraints.measurements, self.constraints.information
        out = stiffness, levers, self.descent
        return edges.linearise(self.poses, self.pattern.ends, *known, *self._batch, *out)

    def damp(self, damping: float) -> None:
        """Stiffen the edges. Damping each pose by itself would all but forbid a map to swing."""
        if damping:
            edges.stiffen(self.stiffness, damping)

    def _assemble(self, stiffness: Blocks, levers: Blocks) -> None:
        cholesky, pattern = self.preconditioner.cholesky, self.pattern
        cholesky.clear()
        out = RIDGES[stiffness.data.itemsize], cholesky.lower, cholesky.diagonal
        edges.assemble(pattern.ends, pattern.slots, stiffness, levers, *out)

    def factor(self) -> None:
        if self.method.complete:
            self._assemble(self.stiffness, self.levers)
            compensate = self.method.precision.storage is np.float16
            self.preconditioner.factor(self.poses if compensate else None)
            return
        # Without its fill a pivot can fail, which would freeze a pose. A heavier diagonal cures it.
        cholesky = self.preconditioner.cholesky
        for shift in SHIFTS:
            self._assemble(self.stiffness, self.levers)
            cholesky.diagonal.data *= 1 + shift
            self.preconditioner.factor()
            if (np.einsum("eii->ei", cholesky.pivots[~self.gauge.held]) > 0).all():
                break

    def multiply(self, direction: Blocks, out: Blocks) -> None:
        edges.multiply(self.pattern.ends, self.stiffness, self.levers, direction, out)

    def precondition(self, residual: Blocks, out: Blocks) -> None:
        self.preconditioner.apply(residual, out)

    def retract(self, step: Blocks) -> None:
        before = self._advance()
        edges.retract(before, step, self.poses, self._turns)
        if self.method.complete:
            self._positions.follow_step(self.poses, before, step, self._turns)

    def save(self) -> None:
        self._saved = self.poses

    def restore(self) -> None:
        self.poses = self._saved

    def _advance(self) -> Blocks:
        """Point `poses` at memory that is free to be written, and return what they were."""
        before = self.poses
        if not (free := [b for b in self._buffers if b is not before and b is not self._saved]):
            free = [Blocks.empty(len(before), before.rows, 1)]
            self._buffers += free
        self.poses = free[0]
        return before


class Fit(NamedTuple):
    problem: PoseProblem
    outcome: Outcome
    poses: Floats


def fit(
    constraints: Constraints, used: Flags, start: Blocks, method: Method, initialise: bool
) -> Fit:
    """Least squares on the `used` edges."""
    indices = np.flatnonzero(used).astype(np.uint32)
    if initialise and not method.complete:  # The chordal start needs a complete pattern.
        exact = PoseProblem(constraints, indices, start, method._replace(complete=True))
        exact.initialise()
        start, initialise = pose_blocks(exact.result()), False
    problem = PoseProblem(constraints, indices, start, method)
    outcome = problem.solve(initialise)
    return Fit(problem, outcome, problem.result())
