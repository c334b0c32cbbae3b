"""Hold a memory budget by marginalising old stretches of the path.

A stretch's observations and steps become edges between the keyframes that stay, with the means and
covariances that the stretch alone gives. Those keep their longest-tracked landmarks.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.bridges import bridges
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import relative_pose
from ros2_gbp_slam.solvers.bundle.batch import solve_bundle
from ros2_gbp_slam.solvers.bundle.marginals import joint_covariance

STRETCH, STRIDE = 16, 3  # keyframes; one in STRIDE stays
RECENT = 32  # keyframes that are never thinned
KEPT_LANDMARKS = 30  # for each keyframe that stays
# Bytes in the graph and on tiles, with room for growth and for gaps.
OBSERVATION_BYTES, LANDMARK_BYTES, KEYFRAME_BYTES, EDGE_BYTES = 200, 300, 5000, 3000


class Plan(NamedTuple):
    """Indices in the graph."""

    summary: Edges
    observations: Ints  # to remove, as are ...
    edges: Ints
    merged: Ints  # ... these keyframes
    heirs: Ints  # for each of those, the one before it that stays


class Thinning:
    """Thins from the start onward, and starts again once the thinned part has half the budget."""

    def __init__(self, graph: FactorGraph, config: Config) -> None:
        self._graph, self._config = graph, config
        self._budget = config.memory_budget * 1e6
        self._fronts = [-1, -1]  # the stamps reached by the first sweep, and by the latest other

    def resume(self, merged: Ints) -> None:
        """In a loaded map, go on after the stamps that were merged away."""
        self._fronts[0] = int(merged.max(initial=-1))

    @property
    def fullness(self) -> float:
        """The share of the budget that the map takes."""
        graph = self._graph
        size = (
            OBSERVATION_BYTES * len(graph.observations)
            + LANDMARK_BYTES * len(graph.landmarks)
            + KEYFRAME_BYTES * len(graph.keyframes)
            + EDGE_BYTES * len(graph.edges)
        )
        return size / self._budget if self._budget else 0.0

    def plan(self, loop_ends: set[int]) -> Plan | None:
        """For the next stretch, if any. Keyframes in `loop_ends` stay, with their edges."""
        graph, stretch = self._graph, self._next_stretch()
        if len(stretch) < 3:
            return None
        edges = graph.edges_at(stretch)
        edges = edges[~graph.edges.rows["partial"][edges]]
        pairs = graph.edges.rows["pair"][edges]
        inner = np.isin(pairs, stretch).all(axis=1) & ~np.isin(pairs, list(loop_ends)).all(axis=1)
        stays = np.isin(stretch, [*loop_ends, *pairs[~inner].flat, *stretch[::STRIDE], stretch[-1]])
        components = graph.keyframes.rows["component"][stretch]
        breaks = np.flatnonzero(np.diff(components))
        stays[breaks] = stays[breaks + 1] = True
        seen = graph.observations_from(stretch)
        landmarks = np.unique(graph.observations.rows["landmark"][seen]).astype(np.int64)
        part = graph.excerpt(stretch, landmarks, seen, edges[inner])
        summary = self._summary(part, np.flatnonzero(stays))
        summary = summary[np.equal(*components[summary.pairs.T])]
        heirs = stretch[stays][np.cumsum(stays) - 1]
        return Plan(
            replace(summary, pairs=stretch[summary.pairs]),
            seen[~self._are_kept(seen, stretch[stays])],
            edges[inner],
            stretch[~stays],
            heirs[~stays],
        )

    def _next_stretch(self) -> Ints:
        """Keyframes by time. It starts where its sweep's last stretch ended."""
        alive = self._graph.keyframes.alive()
        stamps = self._graph.keyframes.rows["stamp"][alive]
        order = np.argsort(stamps)[:-RECENT]
        old, stamps = alive[order], stamps[order]
        thinned, again = np.searchsorted(stamps, self._fronts)
        each = KEYFRAME_BYTES + EDGE_BYTES + KEPT_LANDMARKS * (OBSERVATION_BYTES + LANDMARK_BYTES)
        if thinned * each < self._budget / 2 and thinned + STRETCH <= len(old):
            sweep, start, end = 0, thinned, thinned + STRETCH
        else:
            start = again if again + STRIDE < thinned else 0
            sweep, end = 1, min(start + STRETCH, thinned)
        if end:
            self._fronts[sweep] = int(stamps[end - 1])
        return old[start:end]

    def _summary(self, part: Bundle, places: Ints) -> Edges:
        steps = np.array(list(pairwise(range(len(part.poses)))))
        loose, config = bridges(part.poses, steps), self._config
        bridged = replace(part, edges=Edges.joined(part.edges, loose))
        solved = solve_bundle(bridged, config.loss, config.precision).bundle
        part = replace(solved, edges=part.edges)
        joint = joint_covariance(part, config.loss, places, config.precision, loose)
        pairs = np.array(list(pairwise(places)))
        a, b = part.poses[pairs.T]
        slopes = np.concatenate(relative_pose(a, b, se3.between(a, b))[1:], axis=2)
        blocks = np.array([joint[k : k + 12, k : k + 12] for k in range(0, 6 * len(pairs), 6)])
        information = np.linalg.inv(slopes @ blocks @ slopes.transpose(0, 2, 1))
        return Edges(pairs, se3.between(a, b), (information + information.transpose(0, 2, 1)) / 2)

    def _are_kept(self, seen: Ints, staying: Ints) -> NDArray[np.bool_]:
        """A landmark keeps one observer here, or it would say again what the edges say.

        The last keyframe keeps all that it sees, since it begins the next stretch.
        """
        graph = self._graph
        observers, landmarks = (
            graph.observations.rows[name][seen] for name in ("keyframe", "landmark")
        )
        distinct = np.unique(landmarks)
        tracks = np.sort(graph.observations.rows["landmark"][graph.observations_of(distinct)])
        lengths = np.searchsorted(tracks, landmarks, "right") - np.searchsorted(tracks, landmarks)
        kept = observers == staying[-1]
        for keyframe in staying[:-1]:
            free = np.flatnonzero((observers == keyframe) & ~np.isin(landmarks, landmarks[kept]))
            kept[free[np.argsort(-lengths[free], kind="stable")[:KEPT_LANDMARKS]]] = True
        return np.asarray(kept)
