"""A stand-in for a camera's driver. For the demo, tests and benchmarks."""

from collections.abc import Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from ros2_gbp_slam.formats.images import encode_frame, encode_rig
from ros2_gbp_slam.frontend.frames import Frame, Rig
from ros2_gbp_slam.ros.camera_topics import IMAGE_TOPICS, INFO_TOPICS
from ros2_gbp_slam.ros.messages import ENCODER, LATCHED, message_class

RELIABLE = QoSProfile(depth=30)


class CameraDriver:
    """Publishes on the node's own topic names, and latches the calibration."""

    def __init__(
        self,
        node: Node,
        rig: Rig,
        qos: QoSProfile = RELIABLE,
        suffixes: Sequence[str] = ("", ""),  # Of each image's topic, such as "/compressed".
    ) -> None:
        kind, self._suffixes = "stereo" if rig.right else "rgbd", suffixes
        self.infos = [
            node.create_publisher(message_class("sensor_msgs/msg/CameraInfo"), name, LATCHED)
            for name in INFO_TOPICS[kind]
        ]
        self.images = [
            node.create_publisher(message_class(f"sensor_msgs/msg/{packing}Image"), topic, qos)
            for name, suffix in zip(IMAGE_TOPICS[kind], suffixes, strict=True)
            for topic, packing in [(name + suffix, "Compressed" if suffix else "")]
        ]
        self.calibrate(encode_rig(ENCODER, rig, 0))

    @property
    def is_heard(self) -> bool:
        return all(each.get_subscription_count() for each in self.images + self.infos)

    def calibrate(self, infos: Sequence[Any]) -> None:
        for publisher, info in zip(self.infos, infos, strict=True):
            publisher.publish(info)

    def encode(self, frame: Frame) -> list[Any]:
        forms = {
            packed: encode_frame(ENCODER, frame, packed)
            for packed in set(map(bool, self._suffixes))
        }
        return [forms[bool(suffix)][side] for side, suffix in enumerate(self._suffixes)]

    def publish(self, messages: Sequence[Any]) -> None:
        for publisher, message in zip(self.images, messages, strict=True):
            publisher.publish(message)
