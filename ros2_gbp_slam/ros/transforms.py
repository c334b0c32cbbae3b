"""What the node broadcasts on tf, by REP 105."""

from collections import deque
from typing import Any

from geometry_msgs.msg import Transform, TransformStamped
from rclpy.node import Node

from ros2_gbp_slam.formats.aiding import RobotSettings
from ros2_gbp_slam.formats.messages import decode_stamp
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.ros.messages import ENCODER, LATCHED, optional_message_class
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.settings import NodeSettings

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
_REMEMBERED = 500  # Own transforms, by which their echoes on /tf are known.


class Transforms:
    """The mapper's thread says what holds, and a timer repeats it whatever that thread does."""

    def __init__(self, node: Node, parameters: Parameters, problems: Problems) -> None:
        self._parameters, self._problems = parameters, problems
        self._frames, settings = parameters[RobotSettings], parameters[NodeSettings]
        self._moving = self._static = None
        if settings.transform_publish_period or settings.publish_odometry:
            self._message = optional_message_class(TF_MESSAGE, "transform_publish_period to 0")
            self._moving = node.create_publisher(self._message, "/tf", 100)
            self._static = node.create_publisher(self._message, "/tf_static", LATCHED)
        self._map_T_odom: Floats | None = None
        self._repeated: Floats | None = None
        self._now = self._stamp = 0
        self._sent: deque[tuple[str, int, float]] = deque(maxlen=_REMEMBERED)

    def correct(self, map_T_odom: Floats | None) -> None:
        """None while it is unknown."""
        self._map_T_odom = map_T_odom

    def repeat(self, now: int) -> None:
        """Broadcast the correction, post-dated so that it covers the newest sensor data."""
        map_T_odom = self._map_T_odom
        if map_T_odom is None or now == 0 or (now == self._now and map_T_odom is self._repeated):
            return  # Simulated time may not have begun, or stand still.
        # tf ignores a repeated stamp, and a map may still move after its bag has ended.
        tolerance = round(self._parameters.live.transform_tolerance * SECOND)
        self._stamp = self._stamp + 1 if now == self._now else now + tolerance
        self._now, self._repeated, frames = now, map_T_odom, self._frames
        self._send(self._moving, self._stamp, frames.map_frame, frames.odom_frame, map_T_odom)

    def send_odometry(self, stamp: int, base_frame: str, odom_T_base: Floats) -> None:
        self._send(self._moving, stamp, self._frames.odom_frame, base_frame, odom_T_base)

    def show_upright(self, map_T_upright: Floats) -> None:
        """RViz's fixed frame."""
        name = self._frames.map_frame
        self._send(self._static, 0, name, f"{name}_upright", map_T_upright)

    def is_foreign(self, transform: TransformStamped) -> bool:
        """Whether another node sent it. One that fights ours is reported."""
        child = transform.child_frame_id
        if (child, decode_stamp(transform.header), transform.transform.translation.x) in self._sent:
            return False
        if child == self._frames.odom_frame and self._repeated is not None:
            parent = transform.header.frame_id[:80]
            self._problems.warn("tf", f"another node also broadcasts {parent} to {child}")
        return True

    def _send(self, publisher: Any, stamp: int, parent: str, child: str, pose: Floats) -> None:
        if publisher is None:
            return
        transform = Transform(
            translation=ENCODER.geometry("Vector3", pose[:3]),
            rotation=ENCODER.geometry("Quaternion", pose[3:]),
        )
        header = ENCODER.header(stamp, parent)
        stamped = TransformStamped(header=header, child_frame_id=child, transform=transform)
        self._sent.append((child, stamp, float(pose[0])))
        publisher.publish(self._message(transforms=[stamped]))
