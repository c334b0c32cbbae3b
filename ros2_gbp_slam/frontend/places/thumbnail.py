"""A view in a few thousand pixels with their depths, and how well two of them agree."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from ros2_gbp_slam.frontend.frames import Depth, Image
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import inline, kernel

FURTHEST = 300.0  # metres: anything further is put there
DEPTH_STEP = 0.032  # between depth codes, as a share of the depth: 255 of them reach 9 cm
INVERSE_DEPTHS = np.append(0, np.exp(DEPTH_STEP * np.arange(255)) / FURTHEST)  # of each code
CELL = 6  # pixels along each side of the squares that are compared
SAME_DEPTH = 0.12  # as a share of it
PLAIN = 3.0  # grey levels: a cell that varies less says nothing
ALIKE, UNLIKE = 0.7, 0.4  # correlations


class Thumbnail(NamedTuple):
    layers: Image  # (2, height, width): grey levels, and depth codes with 0 for none
    intrinsics: Floats
    depth_noise: float  # of an inverse depth


class Agreement(NamedTuple):
    """Counts of cells. Those that the other view cannot see are in none."""

    alike: int  # a surface is in both views, and looks the same
    unlike: int  # it is in both, but looks different: a sign of another place
    overlapping: int  # it is in both
    missing: int  # the other view sees through it: another place, or something that has moved


def depth_codes(inverse_depths: Any) -> Image:
    steps = np.log(np.maximum(inverse_depths * FURTHEST, 1)) * (1 / DEPTH_STEP) + 1.5
    return np.where(inverse_depths > 0, np.minimum(steps, 255), 0).astype(np.uint8)


def sampled_inverse_depths(depth: Depth, scale: float, step: int) -> Any:
    metres = depth[::step, ::step] * np.float32(scale)
    return np.divide(1, metres, out=np.zeros_like(metres), where=metres > 1e-3)


def coarse_disparities(left: Image, right: Image) -> Any:
    """Of a small rectified pair, in its own pixels. 0 for none."""
    reach = 16 * max(1, round(left.shape[1] / 150))
    if min(left.shape) < 8:
        return np.zeros(left.shape, np.float32)
    # The matcher skips the first `reach` columns, and gives no fraction at either end of its range.
    left = np.asarray(cv2.copyMakeBorder(left, 0, 0, reach, 0, cv2.BORDER_REPLICATE))
    right = np.asarray(cv2.copyMakeBorder(right, 0, 0, reach, 0, cv2.BORDER_REPLICATE))
    matcher = cv2.StereoBM_create(reach, 7)  # type: ignore[attr-defined]
    matcher.setMinDisparity(-1)
    sixteenths = matcher.compute(left, right)[:, reach:]
    return np.where(sixteenths > -8, np.maximum(sixteenths, 1) * np.float32(1 / 16), np.float32(0))


def compare(a: Thumbnail, b: Thumbnail, a_T_b: Floats) -> Agreement:
    """Warp each into the other."""
    transform = se3.to_matrix(a_T_b)
    inverse: Any = np.linalg.inv(transform)
    there, back = _compare(b, a, transform), _compare(a, b, inverse)
    return Agreement(*(one + other for one, other in zip(there, back, strict=True)))


@kernel
def _compare(
    source: Thumbnail, target: Thumbnail, target_T_source: Floats
) -> tuple[int, int, int, int]:
    alike = unlike = overlapping = missing = 0
    _, height, width = source.layers.shape
    for top in range(0, height, CELL):
        for left in range(0, width, CELL):
            n = gone = sa = sb = saa = sbb = sab = 0.0
            for y in range(top, min(top + CELL, height)):
                for x in range(left, min(left + CELL, width)):
                    b, gap = _look_up(source, target, target_T_source, x, y)
                    gone += gap > 1
                    if abs(gap) <= 1:
                        a = float(source.layers[0, y, x])
                        n, sa, sb = n + 1, sa + a, sb + b
                        saa, sbb, sab = saa + a * a, sbb + b * b, sab + a * b
            missing += gone >= CELL**2 / 2
            if n >= CELL**2 / 2:
                overlapping += 1
                saa, sbb, sab = saa - sa * sa / n, sbb - sb * sb / n, sab - sa * sb / n
                if max(saa, sbb) > n * PLAIN**2:
                    correlation = sab / np.sqrt((saa + n * 0.1) * (sbb + n * 0.1))
                    alike += correlation > ALIKE
                    unlike += correlation < UNLIKE
    return alike, unlike, overlapping, missing


@inline
def _look_up(
    source: Thumbnail, target: Thumbnail, m: Floats, x: int, y: int
) -> tuple[float, float]:
    """The target's grey level at a source pixel, and how far behind that pixel's surface the
    target's is, in tolerances. Far in front if the target cannot tell.
    """
    w, k = INVERSE_DEPTHS[source.layers[1, y, x]], source.intrinsics
    across, down = (x - k[2]) / k[0], (y - k[3]) / k[1]
    z, k = m[2, 0] * across + m[2, 1] * down + m[2, 2] + m[2, 3] * w, target.intrinsics
    u = (m[0, 0] * across + m[0, 1] * down + m[0, 2] + m[0, 3] * w) / z * k[0] + k[2]
    v = (m[1, 0] * across + m[1, 1] * down + m[1, 2] + m[1, 3] * w) / z * k[1] + k[3]
    _, height, width = target.layers.shape
    if not (w > 0 and z > 0.1 and 0 <= u < width - 1 and 0 <= v < height - 1):
        return 0.0, -np.inf
    seen = INVERSE_DEPTHS[target.layers[1, int(v + 0.5), int(u + 0.5)]]
    if seen == 0:
        return 0.0, -np.inf
    column, row, grey = int(u), int(v), target.layers[0]
    u, v = u - column, v - row
    upper = (1 - u) * grey[row, column] + u * grey[row, column + 1]
    lower = (1 - u) * grey[row + 1, column] + u * grey[row + 1, column + 1]
    tolerance = SAME_DEPTH * seen + 2 * (target.depth_noise + source.depth_noise / (z * z))
    return upper + v * (lower - upper), (w / z - seen) / tolerance
