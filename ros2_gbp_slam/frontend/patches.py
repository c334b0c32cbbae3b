"""Find a small patch in an image, to a fraction of a pixel, whatever the gain and brightness.

This is inverse compositional Lucas-Kanade on the normalised correlation. A patch is one vector
wide. A warp (du/dx, du/dy, dv/dx, dv/dy) takes steps in the patch to steps in the image.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.frames import Image
from ros2_gbp_slam.frontend.pyramid import Pyramid
from ros2_gbp_slam.geometry.matrices import invert, pack, unpack
from ros2_gbp_slam.graph.tables import record
from ros2_gbp_slam.simd.jit import inline
from ros2_gbp_slam.simd.pixels import interpolate, lane_numbers, read_row, shifted
from ros2_gbp_slam.simd.rows import lane_sums
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import LANES, Number, maximum, minimum

Warp = tuple[float, float, float, float]
# A record of type SHIFT or SHEAR. Take it from its array inside the loop that uses it: numba
# frees an array after its last mention, even while a record points into it.
Aligner = Any
Window = NDArray[np.float32]

SIZE = LANES
CENTRE = (SIZE - 1) / 2
UNWARPED = (1.0, 0.0, 0.0, 1.0)
GREY = 128.0  # taken off every pixel, for float32's sake
MOST_STEPS = 10
FURTHEST = 8.0  # pixels of the patch that one alignment may move
SHEAR_STIFFNESS = 0.05  # holds a shear that the texture does not show
INDEPENDENT_PIXELS = 12.0  # neighbouring pixels' errors are far from independent

_bell = np.exp(-0.5 * ((np.arange(SIZE) - CENTRE) / 4.5) ** 2) * np.pad(np.ones(SIZE - 2), 1)
WEIGHTS = (np.outer(_bell, _bell) / _bell.sum() ** 2).astype(np.float32)


def _aligner(unknowns: int) -> np.dtype[np.void]:
    """Working memory. The planes are the patch and its derivative for each unknown."""
    return record(
        window=("f4", (SIZE, SIZE)),
        planes=("f4", (unknowns + 1, SIZE - 2, SIZE)),  # weighted
        means=("f4", (unknowns + 1,)),
        leaks=("f4", (unknowns,)),  # how much of the patch is in each derivative
        inverse=("f4", (unknowns, unknowns)),
        step=("f4", (unknowns,)),
        moved=("f4", (unknowns,)),
        variance="f4",
        correlation="f4",
    )


SHIFT = _aligner(2)
SHEAR = _aligner(4)  # also du/dx and du/dy: all that a slanted surface does to a rectified pair


@traced
def _sample_row(pixels: Memory, start: Any, width: Any, window: Memory, row: Any, *at: Any) -> None:
    x, y, dx, dy, right, bottom = at
    steps = lane_numbers(pixels) - CENTRE
    x, y = (
        minimum(maximum(p + d * steps, 0.0), end) for p, d, end in ((x, dx, right), (y, dy, bottom))
    )
    window.write(interpolate(pixels, start, width, x, y) - GREY, row, LANES)


@inline
def sample(pyramid: Pyramid, level: int, u: float, v: float, warp: Warp, window: Window) -> None:
    """The window around pixel (u, v) of the full image. The warp is in the level's pixels."""
    start, width, height = (
        pyramid.levels[level, 0],
        pyramid.levels[level, 1],
        pyramid.levels[level, 2],
    )
    x, y = u / (1 << level), v / (1 << level)
    dx, dy = np.float32(warp[0]), np.float32(warp[2])
    right, bottom = np.float32(width - 1.01), np.float32(height - 1.01)
    for row in range(SIZE):
        x0, y0 = np.float32(x + warp[1] * (row - CENTRE)), np.float32(y + warp[3] * (row - CENTRE))
        _sample_row(pyramid.pixels, start, width, window, row, x0, y0, dx, dy, right, bottom)


@inline
def store_patch(window: Window, patch: Image) -> None:
    for row in range(SIZE):
        for column in range(SIZE):
            patch[row, column] = np.uint8(window[row, column] + np.float32(GREY + 0.5))


@traced
def load_patch(patch: Memory, aligner: Record) -> None:
    aligner.window = np.array([read_row(patch, row) - GREY for row in range(SIZE)])


def _stiffness(unknowns: int) -> Number:
    return np.array([0, 0, SHEAR_STIFFNESS, SHEAR_STIFFNESS][:unknowns], object)


@traced
def _learn(aligner: Record, weights: Memory) -> None:
    window, weight, count = aligner.window, weights.read((SIZE, SIZE))[1:-1], len(aligner.step)
    across = np.array([(shifted(row, 1) - shifted(row, -1)) * 0.5 for row in window[1:-1]])
    down = (window[2:] - window[:-2]) * 0.5
    x, y = lane_numbers(weights) - CENTRE, (np.arange(1, SIZE - 1) - CENTRE).astype(object)
    planes = np.array([window[1:-1], across, down, across * x, across * y][: count + 1])
    aligner.planes = weighted = planes * weight
    sums = lane_sums(np.concatenate([weighted.sum(axis=1), pack(weighted @ planes.T)]))
    aligner.means = means = sums[: count + 1]
    scatter = unpack(sums[count + 1 :]) - np.outer(means, means)
    aligner.variance = variance = maximum(scatter[0, 0], 1e-2)
    aligner.leaks = leaks = scatter[0, 1:] / variance
    hessian = scatter[1:, 1:] / variance - np.outer(leaks, leaks) + np.diag(_stiffness(count))
    aligner.inverse = invert(hessian, [1e-5] * count)


@inline
def learn(aligner: Aligner) -> None:
    """Take the window as the patch to look for."""
    _learn(aligner, WEIGHTS)


@traced
def _compare(aligner: Record, weights: Memory) -> None:
    window = aligner.window[1:-1]
    weighted = window * weights.read((SIZE, SIZE))[1:-1]
    sums = lane_sums(np.array([weighted.sum(), weighted @ window, *(aligner.planes @ window)]))
    variance = maximum(sums[1] - sums[0] * sums[0], 1e-2)
    products = (sums[2:] - aligner.means * sums[0]) * (1 / np.sqrt(variance * aligner.variance))
    aligner.correlation = products[0]
    pull = aligner.leaks * products[0] - products[1:]
    aligner.step = aligner.inverse @ (pull - _stiffness(len(pull)) * aligner.moved)


@inline
def align(
    aligner: Aligner, pyramid: Pyramid, level: int, u: float, v: float, warp: Warp, precision: float
) -> tuple[float, float, float]:
    """Where the learnt patch is, starting from (u, v), and its correlation there: 0 if nowhere."""
    moved, step, scale = aligner.moved, aligner.step, 1 << level
    for unknown in range(len(moved)):
        moved[unknown] = 0
    a, b, c, d = warp
    x, y, pace, last_x, last_y = u, v, 1.0, 0.0, 0.0
    for _ in range(MOST_STEPS):
        sheared = (a + moved[2], b + moved[3], c, d) if len(moved) > 2 else (a, b, c, d)
        sample(pyramid, level, x, y, sheared, aligner.window)
        _compare(aligner, WEIGHTS)
        if step[0] * last_x + step[1] * last_y < 0:  # sharp edges make it overshoot
            pace *= 0.6
        last_x, last_y = step[0], step[1]
        for unknown in range(len(moved)):
            moved[unknown] += pace * step[unknown]
        if not max(abs(moved[0]), abs(moved[1])) < FURTHEST:
            return u, v, 0.0
        x = u + scale * (a * moved[0] + b * moved[1])
        y = v + scale * (c * moved[0] + d * moved[1])
        if pace * max(abs(last_x), abs(last_y)) < precision:
            break
    return x, y, aligner.correlation


@inline
def position_variance(aligner: Aligner) -> float:
    """Of the last alignment, in the patch's pixels, from what it left unexplained."""
    spread = aligner.inverse[0, 0] + aligner.inverse[1, 1]
    return float(max(1.0 - aligner.correlation, 0.0) * spread / INDEPENDENT_PIXELS)


@inline
def is_inside(pyramid: Pyramid, u: float, v: float, margin: float) -> bool:
    width, height = pyramid.levels[0, 1], pyramid.levels[0, 2]
    return bool(margin <= u < width - 1 - margin and margin <= v < height - 1 - margin)
