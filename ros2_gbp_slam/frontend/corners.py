"""Where to start new landmarks: Shi and Tomasi's corners, in the cells that have none."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.grid import MARGIN, Grid, cell_of
from ros2_gbp_slam.frontend.pyramid import Pyramid
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import inline, kernel

CHOICES = 3  # for each cell, since the best corner may have no depth
WEAKEST = 5e-5  # OpenCV's measure: a gradient of about one grey level a pixel
CLEARANCE = 4  # pixels of the halved image around a landmark


def find_corners(pyramid: Pyramid, grid: Grid, taken: Floats) -> Floats:
    """(CHOICES, cells, 2) pixels, best first. Negative for none."""
    strength = cv2.cornerMinEigenVal(pyramid.image(1), 5)  # a block about as large as a patch
    return _strongest(np.asarray(strength, np.float32), grid, np.ascontiguousarray(taken))


@kernel
def _strongest(strength: NDArray[np.float32], grid: Grid, taken: Floats) -> Floats:
    cells, (height, width), edge = grid.columns * grid.rows, strength.shape, int(MARGIN / 2) + 1
    corners, scores = np.full((CHOICES, cells, 2), -1.0), np.full((CHOICES, cells), WEAKEST)
    for i in range(len(taken)):
        column, row = int(taken[i, 0] / 2 + 0.5), int(taken[i, 1] / 2 + 0.5)
        for y in range(max(row - CLEARANCE, 0), min(row + CLEARANCE + 1, height)):
            for x in range(max(column - CLEARANCE, 0), min(column + CLEARANCE + 1, width)):
                strength[y, x] = np.nan  # neither it nor its neighbours are peaks
        for rank in range(CHOICES):
            scores[rank, cell_of(grid, taken[i, 0], taken[i, 1])] = np.inf
    for y in range(edge, height - edge):
        for x in range(edge, width - edge):
            if _is_peak(strength, x, y):
                cell, rank = cell_of(grid, 2.0 * x, 2.0 * y), CHOICES
                while rank and strength[y, x] > scores[rank - 1, cell]:
                    rank -= 1
                    if rank + 1 < CHOICES:
                        scores[rank + 1, cell] = scores[rank, cell]
                        corners[rank + 1, cell, 0] = corners[rank, cell, 0]
                        corners[rank + 1, cell, 1] = corners[rank, cell, 1]
                if rank < CHOICES:  # half a pixel on, a patch's samples fall on whole pixels
                    scores[rank, cell] = strength[y, x]
                    corners[rank, cell, 0], corners[rank, cell, 1] = 2 * x + 0.5, 2 * y + 0.5
    return corners


@inline
def _is_peak(strength: NDArray[np.float32], x: int, y: int) -> bool:
    value = strength[y, x]
    peak = value > WEAKEST
    for down in range(-1, 2):
        for across in range(-1, 2):
            peak &= value >= strength[y + down, x + across]
    return bool(peak)
