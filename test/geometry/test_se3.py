import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import random_poses
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.geometry import se3

RANDOM = np.random.default_rng(0)
SPECIAL = [[0, 0, 0, 1], [0, 0, 0, -1], [1, 0, 0, 0], [0, 0.6, -0.8, 0]]  # turns of 0 and pi
A, B = random_poses(RANDOM, 12), random_poses(RANDOM, 12)
A[:4, 3:] = B[2:6, 3:] = SPECIAL


def matrices(poses):
    transforms = np.tile(np.eye(4), (len(poses), 1, 1))
    transforms[:, :3, :3] = Rotation.from_quat(poses[:, 3:]).as_matrix()
    transforms[:, :3, 3] = poses[:, :3]
    return transforms


def hat(tangent):
    u, v, w, x, y, z = tangent
    return np.array([[0, -z, y, u], [z, 0, -x, v], [-y, x, 0, w], [0, 0, 0, 0]])


def test_the_group_operations_are_those_of_matrices():
    a, b = matrices(A), matrices(B)
    assert_allclose(matrices(se3.compose(A, B)), a @ b, atol=1e-14)
    assert_allclose(matrices(se3.inverse(A)), np.linalg.inv(a), atol=1e-14)
    assert_allclose(matrices(se3.between(A, B)), np.linalg.inv(a) @ b, atol=1e-14)
    assert_allclose(se3.transform_points(A, B[:, :3]), (a @ b)[:, :3, 3], atol=1e-14)


def test_matrices_convert_both_ways():
    assert_allclose(se3.to_matrix(A), matrices(A), atol=1e-14)
    assert_allclose(matrices(se3.from_matrix(matrices(A))), matrices(A), atol=1e-14)
    assert se3.from_matrix(matrices(A)[0, :3]).shape == (7,)


def test_a_rounded_matrix_gives_the_nearest_rotation():
    rounded = matrices(A).round(2)
    left, _, right = np.linalg.svd(rounded[:, :3, :3])
    assert_allclose(matrices(se3.from_matrix(rounded))[:, :3, :3], left @ right, atol=1e-14)


@pytest.mark.parametrize("angle", [0, 1e-200, 1e-12, 1e-8, 1e-5, 1e-2, 1, np.pi, 2 * np.pi, 9])
def test_exp_is_the_matrix_exponential(angle):
    tangent = np.array([0.3, -2, 1, *(angle * np.array([2, -3, 6]) / 7)])
    assert_allclose(matrices(se3.exp(tangent[None]))[0], expm(hat(tangent)), atol=1e-13)
    assert_allclose(matrices(se3.retract(A, tangent)), matrices(A) @ expm(hat(tangent)), atol=1e-13)


def test_the_adjoint_carries_tangents_between_frames():
    tangent = np.array([0.3, -2, 1, 0.5, 0.2, -0.7])
    carried = [hat(each) for each in se3.adjoint(A) @ tangent]
    assert_allclose(carried, matrices(A) @ hat(tangent) @ np.linalg.inv(matrices(A)), atol=1e-13)


def test_leading_axes_broadcast():
    table = se3.compose(A[:, None], B[:5])
    assert table.shape == (12, 5, 7)
    assert_allclose(table[7, 3], se3.compose(A[7], B[3]))
    assert se3.between(A[0], B[:0]).shape == (0, 7)


def test_a_distant_origin_costs_between_no_precision():
    a, b, far = A.copy(), B.copy(), np.array([2.0**30] * 3 + [0] * 4)
    a[:, :3], b[:, :3] = a[:, :3].round(), b[:, :3].round()
    assert (se3.between(a + far, b + far) == se3.between(a, b)).all()
