"""True covariances of a bundle's keyframes, from the factored Schur complement."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Bundle, Edges, _indices
from ros2_gbp_slam.graph.losses import HUBER, NO_GATE
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers.bundle.problem import BundleProblem
from ros2_gbp_slam.solvers.bundle.scale import scale_centres
from ros2_gbp_slam.solvers.bundle.structure import span
from ros2_gbp_slam.solvers.marginals import inverse_diagonal
from ros2_gbp_slam.solvers.precision import precision_named


def bundle_marginals(
    bundle: Bundle,
    loss: tuple[float, float] = (HUBER, NO_GATE),
    keyframes: ArrayLike | None = None,
    precision: str = "mixed",
) -> Floats:
    """The covariances of these keyframes (by default all), in their own frames, translation first.

    The bundle must be at its optimum. They are relative to the gauge that `solve_bundle` holds: a
    component without a prior keeps its first keyframe's pose, and a monocular one its size.
    """
    count = len(bundle.poses)
    given = np.arange(count) if keyframes is None else np.ravel(keyframes)
    wanted = _indices("keyframes", given, len(given), count)
    posterior = _Posterior(bundle, loss, precision, Edges())
    scale_modes, ranks = posterior.scale_modes(wanted), posterior.ranks[wanted]
    covariances = inverse_diagonal(posterior.cholesky, ranks)
    covariances -= scale_modes @ scale_modes.transpose(0, 2, 1)
    axes = _axes(bundle.poses[wanted])
    return np.asarray(axes.transpose(0, 2, 1) @ covariances @ axes)


def joint_covariance(
    bundle: Bundle, loss: tuple[float, float], keyframes: Ints, precision: str, bridges: Edges
) -> Floats:
    """Likewise, but one matrix for a few keyframes.

    `bridges` join components, and leave each monocular one its own size.
    """
    posterior, size = _Posterior(bundle, loss, precision, bridges), 6 * len(keyframes)
    axes, ranks = _axes(bundle.poses[keyframes]), posterior.ranks[keyframes]
    columns = [posterior.solve(rank, own)[ranks] for rank, own in zip(ranks, axes, strict=True)]
    to_own = axes.transpose(0, 2, 1)
    scale_modes = (to_own @ posterior.scale_modes(keyframes)).reshape(size, -1)
    joint = (to_own @ np.concatenate(columns, axis=2)).reshape(size, size)
    return np.asarray((joint + joint.T) / 2 - scale_modes @ scale_modes.T)


class _Posterior:
    """The keyframes' factored information, for twists along world axes."""

    def __init__(
        self, bundle: Bundle, loss: tuple[float, float], precision: str, bridges: Edges
    ) -> None:
        bridged = replace(bundle, edges=Edges.joined(bundle.edges, bridges))
        problem = BundleProblem(bridged, loss, precision_named(precision), exact=True)
        problem.linearise()
        problem.damp(0.0)
        problem.factor()
        self.cholesky, self.ranks = problem.cholesky, problem.pattern.ranks
        count, self._positions = len(self.ranks), bundle.poses[:, :3]
        components = span(count, bundle.edges.pairs % count, problem.layout).firsts
        self._centres = scale_centres(bundle, components, components == np.arange(count))

    def solve(self, ranks: ArrayLike, loads: Floats) -> Floats:
        """By rank, the responses to six columns of loads on the keyframes at `ranks`."""
        x = Blocks.zeros(len(self.ranks), 6, 6)
        x[ranks] = loads
        self.cholesky.solve(x)
        return x.matrices

    def scale_modes(self, wanted: Ints) -> Floats:
        """M, `(wanted, 6, any)`, such that holding monocular sizes takes away M M^T."""
        centres, modes = self._centres, [np.zeros((len(wanted), 6))]
        for centre in np.unique(centres[wanted][centres[wanted] != wanted]):
            members = np.flatnonzero(centres == centre)
            growth = np.zeros((len(members), 6, 6))
            growth[:, :3, 0] = self._positions[members] - self._positions[centre]
            growth[0] = -growth.sum(axis=0)
            response = self.solve(self.ranks[members], growth)[:, :, 0]
            variance = np.vdot(response[self.ranks[members]], growth[:, :, 0])
            modes.append(response[self.ranks[wanted]] * (variance**-0.5 if variance > 0 else 0))
        return np.stack(modes, axis=2)


def _axes(poses: Floats) -> Floats:
    """The matrices that take the poses' own tangents to world axes."""
    return np.asarray(se3.adjoint(poses * [0, 0, 0, 1, 1, 1, 1]))
