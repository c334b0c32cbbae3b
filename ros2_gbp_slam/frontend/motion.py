"""The camera's last pose and velocity, and the time line that they are on."""

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, cross
from ros2_gbp_slam.graph.events import stamp_text

LONGEST_COAST = 0.5  # seconds for which a velocity says something
LEAST_INTERVAL = 1e-3  # seconds: stamps any closer say nothing of speed
RESTART = 1_000_000_000  # nanoseconds: a longer step back in time is a recording that starts again


class Clock:
    """Stamps that only ever rise, as keyframes need."""

    def __init__(self) -> None:
        self._latest, self._offset = -1, 0

    def advance(self, stamp: int) -> int:
        """The next frame's stamp on our time line."""
        if self._latest - stamp > RESTART:
            self._offset += self._latest - stamp + RESTART
        elif stamp <= self._latest:
            fault = "is repeated" if stamp == self._latest else "is older than the one before"
            raise InputError(f"frame {stamp_text(stamp)} {fault}")
        self._latest = stamp
        return stamp + self._offset


class Motion:
    """Velocities are tangents for a second."""

    def __init__(self) -> None:
        self.stamp, self.travelled = 0, 0.0
        self.pose: Floats = se3.IDENTITY.copy()  # map_T_camera
        self.odometry: Floats = se3.IDENTITY.copy()  # odom_T_camera
        self.velocity: Floats = np.zeros(6)

    def start_at(self, pose: Floats) -> None:
        self.pose, self.odometry = pose.copy(), pose.copy()

    def step_to(self, stamp: int) -> Floats:
        """The expected move from the last pose."""
        seconds = (stamp - self.stamp) / 1e9
        step: Floats = se3.exp(self.velocity * (seconds if seconds <= LONGEST_COAST else 0.0))
        return step

    def velocity_to(self, pose: Floats, stamp: int) -> Floats:
        seconds = (stamp - self.stamp) / 1e9
        if not LEAST_INTERVAL <= seconds <= LONGEST_COAST:
            return self.velocity * (seconds < LEAST_INTERVAL)
        x, y, z, *axis, w = se3.between(self.pose, pose).tolist()
        sine = float(np.hypot(np.hypot(axis[0], axis[1]), axis[2])) + 1e-12
        angle = 2 * np.arctan(sine / (w or 1e-12))
        turn = [each * angle / sine for each in axis]
        swing = cross(turn, (x, y, z))  # the logarithm, to first order in the turn
        step = np.array([x - swing[0] / 2, y - swing[1] / 2, z - swing[2] / 2, *turn])
        return np.asarray(step / seconds)

    def advance(self, pose: Floats, stamp: int) -> None:
        step = se3.between(self.pose, pose)
        self.velocity = self.velocity_to(pose, stamp)
        self.odometry = se3.normalised(se3.compose(self.odometry, step))
        self.travelled += float(np.linalg.norm(step[:3]))
        self.pose, self.stamp = pose, stamp

    def jump(self, pose: Floats, stamp: int) -> None:
        """The camera is here, by a way that nobody saw."""
        self.pose, self.stamp, self.velocity = pose, stamp, np.zeros(6)
