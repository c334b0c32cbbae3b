"""What tile memory holds.

All tiles lie in one array of 64-byte rows, and an address is a row's number; 0 means none.

    arena header | tile | tile | ...
    a tile:  header | spare landmark | keyframe copies, blocks and edges -> ... <- landmark copies

A copy holds a variable's belief, and the sum of the messages that this tile's factors send it.
Messages are about a variable's change from where it was when they were sent; `step` is how far
it has moved since.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.graph.tables import Row, record
from ros2_gbp_slam.simd.trace import ROW_BYTES, record_view
from ros2_gbp_slam.simd.value import LANES

Rows = NDArray[np.float32]  # (rows, LANES)
Item: TypeAlias = Row  # a record in tile memory


def rows_of(dtype: np.dtype[np.void]) -> int:
    return -(-dtype.itemsize // ROW_BYTES)


ARENA = record(
    tile_rows="i4",
    end="i4",  # where the next new tile would start
    open_tile="i4",  # takes whatever has no better place
    first_awake="i4",
    first_unused="i4",
    tiles_in_use="i4",
    searched="i4",  # the tile at which the last search for a sparse one ended
    class_rows="5i4",  # the size of each class of item
)
TILE = record(
    origin="3f8",  # float32 positions are relative to this
    strain="f8",  # how far its variables have moved since it last computed, as a chi-squared
    front="i4",
    back="i4",
    free="5i4",  # chains of released items, one for each size class
    free_count="5i4",
    first_keyframe="i4",
    first_edge="i4",
    factors="i4",
    awake="i4",
    next_awake="i4",
    next_unused="i4",
)
LANDMARK_COPY = record(
    position="3f4",
    step="3f4",
    covariance="6f4",
    next="i4",  # this landmark's copy in another tile
    landmark="i4",
    tile="i4",
    users="i4",
    # The second row is summed as one vector.
    information="6f4",
    force="3f4",
    damping="f4",
    nearness="3f4",  # the viewing axis over the depth
    views="f4",
    strain="f4",
    unused="f4",
)
LANDMARK_ROWS = record(belief=f"{LANES}f4", sums=f"{LANES}f4")  # the same bytes as vectors
BELIEF_LANES = 12

# Not on a tile: the sums of a landmark's retired observations, and where they were made.
FOLD = record(position="3f8", information="6f8", force="3f8", damping="f8", views="f8", strain="f8")

KEYFRAME_SUMS = {
    "information": "21f8",
    "force": "6f8",
    "stiffness": "2f8",  # about the traces of J^T J for translation and rotation: damping's scale
    "error": "f8",  # of the inliers
    "inliers": "f8",
    "outliers": "f8",
}
KEYFRAME_COPY = record(
    next="i4",  # this keyframe's copy in another tile
    next_in_tile="i4",
    keyframe="i4",
    tile="i4",
    users="i4",
    first_block="i4",
    holes="3i4",  # empty lanes in its blocks, for each sensor
    strain="f4",
    certain="i4",  # it has so many observations that each can take its pose as known
    # What blocks read.
    rotation="(3,3)f4",
    position="3f4",
    short_step="6f4",
    covariance="21f4",
    calibration="6f4",
    gate="f4",
    damping="f4",
    # What edges read.
    pose="7f8",
    step="6f8",
    precision="21f8",
    freedom="f8",  # 0 if neighbours are to take it as certain
    **KEYFRAME_SUMS,
)


def block_record(size: int, **remembered: str) -> np.dtype[np.void]:
    """`LANES` observations from one keyframe, and what each remembers of its last message."""
    return record(
        next="i4",
        sensor="f4",
        keyframe="i4",  # address of the copy
        holes="i4",  # a bit for each empty lane
        unused=f"{LANES - 4}i4",
        landmarks=f"{LANES}i4",  # addresses of copies
        weight=f"{LANES}f4",  # 0 in an empty lane
        measurement=f"({size},{LANES})f4",
        **remembered,
    )


def message_fields(size: int, prefix: str = "") -> dict[str, str]:
    """A message in measurement space, in sigmas."""
    vector, packed = f"({size},{LANES})f4", f"({size * (size + 1) // 2},{LANES})f4"
    return {f"{prefix}pull": vector, f"{prefix}uncertainty": packed}


SIZES = 2, 3  # of a measurement: monocular; stereo or RGB-D
BLOCK2, BLOCK3 = (block_record(size, **message_fields(size)) for size in SIZES)
# The same bytes in a certain keyframe: where the message was made, and its share of full weight.
CERTAIN_BLOCKS = [block_record(size, point=f"(3,{LANES})f4", trust=f"{LANES}f4") for size in SIZES]
EDGE_ITEM = record(
    next="i4",
    tile="i4",
    ends="2i4",  # addresses of keyframe copies
    is_prior="f8",  # then its one keyframe is at both ends
    measurement="7f8",
    covariance="21f8",
    information="21f8",
    message_information="(2,21)f8",
    message_force="(2,6)f8",
)

LANDMARK_CLASS, KEYFRAME_CLASS, BLOCK2_CLASS, BLOCK3_CLASS, EDGE_CLASS = range(5)


def class_rows(*blocks: np.dtype[np.void]) -> tuple[int, ...]:
    return tuple(map(rows_of, (LANDMARK_COPY, KEYFRAME_COPY, *blocks, EDGE_ITEM)))


CLASS_ROWS = class_rows(BLOCK2, BLOCK3)
CLASSES = len(CLASS_ROWS)
COPY_ROWS = CLASS_ROWS[LANDMARK_CLASS]
SPARE_LANDMARK = rows_of(TILE)  # from a tile's start: what empty lanes read and write
HEADER_ROWS = SPARE_LANDMARK + COPY_ROWS
FIRST_TILE = 2

arena_at = record_view(ARENA)
tile_at = record_view(TILE)
landmark_at = record_view(LANDMARK_COPY)
landmark_rows_at = record_view(LANDMARK_ROWS)
keyframe_at = record_view(KEYFRAME_COPY)
block2_at, block3_at = record_view(BLOCK2), record_view(BLOCK3)
edge_at = record_view(EDGE_ITEM)
link_at = record_view(record(next="i4"))  # any item, while it is in a chain of its kind
