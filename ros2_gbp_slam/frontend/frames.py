"""What a camera gives the front end. One that exists is well formed: each checks itself."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.checks import checked_numbers, checked_poses, checked_stamp

Image = NDArray[np.uint8]
Depth = NDArray[np.uint16] | NDArray[np.float32]

SMALLEST_SIDE, LARGEST_SIDE = 64, 8192  # pixels
LONGEST_READOUT = 0.1  # seconds
COEFFICIENTS = {  # how many each distortion model takes
    "plumb_bob": (4, 5, 8),
    "rational_polynomial": (5, 8, 12, 14),
    "equidistant": (4,),
}


@dataclass(frozen=True, eq=False)
class Calibration:
    """One camera, as in ROS's `CameraInfo`. Matrices may be flat; all zeros stand for none."""

    width: int
    height: int
    matrix: Floats  # K, of the raw image
    model: str = "plumb_bob"  # "" for none
    distortion: Floats | None = None  # D
    rectification: Floats | None = None  # R: rectified_R_camera
    projection: Floats | None = None  # P, of the rectified image

    def __post_init__(self) -> None:
        fields = vars(self)
        for side in (self.width, self.height):
            if not isinstance(side, Integral) or not SMALLEST_SIDE <= side <= LARGEST_SIDE:
                raise InputError(
                    f"the calibration is for {self.width}x{self.height} pixels; "
                    f"a side must be from {SMALLEST_SIDE} to {LARGEST_SIDE}"
                )
        fields["matrix"] = _checked_matrix("the camera matrix K", self.matrix, 3)
        _pinhole(self.matrix)
        for name, letter, columns in (("rectification", "R", 3), ("projection", "P", 4)):
            if fields[name] is not None:
                matrix = _checked_matrix(f"the {name} matrix {letter}", fields[name], columns)
                fields[name] = matrix if matrix.any() else None
        turn = self.rectification
        if turn is not None and not np.allclose(turn @ turn.T, np.eye(3), atol=1e-2):
            raise InputError("the rectification matrix R is not a rotation")
        fields["distortion"] = _checked_distortion(self.model, self.distortion)

    @classmethod
    def of(cls, camera: Camera, width: int, height: int) -> "Calibration":
        """An ideal pinhole camera. A baseline makes it the right one of a rectified pair."""
        fx, fy, cx, cy = camera.intrinsics
        projection = np.array([[fx, 0, cx, -fx * camera.baseline], [0, fy, cy, 0], [0, 0, 1, 0]])
        return cls(width, height, projection[:, :3], projection=projection)

    def pinhole(self, rectified: bool) -> Camera:
        """The intrinsics of the rectified or of the raw image."""
        return _pinhole(
            self.matrix if self.projection is None or not rectified else self.projection
        )


@dataclass(frozen=True, eq=False)
class Rig:
    """An RGB-D camera, with depth registered to its image, or a stereo pair."""

    camera: Calibration  # the colour or the left camera
    right: Calibration | None = None
    left_T_right: Floats | None = None  # None: from R and P, as ROS's stereo calibration has it
    rectified: bool = False  # the images come rectified: P describes them, and D does not apply
    readout: float | None = None  # seconds from the first row to the last. None: estimate it

    def __post_init__(self) -> None:
        self.camera.pinhole(self.rectified)
        if self.readout is not None and not 0 <= self.readout <= LONGEST_READOUT:
            raise InputError(
                f"the readout time is {self.readout:g} s, outside 0 to {LONGEST_READOUT:g}"
            )
        if self.left_T_right is not None:
            vars(self)["left_T_right"] = checked_poses("left_T_right", self.left_T_right)
        if self.right is not None and not self.baseline > 0:
            raise InputError(
                f"the stereo baseline is {self.baseline + 0:g} m: are left and right swapped, "
                "or is P[3] missing from the right camera's calibration?"
            )

    @property
    def baseline(self) -> float:
        """How far the right camera is to the right of the left one, in metres. 0 for RGB-D."""
        if self.right is None:
            return 0.0
        if self.left_T_right is not None:
            return float(np.linalg.norm(self.left_T_right[:3]) * np.sign(self.left_T_right[0]))
        left, right = (
            0.0 if each.projection is None else -each.projection[0, 3] / each.pinhole(True).fx
            for each in (self.camera, self.right)
        )
        return float(right - left)

    def check(self, frame: "Frame") -> None:
        """Refuse a frame that this rig cannot have taken."""
        second: Image | Depth | None
        if self.right is None:
            name, second, calibration = "depth image", frame.depth, self.camera
        else:
            name, second, calibration = "right image", frame.right, self.right
        if second is None:
            raise InputError(f"the frame has no {name}")
        for what, image, each in (("image", frame.image, self.camera), (name, second, calibration)):
            if image.shape[:2] != (each.height, each.width):
                raise InputError(
                    f"the {what} has {image.shape[1]}x{image.shape[0]} pixels, "
                    f"but its calibration is for {each.width}x{each.height}"
                )


@dataclass(frozen=True, eq=False)
class Frame:
    """The images of one instant. Arrays are kept, not copied, and are never written to."""

    stamp: int  # nanoseconds
    image: Image  # grey (h, w) or BGR (h, w, 3)
    depth: Depth | None = None  # along z; 0 or NaN for none
    depth_scale: float = 0.0  # metres in one unit. 0 for ROS's: uint16 millimetres, float32 metres
    right: Image | None = None
    colour: Callable[[], Image] | None = None  # decodes in colour an image that was decoded grey

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["stamp"] = checked_stamp(self.stamp)
        _check_array("the image", self.image, (np.uint8,), ((), (3,)))
        if self.right is not None:
            _check_array("the right image", self.right, (np.uint8,), ((), (3,)))
        if self.depth is not None:
            _check_array("the depth image", self.depth, (np.uint16, np.float32), ((),))
            if not 0 <= self.depth_scale < np.inf:
                raise InputError(f"the depth scale is {self.depth_scale:g}")
            default = 1e-3 if self.depth.dtype == np.uint16 else 1.0
            fields["depth_scale"] = float(self.depth_scale or default)


def _pinhole(matrix: Floats) -> Camera:
    return Camera(*matrix[(0, 1, 0, 1), (0, 1, 2, 2)].tolist())


def _checked_matrix(name: str, values: Floats, columns: int) -> Floats:
    return checked_numbers(name, np.ravel(values), (3 * columns,)).reshape(3, columns)


def _checked_distortion(model: str, values: Floats | None) -> Floats | None:
    """None for an image without distortion. An equidistant lens always has some."""
    given = checked_numbers("the distortion", np.ravel([] if values is None else values), (None,))
    if not given.any():
        return np.zeros(4) if model == "equidistant" else None
    if model not in COEFFICIENTS:
        raise InputError(f"the distortion model {model!r} is not one of {', '.join(COEFFICIENTS)}")
    counts = COEFFICIENTS[model]
    if len(given) < counts[0] or given[counts[-1] :].any():
        wanted = " or ".join(map(str, counts))
        raise InputError(f"the {model} model takes {wanted} coefficients, not {len(given)}")
    count = min((each for each in counts if each >= len(given)), default=counts[-1])
    return np.pad(given, (0, count))[:count]


def _check_array(
    name: str, array: object, types: tuple[type, ...], channels: tuple[tuple[int, ...], ...]
) -> None:
    if not isinstance(array, np.ndarray):
        raise InputError(f"{name} is a {type(array).__name__}, not an array")
    if array.dtype not in types:
        wanted = " or ".join(each.__name__ for each in types)
        raise InputError(f"{name} holds {array.dtype}, not {wanted}")
    if array.ndim < 2 or array.shape[2:] not in channels:
        raise InputError(f"{name} has shape {array.shape}")
