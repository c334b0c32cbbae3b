"""Sparse L D L^T in float64, on small square blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.simd.blocks import (
    Blocks,
    add_times_transposed,
    invert,
    sum_terms,
    terms,
    times_transposed,
    zero,
)
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.solvers.pattern import Indices, Pattern

Flags = NDArray[np.bool_]

LONGEST_RUN = 16  # Columns applied in one pass. Their blocks must stay in the first-level cache.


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
        self._weighted = Blocks.empty(LONGEST_RUN, size, size)

    def clear(self) -> None:
        self.lower.data.fill(0)
        self.diagonal.data.fill(0)

    def factor(self) -> None:
        """Replace `lower` by L and `diagonal` by D."""
        where = np.full(len(self.held), len(self.lower) - 1, np.uint32)
        _factor(
            self.pattern, self.held, self.lower, self.diagonal, self.pivots, self._weighted, where
        )

    def solve(self, x: Blocks) -> None:
        """Solve in place, for as many right-hand sides as `x` has columns."""
        _substitute(self.pattern.starts, self.pattern.rows, self.lower, self.pivots, x)


@kernel
def _factor(
    pattern: Pattern,
    held: Flags,
    lower: Blocks,
    diagonal: Blocks,
    pivots: Blocks,
    weighted: Blocks,
    where: Indices,
) -> None:
    """Left-looking: each column collects the updates from the columns in its row."""
    starts, rows, entries = pattern.starts, pattern.rows, pattern.row_entries
    for j in range(len(held)):
        for p in range(starts[j], starts[j + 1]):
            where[rows[p]] = p
        pivot, q, end = diagonal[j], np.int64(pattern.row_starts[j]), pattern.row_starts[j + 1]
        while q < end:
            run = _run_length(starts, rows, entries, q, end) if pattern.complete else 1
            for c in range(run):
                block = lower[entries[q + c, 1]]
                weighted[c] = zero(lower) - times_transposed(block, diagonal, entries[q + c, 0])
                pivot = add_times_transposed(pivot, block, weighted, c)
            for below in range(1, starts[entries[q, 0] + 1] - entries[q, 1]):
                target = where[rows[entries[q, 1] + below]]
                block = lower[target]
                for c in range(run):
                    block = add_times_transposed(
                        block, lower[entries[q + c, 1] + below], weighted, c
                    )
                lower[target] = block
            q += run
        diagonal[j] = pivot
        pivots[j] = zero(lower) if held[j] else invert(pivot)
        for p in range(starts[j], starts[j + 1]):
            lower[p] = times_transposed(lower[p], pivots, j)
            where[rows[p]] = len(lower) - 1


@inline
def _run_length(starts: Indices, rows: Indices, entries: Indices, q: Any, end: int) -> int:
    """How many entries of a row, from q on, have columns with the same rows further down.

    A parent has all its child's rows, so it is enough that they have equally many.
    """
    run, below = 1, starts[entries[q, 0] + 1] - entries[q, 1]
    while run < LONGEST_RUN and q + run < end:
        child, column, block = entries[q + run - 1, 0], entries[q + run, 0], entries[q + run, 1]
        if column != rows[starts[child]] or starts[column + 1] - block != below:
            break
        run += 1
    return run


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
