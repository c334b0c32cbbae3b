"""The schedule. In a compute superstep each tile works on its own memory; then tiles exchange.

Landmarks and keyframes take turns, and every factor is linearised anew each time it sends.
"""

from functools import partial

import numpy as np

from ros2_gbp_slam.gbp import certain_messages, edge_messages
from ros2_gbp_slam.gbp.beliefs import (
    KEYFRAME_BELIEF,
    take_totals,
    update_keyframe,
    update_landmarks,
)
from ros2_gbp_slam.gbp.observation_messages import (
    find_points,
    hear_keyframe,
    hear_landmarks,
    relay_messages,
    tell_keyframe,
    tell_landmarks,
)
from ros2_gbp_slam.gbp.sleep import add_sleeping_sums
from ros2_gbp_slam.gbp.work import Work
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.allocation import clear
from ros2_gbp_slam.tiles.layout import Item, Rows, edge_at, keyframe_at, landmark_rows_at, tile_at
from ros2_gbp_slam.tiles.routes import gather_sums, landmark_copies, return_beliefs
from ros2_gbp_slam.tiles.stages import TOTALS, WIDTH, new_scratch

SUPERSTEPS = "to landmarks", "landmark beliefs", "to keyframes", "keyframe beliefs"
TO_LANDMARKS, LANDMARK_BELIEFS, TO_KEYFRAMES, KEYFRAME_BELIEFS = range(len(SUPERSTEPS))
Span = tuple[int, int]

_update_landmarks = traced(partial(update_landmarks, WIDTH))


@kernel
def iterate(
    work: Work, supersteps: Span, tiles: Span, count: int, stop_error: float
) -> tuple[int, bool]:
    """Run these supersteps on these tiles, `count` times or until the mean error is reached.

    Returns the count, and whether it was. Keyframes then stay where that error was measured.
    Within a superstep no tile touches what another writes, so threads can share the tiles.
    """
    memory, scratch, beliefs = work.memory, new_scratch(), np.empty(1, KEYFRAME_BELIEF)
    settings, reached = work.settings[0], False
    clear(scratch, 0, TOTALS)
    for done in range(count):
        for superstep in range(*supersteps):
            if superstep == KEYFRAME_BELIEFS and stop_error:
                reached = is_under(work.errors, stop_error)
            for t in range(*tiles):
                tile = work.routes.tiles[t]
                if superstep == TO_LANDMARKS:
                    _send_to_landmarks(memory, scratch, settings, tile)
                elif superstep == LANDMARK_BELIEFS:
                    exchange_landmarks(work, t)
                elif superstep == TO_KEYFRAMES:
                    _send_to_keyframes(memory, scratch, settings, tile)
                    finish_messages(work, t)
                else:
                    exchange_keyframes(work, t, beliefs[0], not reached)
        if reached:
            return done + 1, True
    return count, False


def move_keyframes(work: Work) -> None:
    """Take the step that they did not when `iterate` reached its mean error."""
    iterate(work, (KEYFRAME_BELIEFS, len(SUPERSTEPS)), (0, len(work.routes.tiles)), 1, 0.0)


@inline
def is_under(errors: Floats, mean_error: float) -> bool:
    excess = 0.0
    for t in range(len(errors)):
        excess += errors[t, 0] - mean_error * errors[t, 1]
    return excess < 0


@inline
def _send_to_landmarks(memory: Rows, scratch: Rows, settings: Item, tile: int) -> None:
    clear_landmark_sums(memory, tile)
    address = tile_at(memory, tile).first_keyframe
    while address:
        keyframe = keyframe_at(memory, address)
        block = np.int64(keyframe.first_block)
        while block:
            batch = memory, scratch, settings, keyframe, block
            find_points(*batch)
            if keyframe.certain:
                certain_messages.weigh(*batch)
                block = certain_messages.tell_landmarks(*batch)
            else:
                hear_keyframe(*batch)
                relay_messages(*batch)
                block = tell_landmarks(*batch)
        address = keyframe.next_in_tile


@inline
def _send_to_keyframes(memory: Rows, scratch: Rows, settings: Item, tile: int) -> None:
    address = tile_at(memory, tile).first_keyframe
    while address:
        keyframe = keyframe_at(memory, address)
        block = np.int64(keyframe.first_block)
        while block:
            batch = memory, scratch, settings, keyframe, block
            find_points(*batch)
            if keyframe.certain:
                certain_messages.hear_landmarks(*batch)
                certain_messages.compare(*batch)
            else:
                hear_landmarks(*batch)
                relay_messages(*batch)
            block = tell_keyframe(*batch)
        take_totals(keyframe, scratch)
        address = keyframe.next_in_tile


@inline
def finish_messages(work: Work, t: int) -> None:
    """After the t-th tile's observations have sent to keyframes: add up errors, and send edges."""
    memory, tile = work.memory, tile_at(work.memory, work.routes.tiles[t])
    error, inliers, address = 0.0, 0.0, tile.first_keyframe
    while address:
        copy = keyframe_at(memory, address)
        error, inliers, address = error + copy.error, inliers + copy.inliers, copy.next_in_tile
    work.errors[t, 0], work.errors[t, 1] = error, inliers
    address = tile.first_edge
    while address:
        edge = edge_at(memory, address)
        a, b = keyframe_at(memory, edge.ends[0]), keyframe_at(memory, edge.ends[1])
        edge_messages.to_both_ends(edge, a, b)
        address = edge.next


@inline
def exchange_landmarks(work: Work, t: int) -> None:
    """Update the landmarks whose home is the t-th tile."""
    memory, routes = work.memory, work.routes
    start, end = routes.starts[t], routes.starts[t + 1]
    links = routes.links[start.link : end.link]
    gather_sums(memory, links, 1.0)
    add_sleeping_sums(memory, work.stand_ins[start.border : end.border], 1.0)
    for run in range(start.group * LANES // WIDTH, end.group * LANES // WIDTH):
        _update_landmarks(memory, routes.homes, run)
    return_beliefs(memory, links)


@inline
def exchange_keyframes(work: Work, t: int, belief: Item, move: bool) -> None:
    """Likewise for keyframes."""
    routes, settings = work.routes, work.settings[0]
    for i in range(routes.starts[t].keyframe, routes.starts[t + 1].keyframe):
        keyframe = work.keyframes[routes.keyframes[i]]
        free = keyframe.component != routes.keyframes[i] or not settings.pin_firsts
        free = free and not keyframe.retired
        update_keyframe(work.memory, keyframe.first_copy, free, move, settings, belief)


@inline
def clear_landmark_sums(memory: Rows, tile: int) -> None:
    for address in landmark_copies(memory, tile):
        _clear_sums(landmark_rows_at(memory, address))


@traced
def _clear_sums(landmark: Record) -> None:
    landmark.sums = 0.0
