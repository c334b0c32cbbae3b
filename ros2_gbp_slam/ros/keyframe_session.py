"""Mapping from another front end's events, on the mapper's thread."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.dense_maps import DenseMaps
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.formats.sequencer import QueueSettings, Sequencer
from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.events import Event, Keyframe, Observations, stamp_text
from ros2_gbp_slam.graph.saved import SavedMap
from ros2_gbp_slam.mapping.snapshot import Estimate, Snapshot
from ros2_gbp_slam.ros.cartographer import Cartographer
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.pose_outputs import PoseOutputs
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.slam import Slam


class KeyframeSession:
    """Gives each keyframe its events and a fixed count of iterations, as offline runs do."""

    def __init__(
        self, parameters: Parameters, problems: Problems, poses: PoseOutputs, maps: Cartographer
    ) -> None:
        self._parameters, self._problems = parameters, problems
        self._poses, self._maps = poses, maps
        self._sequencer = Sequencer(parameters[QueueSettings])
        self.slam = Slam(config=parameters[Config], background=True)
        self._published: Estimate | None = None
        self._seconds, self._keyframes = 0.0, 0

    @property
    def queued(self) -> int:
        return len(self._sequencer)

    @property
    def needs_camera(self) -> bool:
        return self._sequencer.needs_camera

    def counts(self) -> dict[str, float]:
        return {"ms_per_keyframe": 1e3 * self._seconds / max(self._keyframes, 1)}

    def put(self, event: Event) -> None:
        """Raises InputError if the queue is full."""
        self._sequencer.put(event, time.monotonic())

    def take(self) -> Callable[[], bool] | None:
        events = self._sequencer.take(time.monotonic())
        return partial(self._add_all, events) if events else None

    def follow(self, snapshot: Snapshot, is_settled: bool) -> None:
        """Each keyframe's pose goes out, and the newest again if it has moved once at rest."""
        self._maps.show(snapshot)
        before = self._published
        if before is None and snapshot.keyframe_count:
            self._poses.transforms.show_upright(map_T_upright(snapshot.poses[0]))
        if (latest := snapshot.latest) is None:
            return
        self._poses.transforms.correct(se3.compose(latest.pose, se3.inverse(latest.odometry)))
        is_new = before is None or latest.stamp != before.stamp
        if is_new or (is_settled and before and (latest.pose != before.pose).any()):
            self._published = latest
            self._poses.publish_pose(latest.stamp, latest.pose, latest.covariance)

    def reset(self) -> None:
        self._begin(None)

    def load(self, saved: SavedMap, dense: DenseMaps) -> None:
        self._begin(saved)
        self._problems.warn("map", "poses are right only if the front end goes on where it stopped")

    def save(self) -> SavedMap | None:
        return self.slam.save() if len(self.slam.graph.keyframes) else None

    def snapshot(self) -> Snapshot:
        return self.slam.snapshot()

    def _begin(self, saved: SavedMap | None) -> None:
        old, self._published = self.slam, None
        self.slam = Slam(old.camera, old.config, background=True, saved=saved)
        self._sequencer.forget()
        self._poses.transforms.correct(None)
        old.close()

    def _add_all(self, events: list[Event]) -> bool:
        if self._parameters.live.is_localising:
            self._problems.warn("mode", "localization needs images, so keyframes are still mapped")
        start = time.perf_counter()
        for event in events:
            try:
                self._add(event)
            except InputError as error:
                self._problems.reject(TOPICS[type(event)].name, error)
        self.slam.step()
        self._seconds += time.perf_counter() - start
        return True

    def _add(self, event: Event) -> None:
        self.slam.add(event)
        self._keyframes += isinstance(event, Keyframe)
        if isinstance(event, Observations) and not self._sequencer.has_released(event.stamp):
            unknown = f"the keyframe {stamp_text(event.stamp)} is unknown"
            self._problems.warn(TOPICS[Observations].name, f"{unknown}; its landmarks are held")


def map_T_upright(first_pose: Floats) -> Floats:
    """The map itself, unless odometry starts from the camera's own axes, as data sets' does."""
    starts_optical = abs(first_pose[6]) > np.cos(np.radians(45) / 2)
    return se3.inverse(BODY_T_OPTICAL) if starts_optical else se3.IDENTITY
