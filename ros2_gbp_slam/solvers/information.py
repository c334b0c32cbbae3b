"""Checks on the information matrices of a pose graph."""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.blocks import Blocks, diagonal, diagonal_matrix, identity, invert, rows
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.solvers.cholesky import Flags


def is_definite(matrices: Floats, slack: float = 0.0) -> Flags:
    """Whether each is positive definite, once its diagonal is raised by the share `slack`.

    With any slack, rows of zeros pass too.
    """
    definite, size = np.empty(len(matrices), bool), matrices.shape[1]
    _test_pivots(Blocks(matrices), slack, Blocks.empty(1, size, size), definite)
    return definite


@kernel
def _test_pivots(matrices: Blocks, slack: float, inverse: Blocks, definite: Flags) -> None:
    for e in range(len(matrices)):
        raised = diagonal_matrix(diagonal(matrices[e])) + identity(matrices) * 1e-30
        inverse[0] = invert(matrices[e] + raised * slack)
        definite[e] = True
        for axis in range(rows(matrices)):
            definite[e] &= inverse[0, axis, axis] > 0  # A failed pivot leaves a zero.
