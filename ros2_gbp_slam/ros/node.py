"""The SLAM node. It only wires inputs, the mapper's thread and outputs together."""

from collections.abc import Callable
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.formats.sequencer import QueueSettings
from ros2_gbp_slam.ros.diagnostics import Diagnostics
from ros2_gbp_slam.ros.inputs import Inputs
from ros2_gbp_slam.ros.mapper import Mapper, State
from ros2_gbp_slam.ros.outputs import MapOutput, PoseOutput
from ros2_gbp_slam.ros.parameters import declare_settings
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.settings import NodeSettings
from ros2_gbp_slam.ros.transforms import Transforms

HOUSEKEEPING_PERIOD = 0.1


class SlamNode(Node):  # type: ignore[misc]
    """Spin it with a SingleThreadedExecutor."""

    def __init__(self, **options: Any) -> None:
        """`options` are those of rclpy's `Node`."""
        super().__init__("slam", **options)
        config = declare_settings(self, Config)
        queue = declare_settings(self, QueueSettings)
        settings = declare_settings(self, NodeSettings)

        problems = Problems(self.get_logger().warning)
        pose = PoseOutput(self, settings.map_frame)
        self._map = MapOutput(self, settings)
        self.mapper = Mapper(config, queue, problems, pose.follow)
        self._inputs = Inputs(self, self.mapper, problems, settings.odom_frame)
        self._diagnostics = Diagnostics(self, self._inputs, problems)

        self._every(settings.round_period, lambda: self.mapper.request_round(settings.round_budget))
        self._every(settings.map_publish_period, self._publish_map)
        self._every(HOUSEKEEPING_PERIOD, self._keep_house)
        if period := settings.transform_publish_period:
            transforms = Transforms(self, settings)
            self._every(period, lambda: transforms.publish(self.mapper.status().snapshot))
        self.mapper.start()

    @property
    def is_alive(self) -> bool:
        """False once a thread has ended on an unexpected exception."""
        return self.mapper.is_alive

    def stop(self, timeout: float) -> bool:
        """End the threads. Returns whether they ended in time."""
        return self.mapper.stop(timeout)

    def _publish_map(self) -> None:
        self._map.publish(self.mapper.status().snapshot)

    def _keep_house(self) -> None:
        self._inputs.match_camera_publishers()
        status = self.mapper.status()
        if status.state is State.SETTLED and not self._map.is_current(status.snapshot):
            status = status._replace(state=State.WORKING)  # "Settled" promises the final map.
        self._diagnostics.publish(status)

    def _every(self, period: float, callback: Callable[[], None]) -> None:
        """On wall time, so that work goes on when a bag's clock has stopped."""
        self.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))
