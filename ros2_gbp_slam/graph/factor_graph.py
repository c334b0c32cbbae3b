"""The live factor graph: variables, their accepted estimates, and factors."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph import links
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.tables import EDGE, KEYFRAME, LANDMARK, OBSERVATION, Records, Table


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
        self._changes = Changes()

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
            graph.add_edges(edges.pairs, edges.measurements, np.linalg.inv(edges.information))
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
        return indices

    def add_edges(self, pairs: ArrayLike, a_T_b: ArrayLike, covariances: ArrayLike) -> Ints:
        """Relative poses between keyframes a and b."""
        pairs = _ints(pairs)
        indices = self.edges.allocate(len(pairs))
        rows = self.edges.rows
        rows["pair"][indices], rows["measurement"][indices] = pairs, a_T_b
        rows["covariance"][indices] = covariances
        rows["slot"][indices], rows["alive"][indices] = 0, True
        links.join_pairs(self.keyframes.rows, pairs)
        self._changes.new_edges.append(indices)
        return indices

    def add_prior(self, keyframe: int, pose: Floats, covariance: Floats) -> Ints:
        """A measured world_T_camera. It is an edge, and takes over the gauge of its component."""
        return self.add_edges([[WORLD, keyframe]], [pose], [covariance])

    def remove_observations(self, indices: ArrayLike) -> None:
        rows = self.observations.rows
        indices = _kill(self.observations, indices, self._changes.dead_observations)
        for owners, name in (self.keyframes, "keyframe"), (self.landmarks, "landmark"):
            affected = _ints(np.unique(rows[name][indices]))
            links.drop_dead_links(owners.rows, affected, rows[f"next_of_{name}"], rows)

    def remove_edges(self, indices: ArrayLike) -> None:
        _kill(self.edges, indices, self._changes.dead_edges)

    def remove_landmarks(self, indices: ArrayLike) -> None:
        """Their observations go with them."""
        indices = _kill(self.landmarks, indices, self._changes.dead_landmarks)
        following = self.observations.rows["next_of_landmark"]
        self.remove_observations(links.observations_of(self.landmarks.rows, indices, following))

    def remove_keyframes(self, indices: ArrayLike) -> None:
        """Their observations and edges go with them."""
        indices = _kill(self.keyframes, indices, self._changes.dead_keyframes)
        self.remove_observations(self.observations_from(indices))
        self.remove_edges(np.flatnonzero(np.isin(self.edges.rows["pair"], indices).any(axis=1)))
        if (self.keyframes.rows["component"][indices] == indices).any():
            self.find_components()

    def observations_from(self, keyframes: ArrayLike) -> Ints:
        following = self.observations.rows["next_of_keyframe"]
        return links.observations_of(self.keyframes.rows, _ints(keyframes), following)

    def find_components(self) -> None:
        """Let each component's earliest keyframe hold its gauge. Additions keep this up."""
        links.find_components(self.keyframes.rows, self.observations.rows)
        links.join_pairs(self.keyframes.rows, _ints(self.edges.rows["pair"][self.edges.alive()]))

    def take_changes(self) -> Changes:
        """For the executor, which must apply them before the graph changes again."""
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

    def to_bundle(self) -> Bundle:
        """A copy of what is alive, in the order of its indices."""
        keyframes, landmarks, observations = self.tables
        kept_keyframes, kept_landmarks = self.keyframes.alive(), self.landmarks.alive()
        kept, edges = self.observations.alive(), self.edges.rows[self.edges.alive()]
        keyframe_rank = np.append(np.cumsum(keyframes["alive"]) - 1, WORLD)
        landmark_rank = np.cumsum(landmarks["alive"]) - 1
        return Bundle(
            keyframes["calibration"][kept_keyframes],
            keyframes["pose"][kept_keyframes],
            landmarks["position"][kept_landmarks],
            keyframe_rank[observations["keyframe"][kept]],
            landmark_rank[observations["landmark"][kept]],
            _floats(observations["measurement"][kept]),
            _ints(observations["sensor"][kept]),
            _floats(observations["weight"][kept]),
            Edges(
                keyframe_rank[edges["pair"]],
                _floats(edges["measurement"]),
                np.linalg.inv(edges["covariance"]),
            ),
        )


def _kill(table: Table, indices: ArrayLike, journal: list[Ints]) -> Ints:
    """Rows stay readable, and are not used again, until the executor has seen them die."""
    dying = np.unique(_ints(indices))
    dying = dying[table.rows["alive"][dying]]
    table.rows["alive"][dying] = False
    journal.append(dying)
    return dying


def _ints(values: ArrayLike) -> Ints:
    return np.ascontiguousarray(values, np.int64)


def _floats(values: ArrayLike) -> Floats:
    return np.ascontiguousarray(values, np.float64)
