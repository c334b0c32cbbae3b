"""Look for known points in a new image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.frames import Image
from ros2_gbp_slam.frontend.grid import MARGIN, Grid, cell_of
from ros2_gbp_slam.frontend.patches import (
    SHIFT,
    UNWARPED,
    Aligner,
    Warp,
    align,
    is_inside,
    learn,
    load_patch,
    position_variance,
    sample,
    store_patch,
)
from ros2_gbp_slam.frontend.pyramid import Pyramid
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints, vector
from ros2_gbp_slam.graph.factors import in_view, reprojection
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Memory, traced
from ros2_gbp_slam.simd.value import select

UNTRIED, MISSED = 0.0, -1.0  # in place of a sigma
LEAST_SCALE, MOST_SCALE = 0.55, 2.2  # of a patch in the image, in any direction
GOOD_CORRELATION, FAIR_CORRELATION = 0.8, 0.6
LEAST_SIGMA = 0.4  # pixels: no calibration is better
REST = 4  # frames for which a landmark that was missed gives way to others


@traced
def _project(pose: Memory, intrinsics: Memory, i: Any, *arrays: Memory) -> None:
    points, axes, measurements, warps = arrays
    camera_R_world = se3.rotation_matrix(pose.read(7)).T
    x, y, z = camera_R_world @ (points.read(3, i) - pose.read(3))
    visible = in_view(x, y, z)
    point = vector(x, y, select(visible, z, 1.0))
    measurement, jacobian = reprojection(intrinsics.read(4), (0, 1), point, np.zeros(3, object))
    measurements.write(np.array([select(visible, each, -1.0) for each in measurement]), i)
    warps.write(jacobian[:2] @ camera_R_world @ axes.read((2, 3), i).T, i)


@kernel
def project(
    points: Floats, axes: Floats, intrinsics: Floats, pose: Floats
) -> tuple[Floats, Floats]:
    """Each point's u, v and inverse depth, all -1 behind the camera, and its patch's warp."""
    measurements, warps = np.empty((len(points), 3)), np.empty((len(points), 4))
    for i in range(len(points)):
        _project(pose, intrinsics, i, points, axes, measurements, warps)
    return measurements, warps


@kernel
def follow(
    before: Pyramid, now: Pyramid, pixels: Floats, expected: Floats, warps: Floats
) -> Floats:
    """Roughly where each pixel has gone, from coarse to fine: (u, v, 0), or -1s."""
    found, memory = np.full((len(pixels), 3), -1.0), np.empty(1, SHIFT)
    for i in range(len(pixels)):
        aligner, u, v, correlation = memory[0], expected[i, 0], expected[i, 1], 0.0
        warp = warps[i, 0], warps[i, 1], warps[i, 2], warps[i, 3]
        if not (is_inside(now, u, v, 0.0) and _is_recognisable(warp)):
            continue
        for level in range(len(now.levels) - 1, 0, -1):
            sample(before, level, pixels[i, 0], pixels[i, 1], UNWARPED, aligner.window)
            learn(aligner)
            x, y, correlation = align(aligner, now, level, u, v, warp, 0.2 if level > 1 else 0.1)
            if correlation > FAIR_CORRELATION:
                u, v = x, y
        if correlation > FAIR_CORRELATION and is_inside(now, u, v, MARGIN):
            found[i, 0], found[i, 1], found[i, 2] = u, v, 0.0
    return found


@kernel
def find_landmarks(
    pyramid: Pyramid,
    landmarks: Records,
    rows: Ints,
    expected: Floats,
    warps: Floats,
    grid: Grid,
    quota: int,
    frame: int,
) -> Floats:
    """(u, v, sigma) of each landmark, taken in order until each cell has its quota."""
    found, memory = np.zeros((len(rows), 3)), np.empty(1, SHIFT)
    hits, tries = np.zeros(grid.columns * grid.rows), np.zeros(grid.columns * grid.rows)
    for resting in range(2):
        for i in range(len(rows)):
            u, v = expected[i, 0], expected[i, 1]
            warp = warps[i, 0], warps[i, 1], warps[i, 2], warps[i, 3]
            if expected[i, 2] < 0 or not is_inside(pyramid, u, v, MARGIN):
                continue
            cell = cell_of(grid, u, v)
            if hits[cell] >= (1 if resting else quota) or tries[cell] > quota:
                continue
            landmark = landmarks[rows[i]]
            if (frame - landmark.missed_at <= REST) == bool(resting) and _is_recognisable(warp):
                u, v, sigma = _find(memory[0], pyramid, landmark.patches, u, v, warp)
                found[i, 0], found[i, 1], found[i, 2] = u, v, sigma
                hits[cell] += sigma > 0
                tries[cell] += 1
    return found


@inline
def _find(
    aligner: Aligner, pyramid: Pyramid, patches: Image, u: float, v: float, warp: Warp
) -> tuple[float, float, float]:
    """The fine patch, or else the coarse one, which reaches further and survives blur."""
    x, y, sigma = _align_patch(aligner, pyramid, patches, 0, u, v, warp)
    if sigma > 0:
        return x, y, sigma
    u, v, coarse_sigma = _align_patch(aligner, pyramid, patches, 1, u, v, warp)
    if coarse_sigma > 0:
        x, y, sigma = _align_patch(aligner, pyramid, patches, 0, u, v, warp)
        if sigma > 0:
            return x, y, sigma
    return u, v, coarse_sigma


@inline
def _align_patch(
    aligner: Aligner,
    pyramid: Pyramid,
    patches: Image,
    fineness: int,
    u: float,
    v: float,
    warp: Warp,
) -> tuple[float, float, float]:
    a, b, c, d = warp
    area, level = a * d - b * c, fineness + 0
    if area > 2.5:  # much nearer than before: the next level looks more like the patch
        a, b, c, d, level = a / 2, b / 2, c / 2, d / 2, level + 1
    load_patch(patches[fineness], aligner)
    learn(aligner)
    u, v, correlation = align(aligner, pyramid, level, u, v, (a, b, c, d), 0.05)
    if correlation < GOOD_CORRELATION or not is_inside(pyramid, u, v, MARGIN):
        return u, v, MISSED
    variance = LEAST_SIGMA**2 * max(area, 1.0) + position_variance(aligner) * area
    return u, v, np.sqrt(variance) * (1 << fineness)


@inline
def _is_recognisable(warp: Warp) -> bool:
    """Whether both singular values are in range, and the patch is seen from its front."""
    a, b, c, d = warp
    mean = np.sqrt((a + d) ** 2 + (c - b) ** 2) / 2
    difference = np.sqrt((a - d) ** 2 + (c + b) ** 2) / 2
    return bool(mean - difference > LEAST_SCALE and mean + difference < MOST_SCALE)


@kernel
def cut_patches(pyramid: Pyramid, pixels: Floats, patches: NDArray[np.uint8]) -> None:
    """Fill (n, levels, size, size) patches."""
    window = np.empty((patches.shape[2], patches.shape[3]), np.float32)
    for i in range(len(pixels)):
        for level in range(patches.shape[1]):
            sample(pyramid, level, pixels[i, 0], pixels[i, 1], UNWARPED, window)
            store_patch(window, patches[i, level])
