"""Turn a rig's images into those of an ideal pinhole camera, or of an ideal pair."""

from typing import Any, TypeVar, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.frames import Calibration, Depth, Image, Rig
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats

Array = TypeVar("Array", bound=NDArray[Any])

LEAST_ZOOM = 0.7  # a wider pinhole image would squeeze the middle of a fisheye's
MOST_ZOOM = 3.0


class Lens:
    """One camera's images as they come, and the rotation that rectifies them."""

    def __init__(self, calibration: Calibration, rectified: bool, turn: Floats) -> None:
        self.size, self.turn = (calibration.width, calibration.height), turn
        self.pinhole = calibration.pinhole(rectified)
        self.distortion = None if rectified else calibration.distortion
        self._fisheye = calibration.model == "equidistant" and self.distortion is not None

    @property
    def is_ideal(self) -> bool:
        return self.distortion is None and np.allclose(self.turn, np.eye(3), atol=1e-7)

    def sources(self, camera: Camera, size: tuple[int, int], kind: int = cv2.CV_16SC2) -> Any:
        """For `cv2.remap`: where each of `camera`'s pixels is in this lens's image."""
        build = cv2.fisheye if self._fisheye else cv2
        return build.initUndistortRectifyMap(
            _matrix(self.pinhole), self.distortion, self.turn, _matrix(camera), size, kind
        )

    def fills(self, camera: Camera, size: tuple[int, int]) -> bool:
        """Whether this lens sees all that `camera` would, without its model folding back."""
        across, down = (32 / (side - 1) for side in size)
        fx, fy, cx, cy = camera.intrinsics
        coarse = Camera(fx * across, fy * down, cx * across, cy * down)
        x, y = self.sources(coarse, (33, 33), cv2.CV_32FC1)
        inside = min(x.min(), y.min()) >= 0 and x.max() < self.size[0] and y.max() < self.size[1]
        return bool(inside and (np.diff(x, axis=1) > 0).all() and (np.diff(y, axis=0) > 0).all())


class Rectifier:
    """Images that are ideal already pass through untouched. `most_pixels` halves large ones."""

    def __init__(self, rig: Rig, most_pixels: float = np.inf) -> None:
        cameras = [rig.camera] if rig.right is None else [rig.camera, rig.right]
        turns = _turns(rig)
        lenses = [
            Lens(each, rig.rectified, turn) for each, turn in zip(cameras, turns, strict=True)
        ]
        size, pinhole = lenses[0].size, lenses[0].pinhole
        if not all(lens.is_ideal for lens in lenses):
            pinhole = _widest_pinhole(lenses)
        self._maps = [
            None if lens.is_ideal and (lens.pinhole, lens.size) == (pinhole, size)
            else lens.sources(pinhole, size)
            for lens in lenses
        ]  # fmt: skip
        self._nearest = None
        if rig.right is None and self._maps[0] is not None:
            x, y = lenses[0].sources(pinhole, size, cv2.CV_32FC1)
            self._nearest = np.rint(np.dstack([x, y])).astype(np.int16)
        self._halvings = 0
        while size[0] * size[1] > most_pixels:
            size, self._halvings = ((size[0] + 1) // 2, (size[1] + 1) // 2), self._halvings + 1
        self.size = size  # width, height
        fx, fy, cx, cy = (each / 2**self._halvings for each in pinhole.intrinsics)
        self.camera = Camera(fx, fy, cx, cy, rig.baseline)
        self.camera_T_rectified: Floats = se3.IDENTITY
        if not lenses[0].is_ideal and rig.right is not None:
            turn = cv2.Rodrigues(turns[0].T)[0].ravel()
            self.camera_T_rectified = se3.exp(np.concatenate([np.zeros(3), turn]))

    def image(self, image: Image, side: int = 0) -> Image:
        """`side` is 1 for the right camera."""
        result: Any = image
        if (maps := self._maps[side]) is not None:
            result = cv2.remap(
                image, maps[0], maps[1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
            )
        for _ in range(self._halvings):
            result = cv2.pyrDown(result)
        return cast(Image, result)

    def depth(self, depth: Depth) -> Depth:
        """Depths are never blended: that would invent surfaces between objects."""
        result: Any = depth
        if self._nearest is not None:
            result = cv2.remap(depth, self._nearest, cast(Any, None), cv2.INTER_NEAREST)
        stride = 2**self._halvings
        return cast(Depth, np.ascontiguousarray(result[::stride, ::stride]))


def to_grey(image: Image) -> Image:
    return image if image.ndim == 2 else cast(Image, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))


def _matrix(camera: Camera) -> Floats:
    return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])


def _turns(rig: Rig) -> list[Floats]:
    """Each camera's rectified_R_camera."""
    if rig.right is None:
        return [np.eye(3)]
    if rig.rectified:
        return [np.eye(3), np.eye(3)]
    if rig.left_T_right is None:
        turns = rig.camera.rectification, rig.right.rectification
        return [np.eye(3) if turn is None else turn for turn in turns]
    left_R_right = se3.rotation_matrix(rig.left_T_right)
    x = rig.left_T_right[:3] / rig.baseline
    y = np.cross(left_R_right[:, 2] + (0, 0, 1), x)
    y /= np.linalg.norm(y)
    turn = np.array([x, y, np.cross(x, y)])
    return [turn, turn @ left_R_right]


def _widest_pinhole(lenses: list[Lens]) -> Camera:
    """With square pixels, and no pixel that a lens does not see."""
    first = lenses[0]
    focal = (first.pinhole.fx + first.pinhole.fy) / 2
    x, y, z = first.turn[:, 2]
    for zoom in np.geomspace(LEAST_ZOOM, MOST_ZOOM, 100).tolist():
        f = focal * zoom
        camera = Camera(f, f, first.pinhole.cx - f * x / z, first.pinhole.cy - f * y / z)
        if all(lens.fills(camera, first.size) for lens in lenses):
            return camera
    raise InputError(
        "the calibration leaves almost nothing of the image: check the distortion coefficients"
        + (" and the rotation between the cameras" if len(lenses) > 1 else "")
    )
