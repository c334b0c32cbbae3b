"""The real node, driven over topics. For the demo, tests and benchmarks."""

import subprocess
import sys
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Path as PathMessage
from numpy.typing import NDArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.cloud import read_columns
from ros2_gbp_slam.formats.messages import TOPICS, decode_pose, decode_stamp
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Event
from ros2_gbp_slam.ros.messages import DEEP, LATCHED, EventPublisher, temporary_node

PATIENCE = 900.0  # Seconds: enough for a first start on a slow machine.
STOP_TIMEOUT = 10.0


class NodeClient:
    """A front end and a viewer in one."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.sent = 0  # Messages other than the camera's.
        self.state = ""
        self.counts: dict[str, float] = {}
        self.problems: list[str] = []
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        node.create_subscription(DiagnosticArray, "diagnostics", self._on_diagnostics, DEEP)

    @cached_property
    def front_end(self) -> EventPublisher:
        """Its topics are advertised on first use."""
        return EventPublisher(self.node)

    def connect(self) -> None:
        """Wait until the node has subscribed. It may still be compiling."""
        self.wait_until(lambda: self.front_end.is_heard, "subscribe")

    def send(self, event: Event) -> None:
        """Publish one event."""
        self.front_end.publish(event)
        self.sent += not isinstance(event, Camera)

    def is_settled(self) -> bool:
        """Whether all that was sent is dealt with, and the resulting map is published."""
        names = [topic.name for kind, topic in TOPICS.items() if kind is not Camera]
        received = sum(self.counts.get(f"received_{name}", 0) for name in names)
        return bool(self.counts.get("settled")) and received >= self.sent

    def wait_until(self, done: Callable[[], object], what: str, timeout: float = 0.0) -> None:
        """Spin until `done()`. Raises InputError if the node ends or takes too long to `what`."""
        timeout = timeout or PATIENCE
        deadline = time.monotonic() + timeout
        while not done():
            self._check_alive()
            if time.monotonic() > deadline:
                raise InputError(f"the node did not {what} within {timeout:g} s")
            self._executor.spin_once(timeout_sec=0.02)

    def listen(self, kind: Any, topic: str, most: int | None = None) -> Any:
        """The messages on a topic, or the last `most`. They come in while the client waits."""
        messages: Any = deque(maxlen=most) if most else []
        subscription = self.node.create_subscription(
            kind, topic, lambda message: messages.append(message), most or DEEP
        )
        self.wait_until(subscription.get_publisher_count, f"advertise {topic}")
        return messages

    def latched(self, kind: Any, topic: str) -> Any:
        """The last message on a latched topic."""
        messages: list[Any] = []
        subscription = self.node.create_subscription(kind, topic, messages.append, LATCHED)
        self.wait_until(lambda: messages, f"publish {topic}")
        self.node.destroy_subscription(subscription)
        return messages[0]

    def trajectory(self) -> Trajectory:
        """The published path."""
        poses = self.latched(PathMessage, "path").poses
        stamps = np.array([decode_stamp(pose.header) for pose in poses])
        return Trajectory(stamps, np.array([decode_pose(pose.pose) for pose in poses]))

    def landmarks(self) -> tuple[Ints, Floats]:
        """The published cloud's ids in ascending order, and their points."""
        columns = read_columns(self.latched(PointCloud2, "landmark_map"), ("id", *"xyz"))
        points, order = np.column_stack([columns[axis] for axis in "xyz"]), columns["id"].argsort()
        return columns["id"][order].astype(np.int64), points[order].astype(np.float64)

    def dense_cloud(self) -> tuple[Floats, NDArray[np.uint8]]:
        """The published cloud's points, and their red, green and blue."""
        columns = read_columns(self.latched(PointCloud2, "cloud_map"), ("rgb", *"xyz"))
        points = np.column_stack([columns[axis] for axis in "xyz"]).astype(np.float64)
        return points, columns["rgb"].view(np.uint8).reshape(-1, 4)[:, 2::-1]

    def call(self, kind: Any, service: str, **request: Any) -> Any:
        """The response of one of the node's services."""
        client = self.node.create_client(kind, f"slam/{service}")
        self.wait_until(client.service_is_ready, f"offer {service}")
        reply = client.call_async(kind.Request(**request))
        self.wait_until(reply.done, f"answer {service}")
        self.node.destroy_client(client)
        return reply.result()

    def _check_alive(self) -> None:
        """Only a node's parent can tell."""

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        state, *problems = message.status
        self.state = state.message
        self.counts = {value.key: float(value.value) for value in state.values}
        self.problems = [problem.message for problem in problems]


class ParentClient(NodeClient):
    """The client of a node in a child process."""

    def __init__(self, node: Node, process: subprocess.Popen[bytes], log: Path) -> None:
        super().__init__(node)
        self.process, self._log = process, log
        self._forwarded = 0
        self._note: Callable[[str], object] = lambda line: None

    @property
    def log(self) -> str:
        """All that the node has printed."""
        return self._log.read_text(encoding="utf-8", errors="replace")

    def forward_log(self, note: Callable[[str], Any]) -> None:
        """`note` gets each line, without its level and time, while the client waits."""
        self._note = note

    def _check_alive(self) -> None:
        *lines, _ = self.log.split("\n")
        for line in lines[self._forwarded :]:
            self._note(line.partition("]: ")[2] or line)
        self._forwarded = len(lines)
        if self.process.poll() is not None:
            last_words = self.log.strip().rpartition("\n")[2]
            raise InputError(f"the node ended with status {self.process.poll()}: {last_words}")


def new_namespace() -> str:
    """One that no other run has."""
    return f"/gbp_slam_{uuid.uuid4().hex[:8]}"


def ros_arguments(
    parameters: Mapping[str, object], arguments: Sequence[str], namespace: str
) -> list[str]:
    """The node's command line. The namespace also holds tf, the clock and the diagnostics."""
    words = ["--ros-args", *arguments, "--disable-external-lib-logs", "-r", f"__ns:={namespace}"]
    for topic in ("clock", "diagnostics", "tf", "tf_static"):
        words += ["-r", f"/{topic}:={topic}"]
    for name, value in parameters.items():
        words += ["-p", f"{name}:={value}"]
    return words


@contextmanager
def run_node(
    parameters: Mapping[str, object], arguments: Sequence[str] = (), namespace: str | None = None
) -> Iterator[ParentClient]:
    """Start the node in a child process, by default in a new namespace."""
    namespace = namespace or new_namespace()
    command = [sys.executable, "-m", "ros2_gbp_slam.ros.main"]
    command += ros_arguments(parameters, arguments, namespace)
    with (
        tempfile.NamedTemporaryFile(prefix="slam_node-", suffix=".log") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            with temporary_node("front_end", namespace) as node:
                yield ParentClient(node, process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(STOP_TIMEOUT)
            finally:
                process.kill()
