"""Measurements in the graph. Each has an edge that stands in for it, so every solver takes it.

Where it was linearised, the edge has the residual's gradient and Gauss-Newton Hessian. It is
replaced once the two disagree, so the map's optimum is that of the residuals themselves.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD, relative_pose
from ros2_gbp_slam.graph.losses import noise_inflation
from ros2_gbp_slam.graph.priors import block_sizes, lacks_rank
from ros2_gbp_slam.graph.sensors import Measurement

NUDGE = 1e-4  # metres and radians, for central differences
NUDGES = se3.exp(NUDGE * np.vstack([np.zeros(6), np.eye(6), -np.eye(6)]))
SLACK = 3.0  # sigmas, on top of the usual length of a residual, from which its loss is linear
STALE = 0.01  # the disagreement, in sigmas, at which an edge is replaced
RATHER_SHIFT = np.repeat([1, 1e-3], 3)  # a far error is undone by a shift, not by a vast turn


class _Linear(NamedTuple):
    """Residuals in sigmas and their Jacobians, weighted for Huber's loss."""

    errors: Floats
    jacobians: Floats
    inflations: Floats

    def system(self) -> tuple[Floats, Floats]:
        transposed = self.jacobians.transpose(0, 2, 1)
        return transposed @ self.jacobians, np.einsum("nij,nj->ni", transposed, self.errors)


class StandIns:
    def __init__(self, graph: FactorGraph) -> None:
        self._graph = graph
        self._measurements: dict[int, Measurement] = {}  # by edge

    def add(self, measurement: Measurement, pair: tuple[int, int]) -> bool:
        """Returns whether the map disagrees with it."""
        pairs = np.array([pair])
        pose = self._poses(pairs)
        linear = _linearise([measurement], pose)
        if not (np.isfinite(linear.errors).all() and np.isfinite(linear.jacobians).all()):
            raise InputError(f"{_name(measurement)} is not finite at the keyframe's pose")
        edge = _stand_in(linear, pose)
        if pair[0] != WORLD and lacks_rank(edge[1])[0]:
            first, second = self._graph.keyframes.rows["component"][list(pair)]
            if first != second:
                raise InputError(f"{_name(measurement)} is too little to join two keyframes")
        self._measurements[int(self._graph.add_edges(pairs, *edge)[0])] = measurement
        return bool(linear.inflations[0] > 1)

    def forget(self, edges: Ints) -> None:
        for edge in edges.tolist():
            self._measurements.pop(edge, None)

    def relinearise(self) -> float:
        """Replace the stale edges. Returns the greatest disagreement, in sigmas."""
        kinds = defaultdict(list)
        for edge, each in self._measurements.items():
            kinds[each.residual, np.size(each.value), np.size(each.sigma)].append(edge)
        return max((self._renew(np.array(edges)) for edges in kinds.values()), default=0.0)

    def _renew(self, edges: Ints) -> float:
        rows = self._graph.edges.rows[edges]
        poses = self._poses(rows["pair"])
        linear = _linearise([self._measurements[edge] for edge in edges.tolist()], poses)
        error, _, slope = relative_pose(se3.IDENTITY, poses, rows["measurement"])
        pull = slope.transpose(0, 2, 1) @ rows["information"]
        hessian, gradient = linear.system()
        sizes = block_sizes(hessian + pull @ slope)
        gaps = np.maximum(
            np.abs((gradient - (pull @ error[..., None])[..., 0]) / sizes).max(axis=1),
            np.abs((hessian - pull @ slope) / sizes[:, None] / sizes[..., None]).max(axis=(1, 2)),
        )
        stale = gaps > STALE  # False where the residual is not finite: that edge stays.
        if not stale.any():
            return 0.0
        fresh = _stand_in(_Linear(*(part[stale] for part in linear)), poses[stale])
        replacements = self._graph.add_edges(rows["pair"][stale], *fresh)
        self._graph.remove_edges(edges[stale])
        for old, new in zip(edges[stale].tolist(), replacements.tolist(), strict=True):
            self._measurements[new] = self._measurements.pop(old)
        return float(gaps[stale].max())

    def _poses(self, pairs: Ints) -> Floats:
        starts, ends = self._graph.keyframes.rows["pose"][pairs.T]
        starts[pairs[:, 0] == WORLD] = se3.IDENTITY
        return np.asarray(se3.between(starts, ends))


def _linearise(alike: list[Measurement], poses: Floats) -> _Linear:
    nudged = se3.compose(poses[:, None], NUDGES)
    values = np.array([each.value for each in alike])[:, None].repeat(len(NUDGES), axis=1)
    sigmas = np.array([each.sigma for each in alike])[:, None]
    try:
        errors = np.asarray(alike[0].residual(nudged, values), np.float64)
    except (IndexError, TypeError, ValueError) as error:
        shapes = f"poses {nudged.shape} and values {values.shape}"
        raise InputError(f"{_name(alike[0])} failed on {shapes}: {error}") from error
    if errors.shape[:-1] != nudged.shape[:-1]:
        raise InputError(f"{_name(alike[0])} gave shape {errors.shape} for poses {nudged.shape}")
    if (size := errors.shape[-1]) != sigmas.shape[-1] != 1:
        raise InputError(f"{_name(alike[0])} has {size} errors, but {sigmas.shape[-1]} sigmas")
    inflations = noise_inflation(np.linalg.norm((errors / sigmas)[:, 0], axis=1), SLACK + size**0.5)
    errors = errors / (sigmas * np.sqrt(inflations)[:, None, None])
    jacobians = (errors[:, 1:7] - errors[:, 7:]).transpose(0, 2, 1) / (2 * NUDGE)
    return _Linear(errors[:, 0], jacobians, inflations)


def _stand_in(linear: _Linear, poses: Floats) -> tuple[Floats, Floats]:
    """The measured poses and the information of edges that act as `linear` does at `poses`."""
    inverses = np.linalg.pinv(linear.jacobians * RATHER_SHIFT, 1e-8)
    excess = RATHER_SHIFT * (inverses @ linear.errors[..., None])[..., 0]
    # The mismatch whose error, in `relative_pose`, is its own Jacobian times the excess.
    mismatch = se3.normalised(
        np.column_stack([0 * excess[:, :3], excess[:, 3:] / 2, np.ones(len(poses))])
    )
    mismatch[:, :3] = se3.transform_points(mismatch, excess[:, :3])
    slopes = relative_pose(se3.IDENTITY, mismatch, se3.IDENTITY)[2]
    whiteners = linear.jacobians @ np.linalg.inv(slopes)
    return se3.compose(poses, se3.inverse(mismatch)), whiteners.transpose(0, 2, 1) @ whiteners


def _name(measurement: Measurement) -> str:
    return f"the residual {getattr(measurement.residual, '__name__', measurement.residual)}"
