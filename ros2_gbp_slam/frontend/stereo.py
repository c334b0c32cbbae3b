"""Disparities at chosen pixels of a rectified pair."""

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.patches import SHEAR, UNWARPED, align, is_inside, learn, sample
from ros2_gbp_slam.frontend.pyramid import Pyramid
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import inline, kernel

REACH = 4  # the search compares blocks of 9x9 pixels
WIDEST = 0.25  # the greatest disparity, as a share of the image's width
UNIQUENESS = 0.7  # the best block's mismatch must be under this share of any other peak's
LEAST_CORRELATION = 0.85
LEAST_DISPARITY = 0.3  # pixels
FURTHEST_OFF_ROW = 1.5  # pixels: no rectification is perfect


@kernel
def match_stereo(left: Pyramid, right: Pyramid, pixels: Floats, expected: Floats) -> Floats:
    """At each pixel: the disparity, and its slopes across and down. Zeros for none.

    Where no disparity is `expected` (0), the whole row is searched. One level is enough.
    """
    planes, memory = np.zeros((len(pixels), 3)), np.empty(1, SHEAR)
    sums = np.empty((3, int(WIDEST * left.levels[0, 1])), np.float32)
    for i in range(len(pixels)):
        aligner, u, v = memory[0], pixels[i, 0], pixels[i, 1]
        if not is_inside(left, u, v, REACH + 1.0):
            continue
        guess = expected[i] if expected[i] > 0 else _search_row(left, right, u, v, sums)
        if guess < 0:
            continue
        sample(left, 0, u, v, UNWARPED, aligner.window)
        learn(aligner)
        x, y, correlation = align(aligner, right, 0, u - guess, v, UNWARPED, 0.02)
        plausible = u - x > LEAST_DISPARITY and abs(y - v) < FURTHEST_OFF_ROW
        if correlation > LEAST_CORRELATION and plausible and is_inside(right, x, y, REACH + 1.0):
            planes[i, 0], planes[i, 1], planes[i, 2] = u - x, -aligner.moved[2], -aligner.moved[3]
    return planes


@inline
def _search_row(
    left: Pyramid, right: Pyramid, u: float, v: float, sums: NDArray[np.float32]
) -> float:
    """The whole disparity of the best block, or -1 if another is about as good."""
    column, row, width = int(u + 0.5), int(v + 0.5), left.levels[0, 1]
    count = min(sums.shape[1], column - REACH + 1)
    scores, totals, squares = sums[0, :count], sums[1, :count], sums[2, :count]
    for k in range(count):
        scores[k] = totals[k] = squares[k] = 0
    total = square = np.float32(0)
    for y in range(row - REACH, row + REACH + 1):
        for x in range(y * width + column - REACH, y * width + column + REACH + 1):
            value, candidates = np.float32(left.pixels[x]), right.pixels[x - count + 1 : x + 1]
            total, square = total + value, square + value * value
            for k in range(count):
                other = np.float32(candidates[k])
                scores[k] += value * other
                totals[k] += other
                squares[k] += other * other
    area = np.float32((2 * REACH + 1) ** 2)
    spread = square - total * total / area + area
    for k in range(count):
        other_spread = squares[k] - totals[k] * totals[k] / area + area
        scores[k] = (scores[k] - total * totals[k] / area) / np.sqrt(spread * other_spread)
    best, first, second = 0, 0.0, 0.0
    for k in range(count):
        if scores[k] > second and scores[k] >= max(
            scores[max(k - 1, 0)], scores[min(k + 1, count - 1)]
        ):
            if scores[k] > first:
                best, first, second = k, scores[k], first
            else:
                second = scores[k]
    return count - 1.0 - best if 1 - first < UNIQUENESS * (1 - second) else -1.0
