"""Who exchanges with whom, for as long as the same tiles are awake.

A landmark's home is its newest copy on an awake tile. Partial sums go there, and beliefs return.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.tables import Records, record
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.rows import splice
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.layout import (
    BELIEF_LANES,
    COPY_ROWS,
    SPARE_LANDMARK,
    Rows,
    arena_at,
    keyframe_at,
    landmark_at,
    landmark_rows_at,
    tile_at,
)

LINK = record(copy="i4", home="i4", offset="3f4")  # from the copy's origin to the home's


class Routes(NamedTuple):
    tiles: Ints  # the awake ones
    keyframes: Ints  # indices in the graph, of those with a copy on an awake tile
    landmarks: Ints  # likewise
    homes: NDArray[np.int32]  # of those landmarks, padded to whole vectors
    links: Records  # every other awake copy
    borders: Ints  # the homes of landmarks that sleeping tiles see too


def find_routes(memory: Rows, keyframes: Records, landmarks: Records) -> Routes:
    return Routes(*_find_routes(memory, keyframes, landmarks))


@kernel
def _find_routes(
    memory: Rows, keyframes: Records, landmarks: Records
) -> tuple[Ints, Ints, Ints, NDArray[np.int32], Records, Ints]:
    tile_count, copies, most_keyframes = _count_awake(memory)
    tiles, active_keyframes = np.empty(tile_count, np.int64), np.empty(most_keyframes, np.int64)
    active, borders = np.empty(copies, np.int64), np.empty(copies, np.int64)
    homes, links = np.empty(copies + LANES, np.int32), np.empty(copies, LINK)
    keyframe_count = home_count = link_count = border_count = 0
    tile = arena_at(memory, 0).first_awake
    for t in range(tile_count):
        tiles[t], header = tile, tile_at(memory, tile)
        keyframe_count = _list_keyframes(memory, tile, keyframes, active_keyframes, keyframe_count)
        for address in landmark_copies(memory, tile):
            copy = landmark_at(memory, address)
            if not copy.users:
                continue
            home, on_border = _home(memory, landmarks[copy.landmark].first_copy, address)
            if home == address:
                homes[home_count], active[home_count] = home, copy.landmark
                borders[border_count] = home
                home_count, border_count = home_count + 1, border_count + on_border
            else:
                link, origin = links[link_count], tile_at(memory, landmark_at(memory, home).tile)
                link.copy, link.home = address, home
                for k in range(3):
                    link.offset[k] = origin.origin[k] - header.origin[k]
                link_count += 1
        tile = header.next_awake
    padded = -(-home_count // LANES) * LANES
    for k in range(home_count, padded):
        homes[k] = tiles[0] + SPARE_LANDMARK
    return (
        tiles,
        active_keyframes[:keyframe_count],
        active[:home_count],
        homes[:padded],
        links[:link_count],
        borders[:border_count],
    )


@inline
def landmark_copies(memory: Rows, tile: int) -> range:
    """Their addresses, those without users included."""
    return range(tile_at(memory, tile).back, tile + arena_at(memory, 0).tile_rows, COPY_ROWS)


@inline
def gather_sums(memory: Rows, links: Records, sign: float) -> None:
    """Add each copy's sums to its home's, or with a sign of -1 take them out again."""
    for link in links:
        home, copy = landmark_rows_at(memory, link.home), landmark_rows_at(memory, link.copy)
        _add_sums(home, copy, np.float32(sign))


@inline
def return_beliefs(memory: Rows, links: Records) -> None:
    for link in links:
        _copy_belief(landmark_rows_at(memory, link.copy), landmark_rows_at(memory, link.home))
        copy, home = landmark_at(memory, link.copy), landmark_at(memory, link.home)
        for k in range(3):
            copy.position[k] = home.position[k] + link.offset[k]


@traced
def _add_sums(home: Record, copy: Record, sign: float) -> None:
    home.sums = home.sums + sign * copy.sums


@traced
def _copy_belief(copy: Record, home: Record) -> None:
    copy.belief = splice(home.belief, copy.belief, BELIEF_LANES)


@inline
def _count_awake(memory: Rows) -> tuple[int, int, int]:
    """Tiles, landmark copies and keyframe copies."""
    tiles = landmarks = keyframes = 0
    tile = arena_at(memory, 0).first_awake
    while tile:
        tiles, landmarks = tiles + 1, landmarks + len(landmark_copies(memory, tile))
        address = tile_at(memory, tile).first_keyframe
        while address:
            keyframes, address = keyframes + 1, keyframe_at(memory, address).next_in_tile
        tile = tile_at(memory, tile).next_awake
    return tiles, landmarks, keyframes


@inline
def _list_keyframes(memory: Rows, tile: int, keyframes: Records, found: Ints, count: int) -> int:
    """Append the keyframes whose first awake copy is on this tile."""
    address = tile_at(memory, tile).first_keyframe
    while address:
        copy = keyframe_at(memory, address)
        first = keyframes[copy.keyframe].first_copy
        while not tile_at(memory, keyframe_at(memory, first).tile).awake:
            first = keyframe_at(memory, first).next
        if first == address:
            found[count] = copy.keyframe
            count += 1
        address = copy.next_in_tile
    return count


@inline
def _home(memory: Rows, first_copy: int, asking: int) -> tuple[int, bool]:
    """A landmark's home and, only if that is who asks, whether it has a sleeping copy."""
    home, address, sleeping = 0, first_copy, False
    while address:
        copy = landmark_at(memory, address)
        if not tile_at(memory, copy.tile).awake:
            sleeping = True
        elif not home:
            home = address
        if home and (sleeping or home != asking):
            break
        address = copy.next
    return home, sleeping
