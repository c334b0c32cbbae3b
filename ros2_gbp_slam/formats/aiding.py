"""What the rest of the robot says of a camera frame: its mounting, the wheels and the IMU."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.config import check_settings, setting
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import decode_stamp
from ros2_gbp_slam.formats.tf import (
    MOST_SAMPLES,
    REACH,
    PoseTrack,
    TransformBuffer,
    checked_pose,
    frame_name,
)
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL, Aids
from ros2_gbp_slam.frontend.motion import RESTART
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.checks import LARGEST
from ros2_gbp_slam.graph.events import stamp_text

GRAVITY, MOST_JOLT = 9.81, 1.0  # m/s². A reading further from gravity does not show where up is.


@dataclass(frozen=True)
class RobotSettings:
    """The robot's frames, as in REP 105, and where its odometry comes from."""

    map_frame: str = setting("map", "Frame of all that the node publishes.")
    odom_frame: str = setting("odom", "Frame of the odometry, or of a front end's keyframes.")
    base_frame: str = setting(
        "base_link", "Frame of the robot's body. Empty for a camera without tf."
    )
    camera_frame: str = setting("", "Frame of the camera in tf, if not that of its images.")
    camera_axes: str = setting(
        "optical",
        "Axes of the camera's frame: z forward, or x forward as in Gazebo.",
        choices=("optical", "body"),
    )
    odometry_source: str = setting(
        "auto",
        "Where wheel odometry comes from. auto: the topic if it is heard, else tf.",
        choices=("auto", "topic", "tf", "none"),
    )

    def __post_init__(self) -> None:
        check_settings(self)
        names = self.map_frame, self.odom_frame, self.base_frame
        if not (self.map_frame and self.odom_frame) or len(set(names)) < len(names):
            raise InputError("map_frame, odom_frame and base_frame must be three different names")
        if any(name != frame_name(name) for name in (*names, self.camera_frame)):
            raise InputError("a frame's name must not start with a slash")


class Mounting(NamedTuple):
    """How the camera's optical frame sits on the base."""

    base_frame: str
    base_T_camera: Floats
    is_on_robot: bool  # Otherwise the base is the camera's own body.


class Surroundings(NamedTuple):
    """At one frame's stamp."""

    mounting: Mounting
    aids: Aids
    odom_T_base: Floats | None  # By the robot's own odometry: what map to odom must correct.
    has_odometry: bool  # Though perhaps not for this stamp.
    base_has_parent: bool  # In tf.


class Aider:
    """Takes in tf, odometry and IMU messages. `report(topic, text)` hears what looks wrong."""

    def __init__(self, settings: RobotSettings, report: Callable[[str, str], None]) -> None:
        self.tf = TransformBuffer()
        self._settings, self._report = settings, report
        self._wheels, self._wheels_frame = PoseTrack(), ""
        self._twist_covariance: Floats | None = None
        self._imu: deque[tuple[int, tuple[float, ...]]] = deque(maxlen=MOST_SAMPLES)
        self._imu_frame = ""
        self._previous = 0

    def add_odometry(self, message: Any) -> None:
        """A `nav_msgs/Odometry`."""
        pose = message.pose.pose
        checked = checked_pose("the odometry's pose", pose.position, pose.orientation)
        self._wheels.add(decode_stamp(message.header), checked)
        self._twist_covariance = message.twist.covariance
        self._wheels_frame = frame_name(message.child_frame_id) or self._settings.base_frame

    def add_imu(self, message: Any) -> None:
        """A `sensor_msgs/Imu`. What it marks as not measured is kept as NaN."""
        turn, push = message.angular_velocity, message.linear_acceleration
        gyro, force = (turn.x, turn.y, turn.z), (push.x, push.y, push.z)
        if message.angular_velocity_covariance[0] == -1:
            gyro = (math.nan,) * 3
        elif not math.hypot(*gyro) < LARGEST:
            raise InputError("the angular velocity is not finite")
        if message.linear_acceleration_covariance[0] == -1:
            force = (math.nan,) * 3
        elif not math.hypot(*force) < LARGEST:
            raise InputError("the linear acceleration is not finite")
        stamp = decode_stamp(message.header)
        if self._imu and stamp < self._imu[-1][0] - RESTART:
            self._imu.clear()
        self._imu.append((stamp, gyro + force))
        self._imu_frame = frame_name(message.header.frame_id)

    def around(self, frame_id: str, stamp: int) -> Surroundings:
        """For each frame in turn. Raises InputError if tf has the robot but not its camera."""
        settings = self._settings
        mounting = self._mounting(settings.camera_frame or frame_name(frame_id), stamp)
        base, source = mounting.base_frame, settings.odometry_source
        is_in_tf = self.tf.connects(settings.odom_frame, base)
        by_tf = self.tf.lookup(settings.odom_frame, base, stamp) if is_in_tf else None
        by_topic = self._odometry(mounting, stamp) if self._wheels else None
        if is_in_tf and by_tf is None:
            self._report("tf", f"no {settings.odom_frame} to {base} near {stamp_text(stamp)}")
        wheels = {"auto": by_topic if self._wheels else by_tf, "topic": by_topic, "tf": by_tf}
        odom_T_base = wheels.get(source)
        turn_rate, up = self._inertia(mounting, stamp) if self._imu else (None, None)
        self._previous = stamp
        aids = Aids(
            None if odom_T_base is None else se3.compose(odom_T_base, mounting.base_T_camera),
            None if odom_T_base is None else self._twist_covariance,
            turn_rate,
            up,
        )
        has_odometry, has_parent = is_in_tf or bool(self._wheels), self.tf.parent(base) is not None
        return Surroundings(
            mounting, aids, by_tf if is_in_tf else by_topic, has_odometry, has_parent
        )

    def _mounting(self, camera: str, stamp: int) -> Mounting:
        base = self._settings.base_frame
        is_on_robot = base in self.tf
        if not is_on_robot and (root := self.tf.rigid_root(camera)) != camera:
            base = root  # A driver's own tree, such as camera_link's.
        elif not is_on_robot:
            return Mounting(base or "base_link", BODY_T_OPTICAL, False)
        base_T_camera = self.tf.lookup(base, camera, stamp, hold=True)
        if base_T_camera is None:
            raise InputError(
                f"tf does not connect base_frame {base!r} to the camera's frame {camera!r}: "
                "publish the mounting, or set camera_frame"
            )
        if self._settings.camera_axes == "body":
            base_T_camera = se3.compose(base_T_camera, BODY_T_OPTICAL)
        elif _looks_up(base_T_camera):
            self._report(
                "tf",
                f"by tf the camera looks straight up from {base!r}: if {camera!r} lacks the "
                "optical rotation (z forward, x right), set camera_axes to body",
            )
        return Mounting(base, base_T_camera, is_on_robot)

    def _odometry(self, mounting: Mounting, stamp: int) -> Floats | None:
        child_T_base = self.tf.lookup(self._wheels_frame, mounting.base_frame, stamp, hold=True)
        if child_T_base is None or mounting.base_frame not in self.tf:
            self._report(
                "odom", f"unused: tf does not connect {self._wheels_frame!r} to the camera"
            )
            return None
        if (odom_T_child := self._wheels.at(stamp)) is None:
            self._report("odom", f"no odometry near {stamp_text(stamp)}")
            return None
        return np.asarray(se3.compose(odom_T_child, child_T_base))

    def _inertia(self, mounting: Mounting, stamp: int) -> tuple[Floats | None, Floats | None]:
        """The mean turn rate and the way up since the frame before, along the camera's axes."""
        base_T_imu = self.tf.lookup(mounting.base_frame, self._imu_frame, stamp, hold=True)
        if base_T_imu is None or mounting.base_frame not in self.tf:
            self._report("imu", f"unused: tf does not connect {self._imu_frame!r} to the camera")
            return None, None
        since = self._previous if 0 < stamp - self._previous < SECOND else stamp - REACH
        readings: list[tuple[float, ...]] = []
        for at, reading in reversed(self._imu):
            if at <= (since if readings else min(since, stamp - REACH)):
                break
            if at <= stamp:
                readings.append(reading)
        if not readings:
            self._report("imu", f"no reading near {stamp_text(stamp)}")
            return None, None
        turn = se3.rotation_matrix(se3.between(mounting.base_T_camera, base_T_imu))
        rate, force = np.mean(readings, axis=0).reshape(2, 3) @ turn.T
        size = math.hypot(*force)
        if size < GRAVITY / 4:
            self._report("imu", f"the acceleration is {size:.2f} m/s², and must include gravity")
        is_still = abs(size - GRAVITY) < MOST_JOLT
        return rate if np.isfinite(rate).all() else None, force / size if is_still else None


def _looks_up(base_T_camera: Floats) -> bool:
    _, _, _, x, y, _, _ = base_T_camera.tolist()
    return bool(1 - 2 * (x * x + y * y) > math.cos(math.radians(45)))
