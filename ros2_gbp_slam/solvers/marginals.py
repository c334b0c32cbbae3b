"""Blocks of the inverse of a factored matrix, by Takahashi's recurrence."""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.blocks import Blocks, times, times_transposed, transpose, zero
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.solvers.cholesky import BlockCholesky, Flags
from ros2_gbp_slam.solvers.pattern import Indices


def inverse_diagonal(cholesky: BlockCholesky, wanted: Indices) -> Floats:
    """The diagonal blocks at the ranks `wanted`. This uses up the factor.

    Only their ancestors are computed, and all of them cost about two factorisations.
    """
    pattern, size = cholesky.pattern, cholesky.lower.rows
    needed = np.zeros(len(cholesky.held), bool)
    needed[wanted] = True
    tallest = int(np.diff(pattern.starts).max())
    scratch = Blocks.empty(tallest, size, size), Blocks.empty(tallest, size, size)
    _invert(pattern.starts, pattern.rows, needed, cholesky.lower, cholesky.pivots, *scratch)
    return np.array(cholesky.pivots[wanted])


@kernel
def _invert(
    starts: Indices,
    rows: Indices,
    needed: Flags,
    lower: Blocks,
    pivots: Blocks,
    column: Blocks,
    sums: Blocks,
) -> None:
    """Replace L and the pivots by the inverse's blocks, from the root down."""
    for j in range(len(needed)):
        if needed[j] and starts[j] < starts[j + 1]:
            needed[rows[starts[j]]] = True
    for j in range(len(needed) - 1, -1, -1):
        if not needed[j]:
            continue
        first, height = np.int64(starts[j]), np.int64(starts[j + 1]) - starts[j]
        for a in range(height):  # Both hold transposes.
            column[a] = transpose(lower[first + a])
            sums[a] = column[a] @ pivots[rows[first + a]]
        for a in range(height):
            p = np.int64(starts[rows[first + a]])
            for b in range(a + 1, height):
                while rows[p] != rows[first + b]:
                    p += 1
                sums[a] += times(column[b], lower, p)
                sums[b] += times_transposed(column[a], lower, p)
            pivots[j] += times_transposed(column[a], sums, a)
            lower[first + a] = zero(lower) - transpose(sums[a])
        pivots[j] = (pivots[j] + transpose(pivots[j])) * 0.5
