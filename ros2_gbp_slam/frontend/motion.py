"""The camera's last pose and velocity, and the time line that they are on."""

import math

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
        self._latest, self._offset, self._loaded = -1, 0, -1
        self.restarted = False  # at the latest frame

    def resume(self, stamp: int) -> None:
        """Go on after a loaded map's last keyframe."""
        self._loaded = stamp

    def advance(self, stamp: int) -> int:
        """The next frame's stamp on our time line."""
        if 0 <= self._latest - stamp <= RESTART:
            fault = "is repeated" if stamp == self._latest else "is older than the one before"
            raise InputError(f"frame {stamp_text(stamp)} {fault}")
        self.restarted = stamp < self._latest
        if self.restarted:
            self._offset += self._latest - stamp + RESTART
        if stamp + self._offset <= self._loaded:
            self._offset = self._loaded - stamp + RESTART
        self._latest = stamp
        return stamp + self._offset


class Motion:
    """Velocities are tangents for a second."""

    def __init__(self) -> None:
        self.stamp = self._frame_stamp = 0  # of the last pose, and of the last frame
        self.pose: Floats = se3.IDENTITY.copy()  # map_T_camera
        self.odometry: Floats = se3.IDENTITY.copy()  # odom_T_camera
        self.velocity: Floats = np.zeros(6)
        self.expected: Floats = se3.IDENTITY.copy()  # the step from the last pose to this frame's
        self._turned: Floats | None = None  # since the last pose, if the gyro missed none of it

    def start_at(self, pose: Floats) -> None:
        self.pose, self.odometry = pose.copy(), pose.copy()

    def expect(self, stamp: int, wheels: Floats | None, turn_rate: Floats | None) -> None:
        """By the wheels' step from the last pose, or else the gyro and the velocity so far."""
        seconds, interval = (stamp - self.stamp) / 1e9, (stamp - self._frame_stamp) / 1e9
        self._frame_stamp = stamp
        if turn_rate is None or self._turned is None:
            self._turned = None
        else:
            self._turned = se3.retract(
                self._turned, np.concatenate([[0, 0, 0], turn_rate * interval])
            )
        if wheels is not None:
            self.expected = wheels
            return
        self.expected = se3.exp(self.velocity * (seconds if seconds <= LONGEST_COAST else 0.0))
        if self._turned is not None:
            self.expected[3:] = self._turned[3:]

    def velocity_of(self, step: Floats) -> Floats:
        """If this frame's pose is that step from the last."""
        seconds = (self._frame_stamp - self.stamp) / 1e9
        if not LEAST_INTERVAL <= seconds <= LONGEST_COAST:
            return self.velocity * (seconds < LEAST_INTERVAL)
        return tangent(step) / seconds

    def advance(self, pose: Floats) -> None:
        """This frame has that pose."""
        step = se3.between(self.pose, pose)
        self.odometry = se3.normalised(se3.compose(self.odometry, step))
        self.velocity = self.velocity_of(step)
        self.pose, self.stamp, self._turned = pose, self._frame_stamp, se3.IDENTITY

    def jump(self, pose: Floats) -> None:
        """Likewise, but it came by a way that nobody saw."""
        self.advance(self.pose)
        self.pose = pose


def tangent(step: Floats) -> Floats:
    """The logarithm, to first order in the turn."""
    x, y, z, *axis, w = step.tolist()
    sine = math.hypot(*axis) + 1e-12
    angle = 2 * math.atan(sine / (w or 1e-12))
    turn = [each * angle / sine for each in axis]
    swing = cross(turn, (x, y, z))
    return np.array([x - swing[0] / 2, y - swing[1] / 2, z - swing[2] / 2, *turn])
