"""Checks on the information matrices of a pose graph."""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.blocks import Blocks, diagonal, diagonal_matrix, identity, invert, rows
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.solvers.cholesky import Flags

LARGEST_INFORMATION = 1e25  # Leaves room in float32 for long levers.
SLACK = 1e-9  # The share of its diagonal by which a singular matrix may miss, through rounding.


def is_definite(matrices: Floats) -> Flags:
    """Whether each is positive definite or semidefinite."""
    definite, size = np.empty(len(matrices), bool), matrices.shape[1]
    _test_pivots(Blocks(matrices), Blocks.empty(1, size, size), definite)
    return definite


def repaired(matrices: Floats) -> Floats:
    """Indefinite information, without its coupling of translation and rotation.

    If that is not enough, negative eigenvalues change sign.
    """
    split, matrices = 3 if matrices.shape[1] == 6 else 2, matrices.copy()
    matrices[:, :split, split:] = matrices[:, split:, :split] = 0
    still = ~is_definite(matrices)
    values, vectors = np.linalg.eigh(matrices[still])
    matrices[still] = vectors * np.abs(values)[:, None] @ vectors.transpose(0, 2, 1)
    return matrices


@kernel
def _test_pivots(matrices: Blocks, inverse: Blocks, definite: Flags) -> None:
    for e in range(len(matrices)):
        raised = diagonal_matrix(diagonal(matrices[e])) + identity(matrices) * 1e-30
        inverse[0] = invert(matrices[e] + raised * SLACK)
        definite[e] = True
        for axis in range(rows(matrices)):
            definite[e] &= inverse[0, axis, axis] > 0  # A failed pivot leaves a zero.
