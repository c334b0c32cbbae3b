"""Mapping from images, on the mapper's thread."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.dense_maps import DenseMaps, DenseSettings
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.aiding import Mounting
from ros2_gbp_slam.formats.images import decode_frame, registration_doubt
from ros2_gbp_slam.formats.pairing import MOST_WAITING, ImageSettings
from ros2_gbp_slam.frontend.frames import Rig
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.tracked import State, Tracked
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.saved import SavedMap
from ros2_gbp_slam.mapping.saving import snapshot_of
from ros2_gbp_slam.mapping.snapshot import Snapshot
from ros2_gbp_slam.ros.cartographer import Cartographer
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.pose_outputs import PoseOutputs
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.robot_inputs import RobotInputs
from ros2_gbp_slam.slam import Slam
from ros2_gbp_slam.visual_slam import VisualSlam

TIMED_SECONDS = 2.0  # Over which the rate and the latency are judged.
FEW_KEYFRAMES = 3  # A map that is no loss, when tf turns out to have a mounting after all.


class Pair(NamedTuple):
    """The two messages of one frame."""

    rig: Rig
    image: Any
    partner: Any
    arrival: float


class Hint(NamedTuple):
    """Where the base is said to be, and the most that it is off."""

    map_T_base: Floats
    metres: float
    radians: float


class CameraSession:
    """Tracks every frame while it keeps up, and the newest when it does not."""

    def __init__(
        self,
        parameters: Parameters,
        problems: Problems,
        robot: RobotInputs,
        poses: PoseOutputs,
        maps: Cartographer,
    ) -> None:
        self._parameters, self._problems, self._robot = parameters, problems, robot
        self._poses, self._maps = poses, maps
        self.visual: VisualSlam | None = None
        self._pairs: deque[Pair] = deque(maxlen=MOST_WAITING)
        self._mounting: Mounting | None = None
        self._saved: SavedMap | None = None  # Until a frame says which camera is to continue it.
        self._is_loaded, self._state = False, State.STARTING
        self._hints: deque[Hint] = deque(maxlen=1)
        self._keyframe_T_base: Floats = se3.IDENTITY
        self._frames = self._skipped = self._lost = 0
        self._timings: deque[tuple[float, float]] = deque(maxlen=1000)  # Arrivals and ends.

    @property
    def slam(self) -> Slam | None:
        return self.visual.slam if self.visual else None

    @property
    def queued(self) -> int:
        return len(self._pairs)

    @property
    def state(self) -> State:
        return self._state

    def counts(self) -> dict[str, float]:
        since = time.monotonic() - TIMED_SECONDS
        latencies = [end - start for start, end in self._timings.copy() if end > since]
        return {
            "frames": self._frames,
            "skipped_frames": self._skipped,
            "lost_frames": self._lost,
            "frame_rate": len(latencies) / TIMED_SECONDS,
            "latency_ms": 1e3 * sum(latencies) / max(len(latencies), 1),
            "worst_latency_ms": 1e3 * max(latencies, default=0.0),
        }

    def put(self, pair: Pair) -> None:
        self._skipped += len(self._pairs) == MOST_WAITING
        self._pairs.append(pair)

    def hint(self, hint: Hint) -> None:
        """It applies at the next frame. Any thread may."""
        self._hints.append(hint)

    def take(self) -> Callable[[], bool] | None:
        pairs, delay = self._pairs, self._parameters.live.max_frame_delay
        if len(pairs) > 1 and time.monotonic() > pairs[0].arrival + delay:
            self._problems.warn("camera", "skipping frames: they come faster than they are tracked")
            while len(pairs) > 1:
                pairs.popleft()
                self._skipped += 1
        return partial(self._attempt, pairs.popleft()) if pairs else None

    def follow(self, snapshot: Snapshot, is_settled: bool) -> None:
        self._maps.show(snapshot, self._keyframe_T_base)

    def reset(self) -> None:
        self._begin(None, DenseMaps(self._parameters[DenseSettings]))

    def load(self, saved: SavedMap, dense: DenseMaps) -> None:
        self._begin(saved, dense)

    def save(self) -> SavedMap | None:
        visual = self.visual
        return visual.save() if visual and len(visual.atlas.keyframes) else self._saved

    def snapshot(self) -> Snapshot:
        return snapshot_of(self._saved) if self._saved else (self.slam or Slam()).snapshot()

    def _begin(self, saved: SavedMap | None, dense: DenseMaps) -> None:
        old, self.visual = self.visual, None
        self._saved, self._is_loaded = saved, saved is not None
        self._state = State.UNLOCALISED if saved else State.STARTING
        self._poses.restart()
        self._poses.transforms.show_upright(se3.IDENTITY)
        self._maps.restart(dense)
        if old:
            old.close()

    def _attempt(self, pair: Pair) -> bool:
        try:
            return self._track(pair)
        except InputError as error:
            self._problems.reject("camera", error)
            return False

    def _track(self, pair: Pair) -> bool:
        rig, image, partner, arrival = pair
        if rig.right is None and (doubt := registration_doubt(image, partner)):
            self._problems.warn("camera", doubt)
        frame = decode_frame(rig, image, partner, self._parameters[ImageSettings].depth_scale)
        around = self._robot.around(image.header.frame_id, frame.stamp)
        visual = self._visual_slam(rig, around.mounting)
        visual.localising = self._parameters.live.is_localising
        if self._hints:
            map_T_base, *limits = self._hints.pop()
            try:
                visual.hint(se3.compose(map_T_base, around.mounting.base_T_camera), *limits)
            except InputError as error:
                self._problems.reject("initialpose", error)

        def publish(located: Tracked) -> None:
            self._state = located.state
            self._poses.publish_frame(located, around, image.header)
            self._timings.append((arrival, time.monotonic()))

        tracked = visual.track(frame, around.aids, publish)
        self._frames += 1
        self._lost += tracked.state is State.LOST
        if (dense := self._maps.dense) and not visual.localising and dense.wants(tracked):
            self._maps.draw(tracked)
        for notice in visual.take_notices():
            self._problems.warn("map", notice)
        return tracked.is_keyframe

    def _visual_slam(self, rig: Rig, mounting: Mounting) -> VisualSlam:
        """The first frame starts it. A new map is defined by that calibration and mounting."""
        if self.visual and self._mounting:
            change = _change(self.visual.rig, self._mounting, rig, mounting)
            if not change:
                return self.visual
            if self._is_loaded:
                self._saved = self.visual.save()
                self.visual.close()
                self._poses.restart()
            elif len(self.visual.slam.graph.keyframes) > FEW_KEYFRAMES:
                self._problems.warn("camera", f"{change} after the map began: reset it")
                return self.visual
        if self._saved is None:
            self.reset()
        config, tracking = self._parameters[Config], self._parameters[TrackingConfig]
        base_T_camera, self._mounting = mounting.base_T_camera, mounting
        self.visual = VisualSlam(rig, config, tracking, True, base_T_camera, self._saved)
        self._saved = None
        base_T_keyframe = se3.compose(base_T_camera, self.visual.camera_T_rectified)
        self._keyframe_T_base = se3.inverse(base_T_keyframe)
        assert self._maps.dense is not None
        self._maps.dense.base_T_camera = base_T_camera if mounting.is_on_robot else None
        if self._is_loaded:
            self.follow(self.snapshot(), is_settled=True)
        return self.visual


def _change(old_rig: Rig, old: Mounting, rig: Rig, mounting: Mounting) -> str | None:
    if rig is not old_rig:
        return "the calibration changed"
    if (old.base_frame, old.is_on_robot) != (mounting.base_frame, mounting.is_on_robot):
        return "the camera's mounting came"
    return None
