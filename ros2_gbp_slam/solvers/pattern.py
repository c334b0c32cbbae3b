"""Which blocks of a Cholesky factor are not zero."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.solvers.ordering import elimination_ranks

Indices = NDArray[np.uint32]  # Unsigned, so that numba does not check for negative indices.

MAX_BLOCKS = 20_000_000  # 9 GB in 3D. A drive of 100,000 poses needs a few hundred thousand.


class Pattern(NamedTuple):
    """The blocks below the diagonal. Variables are numbered by their rank in the elimination."""

    ranks: Indices  # Of each variable as the caller numbers them.
    ends: Indices  # (edges, 2): the edges, as ranks.
    slots: Indices  # The block of each edge, in the row of its higher end.
    starts: Indices  # Column j has the blocks starts[j]:starts[j + 1] ...
    rows: Indices  # ... in these rows, ascending. The first is its parent.
    row_starts: Indices  # Row i has the entries row_starts[i]:row_starts[i + 1] ...
    row_entries: Indices  # ... each a column and a block.
    complete: bool


def analyse(count: int, edges: Ints, complete: bool = True) -> Pattern:
    """Order `count` variables that are joined in pairs, and find the fill.

    An incomplete pattern keeps the natural order and has no fill.
    """
    ranks = elimination_ranks(count, edges) if complete else np.arange(count, dtype=np.uint32)
    ends = ranks[edges]
    first, marks, parents, starts, row_starts = np.zeros((5, count + 1), np.uint32)
    following, slots = np.empty((2, len(edges)), np.uint32)
    _link_by_row(ends, first, following)
    links = ends, first, following, marks, parents, complete
    blocks = _walk_rows(*links, starts, row_starts, slots[:0], ends[:0], slots)
    if blocks > MAX_BLOCKS:
        raise InputError(
            f"the graph is too densely connected: its factor would have over {MAX_BLOCKS:,} blocks"
        )
    rows, row_entries = np.empty(blocks, np.uint32), np.empty((blocks, 2), np.uint32)
    if blocks:
        _walk_rows(*links, starts, row_starts, rows, row_entries, slots)
    return Pattern(ranks, ends, slots, starts, rows, row_starts, row_entries, complete)


@kernel
def _link_by_row(ends: Indices, first: Indices, following: Indices) -> None:
    """List the edges by their higher end. Links count from 1, and 0 ends a list."""
    for e in range(len(ends)):
        row = max(ends[e, 0], ends[e, 1])
        following[e], first[row] = first[row], e + 1


@kernel
def _walk_rows(
    ends: Indices,
    first: Indices,
    following: Indices,
    marks: Indices,
    parents: Indices,
    complete: bool,
    starts: Indices,
    row_starts: Indices,
    rows: Indices,
    row_entries: Indices,
    slots: Indices,
) -> int:
    """A row's blocks lie on the tree paths up from its edges. Count them, or fill in `rows`.

    Counting leaves the start of column k in `starts[k + 1]`, and filling advances it to the end.
    """
    blocks = 0
    for i in range(len(marks) - 1):
        marks[i], link = i, first[i]
        while link and blocks <= MAX_BLOCKS:
            k = column = min(ends[link - 1, 0], ends[link - 1, 1])
            while marks[k] != i:
                if len(rows):
                    rows[starts[k + 1]] = i
                    row_entries[blocks, 0], row_entries[blocks, 1] = k, starts[k + 1]
                elif parents[k] == 0:
                    parents[k] = i
                marks[k] = i
                starts[k + 1] += 1
                blocks += 1
                k = parents[k] if complete else k
            slots[link - 1], link = starts[column + 1] - 1, following[link - 1]
        row_starts[i + 1] = blocks
    if not len(rows):
        total = 0
        for k in range(len(starts)):
            starts[k], total = total, total + starts[k]
    return blocks
