"""Who exchanges with whom, for as long as the same tiles are awake.

A variable's home is its newest copy on an awake tile. Partial sums go there, and beliefs return.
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
# Where one tile's part of each list in `Routes` starts. Homes are counted in groups of `LANES`.
START = record(keyframe="i4", group="i4", link="i4", border="i4")


class Routes(NamedTuple):
    """Each list is in the order of the tiles that are home to its variables."""

    tiles: Ints  # the awake ones
    starts: Records  # for each of them, and once more for the end
    keyframes: Ints  # indices in the graph, of those with a copy on an awake tile
    landmarks: Ints  # likewise
    homes: NDArray[np.int32]  # of those landmarks, each tile's padded to whole groups
    links: Records  # every other awake copy
    borders: Ints  # the homes of landmarks that sleeping tiles or retired keyframes see too


def find_routes(memory: Rows, keyframes: Records, landmarks: Records) -> Routes:
    return Routes(*_find_routes(memory, keyframes, landmarks))


@kernel
def _find_routes(
    memory: Rows, keyframes: Records, landmarks: Records
) -> tuple[Ints, Records, Ints, Ints, NDArray[np.int32], Records, Ints]:
    count, copies, most_keyframes = _count_awake(memory)
    tiles, starts = np.empty(count, np.int64), np.zeros(count + 1, START)
    active_keyframes, active = np.empty(most_keyframes, np.int64), np.empty(copies, np.int64)
    homes, links = np.empty(copies + count * LANES, np.int32), np.empty(copies, LINK)
    borders = np.empty(copies, np.int64)
    keyframe = landmark = home = link = border = 0
    tile = arena_at(memory, 0).first_awake
    for t in range(count):
        keyframe = _list_keyframes(memory, tile, keyframes, active_keyframes, keyframe)
        for address in landmark_copies(memory, tile):
            copy = landmark_at(memory, address)
            if not copy.users:
                continue
            first = landmarks[copy.landmark].first_copy
            if _first_awake(memory, first) == address:
                homes[home], active[landmark], borders[border] = address, copy.landmark, address
                link, sleeping = _list_links(memory, address, links, link)
                home, landmark = home + 1, landmark + 1
                border += sleeping or first != address or landmarks[copy.landmark].retired
        while home % LANES:
            homes[home] = tile + SPARE_LANDMARK
            home += 1
        end = starts[t + 1]
        end.keyframe, end.group, end.link, end.border = keyframe, home // LANES, link, border
        tiles[t], tile = tile, tile_at(memory, tile).next_awake
    variables = active_keyframes[:keyframe], active[:landmark]
    return (tiles, starts, *variables, homes[:home], links[:link], borders[:border])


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
def _first_awake(memory: Rows, address: int) -> int:
    while not tile_at(memory, landmark_at(memory, address).tile).awake:
        address = landmark_at(memory, address).next
    return address


@inline
def _list_links(memory: Rows, home: int, links: Records, count: int) -> tuple[int, bool]:
    """Append the awake copies that follow a home. Also returns whether a sleeping one does."""
    address, sleeping = landmark_at(memory, home).next, False
    origin = tile_at(memory, landmark_at(memory, home).tile).origin
    while address:
        tile = tile_at(memory, landmark_at(memory, address).tile)
        if tile.awake:
            link = links[count]
            link.copy, link.home = address, home
            for k in range(3):
                link.offset[k] = origin[k] - tile.origin[k]
            count += 1
        else:
            sleeping = True
        address = landmark_at(memory, address).next
    return count, sleeping
