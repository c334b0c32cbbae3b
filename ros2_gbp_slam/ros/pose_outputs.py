"""What goes out for each frame or keyframe, straight from the mapper's thread."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import Image

from ros2_gbp_slam.formats.aiding import RobotSettings, Surroundings
from ros2_gbp_slam.formats.images import encode_image
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.frontend.overlay import draw_tracks
from ros2_gbp_slam.frontend.tracked import State, Tracked
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.settings import NodeSettings
from ros2_gbp_slam.ros.transforms import Transforms

POSE_DEPTH = 1000
LOST_VARIANCE = 0.25  # Square metres or radians, at once and for each second of being lost.


class PoseOutputs:
    """The pose, tf, visual odometry and the debug image."""

    def __init__(self, node: Node, parameters: Parameters, problems: Problems) -> None:
        self.transforms = Transforms(node, parameters, problems)
        self._frames, self._problems = parameters[RobotSettings], problems
        self._supplies_odometry = parameters[NodeSettings].publish_odometry
        self._pose = node.create_publisher(PoseWithCovarianceStamped, "pose", POSE_DEPTH)
        self._odometry = node.create_publisher(Odometry, "visual_odom", 10)
        self._image = node.create_publisher(Image, "debug_image", 1)
        self._last_fix: tuple[int, Floats] | None = None  # Its stamp and visual odom_T_base.
        self._odom_T_start: Floats | None = None  # To the tracker's own odometry frame.

    def publish_pose(self, stamp: int, pose: Floats, covariance: Floats) -> None:
        located = _located(pose, covariance)
        header = ENCODER.header(stamp, self._frames.map_frame)
        self._pose.publish(PoseWithCovarianceStamped(header=header, pose=located))

    def publish_frame(self, tracked: Tracked, around: Surroundings, header: Any) -> None:
        """`header` is that of the frame's image."""
        is_placed = tracked.state in (State.TRACKING, State.COASTING, State.LOST)
        if not is_placed:
            self.transforms.correct(None)
        if is_placed or tracked.covariance is not None:
            self._publish_base(tracked, around, is_placed)
        if self._image.get_subscription_count():
            self._image.publish(encode_image(ENCODER, header, draw_tracks(tracked)))

    def restart(self) -> None:
        """The tracker starts anew. Odometry goes on from where it is, since it must not jump."""
        self.transforms.correct(None)
        self._odom_T_start = None

    def _publish_base(self, tracked: Tracked, around: Surroundings, is_placed: bool) -> None:
        """Without a place in the map, there is only odometry."""
        base, base_T_camera, _ = around.mounting
        camera_T_base = se3.inverse(base_T_camera)
        map_T_base = se3.compose(tracked.map_T_camera, camera_T_base)
        if tracked.covariance is None:
            seconds = abs(tracked.stamp - self._last_fix[0]) / SECOND if self._last_fix else 0.0
            covariance = LOST_VARIANCE * (1 + seconds) * np.eye(6)
        else:
            adjoint = se3.adjoint(base_T_camera)
            covariance = adjoint @ tracked.covariance @ adjoint.T
        if is_placed:
            self.publish_pose(tracked.stamp, map_T_base, covariance)
        if tracked.state is State.LOST:
            return  # The pose is stale, and the correction would undo the robot's odometry.

        visual = self._continued(se3.compose(tracked.odom_T_camera, camera_T_base))
        odom_T_base = around.odom_T_base if around.has_odometry else visual
        if self._supplies_odometry and around.base_has_parent:
            self._problems.warn("tf", f"publish_odometry is ignored: {base} has a parent already")
        elif self._supplies_odometry:
            odom_T_base = visual
            self.transforms.send_odometry(tracked.stamp, base, visual)
        if is_placed and odom_T_base is not None:
            self.transforms.correct(se3.compose(map_T_base, se3.inverse(odom_T_base)))
        if self._odometry.get_subscription_count():
            self._publish_odometry(tracked.stamp, base, visual, covariance)
        self._last_fix = tracked.stamp, visual

    def _continued(self, start_T_base: Floats) -> Floats:
        if self._odom_T_start is None:
            last = self._last_fix[1] if self._last_fix else start_T_base
            self._odom_T_start = se3.compose(last, se3.inverse(start_T_base))
        return np.asarray(se3.compose(self._odom_T_start, start_T_base))

    def _publish_odometry(self, stamp: int, base: str, pose: Floats, covariance: Floats) -> None:
        header = ENCODER.header(stamp, self._frames.odom_frame)
        message = Odometry(header=header, child_frame_id=base, pose=_located(pose, covariance))
        before, previous = self._last_fix or (stamp, pose)
        if (seconds := (stamp - before) / SECOND) > 0:
            step = se3.between(previous, pose)
            twist, axis = message.twist.twist, step[3:6] * np.copysign(2, step[6])
            twist.linear = ENCODER.geometry("Vector3", step[:3] / seconds)
            twist.angular = ENCODER.geometry("Vector3", axis / seconds)
            message.twist.covariance = 2 * covariance.ravel() / seconds**2
        else:
            message.twist.covariance = LOST_VARIANCE * np.eye(6).ravel()
        self._odometry.publish(message)


def _located(pose: Floats, covariance: Floats) -> Any:
    """The covariance comes along the body's axes, and ROS wants those of the header's frame."""
    if not np.isfinite(covariance).all():
        covariance = LOST_VARIANCE * np.eye(6)
    blocks, turn = covariance.reshape(2, 3, 2, 3).swapaxes(1, 2), se3.rotation_matrix(pose)
    return ENCODER.pose_with_covariance(pose, (turn @ blocks @ turn.T).swapaxes(1, 2))
