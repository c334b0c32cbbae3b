"""A frame's depth at the resolution that dense maps need, from a depth image or a stereo pair."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.simd.jit import kernel

Singles = NDArray[np.float32]
Bytes = NDArray[np.uint8]

VIEW_PIXELS = 20_000  # about: every fourth pixel of 640x480, across and down
DEPTH_NOISE, DEPTH_REACH = 0.002, 5.0  # metres; the noise is that at 1 m
DISPARITY_NOISE, LEAST_DISPARITY = 0.15, 10.0  # pixels of the pair as it is matched
LEAST_STEREO_REACH = 3.0  # metres
MATCHED_PIXELS = 130_000  # a larger pair is halved before it is matched
DISPARITIES = 48  # at that size, they reach to about 5 baselines from the camera
_STEP = 0.05  # a share of the depth: neighbours that differ by more lie on another surface


@dataclass(frozen=True, eq=False)
class DepthView:
    """Every `stride`th pixel of an undistorted image, starting at the first."""

    camera: Camera  # of the view
    depth: Singles  # metres along z; 0 for none
    stride: int
    noise: float  # at 1 m. It grows with the depth squared
    reach: float  # a surface further away is known too roughly to be mapped

    @classmethod
    def of_depth(cls, camera: Camera, depth: NDArray[Any], scale: float) -> "DepthView":
        stride = _stride(depth)
        sampled = _sample(np.ascontiguousarray(depth), scale, stride)
        return cls(_shrunk(camera, stride), sampled, stride, DEPTH_NOISE, DEPTH_REACH)

    @classmethod
    def of_pair(cls, camera: Camera, left: Bytes, right: Bytes) -> "DepthView":
        """Grey and rectified. `camera` has their baseline."""
        pair: list[Any] = [left, right]
        shrink = 1
        while pair[0].size > MATCHED_PIXELS:
            pair, shrink = [cv2.pyrDown(image) for image in pair], 2 * shrink
        matcher = cv2.StereoBM.create(DISPARITIES, 9)
        # Stricter than OpenCV's defaults: a hole costs less than a phantom obstacle.
        matcher.setTextureThreshold(400)
        matcher.setUniquenessRatio(30)
        matcher.setSpeckleWindowSize(150)
        matcher.setSpeckleRange(16)
        sixteenths = np.maximum(matcher.compute(*pair), 0).astype(np.uint16)
        stride, at_1m = _stride(sixteenths), camera.fx / shrink * camera.baseline
        inverse = _sample(sixteenths, 1 / (16 * at_1m), stride)
        depth = np.divide(1, inverse, np.zeros_like(inverse), where=inverse > 0)
        reach, stride = max(at_1m / LEAST_DISPARITY, LEAST_STEREO_REACH), stride * shrink
        return cls(_shrunk(camera, stride), depth, stride, DISPARITY_NOISE / at_1m, reach)


def _stride(image: NDArray[Any]) -> int:
    return max(round(float(np.sqrt(image.size / VIEW_PIXELS))), 1)


def _shrunk(camera: Camera, stride: int) -> Camera:
    return Camera(*(each / stride for each in camera.intrinsics))


@kernel
def _sample(image: NDArray[Any], scale: float, stride: int) -> Singles:
    """The mean of each pixel and its neighbours. At an edge, where sensors invent depths, 0."""
    height, width = image.shape
    view = np.zeros((-(-height // stride), -(-width // stride)), np.float32)
    for row in range(1, (height - 2) // stride + 1):
        for column in range(1, (width - 2) // stride + 1):
            y, x = row * stride, column * stride
            centre, left, right = float(image[y, x]), float(image[y, x - 1]), float(image[y, x + 1])
            above, below = float(image[y - 1, x]), float(image[y + 1, x])
            mean = (centre + left + right + above + below) / 5
            spread = max(centre, left, right, above, below) - min(centre, left, right, above, below)
            if spread < 2 * _STEP * mean:
                view[row, column] = scale * mean
    return view
