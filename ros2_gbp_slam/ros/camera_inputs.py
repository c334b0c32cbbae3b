"""A camera's topics. Callbacks only pair the messages: a frame that is skipped is never decoded."""

import time
from collections import deque
from functools import partial
from typing import Any

from rclpy.node import Node

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.images import calibration_key, decode_rig
from ros2_gbp_slam.formats.messages import decode_stamp
from ros2_gbp_slam.formats.pairing import MOST_WAITING, ImageSettings, Pairer
from ros2_gbp_slam.frontend.frames import Rig
from ros2_gbp_slam.ros.camera_session import CameraSession, Pair
from ros2_gbp_slam.ros.camera_topics import IMAGE_TOPICS, INFO_TOPICS
from ros2_gbp_slam.ros.mapper import Mapper
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.settings import NodeSettings
from ros2_gbp_slam.ros.subscriptions import Input, Route

IMAGE_DEPTH = 10
SILENCE = 3.0  # Seconds without an image, after which a camera has stopped.
_INFO = [Route("sensor_msgs/msg/CameraInfo")]


class CameraInputs:
    """An RGB-D camera or a stereo pair. The latest calibration stays outside the pairing."""

    def __init__(
        self,
        node: Node,
        kind: str,
        mapper: Mapper,
        session: CameraSession,
        parameters: Parameters,
        problems: Problems,
    ) -> None:
        self.session, self.is_open, self.is_chosen = session, False, False
        self.latest_stamp: int | None = None  # Until it is taken.
        self._node, self._mapper, self._problems = node, mapper, problems
        self._node_settings, self._settings = parameters[NodeSettings], parameters[ImageSettings]
        self._pairer = Pairer[Any](self._settings, kind == "stereo", partial(problems.warn, kind))
        self._pairs: deque[tuple[Any, Any, float]] = deque(maxlen=MOST_WAITING)
        self._images = [
            Input(node, problems, name, self._routes(name), partial(self._pair, side), IMAGE_DEPTH)
            for side, name in enumerate(IMAGE_TOPICS[kind])
        ]
        self._infos: list[Any] = [None for _ in INFO_TOPICS[kind]]
        self._calibrations = [
            Input(node, problems, name, _INFO, keep, 1, may_latch=True, is_polled=True)
            for side, name in enumerate(INFO_TOPICS[kind])
            for keep in [partial(self._infos.__setitem__, side)]
        ]
        self._key: object = None
        self._rig: Rig | None = None
        self.topics = self._images + self._calibrations

    @property
    def is_offered(self) -> bool:
        return any(topic.is_offered for topic in self._images)

    def attend(self) -> None:
        """Images cannot wait for a compilation, so a player must find no subscriber until then."""
        if self.is_open and self._mapper.can_track:
            for topic in reversed(self.topics):
                topic.match()
            self._forward()

    def awaited(self) -> list[Input]:
        """The topics without which nothing can go on."""
        if not any(topic.received for topic in self.topics):
            return self.topics if self.is_offered else self._images[:1]
        since = time.monotonic() - SILENCE
        silent = [topic for topic in self._images if not topic.received or topic.heard_at < since]
        return silent + [topic for topic in self._calibrations if not topic.received]

    def counts(self) -> dict[str, float]:
        dropped = {"unpaired_images": self._pairer.unpaired, "stale_images": self._pairer.stale}
        return self.session.counts() | dropped

    def _routes(self, topic: str) -> list[Route]:
        if self._node.resolve_topic_name(topic).rpartition("/")[2].startswith("compressed"):
            return [Route("sensor_msgs/msg/CompressedImage")]
        chosen, packed = self._node_settings.image_transport, "compressed"
        if topic.startswith("depth"):
            chosen, packed = self._node_settings.depth_transport, "compressedDepth"
        routes = {
            "raw": Route("sensor_msgs/msg/Image"),
            packed: Route("sensor_msgs/msg/CompressedImage", f"/{packed}"),
        }
        return [route for name, route in routes.items() if chosen in (name, "auto")]

    def _pair(self, side: int, message: Any) -> None:
        if self.is_open:
            self.latest_stamp = decode_stamp(message.header)
            for image, partner in self._pairer.put(side, self.latest_stamp, message):
                self._pairs.append((image, partner, time.monotonic()))
                self._forward()

    def _forward(self) -> None:
        """Pairs wait here for a calibration."""
        for topic in self._calibrations:
            topic.poll()
        rig = self._calibrated() if all(self._infos) else None
        if rig and self._pairs and self._mapper.choose(self.session):
            self.is_chosen = True
            with self._mapper.inbox():
                while self._pairs:
                    self.session.put(Pair(rig, *self._pairs.popleft()))

    def _calibrated(self) -> Rig | None:
        key = [calibration_key(info) for info in self._infos]
        if key != self._key or self._rig is None:
            self._key, self._rig, readout = key, None, self._node_settings.readout
            rectified = self._settings.is_rectified(self._images[0].name)
            try:
                self._rig = decode_rig(self._infos, rectified, readout if readout >= 0 else None)
            except InputError as error:
                self._problems.warn(self._calibrations[-1].topic, f"no frame is used: {error}")
                self._pairs.clear()
        return self._rig
