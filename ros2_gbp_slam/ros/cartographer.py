"""The thread for all that is as large as the map: the cloud, the grid and their publication."""

import time
from collections import deque
from functools import partial

from ros2_gbp_slam.dense_maps import DenseMaps
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.tracked import Tracked
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.mapping.anchors import Arrays
from ros2_gbp_slam.mapping.grid import Grid
from ros2_gbp_slam.mapping.snapshot import Snapshot
from ros2_gbp_slam.ros.map_outputs import MapOutputs
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.worker import Job, Worker

MOST_TIME_SHARE = 0.1  # Of one core, for publishing. A large map goes out less often.
MOST_FRAMES = 20  # That wait to be drawn.
_PATIENCE = 0.1


class Cartographer(Worker):
    """Neither tracking nor tf ever waits for it."""

    def __init__(self, outputs: MapOutputs, parameters: Parameters, problems: Problems) -> None:
        super().__init__("cartographer", _PATIENCE)
        self.outputs, self.is_open = outputs, False
        self.dense: DenseMaps | None = None
        self._parameters, self._problems = parameters, problems
        self._frames: deque[Tracked] = deque(maxlen=MOST_FRAMES)
        self._snapshot: Snapshot | None = None
        self._keyframe_T_base = se3.IDENTITY
        self._published: dict[str, object] = {}  # What each topic last showed.
        self._is_busy = False
        self._published_at, self._cost = -float("inf"), 0.0

    @property
    def is_current(self) -> bool:
        """Whether all that it was shown is published."""
        with self._changed:
            return not (self._is_busy or self._frames or self._is_stale())

    def restart(self, dense: DenseMaps) -> None:
        """For a new or a loaded map."""
        with self.inbox():
            self.dense, self._snapshot = dense, None
            self._frames.clear()

    def show(self, snapshot: Snapshot, keyframe_T_base: Floats = se3.IDENTITY) -> None:
        with self._changed:
            self._snapshot, self._keyframe_T_base = snapshot, keyframe_T_base

    def draw(self, tracked: Tracked) -> None:
        if len(self._frames) == MOST_FRAMES:
            self._problems.warn("map", "the cloud and the grid are behind, and miss a frame")
        with self.inbox():
            self._frames.append(tracked)

    def grid(self) -> Grid:
        """As it now is. Only on this thread."""
        dense, snapshot = self.dense or DenseMaps(), self._snapshot
        self._follow(dense, snapshot)
        return dense.grid.grid()

    def state(self) -> Arrays:
        """For a saved map, with every frame that waits. Only on this thread."""
        with self._changed:
            dense, frames = self.dense, self._frames.copy()
            self._frames.clear()
        if dense is None:
            return {}
        for tracked in frames:
            self._draw(dense, tracked)
        return dense.state()

    def _take(self) -> Job | None:
        rest = max(self._parameters.live.map_publish_period, self._cost / MOST_TIME_SHARE)
        job = None
        is_due = self.is_open and time.monotonic() >= self._published_at + rest
        if is_due and self._snapshot and self._is_stale():
            job = partial(self._publish, self._snapshot, self._keyframe_T_base, self.dense)
        elif self._frames and self.dense:
            job = partial(self._draw, self.dense, self._frames.popleft())
        self._is_busy = job is not None
        return job

    def _versions(self, snapshot: Snapshot | None, dense: DenseMaps | None) -> dict[str, object]:
        """Of what is worth publishing. The cloud is large, so it waits for a subscriber."""
        versions: dict[str, object] = {}
        if snapshot and (snapshot.keyframe_count or "graph" in self._published):
            versions["graph"] = snapshot
        if snapshot and dense and (dense.grid.version or "grid" in self._published):
            versions["grid"] = dense, dense.grid.version
        if versions and dense and self.outputs.is_cloud_wanted:
            versions["cloud"] = dense, dense.cloud.version
        return versions

    def _is_stale(self) -> bool:
        versions = self._versions(self._snapshot, self.dense)
        return any(self._published.get(name) != version for name, version in versions.items())

    def _draw(self, dense: DenseMaps, tracked: Tracked) -> None:
        try:
            dense.add(tracked)
        except InputError as error:
            self._problems.warn("map", str(error))

    def _follow(self, dense: DenseMaps | None, snapshot: Snapshot | None) -> None:
        try:
            if dense and snapshot and snapshot.keyframe_count:
                dense.follow(snapshot)
        except InputError as error:
            self._problems.warn("map", str(error))

    def _publish(
        self, snapshot: Snapshot, keyframe_T_base: Floats, dense: DenseMaps | None
    ) -> None:
        self._published_at, start = time.monotonic(), time.thread_time()
        self._follow(dense, snapshot)
        for name, version in self._versions(snapshot, dense).items():
            if self._published.get(name) == version:
                continue
            if name == "graph":
                self.outputs.publish_graph(snapshot, keyframe_T_base, self._parameters.live)
            elif dense and name == "grid":
                self.outputs.publish_grid(dense.grid.grid())
            elif dense:
                self.outputs.publish_cloud(dense.cloud)
            self._published[name] = version
        self._cost = time.thread_time() - start
