"""The joint uncertainty of the last few keyframes, carried forward one keyframe at a time.

It is exact while tracks and edges stay among those keyframes. What reaches further back is left
out, which can only overstate the uncertainty.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints, invert, pack
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.bridges import bridge_information
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.losses import robust_scale
from ros2_gbp_slam.graph.tables import NONE, Records, Row, record
from ros2_gbp_slam.simd.blocks import Blocks, accumulate
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import Number
from ros2_gbp_slam.solvers.bundle.jacobians import whitener, wrench

LENGTH = 12  # keyframes
LEAST_VARIANCE = 1e-14  # that of the keyframe which holds the gauge
RIDGE = 1e-9  # of an observation's stiffness, so that one ray places a landmark somewhere
SIGHT = record(slope="(3,3)f8", stiffness="(3,3)f8", place="i8")


@dataclass(frozen=True, eq=False)
class RecentPoses:
    """Tangents stay attached to the poses that the keyframes had when they came.

    If they followed the estimates, relative measurements would seem to locate the map.
    """

    stamps: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    poses: Floats = field(default_factory=lambda: np.empty((0, 7)))
    information: Floats = field(default_factory=lambda: np.empty((0, 0)))
    revisits: float = 0.0  # the share of the newest keyframe's factors that reach only further back

    @classmethod
    def from_covariance(cls, stamps: Ints, poses: Floats, covariance: Floats) -> RecentPoses:
        variances, axes = np.linalg.eigh(covariance)
        floor = LEAST_VARIANCE * max(variances[-1], 1.0)
        return cls(stamps, poses, axes / np.maximum(variances, floor) @ axes.T)

    def covariance(self, place: int) -> Floats:
        rows = slice(6 * place, 6 * place + 6)
        block = np.linalg.solve(self.information, np.eye(len(self.information))[:, rows])[rows]
        return np.asarray((block + block.T) / 2)

    def extended(
        self, graph: FactorGraph, index: int, loss: tuple[float, float] | None
    ) -> RecentPoses:
        """With one more keyframe. Without a `loss` its observations are left out."""
        row, older = graph.keyframes.rows[index], len(self.information)
        stamps, poses = np.append(self.stamps, row["stamp"]), np.vstack([self.poses, row["pose"]])
        information, revisits = np.zeros((older + 6, older + 6)), 0.0
        information[:older, :older] = self.information
        frames = se3.to_matrix(poses)
        if loss and row["first_observation"] != NONE:
            revisits += _add_observations(graph, index, stamps, frames, loss, information)
        revisits += _add_edges(graph, index, stamps, frames, information)
        if len(stamps) > LENGTH:
            oldest, coupling = information[:6, :6], information[:6, 6:]
            information = information[6:, 6:] - coupling.T @ np.linalg.solve(oldest, coupling)
            information = (information + information.T) / 2
        return RecentPoses(stamps[-LENGTH:], poses[-LENGTH:], information, revisits)


def _add_edges(graph: FactorGraph, index: int, stamps: Ints, frames: Floats, out: Floats) -> int:
    """Or a bridge if there are none. Returns how many lead further back."""
    newest, edges = len(stamps) - 1, graph.edges.rows
    places = {stamp: place for place, stamp in enumerate(stamps.tolist())}
    ties, hints, further = [], [], 0
    for edge in graph.edges_at(index):
        pair = edges["pair"][edge]
        ends = graph.keyframes.rows["stamp"][pair].tolist()
        a, b = (places.get(stamp) for stamp in ends)
        if edges["partial"][edge]:
            hints.append((None, b, edges["information"][edge]))
        elif pair[0] == factors.WORLD or None not in (a, b):
            a = None if pair[0] == factors.WORLD else a
            ties.append((a, b, edges["information"][edge]))
        else:
            further += max(ends) == stamps[-1]
    if not ties and newest:
        shift = frames[-1:, :3, 3] - frames[-2, :3, 3]
        ties.append((newest - 1, newest, bridge_information(shift)[0]))
    for a, b, weight in (ties or [(None, newest, np.eye(6) / LEAST_VARIANCE)]) + hints:
        slope = np.zeros((6, len(stamps), 6))
        slope[:, b] = np.eye(6)
        if a is not None:
            slope[:, a] = -_carried(frames[a], frames[b])
        out += slope.reshape(6, -1).T @ weight @ slope.reshape(6, -1)
    return further


def _carried(world_T_a: Floats, world_T_b: Floats) -> Floats:
    """`se3.adjoint` of b_T_a, from 4x4 matrices, in a tenth of the time."""
    back = world_T_b[:3, :3].T
    rotation, (x, y, z) = back @ world_T_a[:3, :3], back @ (world_T_a - world_T_b)[:3, 3]
    adjoint = np.zeros((6, 6))
    adjoint[:3, :3] = adjoint[3:, 3:] = rotation
    adjoint[:3, 3:] = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) @ rotation
    return adjoint


def _add_observations(
    graph: FactorGraph,
    index: int,
    stamps: Ints,
    frames: Floats,
    loss: tuple[float, float],
    out: Floats,
) -> float:
    """Returns the share of them whose landmarks only earlier keyframes have seen."""
    count = len(stamps)
    rows, sums = Blocks.zeros(count, 6, 3), Blocks.zeros(count * count, 6, 6)
    work = np.empty(len(rows) + 1, SIGHT), rows.data, rows
    share = _add_innovations(graph.tables, index, stamps, frames, loss, *work, sums)
    half = sums[:].reshape(count, count, 6, 6).transpose(0, 2, 1, 3)
    half[np.arange(count), :, np.arange(count)] /= 2
    out += half.reshape(out.shape)
    out += half.reshape(out.shape).T
    return share


@kernel
def _add_innovations(
    tables: tuple[Records, Records, Records],
    index: int,
    stamps: Ints,
    frames: Floats,
    loss: tuple[float, float],
    sights: Records,
    numbers: Floats,
    rows: Blocks,
    sums: Blocks,
) -> float:
    """Each observation compares its landmark with where the observers before it put that.

    `rows`, whose memory is `numbers`, get the comparison's whitened Jacobian for each observer.
    `sums` get the blocks of J^T J, each on one side of the diagonal.
    """
    keyframes, landmarks, observations = tables
    own, total = np.int64(keyframes[index].first_observation), sights[len(rows)]
    revisits = count = 0
    while own != NONE:
        landmark = landmarks[observations[own].landmark]
        found, further = _find_observers(
            keyframes, observations, own, landmark, stamps, loss, sights
        )
        own, count = np.int64(observations[own].next_of_keyframe), count + 1
        if found < 2:
            revisits += further
            continue
        _clear(total)
        for i in range(1, found):
            _add_stiffness(total, sights[i])
        _compare(sights[0], total)
        for i in range(found):
            if i:
                _blame(sights[i], total)
            _write_row(sights[i], landmark, frames, sights[i].place, numbers, i)
            for j in range(i + 1):
                at = sights[i].place * len(stamps) + sights[j].place
                (sums[at],) = accumulate((sums[at],), rows, i, rows, j)
    return revisits / count


@inline
def _find_observers(
    keyframes: Records,
    observations: Records,
    link: np.int64,
    landmark: Row,
    stamps: Ints,
    loss: tuple[float, float],
    sights: Records,
) -> tuple[int, bool]:
    """Fill `sights`, from the observation `link` back. Returns how many, and if there are older."""
    found = taken = 0
    while link != NONE:
        seen = observations[link]
        observer, place = keyframes[seen.keyframe], len(stamps) - 1
        if observer.stamp < stamps[0]:
            return found, True
        while stamps[place] > observer.stamp:
            place -= 1
        if stamps[place] == observer.stamp and not taken >> place & 1:
            _look(sights[found], observer, landmark, seen, float(seen.sensor), loss[0], loss[1])
            sights[found].place = place
            found, taken = found + 1, taken | 1 << place
        link = np.int64(seen.next_of_landmark)
    return found, False


@traced
def _clear(total: Record) -> None:
    total.stiffness = 0.0


@traced
def _look(
    sight: Record,
    observer: Record,
    landmark: Record,
    seen: Record,
    sensor: Number,
    huber: Number,
    gate: Number,
) -> None:
    view = observer.calibration, sensor, observer.pose
    _, length, _, slope = factors.observation(*view, landmark.position, seen.measurement)
    sight.slope = slope * robust_scale(length, seen.weight, huber, gate)


@traced
def _add_stiffness(total: Record, sight: Record) -> None:
    stiffness = sight.slope.T @ sight.slope
    stiffness += np.eye(3) * (RIDGE * stiffness.trace() + 1e-30)
    sight.stiffness, total.stiffness = stiffness, total.stiffness + stiffness


@traced
def _compare(newest: Record, total: Record) -> None:
    """Whiten the newest slope. The total's becomes that for a force on the landmark."""
    slope = newest.slope
    spread = slope @ invert(total.stiffness)
    whiten = whitener(pack(np.eye(3) + spread @ slope.T))
    newest.slope, total.slope = whiten @ slope, -whiten @ spread


@traced
def _blame(sight: Record, total: Record) -> None:
    sight.slope = total.slope @ sight.stiffness


@traced
def _write_row(
    sight: Record, landmark: Record, frames: Memory, place: int, numbers: Memory, row: int
) -> None:
    frame = frames.read((4, 4), place)
    lever = (landmark.position - frame[:3, 3]) @ frame[:3, :3]
    forces = sight.slope @ frame[:3, :3]
    numbers.write(np.array([[*wrench(force, lever), 0, 0] for force in forces]), row)
