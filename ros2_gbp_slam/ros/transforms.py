"""tf: the correction from odom to map, and a frame in which the map looks upright."""

from typing import Any

import numpy as np
from geometry_msgs.msg import Transform, TransformStamped
from rclpy.node import Node

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.ros.messages import ENCODER, LATCHED, message_class
from ros2_gbp_slam.ros.settings import NodeSettings
from ros2_gbp_slam.slam import Snapshot

OPTICAL_T_BODY = np.array([0, 0, 0, 0.5, -0.5, 0.5, 0.5])


class Transforms:
    """Broadcasts on /tf and /tf_static."""

    def __init__(self, node: Node, settings: NodeSettings) -> None:
        try:  # Imported late: tf2_msgs has no wheel, and the node can run without it.
            self._message = message_class("tf2_msgs/msg/TFMessage")
        except ModuleNotFoundError as error:
            raise InputError(
                "tf2_msgs is missing: see docs/install.md, or set transform_publish_period to 0"
            ) from error
        self._clock, self._settings = node.get_clock(), settings
        self._moving = node.create_publisher(self._message, "/tf", 100)
        self._static = node.create_publisher(self._message, "/tf_static", LATCHED)
        self._snapshot: Snapshot | None = None
        self._map_T_odom = se3.IDENTITY
        self._now = self._stamp = 0

    def publish(self, snapshot: Snapshot | None) -> None:
        """Repeat the correction, post-dated so that it covers the newest sensor data."""
        has_moved = self._follow(snapshot)
        now = self._clock.now().nanoseconds
        if now == 0 or (now == self._now and not has_moved):
            return  # Simulated time has not begun, or stands still.
        # tf ignores a repeated stamp, and a map may still move after its bag has ended.
        tolerance = round(self._settings.transform_tolerance * SECOND)
        self._stamp = self._stamp + 1 if now == self._now else now + tolerance
        self._now = now
        self._send(self._moving, self._stamp, self._settings.odom_frame, self._map_T_odom)

    def _follow(self, snapshot: Snapshot | None) -> bool:
        if snapshot is None or snapshot.latest is None or snapshot is self._snapshot:
            return False
        if self._snapshot is None:
            upright = f"{self._settings.map_frame}_upright"
            self._send(self._static, 0, upright, map_T_upright(snapshot.poses[0]))
        self._snapshot = snapshot
        self._map_T_odom = se3.compose(snapshot.latest.pose, se3.inverse(snapshot.latest.odometry))
        return True

    def _send(self, publisher: Any, stamp: int, child: str, map_T_child: Floats) -> None:
        transform = TransformStamped(
            header=ENCODER.header(stamp, self._settings.map_frame),
            child_frame_id=child,
            transform=Transform(
                translation=ENCODER.geometry("Vector3", map_T_child[:3]),
                rotation=ENCODER.geometry("Quaternion", map_T_child[3:]),
            ),
        )
        publisher.publish(self._message(transforms=[transform]))


def map_T_upright(first_pose: Floats) -> Floats:
    """The map itself, unless odometry starts from the camera's own axes, as data sets' does."""
    starts_optical = abs(first_pose[6]) > np.cos(np.radians(45) / 2)
    return OPTICAL_T_BODY if starts_optical else se3.IDENTITY
