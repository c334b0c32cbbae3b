"""An image at every scale, in the form that kernels take."""

from typing import NamedTuple

import cv2
import numpy as np

from ros2_gbp_slam.frontend.frames import Image
from ros2_gbp_slam.geometry.matrices import Ints

LEVELS = 5


class Pyramid(NamedTuple):
    """Each level halves the one before: pixel (x, y) of level n is (x, y) * 2**n of the image."""

    pixels: Image  # the levels, end to end
    levels: Ints  # (n, 3): start, width, height

    def image(self, level: int = 0) -> Image:
        start, width, height = self.levels[level].tolist()
        return self.pixels[start : start + width * height].reshape(height, width)


def build_pyramid(grey: Image, count: int = LEVELS) -> Pyramid:
    levels, end, (height, width) = [], 0, grey.shape
    for _ in range(count):
        levels.append((end, width, height))
        end, width, height = end + width * height, (width + 1) // 2, (height + 1) // 2
    pyramid = Pyramid(np.empty(end, np.uint8), np.array(levels, np.int64))
    finer = pyramid.image(0)
    finer[:] = grey
    for level in range(1, count):
        coarser = pyramid.image(level)
        cv2.pyrDown(finer, coarser)
        finer = coarser
    return pyramid
