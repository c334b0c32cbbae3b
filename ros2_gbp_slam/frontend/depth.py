"""Inverse depths from a depth image.

An RGB-D camera measures disparity, so its noise is the same at every inverse depth, and a plane
is linear in it. A plane fitted around a pixel averages that noise, and shows up the edges of
objects, where a depth cannot be trusted.
"""

import numpy as np

from ros2_gbp_slam.frontend.frames import Depth
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import inline, kernel

REACH, STRIDE = 2, 2  # the plane is fitted to 5x5 samples, two pixels apart
LEAST_SAMPLES = 18
ROUGHNESS = 0.01  # the share of its depth by which a surface may depart from a plane


@kernel
def fit_planes(depth: Depth, scale: float, pixels: Floats, noise: float, furthest: float) -> Floats:
    """At each pixel: the inverse depth, and its slopes across and down. Zeros for none."""
    planes = np.zeros((len(pixels), 3))
    height, width = depth.shape
    for i in range(len(pixels)):
        u, v, margin = pixels[i, 0], pixels[i, 1], REACH * STRIDE + 1
        if margin <= u < width - margin and margin <= v < height - margin:
            value, across, down, error = _fit(depth, scale, u, v)
            if value * furthest > 1 and error < noise + ROUGHNESS * value:
                planes[i, 0], planes[i, 1], planes[i, 2] = value, across, down
    return planes


@inline
def _fit(depth: Depth, scale: float, u: float, v: float) -> tuple[float, float, float, float]:
    """The plane around one pixel, and the root mean square of its errors."""
    column, row = int(u + 0.5), int(v + 0.5)
    n = sx = sy = sr = sxx = sxy = syy = sxr = syr = srr = 0.0
    for down in range(-REACH * STRIDE, REACH * STRIDE + 1, STRIDE):
        for across in range(-REACH * STRIDE, REACH * STRIDE + 1, STRIDE):
            z = depth[row + down, column + across] * scale
            if 0 < z < np.inf:
                x, y, r = column + across - u, row + down - v, 1 / z
                n, sx, sy, sr = n + 1, sx + x, sy + y, sr + r
                sxx, sxy, syy = sxx + x * x, sxy + x * y, syy + y * y
                sxr, syr, srr = sxr + x * r, syr + y * r, srr + r * r
    if n < LEAST_SAMPLES:
        return 0.0, 0.0, 0.0, 0.0
    sxx, sxy, syy = sxx - sx * sx / n, sxy - sx * sy / n, syy - sy * sy / n
    sxr, syr, srr = sxr - sx * sr / n, syr - sy * sr / n, srr - sr * sr / n
    determinant = sxx * syy - sxy * sxy
    a, b = (syy * sxr - sxy * syr) / determinant, (sxx * syr - sxy * sxr) / determinant
    return (sr - a * sx - b * sy) / n, a, b, np.sqrt(max(srr - a * sxr - b * syr, 0.0) / n)
