"""SLAM from images: the whole front end. It feeds `Slam` as any other front end would."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.frontend.atlas import Atlas, LocalMap
from ros2_gbp_slam.frontend.frames import Frame, Rig
from ros2_gbp_slam.frontend.history import History
from ros2_gbp_slam.frontend.mapmaker import Mapmaker
from ros2_gbp_slam.frontend.motion import Clock
from ros2_gbp_slam.frontend.rehearsal import rehearsals
from ros2_gbp_slam.frontend.revisits import Revisits
from ros2_gbp_slam.frontend.sensor import Sensor, Shot
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.tracked import State, Tracked
from ros2_gbp_slam.frontend.tracker import KEYFRAME_QUOTA, Fix, Tracker
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import stamp_text
from ros2_gbp_slam.slam import Slam


class VisualSlam:
    """One thread owns it. Without `background`, the same frames give the same map every time.

    `slam` holds poses of the rectified camera; all others are the physical camera's.
    """

    def __init__(
        self,
        rig: Rig,
        config: Config = Config(),
        tracking: TrackingConfig = TrackingConfig(),
        background: bool = False,
    ) -> None:
        self.rig, self.tracking = rig, tracking
        self._sensor = Sensor(rig, config, tracking)
        self.camera_T_rectified = self._sensor.rectifier.camera_T_rectified
        self.slam = Slam(self._sensor.camera, self._sensor.config, background)
        self.atlas = Atlas(self.slam)
        self._tracker = Tracker(self._sensor, self.atlas, tracking, rig.readout)
        self._mapmaker = Mapmaker(self._sensor, self.atlas, self._tracker, tracking)
        self._revisits = Revisits(self._sensor, self.atlas, self._tracker, tracking)
        self._clock, self._history = Clock(), History(self.atlas)
        self._motion = self._tracker.motion
        self._motion.start_at(self.camera_T_rectified)
        self._local: LocalMap | None = None
        self.state, self._notices = State.STARTING, list[str]()
        self._counts = dict.fromkeys(["frames", "lost_frames", "relocalisations", "merges"], 0)

    def track(self, frame: Frame) -> Tracked:
        """Locate a frame, and extend the map if the view is new. `InputError` changes nothing."""
        self.rig.check(frame)
        shot = self._sensor.shot(frame, self._clock.advance(frame.stamp))
        self._counts["frames"] += 1
        self._follow_map()
        fix = self._locate(shot) or self._relocalise(shot)
        if fix is None or self._local is None:
            fix = self._start_component(shot)
            is_keyframe = fix is not None
        elif is_keyframe := self._mapmaker.wants(fix, self._local):
            fix = self._add_keyframe(shot, fix, self._local)
        if fix is None:
            self._lose(frame)
        else:
            self.state = State.TRACKING
            self._tracker.remember(shot, fix, is_keyframe)
            self._follow_map(len(self.atlas.keyframes) - 1 if is_keyframe else None)
            self._record(frame)
        return self._result(frame, shot, fix, is_keyframe)

    def finish(self) -> None:
        """Land every loop, and refine the whole map."""
        self.slam.finish()
        self._follow_map()

    def trajectory(self) -> tuple[Ints, Floats]:
        """The stamp and map_T_camera of every tracked frame, by the map as it now stands."""
        stamps, poses = self._history.trajectory()
        return stamps, self._physical(poses)

    def statistics(self) -> dict[str, int | float]:
        """Figures for a report."""
        components = len(np.unique(self.atlas.keyframes.rows["component"]))
        return {**self._counts, "components": components, "readout": self._tracker.shutter.readout}

    def take_notices(self) -> list[str]:
        """What users should hear of that has happened since the last call."""
        notices, self._notices = self._notices, []
        return notices + self.slam.take_notices()

    def close(self) -> None:
        self.slam.close()

    def _locate(self, shot: Shot) -> Fix | None:
        if self._local is None or (fix := self._tracker.locate(shot, self._local)) is None:
            return None
        if self.state is State.LOST:
            self._notices.append(f"tracking resumed at {stamp_text(shot.stamp)}")
        self._motion.advance(fix.pose, shot.stamp)
        return fix

    def _relocalise(self, shot: Shot) -> Fix | None:
        if self._local is None or (revisit := self._revisits.relocalise(shot)) is None:
            return None
        self._notices.append(f"relocalised at {stamp_text(shot.stamp)}")
        self._counts["relocalisations"] += 1
        self._local = revisit.local
        self._motion.jump(revisit.fix.pose, shot.stamp)
        return revisit.fix

    def _start_component(self, shot: Shot) -> Fix | None:
        """At once in an empty map. Otherwise once the view has proved steady, yet unknown."""
        seeds = self._mapmaker.seeds(shot, np.empty((0, 2)))
        if len(seeds) < 2 * self.tracking.least_inliers:
            return None
        if self._local is not None:
            if self._tracker.stray(shot, seeds[:, :3]) < self.tracking.patience:
                return None
            self._notices.append(f"started a new component at {stamp_text(shot.stamp)}")
        fix = self._mapmaker.add_keyframe(shot, self._tracker.restart(shot), seeds, None)
        self._revisits.add_keyframe(shot, fix)
        self._local = self.atlas.around(len(self.atlas.keyframes) - 1)
        self.slam.step()
        return fix

    def _add_keyframe(self, shot: Shot, fix: Fix, local: LocalMap) -> Fix:
        fix = (
            self._tracker.match(shot, local, fix.pose, self._motion.velocity, KEYFRAME_QUOTA) or fix
        )
        seeds = self._mapmaker.seeds(shot, fix.measurements[:, :2])
        fix = self._mapmaker.add_keyframe(shot, fix, seeds, local)
        self._revisits.add_keyframe(shot, fix)
        self.slam.step()
        return fix

    def _follow_map(self, new_keyframe: int | None = None) -> None:
        """Take up the back end's corrections, and its verdict on a loop."""
        if (local := self._local) is None:
            return
        if self._revisits.pending and new_keyframe is None:
            self.slam.step()
        if (loop := self._revisits.pending) is not None:
            ends, snapshot = (loop.from_stamp, loop.to_stamp), self.slam.snapshot()
            if ends in snapshot.loops + snapshot.rejected_loops and self._revisits.settle(
                ends in snapshot.loops
            ):
                self._notices.append(f"merged two components at {stamp_text(loop.to_stamp)}")
                self._counts["merges"] += 1
        if new_keyframe is not None:
            self._local = self.atlas.around(new_keyframe)
            self._motion.pose = self._local.centre_pose
        elif (self.atlas.poses([local.centre])[0] != local.centre_pose).any():
            self._local = self.atlas.around(local.centre)
            offset = se3.between(local.centre_pose, self._motion.pose)
            self._motion.pose = se3.normalised(se3.compose(self._local.centre_pose, offset))

    def _record(self, frame: Frame) -> None:
        assert self._local is not None
        nearest, _ = self._mapmaker.nearest_keyframe(self._motion.pose, self._local)
        if nearest != self._local.centre:
            self._local = self.atlas.around(nearest)
        self._history.add(
            frame.stamp, nearest, se3.between(self._local.centre_pose, self._motion.pose)
        )

    def _lose(self, frame: Frame) -> None:
        self._counts["lost_frames"] += 1
        if self.state is State.TRACKING:
            self.state = State.LOST
            self._notices.append(f"tracking lost at {stamp_text(frame.stamp)}")

    def _physical(self, poses: Floats) -> Floats:
        return np.asarray(se3.compose(poses, se3.inverse(self.camera_T_rectified)))

    def _result(self, frame: Frame, shot: Shot, fix: Fix | None, is_keyframe: bool) -> Tracked:
        seen = fix or Fix.without_landmarks(self._motion.pose)
        reference, offset = self._history.latest() if fix else (None, se3.IDENTITY)
        return Tracked(
            frame.stamp,
            self.state,
            self._physical(self._motion.pose),
            self._physical(self._motion.odometry),
            self._sensor.physical_covariance(fix.information) if fix else None,
            shot.stamp if is_keyframe else None,
            shot.pyramid.image(),
            self.atlas.landmarks.rows["id"][seen.rows],
            seen.measurements[:, :2],
            seen.rejected_pixels,
            partial(self._sensor.images, frame, shot),
            reference,
            offset,
        )


def compile_front_end(progress: Callable[[str], None] | None = None) -> None:
    """Compile or load the kernels that images need. `progress` gets the name of each part."""
    for name, rig, frames in rehearsals():
        if progress:
            progress(name)
        slam = VisualSlam(rig)
        for frame in frames:
            slam.track(frame)
        slam.close()
