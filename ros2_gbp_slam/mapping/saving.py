"""The back end to and from a saved map's tables."""

from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Loop
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.saved import (
    BELIEVED,
    RECORDS,
    REJECTED,
    SavedMap,
    Tables,
    copy_fields,
    gathered,
    living,
    ranks,
)
from ros2_gbp_slam.graph.tables import KEYFRAME, LANDMARK, Records
from ros2_gbp_slam.mapping.snapshot import FrozenTable, Snapshot, StampPairs

Verdicts = list[tuple[Loop, int]]


def copy_graph(
    graph: FactorGraph,
    camera: Camera | None,
    odometry: dict[int, Floats],
    merged: Records,
    loops: Verdicts,
    loop_edges: Ints,
) -> Callable[[], Tables]:
    """Copies the rows as they lie in memory. What it returns puts them in order, on any thread."""
    keyframes, landmarks, observations, edges, merged = (
        rows.view(np.uint8).copy().view(rows.dtype)  # NumPy would copy records field by field
        for rows in (*graph.tables, graph.edges.rows, merged)
    )
    edges["alive"][loop_edges] = False

    def build() -> Tables:
        by_stamp, by_id = living(keyframes, "stamp"), living(landmarks, "id")
        keyframe_ranks = ranks(by_stamp, len(keyframes))
        observations["keyframe"] = keyframe_ranks[observations["keyframe"]]
        observations["landmark"] = ranks(by_id, len(landmarks))[observations["landmark"]]
        edges["pair"] = keyframe_ranks[edges["pair"]]
        path = gathered("keyframes", keyframes, by_stamp)
        path["odometry"] = np.reshape([odometry[each] for each in path["stamp"].tolist()], (-1, 7))
        claims = [
            ((a.from_stamp, a.to_stamp), a.pose, a.covariance, verdict) for a, verdict in loops
        ]
        return {
            "camera": np.array([(astuple(camera),)] if camera else [], RECORDS["camera"]),
            "keyframes": path,
            "merged": gathered("merged", merged, np.arange(len(merged))),
            "landmarks": gathered("landmarks", landmarks, by_id),
            "observations": gathered(
                "observations", observations, living(observations, "keyframe")
            ),
            "edges": gathered("edges", edges, np.flatnonzero(edges["alive"])),
            "loops": np.array(claims, RECORDS["loops"]),
        }

    return build


def fill_graph(graph: FactorGraph, tables: Tables) -> None:
    """An empty one, whose indices then are the tables' own."""
    keyframes, landmarks, seen = tables["keyframes"], tables["landmarks"], tables["observations"]
    graph.add_keyframes(keyframes["stamp"], keyframes["pose"], keyframes["calibration"])
    graph.add_landmarks(landmarks["id"], landmarks["position"])
    graph.add_observations(
        seen["keyframe"], seen["landmark"], seen["measurement"], seen["sensor"], seen["weight"]
    )
    if len(edges := tables["edges"]):
        graph.add_edges(edges["pair"], edges["measurement"], edges["information"])


def camera_of(tables: Tables) -> Camera | None:
    return next((Camera(*row) for row in tables["camera"]["calibration"].tolist()), None)


def loops_of(tables: Tables) -> Verdicts:
    loops = []
    for stamps, pose, covariance, verdict in tables["loops"].tolist():
        loop = Loop(stamps[0], stamps[1], pose, covariance)
        vars(loop)["pose"] = pose.copy()  # normalising it again can change its last bit
        loops.append((loop, verdict))
    return loops


def snapshot_of(saved: SavedMap) -> Snapshot:
    """To show a map without solving it. It has no latest pose."""
    tables = saved.tables

    def frozen(name: str, dtype: np.dtype[np.void]) -> FrozenTable:
        rows = np.ones(len(tables[name]), dtype)  # all alive
        copy_fields(tables[name], rows)
        return FrozenTable((rows.view(np.uint8).tobytes(),), dtype)

    def loops(verdict: int) -> StampPairs:
        stamps = tables["loops"]["stamps"][tables["loops"]["verdict"] == verdict]
        return tuple(map(tuple, stamps.tolist()))

    counts = len(tables["keyframes"]), len(tables["landmarks"]), len(tables["observations"])
    variables = frozen("keyframes", KEYFRAME), frozen("landmarks", LANDMARK)
    return Snapshot(None, loops(BELIEVED), loops(REJECTED), *counts, *variables)
