"""The node's subscriptions. A callback checks its message and queues it."""

from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy, qos_profile_sensor_data

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Event, Keyframe
from ros2_gbp_slam.ros.mapper import Mapper
from ros2_gbp_slam.ros.messages import DEEP, LATCHED, message_class
from ros2_gbp_slam.ros.problems import Problems


class Inputs:
    """Feeds the mapper."""

    def __init__(self, node: Node, mapper: Mapper, problems: Problems, odom_frame: str) -> None:
        self._node, self._mapper, self._problems = node, mapper, problems
        self._odom_frame = odom_frame
        self._has_camera = False
        self._matched: dict[str, Any] = {}
        self.received = dict.fromkeys(TOPICS, 0)
        self.names = {kind: self._subscribe(kind, DEEP).topic_name for kind in TOPICS}

    def match_camera_publishers(self) -> None:
        """No one QoS hears both a latched and a best-effort driver, so add the one it takes."""
        if self._has_camera:
            if latched := self._matched.pop("latched", None):  # It would now hear all twice.
                self._node.destroy_subscription(latched)
            return
        for publisher in self._node.get_publishers_info_by_topic(self.names[Camera]):
            if publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:
                name, qos = "best effort", qos_profile_sensor_data
            elif publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL:
                name, qos = "latched", LATCHED
            else:
                continue
            if name not in self._matched:
                self._matched[name] = self._subscribe(Camera, qos)

    def _subscribe(self, kind: type[Event], qos: Any) -> Any:
        topic, receive = TOPICS[kind], partial(self._receive, kind)
        return self._node.create_subscription(
            message_class(topic.type_name), topic.name, receive, qos
        )

    def _receive(self, kind: type[Event], message: Any) -> None:
        topic, frame = TOPICS[kind], message.header.frame_id
        self.received[kind] += 1
        try:
            self._mapper.submit(topic.decode(message))
        except InputError as error:
            self._problems.reject(topic.name, error)
            return
        self._has_camera |= kind is Camera
        if kind is Keyframe and frame not in ("", self._odom_frame):
            mismatch = f"odom_frame is {self._odom_frame!r}, not {frame[:60]!r} as in the header"
            self._problems.warn(topic.name, mismatch)
