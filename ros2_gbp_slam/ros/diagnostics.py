"""The node's state and its recent problems, on /diagnostics."""

import time
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Keyframe
from ros2_gbp_slam.ros.inputs import Inputs
from ros2_gbp_slam.ros.mapper import State, Status
from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.ros.problems import Problems

PERIOD = 1.0
SILENCE = 4.0  # Seconds after which a missing input, or a slow start, is worth a line in the log.


class Diagnostics:
    """Publishes once a second, and sooner when the state changes. The state's entry is first."""

    def __init__(self, node: Node, inputs: Inputs, problems: Problems) -> None:
        self._node, self._inputs, self._problems = node, inputs, problems
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._start = self._published = time.monotonic()
        self._summary = ""
        self._logged: set[str] = set()

    def publish(self, status: Status) -> None:
        """Called often."""
        now, (summary, is_stuck) = time.monotonic(), self._summarise(status)
        if summary == self._summary and now < self._published + PERIOD:
            return
        if is_stuck and summary == self._summary and now > self._start + SILENCE:
            self._log_once(summary)
        if status.state is not State.STARTING:
            self._log_once("ready")
        self._summary, self._published = summary, now
        entries = [self._entry("state", is_stuck, summary, self._counts(status))]
        for problem in self._problems.recent():
            name = f"{problem.source} {problem.number}"
            entries.append(self._entry(name, True, problem.text, {"count": problem.count}))
        header = ENCODER.header(self._node.get_clock().now().nanoseconds, "")
        self._publisher.publish(DiagnosticArray(header=header, status=entries))

    def _summarise(self, status: Status) -> tuple[str, bool]:
        if status.state is State.STARTING:
            return "starting: the first start compiles the kernels; messages are kept", True
        if status.state is State.NEEDS_CAMERA:
            return f"waiting for {self._inputs.names[Camera]}", True
        if status.state is State.SETTLED and not self._inputs.received[Keyframe]:
            return f"waiting for {self._inputs.names[Keyframe]}", True
        return status.state.value, False

    def _counts(self, status: Status) -> dict[str, object]:
        counts: dict[str, object] = {
            f"received_{TOPICS[kind].name}": count for kind, count in self._inputs.received.items()
        }
        counts |= {"rejected": self._problems.rejected, "queued": status.queued}
        if snapshot := status.snapshot:
            seconds = status.event_seconds / max(snapshot.keyframe_count, 1)
            counts |= {
                "keyframes": snapshot.keyframe_count,
                "landmarks": snapshot.landmark_count,
                "observations": snapshot.observation_count,
                "loops": len(snapshot.loops),
                "rejected_loops": len(snapshot.rejected_loops),
                "ms_per_keyframe": f"{1e3 * seconds:.3f}",
            }
        return counts

    def _entry(
        self, name: str, is_warning: bool, text: str, values: Mapping[str, object]
    ) -> DiagnosticStatus:
        return DiagnosticStatus(
            level=DiagnosticStatus.WARN if is_warning else DiagnosticStatus.OK,
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {name}",
            message=text,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )

    def _log_once(self, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            self._node.get_logger().info(text)
