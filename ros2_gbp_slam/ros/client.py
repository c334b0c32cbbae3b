"""The real node in a child process, driven over topics. For the demo, tests and benchmarks."""

import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Path as PathMessage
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

PATIENCE = 600.0  # Seconds: enough for a first start on a slow machine.
STOP_TIMEOUT = 10.0


class NodeClient:
    """A front end and a viewer in one."""

    def __init__(self, node: Node, process: subprocess.Popen[bytes], log: Path) -> None:
        self.node, self.process, self._log = node, process, log
        self.front_end = EventPublisher(node)
        self.sent = 0  # Messages other than the camera's.
        self.state = ""
        self.counts: dict[str, float] = {}
        self.problems: list[str] = []
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        node.create_subscription(DiagnosticArray, "diagnostics", self._on_diagnostics, DEEP)

    @property
    def log(self) -> str:
        """All that the node has printed."""
        return self._log.read_text(encoding="utf-8", errors="replace")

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
        return self.state == "settled" and received >= self.sent

    def wait_until(self, done: Callable[[], object], what: str, timeout: float = PATIENCE) -> None:
        """Spin until `done()`. Raises InputError if the node ends or takes too long to `what`."""
        deadline = time.monotonic() + timeout
        while not done():
            if self.process.poll() is not None:
                last_words = self.log.strip().rpartition("\n")[2]
                raise InputError(f"the node ended with status {self.process.poll()}: {last_words}")
            if time.monotonic() > deadline:
                raise InputError(f"the node did not {what} within {timeout:g} s")
            self._executor.spin_once(timeout_sec=0.02)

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
        """The published cloud's ids and points."""
        columns = read_columns(self.latched(PointCloud2, "cloud_map"), ("id", *"xyz"))
        points = np.column_stack([columns[axis] for axis in "xyz"])
        return columns["id"].astype(np.int64), points.astype(np.float64)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        state, *problems = message.status
        self.state = state.message
        self.counts = {value.key: float(value.value) for value in state.values}
        self.problems = [problem.message for problem in problems]


@contextmanager
def run_node(
    parameters: Mapping[str, object], arguments: Sequence[str] = (), namespace: str | None = None
) -> Iterator[NodeClient]:
    """Start the node, by default in a new namespace that also holds tf, clock and diagnostics."""
    namespace = namespace or f"/gbp_slam_{uuid.uuid4().hex[:8]}"
    command = [sys.executable, "-m", "ros2_gbp_slam.ros.main", "--ros-args", *arguments]
    command += ["--disable-external-lib-logs", "-r", f"__ns:={namespace}"]
    for topic in ("clock", "diagnostics", "tf", "tf_static"):
        command += ["-r", f"/{topic}:={topic}"]
    for name, value in parameters.items():
        command += ["-p", f"{name}:={value}"]
    with (
        tempfile.NamedTemporaryFile(prefix="slam_node-", suffix=".log") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            with temporary_node("front_end", namespace) as node:
                yield NodeClient(node, process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(STOP_TIMEOUT)
            finally:
                process.kill()
