"""Plays a bag with /clock. Unlike rosbag2 it waits for the node, so no first message is lost."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosbags.interfaces import Connection, QosDurability
from rosbags.rosbag2 import Reader
from rosgraph_msgs.msg import Clock

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag import find_topics
from ros2_gbp_slam.formats.bag_files import open_bag, raw_messages, topic_types
from ros2_gbp_slam.formats.camera_topics import IMAGES
from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.graph.events import Keyframe
from ros2_gbp_slam.ros.messages import DEEP, ENCODER, message_class, temporary_node

CLOCK_PERIOD = 0.01
OTHER_DEPTH = 100  # For topics that are not ours, which may be images.
DISCOVERY_LAG = 2.0  # Seconds between finding a node's first subscription and its last.
DELIVERY_TIMEOUT = 10.0


def play_bag(
    path: Path | str,
    rate: float = 1.0,
    progress: Callable[[int, int], None] | None = None,
    *,
    wait: float = 10.0,
    note: Callable[[str], None] | None = None,
) -> None:
    """Publish the bag's messages as recorded, `rate` times as fast.

    Waits up to `wait` seconds for a subscriber to the keyframes or the images.
    `progress(done, total)` counts messages, and `note` gets remarks.
    """
    if not rate > 0 or not wait >= 0:
        raise InputError(f"the rate must be above 0 and the wait at least 0, not {rate} and {wait}")
    path, note = Path(path), note or (lambda _: None)
    with open_bag(path) as reader, temporary_node("gbp_slam_player") as node:
        images = [topic for topic, kind in topic_types(reader).items() if kind in IMAGES]
        ours = _our_topics(path, reader, (lambda _: None) if images else note)
        pacer = _Pacer(node, reader.start_time, rate)
        publishers = _advertise(node, reader.connections, ours, note)
        if not publishers:
            raise InputError(f"{path}: it has no message that can be played")
        awaited = ours[:1] or [name for name in images if name in publishers]
        if awaited and not _wait_for(any, [publishers[name] for name in awaited], wait):
            note(f"nothing subscribes to {awaited[0]} after {wait:g} s; playing all the same")
        else:
            _wait_for(all, [publishers[name] for name in ours or publishers], DISCOVERY_LAG)

        connections = [c for c in reader.connections if c.topic in publishers]
        total = sum(connection.msgcount for connection in connections)
        for done, (connection, stamp, data) in enumerate(raw_messages(reader, connections), 1):
            pacer.advance_to(stamp)
            publishers[connection.topic].publish(bytes(data))
            if progress:
                progress(done, total)
        pacer.tick(reader.end_time)
        for name, publisher in publishers.items():
            if not publisher.wait_for_all_acked(Duration(seconds=DELIVERY_TIMEOUT)):
                note(f"a subscriber did not confirm the last messages on {name}")


def _our_topics(path: Path, reader: Reader, note: Callable[[str], None]) -> list[str]:
    """The node's inputs, keyframes first. A bag without them may still feed a front end."""
    try:
        topics = find_topics(path, reader)
    except InputError as error:
        note(str(error))
        return []
    inputs = [name for name, topic in topics.items() if topic in TOPICS.values()]
    return sorted(inputs, key=lambda name: topics[name] is not TOPICS[Keyframe])


class _Pacer:
    """Keeps the bag's time in step with the wall's, and publishes it."""

    def __init__(self, node: Node, start: int, rate: float) -> None:
        self._publisher = node.create_publisher(Clock, "/clock", 1)
        self._start, self._rate = start, rate
        self._wall_start: float | None = None
        self._ticked = -math.inf

    def advance_to(self, stamp: int) -> None:
        """Sleep until `stamp` is due."""
        if self._wall_start is None:
            self._wall_start = time.monotonic()
        due = self._wall_start + (stamp - self._start) / SECOND / self._rate
        while (now := time.monotonic()) < due:
            self._tick_if_due(self._start + round((now - self._wall_start) * self._rate * SECOND))
            time.sleep(min(due - now, CLOCK_PERIOD))
        self._tick_if_due(stamp)

    def tick(self, stamp: int) -> None:
        """Publish the time."""
        self._ticked = time.monotonic()
        self._publisher.publish(Clock(clock=ENCODER.time(stamp)))

    def _tick_if_due(self, stamp: int) -> None:
        if time.monotonic() >= self._ticked + CLOCK_PERIOD:
            self.tick(stamp)


def _advertise(
    node: Node, connections: list[Connection], ours: list[str], note: Callable[[str], None]
) -> dict[str, Any]:
    publishers = {}
    for connection in connections:
        name = connection.topic
        if name == "/clock" or name in publishers or not connection.msgcount:
            continue
        offered = getattr(connection.ext, "offered_qos_profiles", [])
        latched = any(qos.durability == QosDurability.TRANSIENT_LOCAL for qos in offered)
        qos = QoSProfile(
            depth=DEEP.depth if name in ours else OTHER_DEPTH,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        try:
            publishers[name] = node.create_publisher(message_class(connection.msgtype), name, qos)
        except (ImportError, AttributeError, ValueError):
            note(f"skipping {name}: its type {connection.msgtype} is not installed")
    return publishers


def _wait_for(
    enough: Callable[[Iterable[int]], bool], publishers: list[Any], timeout: float
) -> bool:
    """Until `any` or `all` of them have a subscriber."""
    deadline = time.monotonic() + timeout
    while not enough(publisher.get_subscription_count() for publisher in publishers):
        if time.monotonic() >= deadline:
            return False
        time.sleep(CLOCK_PERIOD)
    return True
