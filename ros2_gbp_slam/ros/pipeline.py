"""All that a configured node has: inputs, three threads and outputs, wired together."""

from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.formats.aiding import RobotSettings
from ros2_gbp_slam.frontend.tracked import State
from ros2_gbp_slam.ros.archivist import Archivist
from ros2_gbp_slam.ros.bond import HEARTBEAT_PERIOD, Bond
from ros2_gbp_slam.ros.cartographer import Cartographer
from ros2_gbp_slam.ros.diagnostics import Diagnostics, Summary
from ros2_gbp_slam.ros.inputs import Inputs
from ros2_gbp_slam.ros.map_outputs import MapOutputs
from ros2_gbp_slam.ros.mapper import Mapper, Status
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.pose_outputs import PoseOutputs
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.settings import NodeSettings
from ros2_gbp_slam.ros.subscriptions import poll_clock

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
_TRACKING = {
    State.STARTING: ("no frame has had enough texture and depth", WARN),
    State.TRACKING: ("tracking", OK),
    State.COASTING: ("coasting: no landmark is in sight", WARN),
    State.LOST: ("lost", ERROR),
    State.UNLOCALISED: ("not localised", WARN),
}


class Pipeline:
    """The executor's thread checks and queues messages, and never does anything slow."""

    def __init__(self, node: Node, parameters: Parameters) -> None:
        self._node, self._parameters = node, parameters
        settings, problems = parameters[NodeSettings], Problems(node.get_logger().warning)
        self.poses = PoseOutputs(node, parameters, problems)
        outputs = MapOutputs(node, parameters[RobotSettings].map_frame)
        self.maps = Cartographer(outputs, parameters, problems)
        self.mapper = Mapper(parameters[Config], problems, settings.input != "keyframes")
        self._inputs = Inputs(node, parameters, problems, self.mapper, self.poses, self.maps)
        session_for, log = self._inputs.session_for, node.get_logger().info
        self.files = Archivist(self.mapper, self.maps, session_for, parameters, problems, log)
        self._threads = self.mapper, self.maps, self.files
        self._diagnostics = Diagnostics(node, problems)
        self._bond = Bond(node) if settings.use_lifecycle_manager else None
        self._is_active = self._is_paused = self._was_ready = False

        self._every(HEARTBEAT_PERIOD, self._keep_house)
        self._every(settings.round_period, self._request_round)
        if settings.transform_publish_period:
            self._every(settings.transform_publish_period, self._repeat_transform)
        for thread in self._threads:
            thread.start()

    @property
    def is_alive(self) -> bool:
        """False once a thread has ended on an unexpected exception."""
        return all(thread.is_alive for thread in self._threads)

    def set_active(self, is_active: bool) -> None:
        self._is_active = self.maps.is_open = is_active
        self.set_paused(False)
        if self._bond:
            (self._bond.form if is_active else self._bond.dissolve)()

    def set_paused(self, is_paused: bool) -> None:
        """tf and the maps still go out."""
        self._is_paused = is_paused
        self._inputs.set_open(self._is_active and not is_paused)

    def stop(self, timeout: float) -> bool:
        """Save the map and end the threads. Returns whether they ended in time."""
        self.set_active(False)
        self.files.finish()
        return all([thread.stop(timeout) for thread in reversed(self._threads)])  # noqa: C419

    def _request_round(self) -> None:
        self.mapper.request_round(self._parameters.live.round_budget)

    def _repeat_transform(self) -> None:
        if self._is_active:
            self.poses.transforms.repeat(poll_clock(self._node))

    def _keep_house(self) -> None:
        self._inputs.attend(poll_clock(self._node))
        if self._bond:
            self._bond.beat()
        status = self.mapper.status()
        if self._diagnostics.is_due(summary := self._summarise(status)):
            self._diagnostics.publish(summary, self._inputs.counts() | _map_counts(status))

    def _summarise(self, status: Status) -> Summary:
        is_settled = status.is_settled and self.maps.is_current
        if not (self.mapper.can_track or (status.is_ready and not self._inputs.is_camera_offered)):
            return Summary(
                "starting: the first start compiles the kernels, for a minute or more", WARN
            )
        if not self._was_ready:
            self._was_ready = True
            self._node.get_logger().info("ready")
        if self._is_paused or not self._is_active:
            return Summary("paused" if self._is_active else "inactive", OK, is_settled)
        if awaited := self._inputs.awaited():
            return Summary(f"waiting for {awaited}", WARN, is_settled)
        if (camera := self._inputs.camera) is None or self.mapper.session is not camera:
            return Summary("mapping" if self.mapper.session else "no usable frame", OK, is_settled)
        if camera.state is State.STARTING and self._parameters.live.is_localising:
            return Summary("not localised: there is no map", WARN, is_settled)
        return Summary(*_TRACKING[camera.state], is_settled=is_settled)

    def _every(self, period: float, callback: Callable[[], None]) -> None:
        """On wall time, so that work goes on when a bag's clock has stopped."""
        self._node.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def _map_counts(status: Status) -> dict[str, float]:
    counts: dict[str, float] = {"queued": status.queued}
    if snapshot := status.snapshot:
        counts |= {
            "keyframes": snapshot.keyframe_count,
            "landmarks": snapshot.landmark_count,
            "observations": snapshot.observation_count,
            "loops": len(snapshot.loops),
            "rejected_loops": len(snapshot.rejected_loops),
        }
    return counts
