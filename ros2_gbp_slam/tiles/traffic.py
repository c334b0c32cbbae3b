"""What an executor with a memory of its own, such as a GPU, must be sent and must return.

The host keeps the structure: it places and evicts. Messages of observations live only with the
executor, so a block crosses once, and again only in the lanes that were edited.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.tiles.layout import (
    ALL_LANES,
    BLOCK2_CLASS,
    BLOCK3_CLASS,
    CLASS_ROWS,
    EDGE_CLASS,
    FIRST_TILE,
    HEADER_ROWS,
    KEYFRAME_CLASS,
    Rows,
    arena_at,
    block2_at,
    edge_at,
    keyframe_at,
    tile_at,
)
from ros2_gbp_slam.tiles.routes import Routes

Table = NDArray[
    np.int32
]  # A row of spans is an address, a number of rows, and a bit for each lane.


class Traffic(NamedTuple):
    beliefs: Table  # spans that go there before a round, and come back after it
    edits: Table  # spans that only go there
    blocks: Table  # the addresses of the awake tiles' blocks
    block_starts: Table  # where each tile's part of that list starts, and once more for the end


def take_traffic(memory: Rows, keyframes: Records, routes: Routes) -> Traffic:
    """The edits count as sent from now on."""
    return Traffic(_list_beliefs(memory, keyframes, routes), *_take_blocks(memory, routes))


@kernel
def _list_beliefs(memory: Rows, keyframes: Records, routes: Routes) -> Table:
    spans: list[Any] = [(0, FIRST_TILE, ALL_LANES)]
    address: Any
    for address in routes.tiles:
        tile, end = tile_at(memory, address), address + arena_at(memory, 0).tile_rows
        spans.append((address, HEADER_ROWS, ALL_LANES))
        spans.append((np.int64(tile.back), end - tile.back, ALL_LANES))
        edge: Any = np.int64(tile.first_edge)
        while edge:
            spans.append((edge, CLASS_ROWS[EDGE_CLASS], ALL_LANES))
            edge = edge_at(memory, edge).next
    for index in routes.keyframes:
        address = np.int64(keyframes[index].first_copy)
        while address:
            copy = keyframe_at(memory, address)
            spans.append((address, CLASS_ROWS[KEYFRAME_CLASS], ALL_LANES))
            if not tile_at(memory, copy.tile).awake:  # Its copy follows the belief all the same.
                spans.append((np.int64(copy.tile), HEADER_ROWS, ALL_LANES))
            address = copy.next
    return np.array(spans, np.int32)


@kernel
def _take_blocks(memory: Rows, routes: Routes) -> tuple[Table, Table, Table]:
    edits: list[Any] = [(0, 0, 0)]  # A launch needs one.
    blocks: list[Any] = [0][:0]  # This tells numba the type.
    starts = np.zeros(len(routes.tiles) + 1, np.int32)
    for t, tile in enumerate(routes.tiles):
        keyframe = tile_at(memory, tile).first_keyframe
        while keyframe:
            address: Any = np.int64(keyframe_at(memory, keyframe).first_block)
            while address:
                block = block2_at(memory, address)
                blocks.append(address)
                if block.edited:
                    rows = CLASS_ROWS[BLOCK3_CLASS if block.sensor else BLOCK2_CLASS]
                    edits.append((address, 1, ALL_LANES))
                    edits.append((address + 1, rows - 1, np.int64(block.edited)))
                    block.edited = 0
                address = block.next
            keyframe = keyframe_at(memory, keyframe).next_in_tile
        starts[t + 1] = len(blocks)
    return np.array(edits, np.int32), np.array(blocks, np.int32), starts
