import numpy as np
import pytest

from ros2_gbp_slam.geometry.matrices import skew
from ros2_gbp_slam.simd import blocks
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.simd.jit import kernel


def filled(matrices, dtype=float, packed=False):
    out = Blocks.empty(*matrices.shape, dtype, packed)
    out.data.fill(0)
    out[:] = matrices
    return out


@kernel
def operate(a, column, lever, out):
    x, y, v = a[0], a[1], column[0]
    out[0] = x @ y - x * y + x * v + y * 0.5
    out[1] = blocks.times(x, a, 1) + blocks.accumulate((x, y), a, 0, a, 1)[1]
    out[2] = blocks.transpose(x) + blocks.sum_terms(blocks.terms(x, y), y)
    out[3] = blocks.invert(blocks.times_transposed(x, a, 0) + blocks.identity(a))
    out[4] = blocks.scale_columns(x, v) + blocks.diagonal_matrix(blocks.diagonal(y))
    out[5] = blocks.carry(x, lever[0]) + blocks.carry_back(y, lever[0])
    out[6] = blocks.root(x) + blocks.reciprocal(y)
    return blocks.total(x)


@kernel
def copy(source, target):
    for i in range(len(source) - 1, -1, -1):  # Backwards, so that a store that spills shows.
        target[i] = source[i]


@pytest.mark.parametrize(("size", "dtype", "packed"), [(3, "f8", False), (6, "f4", True)])
def test_operations_match_numpy(size, dtype, packed):
    random = np.random.default_rng(0)
    (x, y), v = random.normal(size=(2, size, size)), random.normal(size=(size, 1))
    lever, shift = random.normal(size=3 if size == 6 else 2), np.eye(size)
    if size == 6:
        shift[:3, 3:] = -skew(lever)
    else:
        shift[:2, 2] = -lever[1], lever[0]
    out = Blocks.zeros(7, size, size)
    inputs = np.array([x, y]), v[None], lever[None, :, None]
    total = operate(*(filled(array, dtype, packed) for array in inputs), out)
    expected = [
        x @ y - x * y + x * v + y / 2,
        x @ y + y + y @ y.T,
        x.T + x.T @ y,
        np.linalg.inv(x @ x.T + np.eye(size)),
        x * v.T + np.diag(np.diag(y)),
        shift @ x + shift.T @ y,
        np.sqrt(x.clip(0)) + (1 / y).clip(0),
    ]
    np.testing.assert_allclose(out.matrices, expected, atol=1e-5 if dtype == "f4" else 1e-12)
    assert total == pytest.approx(x.sum(), abs=1e-5)
    assert not out.data[:, :, size:].any()


@pytest.mark.skipif(not blocks.has_float16(), reason="this CPU cannot convert float16")
def test_float16_rounds_like_numpy_but_saturates():
    numbers = (np.random.default_rng(0).normal(size=(5, 6, 6)) * 4e4).astype("f4")
    half, back = Blocks.empty(5, 6, 6, "f2", packed=True), Blocks.zeros(5, 6, 6, "f4")
    copy(filled(numbers, "f4"), half)
    copy(half, back)
    assert np.abs(numbers).max() > 65504
    np.testing.assert_array_equal(back.matrices, numbers.clip(-65504, 65504).astype("f2"))
