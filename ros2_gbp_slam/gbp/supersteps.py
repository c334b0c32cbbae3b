"""The schedule. In a compute superstep each tile works on its own memory; then tiles exchange.

Landmarks and keyframes take turns, and every factor is linearised anew each time it sends.
"""

import numpy as np

from ros2_gbp_slam.gbp import edge_messages, observation_messages
from ros2_gbp_slam.gbp.beliefs import (
    KEYFRAME_BELIEF,
    take_totals,
    update_keyframe,
    update_landmarks,
)
from ros2_gbp_slam.gbp.observation_messages import KEYFRAME_TOTALS
from ros2_gbp_slam.gbp.sleep import add_sleeping_sums
from ros2_gbp_slam.graph.tables import Records, record
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.layout import (
    Rows,
    block2_at,
    block3_at,
    edge_at,
    keyframe_at,
    landmark_rows_at,
    tile_at,
)
from ros2_gbp_slam.tiles.routes import Routes, gather_sums, landmark_copies, return_beliefs

SETTINGS = record(
    huber="f4",
    gate="f4",
    first_damping="f4",
    decay="f4",  # of the damping, in one iteration
    least_damping="f4",
)


@kernel
def iterate(
    memory: Rows,
    keyframes: Records,
    routes: Routes,
    stand_ins: Records,
    settings: Records,
    stop: tuple[int, float],
    pin_firsts: bool,
) -> int:
    """Iterate on the awake tiles, until a count or a mean error in `stop`. Returns the count."""
    totals = np.zeros((KEYFRAME_TOTALS, LANES), np.float32)
    beliefs = np.empty(1, KEYFRAME_BELIEF)
    belief, setting, done = beliefs[0], settings[0], 0
    while done < stop[0]:
        for tile in routes.tiles:
            _send_to_landmarks(memory, tile, setting.huber)
        gather_sums(memory, routes.links, 1.0)
        add_sleeping_sums(memory, stand_ins, 1.0)
        for group in range(len(routes.homes) // LANES):
            update_landmarks(memory, routes.homes, group)
        return_beliefs(memory, routes.links)
        for tile in routes.tiles:
            _send_to_keyframes(memory, tile, setting.huber, totals)
            _send_along_edges(memory, tile)
        error = count = 0.0
        for index in routes.keyframes:
            free = keyframes[index].component != index or not pin_firsts
            update_keyframe(memory, keyframes[index].first_copy, free, setting, beliefs[0])
            error, count = error + belief.error, count + belief.inliers
        done += 1
        if not error >= stop[1] * count:
            break
    if done:  # a home that falls asleep must hold its own tile's sums alone
        gather_sums(memory, routes.links, -1.0)
        add_sleeping_sums(memory, stand_ins, -1.0)
    return done


@inline
def _send_to_landmarks(memory: Rows, tile: int, huber: float) -> None:
    for address in landmark_copies(memory, tile):
        _clear_sums(landmark_rows_at(memory, address))
    address = tile_at(memory, tile).first_keyframe
    while address:
        keyframe = keyframe_at(memory, address)
        block = keyframe.first_block
        while block:
            if block2_at(memory, block).sensor:
                observation_messages.to_landmarks(memory, keyframe, block3_at(memory, block), huber)
            else:
                observation_messages.to_landmarks(memory, keyframe, block2_at(memory, block), huber)
            block = block2_at(memory, block).next
        address = keyframe.next_in_tile


@inline
def _send_to_keyframes(memory: Rows, tile: int, huber: float, totals: Rows) -> None:
    address = tile_at(memory, tile).first_keyframe
    while address:
        keyframe = keyframe_at(memory, address)
        block = keyframe.first_block
        while block:
            two, three = block2_at(memory, block), block3_at(memory, block)
            if two.sensor:
                observation_messages.to_keyframe(memory, keyframe, three, huber, totals)
            else:
                observation_messages.to_keyframe(memory, keyframe, two, huber, totals)
            block = two.next
        take_totals(keyframe, totals)
        address = keyframe.next_in_tile


@inline
def _send_along_edges(memory: Rows, tile: int) -> None:
    address = tile_at(memory, tile).first_edge
    while address:
        edge = edge_at(memory, address)
        a, b = keyframe_at(memory, edge.ends[0]), keyframe_at(memory, edge.ends[1])
        edge_messages.to_both_ends(edge, a, b)
        address = edge.next


@traced
def _clear_sums(landmark: Record) -> None:
    landmark.sums = 0.0
