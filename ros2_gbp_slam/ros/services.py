"""The node's services. Each waits for its thread without holding up tf or the inputs."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import rclpy.task
from nav_msgs.srv import GetMap
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from std_srvs.srv import Trigger

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.ros.archivist import Archivist
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.pipeline import Pipeline

Result = TypeVar("Result")


class Services:
    """They are served one at a time. They outlast each pipeline, since a call may be under way."""

    def __init__(
        self, node: Node, pipeline: Callable[[], Pipeline | None], parameters: Parameters
    ) -> None:
        self._node, self._find_pipeline, self._parameters = node, pipeline, parameters
        self._group = MutuallyExclusiveCallbackGroup()
        self._trigger("save_map", partial(self._archive, Archivist.save))
        self._trigger("load_map", partial(self._archive, Archivist.load))
        self._trigger("reset", partial(self._archive, Archivist.reset))
        for mode in "mapping", "localization":
            self._trigger(f"set_mode_{mode}", partial(self._set_mode, mode))
        self._trigger("pause", partial(self._pause, True))
        self._trigger("resume", partial(self._pause, False))
        self._serve(GetMap, "dynamic_map", self._get_grid)

    @property
    def _pipeline(self) -> Pipeline:
        if (pipeline := self._find_pipeline()) is None:
            raise InputError("the node is not configured")
        return pipeline

    async def _archive(self, act: Callable[[Archivist], str]) -> str:
        files = self._pipeline.files
        return await self._result(files.call(partial(act, files)))

    async def _set_mode(self, mode: str) -> str:
        self._parameters.set("mode", mode)
        return f"the mode is {mode}"

    async def _pause(self, is_paused: bool) -> str:
        self._pipeline.set_paused(is_paused)
        return "paused" if is_paused else "resumed"

    async def _get_grid(self, request: Any, response: Any) -> Any:
        with suppress(InputError):  # GetMap cannot fail, so it gets an empty grid.
            maps = self._pipeline.maps
            response.map = maps.outputs.grid_message(await self._result(maps.call(maps.grid)))
        return response

    def _trigger(self, name: str, act: Callable[[], Awaitable[str]]) -> None:
        async def serve(request: Any, response: Any) -> Any:
            try:
                response.message, response.success = await act(), True
            except (InputError, OSError) as error:
                response.message = str(error)
            self._node.get_logger().info(f"{name}: {response.message}")
            return response

        self._serve(Trigger, name, serve)

    def _serve(self, kind: Any, name: str, serve: Callable[[Any, Any], Awaitable[Any]]) -> None:
        self._node.create_service(kind, f"~/{name}", serve, callback_group=self._group)

    async def _result(self, future: "Future[Result]") -> Result:
        done = rclpy.task.Future(executor=self._node.executor)
        done.add_done_callback(lambda _: None)  # Scheduling it wakes the executor.
        future.add_done_callback(done.set_result)
        await done
        return future.result()
