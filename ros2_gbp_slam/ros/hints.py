"""`initialpose`, as RViz's "2D Pose Estimate" and Nav2's tools send it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from rclpy.node import Node

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import decode_pose
from ros2_gbp_slam.frontend.whereabouts import HINT_METRES, HINT_RADIANS, HINT_SIGMAS
from ros2_gbp_slam.graph.checks import checked_numbers, checked_poses
from ros2_gbp_slam.ros.camera_session import Hint
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.subscriptions import Input, Route


def listen_for_hints(
    node: Node, map_frame: str, problems: Problems, give: Callable[[Hint], None]
) -> Input:
    def receive(message: Any) -> None:
        if (frame := message.header.frame_id) not in ("", map_frame, f"{map_frame}_upright"):
            raise InputError(f"its frame must be {map_frame}, not {frame[:60]!r}")
        pose = checked_poses("its pose", decode_pose(message.pose.pose))
        variances = checked_numbers("its covariance", message.pose.covariance[::7], (6,))
        metres, radians = HINT_SIGMAS * np.sqrt(np.abs(variances).reshape(2, 3).max(axis=1))
        give(Hint(pose, max(metres, HINT_METRES), max(radians, HINT_RADIANS)))

    routes = [Route("geometry_msgs/msg/PoseWithCovarianceStamped")]
    return Input(node, problems, "initialpose", routes, receive, 1)
