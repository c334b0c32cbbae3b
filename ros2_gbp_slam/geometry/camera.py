"""The pinhole camera. Its optical frame has x to the right, y down and z forward."""

from dataclasses import dataclass
from numbers import Real

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.matrices import components, vector
from ros2_gbp_slam.simd.value import Number

LARGEST = 1e7  # pixels or metres: well short of overflow in float32


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, for undistorted images. A rectified pair adds a baseline in metres."""

    fx: float
    fy: float
    cx: float
    cy: float
    baseline: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, Real) and abs(float(value)) <= LARGEST):
                raise InputError(f"the camera's {name} is {value}, not a number up to {LARGEST:g}")
        if min(self.fx, self.fy) <= 0:
            raise InputError(f"focal lengths must be positive, not fx={self.fx:g} fy={self.fy:g}")
        if self.baseline < 0:
            raise InputError(f"the baseline is {self.baseline:g} m: are left and right swapped?")

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        return self.fx, self.fy, self.cx, self.cy

    def project(self, points: Number) -> Number:
        """Pixels `(..., 2)` of points `(..., 3)` in the camera's frame."""
        x, y, z = components(points)
        return vector(*pixel(self.intrinsics, x / z, y / z))

    def unproject(self, pixels: Number, depth: Number) -> Number:
        """Points in the camera's frame, at `depth` along z."""
        x, y = bearing(self.intrinsics, *components(pixels))
        return vector(x * depth, y * depth, depth)


def pixel(intrinsics: Number, x: Number, y: Number) -> tuple[Number, Number]:
    """Where the point (x, y, 1) appears."""
    fx, fy, cx, cy = intrinsics
    return fx * x + cx, fy * y + cy


def bearing(intrinsics: Number, u: Number, v: Number) -> tuple[Number, Number]:
    """The inverse of `pixel`."""
    fx, fy, cx, cy = intrinsics
    return (u - cx) / fx, (v - cy) / fy
