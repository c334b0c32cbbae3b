"""Copy a window of the live graph into a `Bundle`, in time that does not depend on the map.

The window owns the graph's executor fields. A factor's `slot` is 0 while it is new, and the prior's
serial number once it is folded into that. `first_copy` is 0, except during a copy.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.tables import NONE, Records, Row
from ros2_gbp_slam.simd.jit import inline, kernel

MOST_HELD = 20  # Of a landmark's observers outside the window, only the latest count.
KNOWN = -1  # The slot of a factor that is neither new nor folded.


class Excerpt(NamedTuple):
    """A bundle, and the graph's indices of what is in it."""

    bundle: Bundle
    keyframes: Ints  # The window's, and then those outside it that share a factor with it.
    landmarks: Ints
    observations: Ints
    edges: Ints
    fresh: int  # The number of new observations.


def copy_window(graph: FactorGraph, window: Ints, late: Ints, serial: int) -> Excerpt:
    """The factors of the `window`'s keyframes that are not folded into the prior `serial`.

    `late` keyframes are outside the window, but have new observations of landmarks to adjust.
    """
    keyframes, _, _ = tables = graph.tables
    edges = graph.edges_at(window)
    edges = edges[graph.edges.rows["slot"][edges] != serial]
    rows = graph.edges.rows[edges]
    pairs, information = rows["pair"].astype(np.int64), rows["information"]
    # Untouched pages cost nothing, so these are as long as they could ever need to be.
    found = [np.empty(len(table), np.int64) for table in tables]
    *counts, fresh = _select(tables, window, late, pairs.reshape(-1), serial, *found)
    viewers, viewed, seen = (indices[:count] for indices, count in zip(found, counts, strict=True))
    ends, numbers = np.empty((3, len(seen)), np.int64), np.empty((len(seen), 3))
    weights, points = np.empty(len(seen)), np.empty((len(viewed), 3))
    _copy(tables, viewers, viewed, seen, ends, numbers, weights, points)
    poses, calibrations = keyframes["pose"][viewers], keyframes["calibration"][viewers]
    local = Edges(pairs, rows["measurement"], information)
    bundle = Bundle(calibrations, poses, points, ends[0], ends[1], numbers, ends[2], weights, local)
    return Excerpt(bundle, viewers, viewed, seen, edges, fresh)


@kernel
def _select(
    tables: tuple[Records, Records, Records],
    window: Ints,
    late: Ints,
    edge_ends: Ints,
    serial: int,
    viewers: Ints,
    viewed: Ints,
    seen: Ints,
) -> tuple[Any, ...]:
    """Fill the last three with indices and count them. `edge_ends` become places in `viewers`."""
    keyframes, landmarks, observations = tables
    poses = points = sightings = fresh = np.int64(0)
    for index in window:
        poses = _number(keyframes[index], index, viewers, poses)
        link = keyframes[index].first_observation
        while link != NONE:
            one = observations[link]
            if one.slot == 0:
                one.slot, fresh = KNOWN, fresh + 1
            if one.slot != serial:
                points = _number(landmarks[one.landmark], one.landmark, viewed, points)
                seen[sightings], sightings = link, sightings + 1
            link = one.next_of_keyframe
    for index in late:
        link = keyframes[index].first_observation
        while link != NONE and observations[link].slot == 0:
            one = observations[link]
            points = _number(landmarks[one.landmark], one.landmark, viewed, points)
            one.slot, link = KNOWN, one.next_of_keyframe
    for place in range(points):
        link, held = landmarks[viewed[place]].first_observation, 0
        while link != NONE and held < MOST_HELD:
            one = observations[link]
            observer = keyframes[one.keyframe]
            if observer.first_copy == 0 or observer.first_copy > len(window):
                poses = _number(observer, one.keyframe, viewers, poses)
                seen[sightings], sightings, held = link, sightings + 1, held + 1
            elif one.slot == serial:  # Seen again: better to count it twice than to misplace it.
                seen[sightings], sightings = link, sightings + 1
            link = one.next_of_landmark
    for end, index in enumerate(edge_ends):
        if index != WORLD:
            poses = _number(keyframes[index], index, viewers, poses)
            edge_ends[end] = keyframes[index].first_copy - 1
    return poses, points, sightings, fresh


@inline
def _number(variable: Row, index: np.int64, listed: Ints, count: Any) -> Any:
    """List a variable unless it is listed. `first_copy` is its place there, from 1."""
    if variable.first_copy:
        return count
    listed[count], variable.first_copy = index, count + 1
    return count + 1


@kernel
def _copy(
    tables: tuple[Records, Records, Records],
    viewers: Ints,
    viewed: Ints,
    seen: Ints,
    ends: Ints,
    numbers: Floats,
    weights: Floats,
    points: Floats,
) -> None:
    """`ends` gets the observations' keyframes, landmarks and sensors."""
    keyframes, landmarks, observations = tables
    for i in range(len(seen)):
        one = observations[seen[i]]
        ends[0, i] = keyframes[one.keyframe].first_copy - 1
        ends[1, i] = landmarks[one.landmark].first_copy - 1
        ends[2, i], weights[i] = one.sensor, one.weight
        for k in range(3):
            numbers[i, k] = one.measurement[k]
    for i in range(len(viewed)):
        landmark = landmarks[viewed[i]]
        landmark.first_copy = 0
        for k in range(3):
            points[i, k] = landmark.position[k]
    for index in viewers:
        keyframes[index].first_copy = 0
