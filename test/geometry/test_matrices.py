import numpy as np
import pytest
from numpy.testing import assert_allclose

from ros2_gbp_slam.geometry.matrices import cross, invert, pack, skew, unpack


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_symmetric_matrices_pack_and_invert(size):
    root = np.random.default_rng(size).normal(size=(size, size + 2))
    symmetric = root @ root.T
    assert len(pack(symmetric)) == size * (size + 1) / 2
    assert_allclose(unpack(pack(symmetric)), symmetric)
    assert_allclose(invert(symmetric), np.linalg.inv(symmetric))


def test_floored_pivots_keep_an_inverse_positive():
    indefinite = np.array([[1.0, 2], [2, 1]])
    assert_allclose(invert(indefinite, [0.5, 0.5]), np.linalg.inv([[1, 2], [2, 4.5]]))


def test_cross_products_match_numpy():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 3))
    assert_allclose(np.transpose(cross(a.T, b.T)), np.cross(a, b))
    assert_allclose(np.einsum("nab,nb->na", skew(a), b), np.cross(a, b))
