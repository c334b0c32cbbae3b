"""Find blobs and saddles: peaks of the Hessian's determinant, at scales half an octave apart.

They survive blur better than corners do, and fewer lie on the edges of objects.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.frames import Image
from ros2_gbp_slam.simd.jit import inline, kernel

Singles = NDArray[np.float32]

QUOTAS = 130, 110, 80, 50, 30  # the most blobs at each scale, finest first
BLUR = 1.3  # in each scale's own pixels, as are all lengths here
BORDER = 7
WEAKEST = 0.3  # a blob of about four grey levels
CELLS = 20  # blobs are shared out among this many parts of the image


def scale_space(image: Image) -> Iterator[tuple[Singles, float, float]]:
    """Smooth images, each with the size of its pixel and the place of its origin in `image`."""
    finest, step = image.astype(np.float32), 2**0.5
    shrunk = cv2.resize(finest, (0, 0), fx=1 / step, fy=1 / step)
    levels = [finest, shrunk]
    for index in range(len(QUOTAS)):
        smooth = np.asarray(cv2.GaussianBlur(levels[index], (7, 7), BLUR), np.float32)
        levels.append(np.ascontiguousarray(smooth[::2, ::2]))
        # cv2.resize aligns the pixels' edges, not their centres.
        yield smooth, step**index, (step - 1) / 2 * (index % 2)


def find_blobs(smooth: Singles, quota: int) -> Singles:
    """(n, 2) positions of the strongest blobs, spread over the image."""
    peaks = _peaks(smooth)
    peaks = peaks[np.argsort(-peaks[:, 2])]
    merits = _merits(peaks, len(smooth), smooth.shape[1], (smooth.size / CELLS) ** 0.5)
    return peaks[np.argsort(-merits)[:quota], :2]


@kernel
def _peaks(smooth: Singles) -> Singles:
    """Rows of x, y and strength."""
    height, width = smooth.shape
    span = max(width - 2 * BORDER, 0)
    strengths, is_peak = np.empty((3, span + 2), np.float32), np.empty(span, np.bool_)
    peaks, count = np.empty((smooth.size // 4, 3), np.float32), 0
    for y in range(BORDER - 2, height - BORDER if span else 0):
        above, row, below = strengths[(y - 1) % 3], strengths[y % 3], strengths[(y + 1) % 3]
        _determinants(
            smooth[y, BORDER - 2 :], smooth[y + 1, BORDER - 2 :], smooth[y + 2, BORDER - 2 :], below
        )
        if y < BORDER:
            continue
        for x in range(span):  # strict on one side only, so that a tie gives one peak
            earlier = max(above[x], above[x + 1], above[x + 2], row[x], np.float32(WEAKEST))
            later = max(row[x + 2], below[x], below[x + 1], below[x + 2])
            is_peak[x] = (row[x + 1] > earlier) & (row[x + 1] >= later)
        for x in range(span):
            if is_peak[x]:
                peaks[count, 0] = BORDER + x + _summit(row[x], row[x + 1], row[x + 2])
                peaks[count, 1] = y + _summit(above[x + 1], row[x + 1], below[x + 1])
                peaks[count, 2] = row[x + 1]
                count += 1
    return peaks[:count]


@inline
def _determinants(above: Singles, row: Singles, below: Singles, out: Singles) -> None:
    for x in range(len(out)):
        twice = row[x + 1] + row[x + 1]
        xx, yy = row[x] + row[x + 2] - twice, above[x + 1] + below[x + 1] - twice
        xy = (above[x] + below[x + 2] - above[x + 2] - below[x]) * np.float32(0.25)
        out[x] = abs(xx * yy - xy * xy)


@inline
def _summit(before: float, peak: float, after: float) -> float:
    return 0.5 * (after - before) / (2 * peak - before - after)


@kernel
def _merits(peaks: Singles, height: int, width: int, cell_size: float) -> Singles:
    taken = np.zeros((int(height / cell_size) + 1, int(width / cell_size) + 1))
    merits = np.empty(len(peaks), np.float32)
    for i in range(len(peaks)):
        cell = int(peaks[i, 1] / cell_size), int(peaks[i, 0] / cell_size)
        taken[cell] += 1
        merits[i] = peaks[i, 2] / taken[cell] ** 2
    return merits
