"""What a robot's other sensors say, at the moment of a frame."""

from dataclasses import dataclass

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.checks import checked_numbers, checked_poses

BODY_T_OPTICAL = np.array([0, 0, 0, -0.5, 0.5, -0.5, 0.5])  # REP 103's two sets of axes


@dataclass(frozen=True, eq=False)
class Aids:
    """Any may be missing from any frame. Vectors are in the camera's optical frame."""

    odometry: Floats | None = None  # the wheels' odom_T_camera
    odometry_covariance: Floats | None = None  # of the base's velocity, as in a ROS twist
    turn_rate: Floats | None = None  # the gyro's mean since the frame before, in radians a second
    up: Floats | None = None  # as a resting accelerometer gives it, of any length

    def __post_init__(self) -> None:
        fields = vars(self)
        if self.odometry is not None:
            fields["odometry"] = checked_poses("the odometry", self.odometry)
        if self.odometry_covariance is not None and np.size(self.odometry_covariance) != 36:
            raise InputError("the odometry's covariance must have 36 numbers")
        for name in ("turn_rate", "up"):
            if fields[name] is not None:
                fields[name] = checked_numbers(name, fields[name], (3,))
        if self.up is not None and not np.linalg.norm(self.up) > 0:
            raise InputError("up has no direction: the accelerometer reads zero")
