"""Sparse L D L^T in float64, on small square blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.simd.blocks import (
    Blocks,
    accumulate,
    invert,
    sum_terms,
    terms,
    times_transposed,
    transpose,
    zero,
)
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.solvers.pattern import WIDEST_PANEL, Indices, Pattern

Flags = NDArray[np.bool_]

SHORT_COLUMN = 8  # Up to so many blocks, keeping lists would cost more than the arithmetic.


class BlockCholesky:
    """Call `clear`, add a symmetric matrix to `diagonal` and `lower`, then call `factor`.

    Edge e's block is `lower[pattern.slots[e]]`. Variables that are `held` are left out: their
    part of any solution is zero.
    """

    def __init__(self, pattern: Pattern, size: int, held: Flags) -> None:
        self.pattern, self.held = pattern, held
        # The spare block takes the fill that an incomplete pattern drops.
        self.lower = Blocks.empty(len(pattern.rows) + 1, size, size)
        self.diagonal = Blocks.empty(len(held), size, size)
        self.pivots = Blocks.empty(len(held), size, size)  # The inverse of D.
        self._weighted = Blocks.empty(WIDEST_PANEL, size, size)

    def clear(self) -> None:
        self.lower.data.fill(0)
        self.diagonal.data.fill(0)

    def factor(self) -> None:
        """Replace `lower` by L and `diagonal` by D."""
        pattern, work = self.pattern, np.zeros((4, len(self.held) + 1), np.uint32)
        short = SHORT_COLUMN if pattern.complete else 0
        columns = pattern.starts, pattern.rows, pattern.panel_ends, short, self.held
        _factor(*columns, self.lower, self.diagonal, self.pivots, self._weighted, *work)

    def solve(self, x: Blocks) -> None:
        """Solve in place, for as many right-hand sides as `x` has columns."""
        _substitute(self.pattern.starts, self.pattern.rows, self.lower, self.pivots, x)


@kernel
def _factor(
    starts: Indices,
    rows: Indices,
    panel_ends: Indices,
    short: int,
    held: Flags,
    lower: Blocks,
    diagonal: Blocks,
    pivots: Blocks,
    weighted: Blocks,
    depths: Indices,
    unused: Indices,
    waiting: Indices,
    links: Indices,
) -> None:
    """Left-looking, by panels. A block's *depth*, counted from the foot of its column, is the same
    throughout a panel.

    A finished panel has `unused` rows at its foot, and waits in a list at the first of them to
    update that row's column. Lists hold a panel's first column plus 1, and end with 0.
    """
    factor = starts, rows, depths, lower, diagonal, weighted
    first: Any = 0
    while first < len(held):
        end, foot = np.int64(panel_ends[first]), starts[first + 1]
        if foot <= starts[first] + short and not waiting[first]:
            _pivot(held, diagonal, pivots, first)
            _eliminate(starts, rows, lower, diagonal, pivots, first)
            first += 1
            continue
        for p in range(starts[first], foot):
            depths[rows[p]] = foot - p
        for j in range(first, end):
            while waiting[j]:
                source, waiting[j] = np.uint32(waiting[j] - 1), links[waiting[j]]
                left, source_foot = np.int64(unused[source]), starts[source + 1]
                while left and rows[np.uint32(source_foot - left)] < end:
                    _update(factor, source, panel_ends[source], left)
                    left -= 1
                _wait(starts, rows, source, left, unused, waiting, links)
        for j in range(first, end):
            if j > first:
                _update(factor, np.uint32(first), np.uint32(j), np.int64(depths[j]))
            _pivot(held, diagonal, pivots, j)
            for p in range(starts[j], starts[j + 1]):
                lower[p] = times_transposed(lower[p], pivots, j)
        for p in range(starts[first], foot):
            depths[rows[p]] = 0
        below = np.int64(starts[end]) - starts[end - 1]
        _wait(starts, rows, np.uint32(first), below, unused, waiting, links)
        first = end


@inline
def _pivot(held: Flags, diagonal: Blocks, pivots: Blocks, j: Any) -> None:
    # Along a band, the asymmetry of rounding would double every few columns.
    diagonal[j] = symmetric = (diagonal[j] + transpose(diagonal[j])) * 0.5
    pivots[j] = zero(pivots) if held[j] else invert(symmetric)


@inline
def _eliminate(
    starts: Indices, rows: Indices, lower: Blocks, diagonal: Blocks, pivots: Blocks, j: Any
) -> None:
    """Finish a short column, and subtract it from all later ones at once."""
    for p in range(starts[j], starts[j + 1]):
        i, block = rows[p], lower[p]
        lower[p] = times_transposed(block, pivots, j)
        diagonal[i] -= times_transposed(block, lower, p)
        at = starts[i]
        for q in range(np.uint32(p + 1), starts[j + 1]):
            while rows[at] != rows[q]:
                at = np.uint32(at + 1)
            lower[at] -= times_transposed(lower[q], lower, p)


@inline
def _wait(
    starts: Indices,
    rows: Indices,
    panel: Any,
    left: Any,
    unused: Indices,
    waiting: Indices,
    links: Indices,
) -> None:
    if left:
        row = rows[np.uint32(starts[panel + 1] - left)]
        unused[panel], links[panel + 1], waiting[row] = left, waiting[row], panel + 1


@inline
def _update(factor: Any, first: Any, end: Any, depth: Any) -> None:
    """Subtract the columns `first:end` from the column that their row at `depth` names."""
    starts, rows, depths, lower, diagonal, weighted = factor
    p, foot = np.uint32(starts[first + 1] - depth), starts[first + 1]
    j = rows[p]
    pivot = (diagonal[j],)
    for k in range(first, end):
        at = starts[k + 1] - depth
        weighted[k - first] = zero(lower) - times_transposed(lower[at], diagonal, k)
        pivot = accumulate(pivot, lower, at, weighted, k - first)
    (diagonal[j],) = pivot

    def target(depth: Any) -> Any:
        there = depths[rows[np.uint32(foot - depth)]]
        return np.int64(starts[j + 1]) - there if there else len(lower) - 1

    depth -= 1
    while depth >= 4:  # Four rows at a time share their loads.
        a, b, c, d = target(depth), target(depth - 1), target(depth - 2), target(depth - 3)
        four = lower[a], lower[b], lower[c], lower[d]
        for k in range(first, end):
            four = accumulate(four, lower, starts[k + 1] - depth, weighted, k - first)
        lower[a], lower[b], lower[c], lower[d] = four
        depth -= 4
    while depth:
        a = target(depth)
        one = (lower[a],)
        for k in range(first, end):
            one = accumulate(one, lower, starts[k + 1] - depth, weighted, k - first)
        (lower[a],) = one
        depth -= 1


@kernel
def _substitute(starts: Indices, rows: Indices, lower: Blocks, pivots: Blocks, x: Blocks) -> None:
    for j in range(len(x)):
        known = x[j]
        for p in range(starts[j], starts[j + 1]):
            x[rows[p]] -= lower[p] @ known
        x[j] = pivots[j] @ known
    for j in range(len(x) - 1, -1, -1):
        products = terms(zero(lower), zero(x))
        for p in range(np.int64(starts[j + 1]) - 1, np.int64(starts[j]) - 1, -1):
            products += terms(lower[p], x[rows[p]])
        x[j] -= sum_terms(products, x[j])
