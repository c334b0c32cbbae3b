"""The node's state and its recent problems, on /diagnostics."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.ros.problems import Problems

PERIOD = 1.0
SILENCE = 3.0  # Seconds after which a missing input, or a slow start, is worth a line in the log.


class Summary(NamedTuple):
    """The state in a few words."""

    text: str
    level: bytes = DiagnosticStatus.OK
    is_settled: bool = False  # All that came is dealt with, and the resulting map is published.


class Diagnostics:
    """Publishes once a second, and sooner when the state changes. The state's entry is first."""

    def __init__(self, node: Node, problems: Problems) -> None:
        self._node, self._problems = node, problems
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._since = self._published = time.monotonic()
        self._summary, self._logged = Summary(""), ""

    def is_due(self, summary: Summary) -> bool:
        return summary != self._summary or time.monotonic() >= self._published + PERIOD

    def publish(self, summary: Summary, counts: Mapping[str, float]) -> None:
        now = time.monotonic()
        if summary.text != self._summary.text:
            self._since = now
        self._summary, self._published = summary, now
        is_stuck = summary.level != DiagnosticStatus.OK and now > self._since + SILENCE
        if is_stuck and summary.text != self._logged:
            self._logged = summary.text
            self._node.get_logger().warning(summary.text)
        values = {**counts, "rejected": self._problems.rejected, "settled": int(summary.is_settled)}
        entries = [self._entry("state", summary.level, summary.text, values)]
        for problem in self._problems.recent():
            name, count = f"{problem.source} {problem.number}", {"count": problem.count}
            entries.append(self._entry(name, DiagnosticStatus.WARN, problem.text, count))
        header = ENCODER.header(self._node.get_clock().now().nanoseconds, "")
        self._publisher.publish(DiagnosticArray(header=header, status=entries))

    def _entry(
        self, name: str, level: bytes, text: str, values: Mapping[str, float]
    ) -> DiagnosticStatus:
        return DiagnosticStatus(
            level=level,
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {name}",
            message=text,
            values=[KeyValue(key=key, value=str(round(v, 3))) for key, v in values.items()],
        )
