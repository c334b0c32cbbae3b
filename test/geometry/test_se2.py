import numpy as np
from scipy.linalg import expm

from ros2_gbp_slam.geometry import se2

A, B = np.random.default_rng(0).uniform(-3, 3, (2, 20, 3))


def as_matrix(pose):
    x, y, angle = pose[:3]
    return np.array(
        [[np.cos(angle), -np.sin(angle), x], [np.sin(angle), np.cos(angle), y], [0, 0, 1]]
    )


def test_group_operations_match_matrices():
    for a, b, ab, a_T_b, back in zip(
        A, B, se2.compose(A, B), se2.between(A, B), se2.inverse(A), strict=True
    ):
        np.testing.assert_allclose(as_matrix(ab), as_matrix(a) @ as_matrix(b), atol=1e-12)
        np.testing.assert_allclose(as_matrix(a) @ as_matrix(a_T_b), as_matrix(b), atol=1e-12)
        np.testing.assert_allclose(as_matrix(back) @ as_matrix(a), np.eye(3), atol=1e-12)
        assert abs(ab[2]) <= np.pi


def test_retract_follows_the_matrix_exponential():
    for pose, (u, v, angle) in zip(A, [(1, 2, 0), (1, 2, np.pi), *B], strict=False):
        expected = as_matrix(pose) @ expm([[0, -angle, u], [angle, 0, v], [0, 0, 0]])
        moved = se2.retract(pose, np.array([u, v, angle]))
        np.testing.assert_allclose(as_matrix(moved), expected, atol=1e-12)


def test_a_carried_direction_stays_that_of_the_angle():
    carried = se2.between(se2.with_direction(A), se2.with_direction(B))
    np.testing.assert_allclose(carried, se2.with_direction(se2.between(A, B)), atol=1e-12)
