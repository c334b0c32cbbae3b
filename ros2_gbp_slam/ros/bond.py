"""The heartbeat by which Nav2's lifecycle manager knows that the node lives."""

import uuid

from rclpy.node import Node

from ros2_gbp_slam.ros.messages import ENCODER, optional_message_class

HEARTBEAT_PERIOD, HEARTBEAT_TIMEOUT = 0.1, 4.0


class Bond:
    """Our half of bondcpp's protocol. Like Nav2's own nodes, we outlive a manager that dies."""

    def __init__(self, node: Node) -> None:
        self._message = optional_message_class("bond/msg/Status", "use_lifecycle_manager to false")
        self._node, self._publisher = node, node.create_publisher(self._message, "bond", 5)
        self._instance = ""  # Empty while there is no bond.

    def form(self) -> None:
        self._instance = str(uuid.uuid4())

    def beat(self, active: bool = True) -> None:
        if self._instance:
            status = self._message(
                header=ENCODER.header(self._node.get_clock().now().nanoseconds, ""),
                id=self._node.get_name(),
                instance_id=self._instance,
                active=active,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                heartbeat_period=HEARTBEAT_PERIOD,
            )
            self._publisher.publish(status)

    def dissolve(self) -> None:
        self.beat(active=False)
        self._instance = ""
