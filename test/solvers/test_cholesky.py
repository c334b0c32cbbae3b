import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_matrix, csc_matrix, identity
from scipy.sparse.linalg import splu

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers import pattern as patterns
from ros2_gbp_slam.solvers.cholesky import BlockCholesky
from ros2_gbp_slam.solvers.marginals import inverse_diagonal
from ros2_gbp_slam.solvers.pattern import analyse
from ros2_gbp_slam.solvers.precision import precision_named
from ros2_gbp_slam.solvers.preconditioner import Preconditioner

SIZE = 6


def random_edges(random, count, edges):
    pairs = random.integers(0, count, (edges, 2))
    return pairs[pairs[:, 0] != pairs[:, 1]]


def fill(cholesky, random):
    """Give it a random positive definite matrix, and return that in dense form."""
    pattern, count = cholesky.pattern, len(cholesky.held)
    dense = np.eye(count * SIZE).reshape(count, SIZE, count, SIZE).transpose(0, 2, 1, 3).copy()
    cholesky.clear()
    for ends, slot in zip(np.sort(pattern.ends), pattern.slots, strict=True):
        jacobians = random.normal(size=(2, SIZE, SIZE))
        dense[np.ix_(ends, ends)] += np.einsum("aki,bkj->abij", jacobians, jacobians)
        cholesky.lower[slot] = dense[ends[1], ends[0]]
    cholesky.diagonal[:] = dense[np.arange(count), np.arange(count)]
    return dense.transpose(0, 2, 1, 3).reshape(count * SIZE, -1)


def vector(values, dtype=float):
    blocks = Blocks.zeros(len(values) // SIZE, SIZE, 1, dtype)
    blocks[:] = values.reshape(-1, SIZE, 1)
    return blocks


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(0, 300), st.integers(0, 999))
def test_solves_and_inverts_like_dense_algebra(count, edges, seed):
    random = np.random.default_rng(seed)
    held = random.random(count) < 0.1
    cholesky = BlockCholesky(analyse(count, random_edges(random, count, edges)), SIZE, held)
    free = np.ix_(*[np.repeat(~held, SIZE)] * 2)
    dense, inverse = fill(cholesky, random), np.zeros((count * SIZE,) * 2)
    inverse[free] = np.linalg.inv(dense[free])
    right = random.normal(size=count * SIZE)
    cholesky.factor()
    cholesky.solve(solution := vector(right))
    np.testing.assert_allclose(solution.matrices.ravel(), inverse @ right, atol=1e-9)
    wanted = random.integers(0, count, 3).astype(np.uint32)
    expected = inverse.reshape(count, SIZE, count, SIZE)[wanted, :, wanted]
    np.testing.assert_allclose(inverse_diagonal(cholesky, wanted), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "error"), [("mixed", 3e-3), ("float32", 1e-5), ("float64", 1e-12)]
)
def test_a_rounded_factor_is_as_accurate_as_its_storage(name, error):
    random, precision = np.random.default_rng(0), precision_named(name)
    pattern = analyse(30, random_edges(random, 30, 80))
    preconditioner = Preconditioner(pattern, SIZE, np.zeros(30, bool), precision)
    dense, right = fill(preconditioner.cholesky, random), random.normal(size=30 * SIZE)
    preconditioner.factor()
    preconditioner.apply(
        vector(right, precision.products), out := vector(right, precision.products)
    )
    expected = np.linalg.solve(dense, right)
    assert np.linalg.norm(out.matrices.ravel() - expected) < error * np.linalg.norm(expected)


def test_an_incomplete_factor_matches_the_matrix_where_that_is_not_zero():
    random = np.random.default_rng(1)
    pattern = analyse(15, random_edges(random, 15, 30), complete=False)
    cholesky = BlockCholesky(pattern, SIZE, np.zeros(15, bool))
    dense, columns = fill(cholesky, random), [vector(unit) for unit in np.eye(15 * SIZE)]
    cholesky.factor()
    for column in columns:
        cholesky.solve(column)
    product = np.linalg.inv([column.matrices.ravel() for column in columns])
    np.testing.assert_allclose(product[dense != 0], dense[dense != 0], atol=1e-8)
    assert np.abs(product[dense == 0]).max() > 0.01


def test_the_order_fills_no_more_than_superlus_minimum_degree():
    grid = np.arange(2500).reshape(50, 50)
    pairs = [(grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1])]
    edges = np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    upper = coo_matrix((np.ones(len(edges)), edges.T), shape=(2500, 2500))
    reference = splu(csc_matrix(upper + upper.T + 9 * identity(2500)), "MMD_AT_PLUS_A")
    assert len(analyse(2500, edges).rows) < 1.05 * (reference.L.nnz - 2500)


def test_a_hub_goes_last():
    pattern = analyse(
        50_001, np.column_stack([np.full(50_000, 7), np.delete(np.arange(50_001), 7)])
    )
    assert (pattern.ranks[7], len(pattern.rows)) == (50_000, 50_000)


def test_a_factor_beyond_the_limit_is_refused():
    with pytest.raises(InputError, match=f"{patterns.MAX_BLOCKS:,} blocks"):
        analyse(30_000, random_edges(np.random.default_rng(0), 30_000, 90_000))
