"""The topics of another front end. A callback checks its message and queues it."""

from functools import partial
from typing import Any

from rclpy.node import Node

from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Event, Keyframe, Observations
from ros2_gbp_slam.ros.keyframe_session import KeyframeSession
from ros2_gbp_slam.ros.mapper import Mapper
from ros2_gbp_slam.ros.messages import DEEP
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.subscriptions import Input, Route


class KeyframeInputs:
    """Subscribes at once, so that nothing is lost while the kernels load."""

    def __init__(
        self,
        node: Node,
        mapper: Mapper,
        session: KeyframeSession,
        problems: Problems,
        odom_frame: str,
    ) -> None:
        self.session, self.is_open, self.is_chosen = session, False, False
        self._mapper, self._problems, self._odom_frame = mapper, problems, odom_frame
        self._inputs = {
            kind: Input(
                node,
                problems,
                topic.name,
                [Route(topic.type_name)],
                partial(self._receive, kind),
                DEEP.depth,
                may_latch=kind is Camera,
            )
            for kind, topic in TOPICS.items()
        }
        self.topics = list(self._inputs.values())
        self.attend()

    def attend(self) -> None:
        for topic in self.topics:
            topic.match()

    def awaited(self) -> list[Input]:
        """The topics without which nothing can go on."""
        with self._mapper.inbox():
            if self.session.needs_camera:
                return [self._inputs[Camera]]
        return [] if self._inputs[Keyframe].received else [self._inputs[Keyframe]]

    def counts(self) -> dict[str, float]:
        return self.session.counts()

    def _receive(self, kind: type[Event], message: Any) -> None:
        if not (self.is_open or kind is Camera):  # That may come only once.
            return
        event, frame = TOPICS[kind].decode(message), message.header.frame_id
        if kind in (Keyframe, Observations):  # Only these show that there is a front end.
            if not self._mapper.choose(self.session):
                return
            self.is_chosen = True
        with self._mapper.inbox():
            self.session.put(event)
        if kind is Keyframe and frame not in ("", self._odom_frame):
            mismatch = f"odom_frame is {self._odom_frame!r}, not {frame[:60]!r} as in the header"
            self._problems.warn(TOPICS[kind].name, mismatch)
