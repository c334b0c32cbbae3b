"""What a front end needs to talk to the node: its messages, topics and QoS, for rclpy."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import TOPICS, Encoder
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Event

DEEP = QoSProfile(depth=10_000)  # Reliable, and long enough for any burst.
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@cache
def message_class(type_name: str) -> Any:
    """The class for a name such as `nav_msgs/msg/Odometry`."""
    package, _, name = type_name.split("/")
    return getattr(import_module(f"{package}.msg"), name)


def optional_message_class(type_name: str, remedy: str) -> Any:
    """For a package that has no wheel. `remedy` is the setting that does without it."""
    try:
        return message_class(type_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"the ROS package {error.name} is missing: see docs/install.md, or set {remedy}"
        ) from error


@contextmanager
def temporary_node(name: str, namespace: str = "") -> Iterator[Node]:
    """A node with a context of its own, which leaves signals and the command line alone."""
    context = rclpy.Context()
    rclpy.init(args=["--ros-args", "--disable-external-lib-logs"], context=context)
    try:
        node = Node(name, namespace=namespace, context=context, start_parameter_services=False)
        try:
            yield node
        finally:
            node.destroy_node()
    finally:
        context.try_shutdown()


def _make_message(type_name: str, /, **fields: Any) -> Any:
    return message_class(type_name)(**fields)


ENCODER = Encoder(_make_message)


def to_message(event: Event) -> Any:
    """The CameraInfo, Odometry or PointCloud2 that carries an event to the node."""
    return ENCODER.event(event)


class EventPublisher:
    """Publishes events from a front end's node, each on its topic."""

    def __init__(
        self, node: Node, odom_frame: str = "odom", camera_frame: str = "camera_optical"
    ) -> None:
        self._encoder = Encoder(_make_message, odom_frame, camera_frame)
        self.publishers = {
            kind: node.create_publisher(
                message_class(topic.type_name), topic.name, LATCHED if kind is Camera else DEEP
            )
            for kind, topic in TOPICS.items()
        }

    @property
    def is_heard(self) -> bool:
        """Whether every topic has a subscriber. What is published before that is lost."""
        return all(publisher.get_subscription_count() for publisher in self.publishers.values())

    def publish(self, event: Event) -> None:
        """Send one event."""
        self.publishers[type(event)].publish(self._encoder.event(event))
