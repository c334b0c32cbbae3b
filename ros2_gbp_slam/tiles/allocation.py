"""Hand out tiles, and room within a tile's fixed budget."""

import math

from ros2_gbp_slam.simd.jit import inline
from ros2_gbp_slam.simd.trace import Memory, traced
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.layout import (
    CLASSES,
    FIRST_TILE,
    HEADER_ROWS,
    LANDMARK_CLASS,
    Item,
    Rows,
    arena_at,
    link_at,
    tile_at,
)

MOST_SEARCHED = 32  # tiles, for a sparse one
Needs = tuple[int, int, int, int, int]  # a number of items for each size class


@inline
def spill_tile(memory: Rows, needs: Needs, place: Item, reach: float) -> int:
    """The open tile, which is replaced if it does not suit; 0 if the arena is full.

    Tiles that removals have thinned are filled again before more memory is taken.
    """
    arena = arena_at(memory, 0)
    if suits(memory, arena.open_tile, needs, place, reach):
        return int(arena.open_tile)
    opened = 0 if arena.first_unused else (arena.end - FIRST_TILE) // arena.tile_rows
    for _ in range(min(opened, MOST_SEARCHED)):
        following = arena.searched + arena.tile_rows
        address = arena.searched = following if following < arena.end else FIRST_TILE
        if _is_sparse(memory, address) and suits(memory, arena.searched, needs, place, reach):
            arena.open_tile = address
            return int(address)
    return _open_tile(memory, place)


@inline
def suits(memory: Rows, address: int, needs: Needs, place: Item, reach: float) -> bool:
    """Whether there is such a tile, with room, and with its origin within reach of `place`."""
    if not address:
        return False
    tile = tile_at(memory, address)
    return _has_room(memory, tile, needs) and not distance(place, tile.origin) > reach


@inline
def distance(a: Item, b: Item) -> float:
    return math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


@inline
def _open_tile(memory: Rows, origin: Item) -> int:
    """Start an empty tile and return its address, or 0 if the arena must grow first."""
    arena = arena_at(memory, 0)
    address = arena.first_unused
    if address:
        arena.first_unused = tile_at(memory, address).next_unused
    elif arena.end + arena.tile_rows <= len(memory):
        address = arena.end
        arena.end += arena.tile_rows
    else:
        return 0
    clear(memory, address, HEADER_ROWS)
    tile = tile_at(memory, address)
    for k in range(3):
        tile.origin[k] = origin[k]
    tile.front, tile.back = address + HEADER_ROWS, address + arena.tile_rows
    arena.open_tile = address
    arena.tiles_in_use += 1
    wake(memory, address)
    return int(address)


@inline
def wake(memory: Rows, address: int) -> None:
    arena, tile = arena_at(memory, 0), tile_at(memory, address)
    if not tile.awake:
        tile.awake, tile.next_awake, arena.first_awake = 1, arena.first_awake, address


@inline
def _has_room(memory: Rows, tile: Item, needs: Needs) -> bool:
    """Released items serve first, and the rest must fit in the gap in the middle of the tile."""
    rows, sizes = 0, arena_at(memory, 0).class_rows
    for size_class in range(CLASSES):
        rows += max(needs[size_class] - tile.free_count[size_class], 0) * sizes[size_class]
    return bool(rows <= tile.back - tile.front)


@inline
def _is_sparse(memory: Rows, address: int) -> bool:
    """Whether a tile is in use, but at most half full."""
    tile = tile_at(memory, address)
    spare = tile.back - tile.front
    for size_class in range(CLASSES):
        spare += tile.free_count[size_class] * arena_at(memory, 0).class_rows[size_class]
    return bool(tile.factors > 0 and 2 * spare >= arena_at(memory, 0).tile_rows)


@inline
def allocate(memory: Rows, tile: Item, size_class: int) -> int:
    """The address of a zeroed item. The caller has checked that there is room."""
    address, rows = tile.free[size_class], arena_at(memory, 0).class_rows[size_class]
    if address:
        tile.free[size_class] = link_at(memory, address).next
        tile.free_count[size_class] -= 1
    elif size_class == LANDMARK_CLASS:
        tile.back -= rows
        address = tile.back
    else:
        address = tile.front
        tile.front += rows
    clear(memory, address, rows)
    return int(address)


@inline
def release(memory: Rows, tile: Item, size_class: int, address: int) -> None:
    link_at(memory, address).next, tile.free[size_class] = tile.free[size_class], address
    tile.free_count[size_class] += 1


@inline
def clear(memory: Rows, address: int, rows: int) -> None:
    for row in range(address, address + rows):
        _clear_row(memory, row)


@traced
def _clear_row(memory: Memory, row: int) -> None:
    memory.write(0.0, row, LANES)
