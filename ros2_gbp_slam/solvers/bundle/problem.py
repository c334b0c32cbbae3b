"""A bundle as a `gauss_newton.Problem`, whose variables are the keyframes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.graph.priors import gauge_edges
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.solvers import edges
from ros2_gbp_slam.solvers.bundle import observations, products, schur
from ros2_gbp_slam.solvers.bundle.jacobians import Dials
from ros2_gbp_slam.solvers.bundle.layout import (
    EMPTY,
    MOST_OBSERVERS,
    Layout,
    lay_out,
    measured_blocks,
)
from ros2_gbp_slam.solvers.bundle.prior import NO_PRIOR, Prior, PriorTerm
from ros2_gbp_slam.solvers.bundle.springs import Springs
from ros2_gbp_slam.solvers.bundle.structure import APART, SAME, covisible_pairs, span
from ros2_gbp_slam.solvers.cholesky import BlockCholesky, Flags
from ros2_gbp_slam.solvers.pattern import analyse
from ros2_gbp_slam.solvers.precision import Precision

LARGEST_GAIN = 512.0  # Of a pixel's coordinates. Float16 leaves depth room for 128 times more.
FARTHEST = 1e4  # Typical depths.
LEAST_DEPTH_DAMPING = 1e-9
LONE_DEPTH_DAMPING = 1e-2  # For a landmark whose only observation is monocular.
_KINDS = {"poses": "f8", "points": "f8", "keyframes": "i4", "landmarks": "i4", "sensors": "i1"}


class BundleProblem:
    """Twice the robust cost of the observations, plus the edges' chi-squared.

    The keyframes that are `held` stay where they are, as does the first of each component that has
    none of them, as far as its priors leave it free. The world is one more keyframe, the last,
    which is always held. With `exact`, the preconditioner is the whole Schur complement, however
    dense that is.
    """

    def __init__(
        self,
        bundle: Bundle,
        loss: tuple[float, float],
        precision: Precision,
        held: Flags | None = None,
        prior: Prior = NO_PRIOR,
        exact: bool = False,
    ) -> None:
        self.bundle = bundle = _contiguous(bundle)
        self.precision, count = precision, len(bundle.poses) + 1
        self.layout = layout = lay_out(bundle, len(bundle.keyframes) if exact else MOST_OBSERVERS)
        if (bundle.edges.pairs < 0).any():
            self.bundle = bundle = _with_gauge(bundle, layout, held, prior)
        ends = bundle.edges.pairs % count
        grounded = np.column_stack([prior.keyframes, np.full_like(prior.keyframes, count - 1)])
        links, self.components = span(count, np.concatenate([ends, grounded]), layout)
        self.held = np.append(np.zeros(count - 1, bool) if held is None else held, True)
        floating = self.components == np.arange(count)
        floating[self.components[self.held]] = False
        self.held |= floating
        pairs, meetings = covisible_pairs(layout, self.held)
        joined = np.concatenate([ends, links, pairs, prior.pairs()])
        self.pattern = pattern = analyse(count, joined)
        slots = np.append(pattern.slots[len(ends) + len(links) :], [SAME, APART]).astype(np.uint32)
        ranks = pattern.ranks[prior.keyframes]
        self._prior = PriorTerm(prior, ranks, slots[len(pairs) : -2]) if len(ranks) else None
        self._slots = slots[meetings.view(np.int32)]
        self._blocks = layout.starts, pattern.ranks[layout.viewers]
        held_by_rank = np.empty_like(self.held)
        held_by_rank[pattern.ranks] = self.held
        self.cholesky = BlockCholesky(pattern, 6, held_by_rank)
        self.depth, self.sharpness = _typical_depth(bundle), _sharpness(bundle)
        self._dials = Dials(*loss, self.sharpness / LARGEST_GAIN, 0.0, FARTHEST * self.depth)
        self.springs = Springs(bundle, links, pattern, self.depth)
        self._load()
        self._allocate()

    def _load(self) -> None:
        bundle, layout, ranks = self.bundle, self.layout, self.pattern.ranks
        dtype = self.precision.products
        self.poses, self._before = (Blocks.empty(len(ranks), 7, 1) for _ in range(2))
        self.poses[ranks, :, 0] = np.vstack([bundle.poses, se3.IDENTITY])
        self._views = Blocks.zeros(len(ranks), 15, 1, dtype)
        self._views[ranks[:-1], 9:, 0] = bundle.calibrations
        members = np.where(layout.members == EMPTY, layout.members[:, :1], layout.members)
        self._points = Blocks.empty(len(members), LANES, 3)
        self._points[:] = bundle.points.take(members, axis=0)
        self._measured = measured_blocks(bundle, layout, dtype)
        self._floors = Blocks.empty(len(members), LANES, 1, dtype)
        lone = layout.sightings == 1
        if lone.any():
            lone[bundle.landmarks[bundle.sensors != Sensor.MONOCULAR]] = False
        self._floors.data[:, 0] = np.where(lone[members], LONE_DEPTH_DAMPING, LEAST_DEPTH_DAMPING)

    def _allocate(self) -> None:
        dtype, count = self.precision.products, len(self.poses)
        groups, blocks = len(self._points), len(self._measured)
        self._levers = Blocks.empty(blocks, LANES, 3, dtype)
        self._gains = Blocks.empty(blocks, LANES, 4, self.precision.storage)
        self._jacobians = self._views, self._levers, self._gains
        self._pulls = Blocks.empty(groups, LANES, 3)
        self._rays, self._whiteners, self._shifts = (
            Blocks.empty(groups, LANES, columns, dtype) for columns in (4, 6, 3)
        )
        self._dial_block, self._twists = Blocks.empty(1, 5, 1), Blocks.empty(1, LANES, 6, dtype)
        self._totals, self._sums, self._gain = (Blocks.empty(1, LANES, n) for n in (3, 6, 1))
        self.descent, self._turns = Blocks.empty(count, 6, 1), Blocks.empty(count, 3, 3)
        self._response, self._nothing = (Blocks.empty(n, 6, 1, dtype) for n in (count, 0))
        self._workspace = schur.workspace(self.layout)
        self._saved = np.empty_like(self.poses.data), np.empty_like(self._points.data)

    def result(self) -> tuple[Floats, Floats]:
        """The poses and the points."""
        poses, points = self.bundle.poses.copy(), np.vstack([self.bundle.points, np.zeros(3)])
        moved = np.flatnonzero(~self.held)
        poses[moved] = self.poses[self.pattern.ranks[moved], :, 0]
        poses[moved, 3:] /= np.linalg.norm(poses[moved, 3:], axis=1, keepdims=True)
        points[self.layout.members] = self._points[:]
        return poses, points[:-1]

    def reduced(self) -> Prior:
        """The keyframes that are not held, as the rest leaves them once it is marginalised."""
        self.linearise()
        self.damp(0.0)
        self._assemble()
        pattern, cholesky, count = self.pattern, self.cholesky, len(self.poses)
        columns = np.arange(count).repeat(np.diff(pattern.starts))
        dense = np.zeros((count, 6, count, 6))
        dense[pattern.rows, :, columns] = cholesky.lower[:-1]
        dense[np.arange(count), :, np.arange(count)] = cholesky.diagonal[:] / 2
        free = np.flatnonzero(~self.held)
        ranks = pattern.ranks[free]
        half = dense[ranks][:, :, ranks].reshape(6 * len(free), 6 * len(free))
        return Prior(free, self.bundle.poses[free], half + half.T, self.descent[ranks].ravel())

    def linearise(self) -> float:
        chi2 = self.springs.linearise(self.poses, self.descent)
        if self._prior:
            chi2 += self._prior.linearise(self.poses, self.descent)
        self._dial_block.data[0, 0, :5] = self._dials
        known = self.poses, self._points, self._measured, self._dial_block
        out = *self._jacobians, self._pulls, self._rays, self.descent, self._totals
        observations.linearise(*self._blocks, *known, *out)
        cost, errors, self.inliers = self._totals.data[0].sum(axis=1).tolist()
        self.mean_error: float = errors / max(self.inliers, 1)
        return float(2 * cost + chi2)

    def damp(self, damping: float) -> float:
        """Stiffen every factor by that share, and resist changes of depth and of the tree's links.

        All of this is relative, so a map is free to swing.
        """
        self.springs.damp(damping)
        self._scale = self._dials.unit**2 * (1 + damping)
        self._dial_block.data[0, 0, :5] = self._dials._replace(
            depth_damping=damping / (1 + damping)
        )
        known = self._dial_block, *self._jacobians, self._pulls, self._rays, self._floors
        observations.damp(*self._blocks, *known, self._sums, self._whiteners, self._gain)
        self._respond(1 / self._scale, self._nothing, self._response)
        self.descent.data -= self._scale * self._response.data
        return float(self._gain.data.sum() / self._scale)

    def factor(self) -> None:
        self._assemble()
        self.cholesky.factor()

    def _assemble(self) -> None:
        cholesky, layout = self.cholesky, self.layout
        cholesky.clear()
        groups = *self._blocks, layout.masks, layout.coupled, self._slots
        out = cholesky.lower, cholesky.diagonal
        schur.assemble(*groups, *self._jacobians, *self._workspace, *out)
        for part in out:
            part.data *= -self._scale
        self.springs.assemble(*out)
        if self._prior:
            self._prior.assemble(*out)

    def multiply(self, direction: Blocks, out: Blocks) -> None:
        self.springs.multiply(direction, out)
        if self._prior:
            self._prior.multiply(direction, out)
        self._respond(0.0, direction, self._response)
        out.data += self._scale * self._response.data

    def precondition(self, residual: Blocks, out: Blocks) -> None:
        out.data[:] = residual.data
        self.cholesky.solve(out)

    def retract(self, step: Blocks) -> None:
        self._respond(1 / self._scale, step, self._nothing)
        known = self._dial_block, self._gains, self._rays, step, self._shifts
        observations.retract(*self._blocks, *known, self._twists, self._points)
        self.poses, self._before = self._before, self.poses
        edges.retract(self._before, step, self.poses, self._turns)

    def save(self) -> None:
        self._saved[0][:], self._saved[1][:] = self.poses.data, self._points.data

    def restore(self) -> None:
        self.poses.data[:], self._points.data[:] = self._saved

    def _respond(self, pull_scale: float, step: Blocks, out: Blocks) -> None:
        landmarks = self._whiteners, self._pulls, self._shifts
        products.respond(*self._blocks, *self._jacobians, *landmarks, pull_scale, step, out)


def _with_gauge(bundle: Bundle, layout: Layout, held: Flags | None, prior: Prior) -> Bundle:
    """With edges that hold what the priors leave free."""
    pairs = bundle.edges.pairs
    firsts = span(len(bundle.poses), pairs[pairs[:, 0] >= 0], layout).firsts
    gauge = gauge_edges(bundle.poses, bundle.edges, firsts)
    anchored = [*firsts[prior.keyframes], *(() if held is None else firsts[held])]
    gauge = gauge[~np.isin(gauge.pairs[:, 1], anchored)]
    return replace(bundle, edges=Edges.joined(bundle.edges, gauge))


def _contiguous(bundle: Bundle) -> Bundle:
    """With the types that the kernels are compiled for."""
    given = "f4" if bundle.measurements.dtype == bundle.weights.dtype == np.float32 else "f8"
    kinds = _KINDS | {"measurements": given, "weights": given}
    columns: dict[str, Any] = {
        name: np.require(getattr(bundle, name), kind, ("C", "W")) for name, kind in kinds.items()
    }
    return replace(bundle, **columns)


def _typical_depth(bundle: Bundle) -> float:
    """The median range of a sample of the observations, or 1."""
    sample = slice(None, None, len(bundle.keyframes) // 200 + 1)
    levers = bundle.points[bundle.landmarks[sample]] - bundle.poses[bundle.keyframes[sample], :3]
    squares = np.sort((levers**2).sum(axis=1))
    return float(squares[len(squares) // 2] ** 0.5 if len(squares) else 0) or 1.0


def _sharpness(bundle: Bundle) -> float:
    """The most sigmas that a radian makes in an observation."""
    focal_length = bundle.calibrations[:, :2].max(initial=0)
    return float(bundle.weights.max(initial=0) * focal_length) or 1.0
