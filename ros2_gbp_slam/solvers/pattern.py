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

WIDEST_PANEL = 12  # A panel of a tall column must stay in the second-level cache.
MAX_BLOCKS = 20_000_000  # 9 GB in 3D. A drive of 100,000 poses needs a few hundred thousand.


class Pattern(NamedTuple):
    """The blocks below the diagonal. Variables are numbered by their rank in the elimination."""

    ranks: Indices  # Of each variable as the caller numbers them.
    ends: Indices  # (edges, 2): the edges, as ranks.
    slots: Indices  # The block of each edge, in the row of its higher end.
    starts: Indices  # Column j has the blocks starts[j]:starts[j + 1] ...
    rows: Indices  # ... in these rows, ascending. The first is its parent.
    # A panel is a few consecutive columns that have the same rows below it.
    panel_ends: Indices  # For each column, the one after its panel.
    products: int  # Of blocks, in one factorisation.
    complete: bool


def analyse(count: int, edges: Ints, complete: bool = True) -> Pattern:
    """Order `count` variables that are joined in pairs, and find the fill.

    An incomplete pattern keeps the natural order and has no fill.
    """
    ranks = elimination_ranks(count, edges) if complete else np.arange(count, dtype=np.uint32)
    ends = ranks[edges]
    first, marks, parents, starts, panel_ends = np.zeros((5, count + 1), np.uint32)
    following, slots = np.empty((2, len(edges)), np.uint32)
    _link_by_row(ends, first, following)
    links = ends, first, following, marks, parents, complete, starts
    blocks = _walk_rows(*links, slots[:0], slots)
    if blocks > MAX_BLOCKS:
        raise InputError(
            f"the graph is too densely connected: its factor would have over {MAX_BLOCKS:,} blocks"
        )
    rows = np.empty(blocks, np.uint32)
    if blocks:
        _walk_rows(*links, rows, slots)
    products = _find_panels(starts, rows, WIDEST_PANEL if complete else 1, panel_ends)
    return Pattern(ranks, ends, slots, starts, rows, panel_ends, products, complete)


@kernel
def _find_panels(starts: Indices, rows: Indices, widest: int, panel_ends: Indices) -> int:
    """A parent has all its child's other rows, so it is enough that they have equally many."""
    products, end, next_height = 0, 0, -1
    for j in range(len(starts) - 2, -1, -1):
        height = np.int64(starts[j + 1]) - starts[j]
        joins = height > 0 and height == next_height + 1 and rows[starts[j]] == j + 1
        panel_ends[j] = end = end if joins and end - j <= widest else j + 1
        products, next_height = products + height * (height + 5) // 2, height
    return products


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
    rows: Indices,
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
                elif parents[k] == 0:
                    parents[k] = i
                marks[k] = i
                starts[k + 1] += 1
                blocks += 1
                k = parents[k] if complete else k
            slots[link - 1], link = starts[column + 1] - 1, following[link - 1]
    if not len(rows):
        total = 0
        for k in range(len(starts)):
            starts[k], total = total, total + starts[k]
    return blocks
