"""The SLAM node: a lifecycle around the pipeline. It starts itself unless it is managed."""

import traceback
from typing import Any

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rosgraph_msgs.msg import Clock

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.pipeline import Pipeline
from ros2_gbp_slam.ros.services import Services
from ros2_gbp_slam.ros.settings import NodeSettings

CLEANUP_TIMEOUT = 1.0
_KINDS = "timer", "subscription", "publisher"


class SlamNode(LifecycleNode):  # type: ignore[misc]
    """Spin it with a SingleThreadedExecutor."""

    def __init__(self, **options: Any) -> None:
        """`options` are those of rclpy's `Node`."""
        super().__init__("slam", **options)
        self.settings = Parameters(self)
        self.pipeline: Pipeline | None = None
        Services(self, lambda: self.pipeline, self.settings)
        self._lasting = self._entities()
        self._have_threads_ended = True
        if not self.settings[NodeSettings].use_lifecycle_manager:
            self._configure()  # Outside the transition, which would swallow an error.
            self.trigger_configure()
            self.trigger_activate()

    @property
    def is_alive(self) -> bool:
        return self.pipeline is None or self.pipeline.is_alive

    def stop(self, timeout: float) -> bool:
        """Save the map and end the threads. Returns whether they ended in time."""
        pipeline, self.pipeline = self.pipeline, None
        if pipeline:
            self._have_threads_ended &= pipeline.stop(timeout)
        self.settings.is_in_use = False
        return self._have_threads_ended

    def on_configure(self, state: object) -> Any:
        try:
            self._configure()
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else traceback.format_exc()
            self.get_logger().error(cause)
            self.on_cleanup(state)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: object) -> Any:
        assert self.pipeline is not None
        self.pipeline.set_active(True)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: object) -> Any:
        assert self.pipeline is not None
        self.pipeline.set_active(False)
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: object) -> Any:
        self.stop(CLEANUP_TIMEOUT)
        for kind, entity in self._entities() - self._lasting:
            getattr(self, f"destroy_{kind}")(entity)
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_cleanup

    def _configure(self) -> None:
        if self.pipeline is None:
            self.pipeline = Pipeline(self, self.settings)
            self.settings.is_in_use = True

    def _entities(self) -> set[tuple[str, Any]]:
        """The subscription to /clock is rclpy's, and comes and goes with use_sim_time."""
        found = {(kind, entity) for kind in _KINDS for entity in getattr(self, f"{kind}s")}
        return {pair for pair in found if getattr(pair[1], "msg_type", None) is not Clock}
