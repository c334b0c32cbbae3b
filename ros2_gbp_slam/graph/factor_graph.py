"""The live factor graph: variables, their accepted estimates, and factors."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph import components, links
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.priors import lacks_rank
from ros2_gbp_slam.graph.tables import EDGE, KEYFRAME, LANDMARK, NONE, OBSERVATION, Records, Table

NO_LINKS: Ints = np.empty((0, 2), np.int64)


@dataclass
class Changes:
    """What the executor has not yet seen, as batches of indices."""

    observing_keyframes: list[Ints] = field(default_factory=list)
    new_edges: list[Ints] = field(default_factory=list)
    dead_observations: list[Ints] = field(default_factory=list)
    dead_edges: list[Ints] = field(default_factory=list)
    dead_keyframes: list[Ints] = field(default_factory=list)
    dead_landmarks: list[Ints] = field(default_factory=list)


class FactorGraph:
    """Grows and shrinks in place. Each `add` returns indices that last until removal.

    It trusts its arguments: `Bundle` and the events check what comes from outside.
    """

    def __init__(self) -> None:
        self.keyframes, self.landmarks = Table(KEYFRAME), Table(LANDMARK)
        self.observations, self.edges = Table(OBSERVATION), Table(EDGE)
        self._edges_at: dict[int, set[int]] = defaultdict(set)  # by keyframe
        self._changes = Changes()
        self.partial_priors, self.has_retired = 0, False

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "FactorGraph":
        """Indices are those of the bundle."""
        graph, edges = cls(), bundle.edges
        graph.add_keyframes(np.arange(len(bundle.poses)), bundle.poses, bundle.calibrations)
        graph.add_landmarks(np.arange(len(bundle.points)), bundle.points)
        graph.add_observations(
            bundle.keyframes, bundle.landmarks, bundle.measurements, bundle.sensors, bundle.weights
        )
        if len(edges.pairs):
            graph.add_edges(edges.pairs, edges.measurements, edges.information)
        return graph

    @property
    def tables(self) -> tuple[Records, Records, Records]:
        return self.keyframes.rows, self.landmarks.rows, self.observations.rows

    @property
    def nbytes(self) -> int:
        tables = self.keyframes, self.landmarks, self.observations, self.edges
        return sum(table.nbytes for table in tables)

    def add_keyframes(self, stamps: ArrayLike, poses: ArrayLike, calibrations: ArrayLike) -> Ints:
        stamps = _ints(stamps)
        indices = self.keyframes.allocate(len(stamps))
        links.fill_keyframes(
            self.keyframes.rows, indices, stamps, _floats(poses), _floats(calibrations)
        )
        return indices

    def add_landmarks(self, ids: ArrayLike, points: ArrayLike) -> Ints:
        ids = _ints(ids)
        indices = self.landmarks.allocate(len(ids))
        links.fill_landmarks(self.landmarks.rows, indices, ids, _floats(points))
        return indices

    def add_observations(
        self, keyframes: Ints, landmarks: Ints, measurements: Floats, sensors: Ints, weights: Floats
    ) -> Ints:
        """The columns are those of `Bundle`."""
        indices = self.observations.allocate(len(keyframes))
        ends = _ints(keyframes), _ints(landmarks)
        columns = *ends, _floats(measurements), _ints(sensors), _floats(weights)
        touched = links.link_observations(self.tables, indices, columns)
        self._changes.observing_keyframes.append(touched)
        if self.has_retired:
            self._revive(touched[self.keyframes.rows["retired"][touched]])
        return indices

    def add_edges(self, pairs: ArrayLike, a_T_b: ArrayLike, information: ArrayLike) -> Ints:
        """Relative poses between keyframes a and b. The information need not have full rank."""
        pairs = _ints(pairs)
        indices = self.edges.allocate(len(pairs))
        rows = self.edges.rows
        rows["pair"][indices], rows["measurement"][indices] = pairs, a_T_b
        rows["information"][indices] = information
        partial = pairs[:, 0] == WORLD
        if partial.any():
            partial[partial] = lacks_rank(rows["information"][indices[partial]])
        rows["slot"][indices], rows["partial"][indices], rows["alive"][indices] = 0, partial, True
        self.partial_priors += int(partial.sum())
        components.join_pairs(self.keyframes.rows, pairs[~partial])
        for edge, pair in zip(indices.tolist(), pairs.tolist(), strict=True):
            for keyframe in pair:
                self._edges_at[keyframe].add(edge)
        self._changes.new_edges.append(indices)
        return indices

    def add_prior(self, keyframe: int, pose: Floats, covariance: Floats) -> Ints:
        """A measured world_T_camera. It is an edge, and takes over the gauge of its component."""
        return self.add_edges([[WORLD, keyframe]], [pose], np.linalg.inv(covariance))

    def remove_observations(self, indices: ArrayLike) -> None:
        self._mend_components(self._drop_observations(_ints(indices)))

    def remove_edges(self, indices: ArrayLike) -> None:
        self._mend_components(self._drop_edges(_ints(indices)))

    def remove_landmarks(self, indices: ArrayLike) -> None:
        """Their observations go with them."""
        dead = self.landmarks.kill(_ints(indices))
        self._changes.dead_landmarks.append(dead)
        self.remove_observations(self.observations_of(dead))

    def remove_keyframes(self, indices: ArrayLike) -> None:
        """Their observations and edges go with them."""
        rows, dead = self.keyframes.rows, self.keyframes.kill(_ints(indices))
        self._changes.dead_keyframes.append(dead)
        for first in dead[(rows["component"][dead] == dead) & ~rows["alone"][dead]]:
            components.hand_over_gauge(rows, first)
        observations, edges = self.observations_from(dead), self.edges_at(dead)
        self._mend_components(
            np.concatenate([self._drop_observations(observations), self._drop_edges(edges)])
        )

    def observations_from(self, keyframes: ArrayLike) -> Ints:
        following = self.observations.rows["next_of_keyframe"]
        return links.observations_of(self.keyframes.rows, _ints(keyframes), following)

    def observations_of(self, landmarks: ArrayLike) -> Ints:
        following = self.observations.rows["next_of_landmark"]
        return links.observations_of(self.landmarks.rows, _ints(landmarks), following)

    def edges_at(self, keyframes: ArrayLike) -> Ints:
        at_each = (self._edges_at.get(keyframe, ()) for keyframe in _ints(keyframes).tolist())
        return _ints(sorted(set().union(*at_each)))

    def find_components(self) -> None:
        """Label every component anew. Additions and removals keep the labels true by themselves."""
        every_link = self._links(self.observations.alive(), self.edges.alive())
        components.label_components(self.keyframes.rows, every_link)

    def take_changes(self) -> Changes:
        """For the executor, which must apply them before the graph changes again.

        Only now can the rows of the dead be used again.
        """
        changes, self._changes = self._changes, Changes()
        for table, batches in (
            (self.observations, changes.dead_observations),
            (self.edges, changes.dead_edges),
            (self.keyframes, changes.dead_keyframes),
            (self.landmarks, changes.dead_landmarks),
        ):
            for batch in batches:
                table.release(batch)
        return changes

    def unplace(self, kept: Ints) -> None:
        """Present these keyframes' factors as new, to an executor that starts afresh.

        All other keyframes are retired, until they gain observations.
        """
        self.take_changes()
        keyframes, landmarks, observations = self.tables
        keyframes["first_copy"] = landmarks["first_copy"] = 0
        observations["slot"] = self.edges.rows["slot"] = 0
        keyframes["retired"], keyframes["unplaced"] = keyframes["alive"], False
        keyframes["retired"][kept] = False
        landmarks["retired"] = self.has_retired = len(kept) < len(self.keyframes)
        landmarks["folded"] = False
        observing = kept[keyframes["first_observation"][kept] != NONE]
        observing = observing[np.argsort(keyframes["stamp"][observing])]
        keyframes["unplaced"][observing] = True
        self._changes = Changes([observing], [self.edges_at(kept)])

    def to_bundle(self) -> Bundle:
        """A copy of what is alive, in the order of its indices."""
        tables = self.keyframes, self.landmarks, self.observations, self.edges
        return self.excerpt(*(table.alive() for table in tables))

    def excerpt(
        self, kept_keyframes: Ints, kept_landmarks: Ints, kept: Ints, kept_edges: Ints
    ) -> Bundle:
        """A copy of these rows, in this order. They must include the factors' variables.

        Observations keep the graph's own number types, at under half the size of 64-bit ones.
        """
        (keyframes, landmarks, observations), edges = self.tables, self.edges.rows[kept_edges]
        keyframe_rank = np.full(len(keyframes) + 1, WORLD)
        landmark_rank = np.empty(len(landmarks), np.int64)
        keyframe_rank[kept_keyframes] = np.arange(len(kept_keyframes))
        landmark_rank[kept_landmarks] = np.arange(len(kept_landmarks))
        names = "keyframe", "landmark", "measurement", "sensor", "weight"
        seen_from, seen, measurements, sensors, weights = columns = tuple(
            np.empty(len(kept), OBSERVATION[name]) for name in names
        )
        links.copy_observations(observations, _ints(kept), keyframe_rank, landmark_rank, columns)
        return Bundle(
            keyframes["calibration"][kept_keyframes],
            keyframes["pose"][kept_keyframes],
            links.copy_positions(landmarks, _ints(kept_landmarks)),
            *(seen_from, seen, measurements, sensors, weights),
            Edges(
                keyframe_rank[edges["pair"]],
                _floats(edges["measurement"]),
                _floats(edges["information"]),
            ),
        )

    def _revive(self, keyframes: Ints) -> None:
        if len(keyframes):
            self.keyframes.rows["retired"][keyframes] = False
            seen = self.observations.rows["landmark"][self.observations_from(keyframes)]
            self.landmarks.rows["folded"][seen] = False
            self._changes.new_edges.append(self.edges_at(keyframes))

    def _drop_observations(self, indices: Ints) -> Ints:
        """Returns the links that this cuts."""
        rows, dead = self.observations.rows, self.observations.kill(indices)
        if not len(dead):
            return NO_LINKS
        self._changes.dead_observations.append(dead)
        seen, cut = rows["landmark"][dead], self._links(dead)
        self.landmarks.rows["folded"][seen[rows["slot"][dead] == 0]] = False
        for owners, name in (self.keyframes, "keyframe"), (self.landmarks, "landmark"):
            affected = _ints(np.unique(rows[name][dead]))
            links.drop_dead_links(owners.rows, affected, rows[f"next_of_{name}"], rows)
        still_seen = self.landmarks.rows["first_observation"][seen] != NONE
        return np.concatenate([cut, self._links(dead[still_seen])])

    def _drop_edges(self, indices: Ints) -> Ints:
        """Likewise."""
        dead = self.edges.kill(indices)
        self._changes.dead_edges.append(dead)
        pairs = _ints(self.edges.rows["pair"][dead])
        for edge, pair in zip(dead.tolist(), pairs.tolist(), strict=True):
            for keyframe in pair:
                self._edges_at[keyframe].discard(edge)
        self.partial_priors -= int(self.edges.rows["partial"][dead].sum())
        return self._links(NO_LINKS[:, 0], dead)

    def _mend_components(self, cut: Ints) -> None:
        """The whole map is searched only if the factors beside a cut do not bridge it."""
        if (cut[:, 0] == cut[:, 1]).all():
            return
        ends = np.unique(cut)
        ends = ends[(ends == WORLD) | self.keyframes.rows["alive"][ends]]
        keyframes = ends[ends != WORLD]
        kept = self._links(self.observations_from(keyframes), self.edges_at(keyframes))
        if not components.still_joined(ends, cut, kept, len(self.keyframes.rows)):
            self.find_components()

    def _links(self, observations: Ints, edges: Ints = NO_LINKS[:, 0]) -> Ints:
        """An observation links its keyframe to the one that last observed its landmark."""
        observers, seen = self.observations.rows["keyframe"], self.observations.rows["landmark"]
        latest = self.landmarks.rows["first_observation"][seen[observations]]
        pairs = np.column_stack([observers[observations], observers[latest]])
        edges = edges[~self.edges.rows["partial"][edges]]
        return np.concatenate([pairs, self.edges.rows["pair"][edges]], dtype=np.int64)


def _ints(values: ArrayLike) -> Ints:
    return np.ascontiguousarray(values, np.int64)


def _floats(values: ArrayLike) -> Floats:
    return np.ascontiguousarray(values, np.float64)
