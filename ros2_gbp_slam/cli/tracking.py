"""Feed recorded images to the node's own `VisualSlam`."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from ros2_gbp_slam.cli.settings import Settings
from ros2_gbp_slam.cli.timing import timed
from ros2_gbp_slam.dense_maps import DenseMaps
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import ImageSequence, Trajectory
from ros2_gbp_slam.frontend.tracked import State, Tracked
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.events import stamp_text
from ros2_gbp_slam.graph.saved import SavedMap
from ros2_gbp_slam.visual_slam import VisualSlam

FOLLOW_EVERY = 50  # Keyframes. Nobody reads the dense maps before the end.


class Tracking:
    """A `VisualSlam` with its dense maps, and a log. Its times leave out compiling."""

    unit, given = "frame", "Live"

    def __init__(
        self,
        sequence: ImageSequence,
        settings: Settings,
        rejected: list[str],
        saved: SavedMap | None = None,
    ) -> None:
        cv2.setNumThreads(0)  # On images this small, its pool costs more than it saves.
        self.sequence, mounting = sequence, sequence.base_T_camera
        self.visual = VisualSlam(
            sequence.rig, settings.config, settings.tracking, base_T_camera=mounting, saved=saved
        )
        self.slam, self.maps = self.visual.slam, DenseMaps(settings.dense, mounting)
        if saved and saved.dense:
            self.maps.restore(saved.dense)
        self.seconds: list[float] = []  # For each frame: decoding, tracking and dense mapping.
        self.decode_seconds = self.dense_seconds = self.finish_seconds = 0.0
        self.rejected = rejected
        self.notices: list[str] = []
        self._live: dict[int, Floats] = {}
        self._keyframes = 0

    def frames(self) -> Iterator[Tracked]:
        """Track each frame in turn, and at the end let the maps settle."""
        upcoming = partial(next, iter(self.sequence.frames), None)
        while (read := timed(upcoming))[0] is not None:
            frame, decoding = read
            try:
                aids = self.sequence.aids(frame.stamp)
                tracked, tracking = timed(partial(self.visual.track, frame, aids))
            except InputError as error:
                self.rejected.append(f"the frame at {stamp_text(frame.stamp)}: {error}")
                continue
            _, mapping = timed(partial(self._map_densely, tracked))
            if tracked.state is not State.UNLOCALISED:
                self._live[frame.stamp] = tracked.map_T_camera
            self.seconds.append(decoding + tracking + mapping)
            self.decode_seconds += decoding
            self.dense_seconds += mapping
            self.notices += self.visual.take_notices()
            yield tracked
        _, self.finish_seconds = timed(self._finish)
        self.notices += self.visual.take_notices()

    def trajectories(self) -> tuple[Trajectory, Trajectory]:
        """Each tracked frame's pose as it now stands, and as the node would have published it."""
        stamps, poses = self.visual.trajectory()
        order = np.argsort(stamps, kind="stable")
        stamps, poses = stamps[order], poses[order]
        # Before it has found itself in a loaded map, the node publishes nothing.
        live = [
            self._live.get(stamp, pose) for stamp, pose in zip(stamps.tolist(), poses, strict=True)
        ]
        return Trajectory(stamps, poses), Trajectory(stamps, np.array(live))

    def save(self) -> SavedMap | None:
        return None if self.visual.localising else self.visual.save().with_dense(self.maps.state())

    def _map_densely(self, tracked: Tracked) -> None:
        if self.visual.localising or not self.maps.wants(tracked):
            return
        try:
            self._keyframes += tracked.is_keyframe
            if tracked.is_keyframe and self._keyframes % FOLLOW_EVERY == 0:
                self.maps.follow(self.slam.snapshot())
            self.maps.add(tracked)
        except InputError as error:
            self._stop_the_grid(error)

    def _finish(self) -> None:
        self.visual.finish()
        if (parts := self.visual.statistics()["components"]) > 1:
            self.notices.append(
                f"no view joins the map's {parts} parts: how they lie to each other is a guess"
            )
        try:
            self.maps.follow(self.slam.snapshot())
        except InputError as error:
            self._stop_the_grid(error)

    def _stop_the_grid(self, error: InputError) -> None:
        """It has outgrown its limit. The trajectory and the cloud are still worth having."""
        self.notices.append(f"no occupancy grid: {error}")
        self.maps.base_T_camera = None
