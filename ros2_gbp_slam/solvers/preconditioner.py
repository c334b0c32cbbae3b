"""A block Cholesky factor, rounded to the precision in which CGNR applies it."""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.simd.blocks import (
    Blocks,
    as_stored,
    carry_back,
    convert,
    diagonal,
    reciprocal,
    root,
    scale_columns,
    sum_terms,
    terms,
    zero,
)
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.solvers.cholesky import BlockCholesky, Flags
from ros2_gbp_slam.solvers.pattern import Indices, Pattern
from ros2_gbp_slam.solvers.precision import Precision


class Preconditioner:
    """Fill `cholesky` with the normal equations, call `factor`, then `apply` as often as needed.

    Variables are scaled to a unit diagonal, which keeps the factor within float16's range. Each
    column's first block, its parent's, stays in the precision of the products.
    """

    def __init__(self, pattern: Pattern, size: int, held: Flags, precision: Precision) -> None:
        self.cholesky = BlockCholesky(pattern, size, held)
        self.rounded = precision.storage is not np.float64
        if self.rounded:
            others = len(pattern.rows) - int(np.count_nonzero(np.diff(pattern.starts)))
            first = precision.products if pattern.complete else precision.storage
            self._parents = Blocks.empty(len(held), size, size, first, packed=True)
            self._others = Blocks.empty(others, size, size, precision.storage, packed=True)
            self._pivots = Blocks.empty(len(held), size, size, precision.products, packed=True)
            self._up = Blocks.empty(len(held), size, 1, precision.products)
            self._down = Blocks.empty(len(held), size, 1, precision.products)

    @property
    def nbytes(self) -> int:
        """The size of the factor that `apply` reads."""
        exact = self.cholesky.lower, self.cholesky.pivots
        parts = (self._parents, self._others, self._pivots) if self.rounded else exact
        return sum(part.data.nbytes for part in parts)

    def factor(self, positions: Blocks | None = None) -> None:
        """Factor what `cholesky` holds.

        If the variables are twists along world axes about `positions`, each parent block absorbs
        the rounding of its column's others. Rigid motions, the softest ones, then stay exact.
        """
        cholesky = self.cholesky
        if self.rounded:
            _find_scales(cholesky.diagonal, self._up, self._down)
        cholesky.factor()
        if self.rounded:
            exact = cholesky.pattern.starts, cholesky.pattern.rows, cholesky.lower, cholesky.pivots
            _round(
                *exact, self._up, self._down, self._parents, self._others, self._pivots, positions
            )

    def apply(self, residual: Blocks, out: Blocks) -> None:
        pattern = self.cholesky.pattern
        if self.rounded:
            factor = self._parents, self._others, self._pivots
            _substitute(pattern.starts, pattern.rows, *factor, self._down, residual, out)
        else:
            out.data[:] = residual.data
            self.cholesky.solve(out)


@kernel
def _find_scales(blocks: Blocks, up: Blocks, down: Blocks) -> None:
    for j in range(len(blocks)):
        up[j] = root(convert(diagonal(blocks[j]), up))
        down[j] = reciprocal(up[j])


@kernel
def _round(
    starts: Indices,
    rows: Indices,
    lower: Blocks,
    exact_pivots: Blocks,
    up: Blocks,
    down: Blocks,
    parents: Blocks,
    others: Blocks,
    pivots: Blocks,
    positions: Blocks | None,
) -> None:
    stored = 0
    for j in range(len(pivots)):
        pivots[j] = scale_columns(convert(exact_pivots[j], up), up[j]) * up[j]
        if starts[j] == starts[j + 1]:
            continue
        parent = rows[starts[j]]
        first = scale_columns(convert(lower[starts[j]], up), up[j])
        for p in range(starts[j] + 1, starts[j + 1]):
            i, block = rows[p], scale_columns(convert(lower[p], up), up[j])
            others[stored] = block * down[i]
            if positions is not None:
                error = block - as_stored(block * down[i], others) * up[i]
                first += carry_back(error, positions[i] - positions[parent])
            stored += 1
        parents[j] = first * down[parent]


@kernel
def _substitute(
    starts: Indices,
    rows: Indices,
    parents: Blocks,
    others: Blocks,
    pivots: Blocks,
    down: Blocks,
    residual: Blocks,
    x: Blocks,
) -> None:
    for j in range(len(x)):
        x[j] = residual[j] * down[j]
    stored = 0
    for j in range(len(x)):
        known = x[j]
        if starts[j] < starts[j + 1]:
            x[rows[starts[j]]] -= parents[j] @ known
        for p in range(starts[j] + 1, starts[j + 1]):
            x[rows[p]] -= others[stored] @ known
            stored += 1
        x[j] = pivots[j] @ known
    for j in range(len(x) - 1, -1, -1):
        products = terms(zero(others), zero(x))
        for p in range(np.int64(starts[j + 1]) - 1, np.int64(starts[j]), -1):
            stored -= 1
            products += terms(others[stored], x[rows[p]])
        if starts[j] < starts[j + 1]:
            products += terms(parents[j], x[rows[starts[j]]])
        x[j] -= sum_terms(products, x[j])
    for j in range(len(x)):
        x[j] = x[j] * down[j]
