"""tf, wheel odometry and the IMU. They are fast, so they are read in batches."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.aiding import Aider, RobotSettings, Surroundings
from ros2_gbp_slam.ros.messages import optional_message_class
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.subscriptions import Input, Route
from ros2_gbp_slam.ros.transforms import TF_MESSAGE, Transforms

DEPTH = 200  # Messages between two readings: a tenth of a second at 2 kHz.


class RobotInputs:
    """Any thread may ask."""

    def __init__(
        self, node: Node, settings: RobotSettings, problems: Problems, transforms: Transforms
    ) -> None:
        self._problems, self._transforms = problems, transforms
        self._aider, self._lock = Aider(settings, problems.warn), threading.Lock()
        self.topics: list[Input] = []

        def listen(topic: str, type_name: str, receive: Callable[[Any], None]) -> None:
            options = {"may_latch": topic == "/tf_static", "is_polled": True}
            routes = [Route(type_name)]
            self.topics.append(Input(node, problems, topic, routes, receive, DEPTH, **options))

        if settings.base_frame:  # The others mean nothing without a mounting.
            optional_message_class(TF_MESSAGE, "base_frame to ''")
            listen("/tf_static", TF_MESSAGE, partial(self._receive_tf, True))
            listen("/tf", TF_MESSAGE, partial(self._receive_tf, False))
            listen("imu", "sensor_msgs/msg/Imu", self._aider.add_imu)
            if settings.odometry_source in ("auto", "topic"):
                listen("odom", "nav_msgs/msg/Odometry", self._aider.add_odometry)

    def attend(self) -> None:
        with self._lock:
            for topic in self.topics:
                topic.poll()
                topic.match()

    def around(self, frame_id: str, stamp: int) -> Surroundings:
        """By all that has come until now."""
        with self._lock:
            for topic in self.topics:
                topic.poll()
            return self._aider.around(frame_id, stamp)

    def _receive_tf(self, static: bool, message: Any) -> None:
        """One message holds many frames' transforms, and a bad one must not hide the camera's."""
        for transform in message.transforms:
            try:
                if self._transforms.is_foreign(transform):
                    self._aider.tf.add(transform, static)
            except InputError as error:
                self._problems.reject("tf", error)
