"""Observations in the order in which the vector kernels read them.

A *group* is `LANES` landmarks that much the same keyframes see. It has a *block* for each of those
keyframes, with a lane for each landmark. So no kernel gathers or scatters: a group's landmarks stay
in registers, and a block's keyframe is the same in every lane.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.solvers.pattern import Indices

# A landmark couples all pairs of its observers. With more than this many it is *popular*, and the
# preconditioner leaves that coupling to CGNR.
MOST_OBSERVERS = 100
EMPTY = -1


class Layout(NamedTuple):
    members: Ints  # (groups, LANES): landmarks, or EMPTY. Those never seen are in no group.
    starts: Indices  # Group g has the blocks starts[g]:starts[g + 1].
    viewers: Indices  # The keyframe of each block ...
    masks: Indices  # ... and a bit for each lane that holds an observation.
    cells: Indices  # For each observation: LANES times its block, plus its lane.
    coupled: int  # The groups from here on hold the popular landmarks.
    sightings: Ints  # The number of observations of each landmark.


def lay_out(bundle: Bundle, most_observers: int) -> Layout:
    keyframes, landmarks, count = bundle.keyframes, bundle.landmarks, len(bundle.keyframes)
    keys, sightings = np.zeros((2, len(bundle.points)), np.int64)
    firsts = np.full_like(keys, len(bundle.poses))
    _rate(keyframes, landmarks, most_observers, firsts, keys, sightings)
    order = np.argsort(keys)[len(keys) - np.count_nonzero(sightings) :]
    popular = int(np.count_nonzero(sightings > most_observers))
    ordinary = len(order) - popular
    coupled = -(-ordinary // LANES)
    members = np.full((coupled - (-popular // LANES)) * LANES, EMPTY)
    members[:ordinary], members[coupled * LANES :][:popular] = np.split(order, [ordinary])
    starts = np.zeros(len(members) // LANES + 1, np.uint32)
    by_lane, ends = np.empty(count, np.uint32), np.empty(len(keys), np.uint32)
    _sort_by_lane(members, landmarks, sightings, ends, by_lane)
    viewers, masks, cells = (np.empty(count, np.uint32) for _ in range(3))
    latest = np.full(len(bundle.poses), EMPTY)
    _open_blocks(members, sightings, by_lane, keyframes, latest, starts, viewers, masks, cells)
    viewers, masks = viewers[: starts[-1]], masks[: starts[-1]]
    return Layout(members.reshape(-1, LANES), starts, viewers, masks, cells, coupled, sightings)


def measured_blocks(bundle: Bundle, layout: Layout, dtype: type) -> Blocks:
    """Each lane's three numbers, sensor and weight. An empty lane has no weight."""
    measured = Blocks.zeros(len(layout.viewers), LANES, 5, dtype)
    _fill(layout.cells, bundle.measurements, bundle.sensors, bundle.weights, measured.data)
    return measured


@kernel
def _rate(
    keyframes: Ints, landmarks: Ints, most: int, firsts: Ints, keys: Ints, sightings: Ints
) -> None:
    """Keys that sort landmarks into groups: unseen ones first and popular ones last."""
    for i in range(len(keyframes)):
        landmark = np.uint64(landmarks[i])
        firsts[landmark] = min(firsts[landmark], keyframes[i])
        keys[landmark] = max(keys[landmark], keyframes[i])
        sightings[landmark] += 1
    for k in range(len(keys)):
        first, last, kind = firsts[k], keys[k], 1 + (sightings[k] > most)
        keys[k] = (kind << 60) + _interleaved(first, last) if sightings[k] else 0


@kernel
def _interleaved(a: int, b: int) -> int:
    """Morton's code: pairs that are close in both numbers are mostly close in it."""
    return (_spread(a) << 1) | _spread(b)


@kernel
def _spread(bits: int) -> int:
    bits = (bits | bits << 16) & 0x0000FFFF0000FFFF
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits << 2) & 0x3333333333333333
    return (bits | bits << 1) & 0x5555555555555555


@kernel
def _sort_by_lane(
    members: Ints, landmarks: Ints, sightings: Ints, ends: Indices, by_lane: Indices
) -> None:
    total = 0
    for landmark in members:
        if landmark != EMPTY:
            ends[landmark] = total
            total += sightings[landmark]
    for i in range(len(landmarks)):
        landmark = np.uint64(landmarks[i])
        by_lane[ends[landmark]] = i
        ends[landmark] += 1


@kernel
def _open_blocks(
    members: Ints,
    sightings: Ints,
    by_lane: Indices,
    keyframes: Ints,
    latest: Ints,
    starts: Indices,
    viewers: Indices,
    masks: Indices,
    cells: Indices,
) -> None:
    """`latest` holds each keyframe's last block. To see a landmark twice, it needs another."""
    blocks = done = 0
    for place in range(len(members)):
        group, lane = place // LANES, place % LANES
        for _ in range(0 if members[place] == EMPTY else sightings[members[place]]):
            observation = by_lane[done]
            keyframe = np.uint64(keyframes[observation])
            block = latest[keyframe]
            if block < starts[group] or masks[block] >> lane:
                block = latest[keyframe] = blocks
                viewers[block], masks[block] = keyframe, 0
                blocks += 1
            masks[block] |= 1 << lane
            cells[observation] = block * LANES + lane
            done += 1
        starts[group + 1] = blocks


@kernel
def _fill(
    cells: Indices, numbers: Floats, sensors: Ints, weights: Floats, out: NDArray[np.floating]
) -> None:
    for i in range(len(cells)):
        block, lane = cells[i] // LANES, cells[i] % LANES
        for k in range(3):
            out[block, k, lane] = numbers[i, k]
        out[block, 3, lane], out[block, 4, lane] = sensors[i], weights[i]
