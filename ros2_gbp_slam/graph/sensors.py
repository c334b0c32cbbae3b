"""Other sensors. Each is only a residual, as a factor type of your own would be.

A residual takes poses `(..., 7)` and measured values `(..., k)`, and returns errors `(..., m)`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.checks import checked_numbers, checked_stamp
from ros2_gbp_slam.graph.events import stamp_text

Residual = Callable[[Floats, Floats], Floats]
LEAST_SIGMA = 1e-9


@dataclass(frozen=True, eq=False)
class Measurement:
    """A factor on a keyframe's map_T_camera or, given `since`, on its pose from that keyframe."""

    stamp: int
    residual: Residual
    value: ArrayLike
    sigma: ArrayLike  # of each error, or one for all
    since: int | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["stamp"] = checked_stamp(self.stamp)
        if self.since is not None and checked_stamp(self.since) == self.stamp:
            raise InputError(f"the measurement joins keyframe {stamp_text(self.stamp)} to itself")
        for name in "value", "sigma":
            given = [fields[name]] if np.isscalar(fields[name]) else fields[name]
            fields[name] = checked_numbers(f"the measurement's {name}", given, (None,))
        if (fields["sigma"] < LEAST_SIGMA).any():
            raise InputError(f"the measurement's sigma is below {LEAST_SIGMA:g}")


def gravity(map_T_camera: Floats, up: Floats) -> Floats:
    """`up` is in the camera's frame, as a resting accelerometer gives it. Errors are radians."""
    return np.asarray(_up(map_T_camera) - up / np.linalg.norm(up, axis=-1, keepdims=True))


def planar(map_T_camera: Floats, camera_T_base: Floats) -> Floats:
    """The base stands level on the plane z = 0. Errors: its height, then its two tilts."""
    map_T_base = se3.compose(map_T_camera, camera_T_base)
    up = _up(map_T_base)
    # Stereographic, so that upside down is not level too.
    tilts = 2 * up[..., :2] / (1.0001 + up[..., 2:])
    return np.concatenate([map_T_base[..., 2:3], tilts], axis=-1)


def wheel_odometry(earlier_T_camera: Floats, value: Floats) -> Floats:
    """`value` is the base's step, then camera_T_base. Errors are a tangent of the base."""
    step, camera_T_base = value[..., :7], value[..., 7:]
    estimate = se3.between(camera_T_base, se3.compose(earlier_T_camera, camera_T_base))
    mismatch = se3.between(step, estimate)
    turn = mismatch[..., 3:6] * np.copysign(2, mismatch[..., 6:])
    return np.concatenate([mismatch[..., :3], turn], axis=-1)


def _up(map_T_body: Floats) -> Floats:
    return np.asarray(se3.rotation_matrix(map_T_body)[..., 2, :])
