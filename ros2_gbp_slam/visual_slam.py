"""SLAM from images: the whole front end. It feeds `Slam` as any other front end would."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.aids import Aids
from ros2_gbp_slam.frontend.atlas import Atlas, LocalMap
from ros2_gbp_slam.frontend.feed import Feed
from ros2_gbp_slam.frontend.frames import Frame, Rig
from ros2_gbp_slam.frontend.history import History
from ros2_gbp_slam.frontend.mapmaker import Mapmaker
from ros2_gbp_slam.frontend.motion import Clock
from ros2_gbp_slam.frontend.rehearsal import rehearsals
from ros2_gbp_slam.frontend.revisits import Revisits
from ros2_gbp_slam.frontend.robot import Robot
from ros2_gbp_slam.frontend.saving import copy_front_end, fill_atlas, places_of
from ros2_gbp_slam.frontend.sensor import Sensor, Shot
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.tracked import State, Tracked
from ros2_gbp_slam.frontend.tracker import KEYFRAME_QUOTA, Fix, Tracker
from ros2_gbp_slam.frontend.whereabouts import HINT_METRES, HINT_RADIANS, Whereabouts
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import checked_poses
from ros2_gbp_slam.graph.events import stamp_text
from ros2_gbp_slam.graph.saved import SavedMap, Tables
from ros2_gbp_slam.mapping.saving import camera_of
from ros2_gbp_slam.slam import Slam

LIVE_HISTORY = 20_000  # frames that a live run keeps, since it may never end
START_INFORMATION = 1e6 * np.eye(6)  # a component starts where it is said to
NO_PIXELS = np.empty((0, 2))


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
        base_T_camera: Floats | None = None,
        saved: SavedMap | None = None,
    ) -> None:
        if saved and not saved.has_images:
            raise InputError("the map was not made from images, so no view can be found in it")
        self.rig, self.tracking = rig, tracking
        self.localising = False  # while it is set, the map neither grows nor moves
        self.state, self._notices = State.STARTING, list[str]()
        self._sensor = sensor = Sensor(rig, config, tracking)
        self.camera_T_rectified = turn = sensor.rectifier.camera_T_rectified
        self.slam = Slam(sensor.camera, sensor.config, background, saved and saved.without_images())
        self.atlas = atlas = Atlas(self.slam)
        self.slam.on_orphans = atlas.forget
        self._robot = Robot(atlas, tracking, base_T_camera, turn, self._notices)
        self._tracker = Tracker(sensor, atlas, tracking, rig.readout)
        self._mapmaker = Mapmaker(sensor, atlas, tracking)
        self._feed = Feed(atlas, self._tracker.calibration)
        self._revisits = Revisits(sensor, atlas, self._tracker, tracking)
        self._clock, self._motion = Clock(), self._tracker.motion
        self._history = History(atlas, LIVE_HISTORY if background else np.inf)
        self._local: LocalMap | None = None
        self._now = ""  # for notices: the frame's own stamp, where a shot's may be shifted
        if saved:
            self._load(saved.tables)
        self._whereabouts = Whereabouts(atlas)
        counted = "frames", "lost_frames", "coasted_frames", "relocalisations", "merges"
        self._counts = dict.fromkeys(counted, 0)

    def track(
        self, frame: Frame, aids: Aids = Aids(), on_pose: Callable[[Tracked], None] | None = None
    ) -> Tracked:
        """Locate a frame, and extend the map if the view is new. `InputError` changes nothing.

        `on_pose` is called once: while tracking goes on, before the work for a keyframe.
        """
        self.rig.check(frame)
        self._now = stamp_text(frame.stamp)
        shot = self._sensor.shot(frame, self._clock.advance(frame.stamp))
        self._follow_map()
        wheels = self._take_hint(shot, self._predict(shot, aids))
        fix, state = self._locate(shot) or self._relocalise(shot, wheels), State.TRACKING
        if fix is None and (fix := self._coast(wheels)):
            state = State.COASTING
        if on_pose and fix and self.state is state is State.TRACKING:
            on_pose(self._result(frame, shot, fix, False))
            on_pose = None
        if keyframe := None if self.localising else self._extend_map(shot, fix):
            fix, state = keyframe, State.TRACKING if len(keyframe.rows) else state
        if fix and len(fix.rows):
            self._whereabouts.settle()
        self._enter(state if fix else State.LOST)
        if fix:
            self._tracker.remember(shot, fix)
        reference = self._record(frame.stamp, self._local) if fix and self._local else None
        result = self._result(frame, shot, fix, keyframe is not None, reference)
        if on_pose:
            on_pose(result)
        return result

    def hint(
        self, map_T_camera: Floats, metres: float = HINT_METRES, radians: float = HINT_RADIANS
    ) -> None:
        """Say roughly where the camera is at the next frame, and by how much that can be off."""
        pose = se3.compose(checked_poses("the hint", map_T_camera), self.camera_T_rectified)
        self._whereabouts.give(pose, metres, radians)

    def save(self) -> SavedMap:
        """A quick copy, for `write_map` on any thread."""
        graph = self.slam.save()
        front_end = copy_front_end(self.atlas, self._revisits.places, self._tracker.calibration)
        return SavedMap(lambda: {**graph.tables, **front_end()})

    def finish(self) -> None:
        """Land every loop, and refine the whole map."""
        self._feed.revise_all()
        self.slam.finish()
        self._follow_map()

    def trajectory(self) -> tuple[Ints, Floats]:
        """The stamp and map_T_camera of every frame that had a pose, by the map as it now stands.

        With `background`, the older frames of a long run are thinned.
        """
        stamps, poses = self._history.trajectory()
        return stamps, self._physical(poses)

    def statistics(self) -> dict[str, int | float]:
        """Figures for a report."""
        calibration, camera = self._tracker.calibration, self._sensor.camera
        return {
            **self._counts,
            "components": len(np.unique(self.atlas.keyframes.rows["component"])),
            "readout": calibration.readout,
            "disparity_bias": 0 - calibration.bias * camera.fx * camera.baseline,
        }

    def take_notices(self) -> list[str]:
        """What users should hear of that has happened since the last call."""
        notices = self._notices + self.slam.take_notices()
        self._notices.clear()
        return notices

    def close(self) -> None:
        self.slam.close()

    def _load(self, tables: Tables) -> None:
        fill_atlas(self.atlas, tables)
        self._revisits.places = places_of(tables)
        if len(keyframes := tables["keyframes"]):
            self._clock.resume(int(keyframes["stamp"][-1]))
            self._feed.resume(keyframes["odometry"][-1].copy())
        if camera_of(tables) == self._sensor.camera:
            _, readout, self._tracker.calibration.bias = tables["tracker"][0].tolist()
            if self.rig.readout is None:
                self._tracker.calibration.readout = readout

    def _take_hint(self, shot: Shot, wheels: Floats | None) -> Floats | None:
        """A hint replaces the last pose, and the wheels' step from it."""
        if (hint := self._whereabouts.take(shot.stamp)) is None:
            return wheels
        if wheels is not None:
            self._motion.advance(se3.compose(self._motion.pose, wheels))
        self._motion.jump(self._robot.flattened(hint[0]))
        self._motion.expected, self._local, self.state = se3.IDENTITY.copy(), hint[1], State.LOST
        return None if wheels is None else self._motion.expected

    def _predict(self, shot: Shot, aids: Aids) -> Floats | None:
        """Returns the wheels' step from the frame before, if that frame had a pose."""
        if self._clock.restarted:
            self._robot.wheels.forget()
        wheels, turn_rate = self._robot.sense(shot.stamp, aids)
        if self.state not in (State.TRACKING, State.COASTING) and not self._whereabouts.is_hinted:
            wheels = None
        if self._local is None:
            self._motion.start_at(self._robot.first_pose())
        self._motion.expect(shot.stamp, wheels, None if self._clock.restarted else turn_rate)
        return wheels

    def _locate(self, shot: Shot) -> Fix | None:
        if self._local is None or (fix := self._tracker.locate(shot, self._local)) is None:
            return None
        since = self._motion.stamp
        self._motion.advance(fix.pose)
        self._robot.advance()
        self._feed.add_motion(since, self._motion.velocity)
        return fix

    def _relocalise(self, shot: Shot, wheels: Floats | None) -> Fix | None:
        prior = self._whereabouts.prior(self._motion.pose, shot.stamp)
        if not len(self.atlas.keyframes) or not (revisit := self._revisits.relocalise(shot, prior)):
            return None
        if wheels is not None and self._local:
            # A far place at the end of a blind stretch is a loop, to be judged as any other.
            is_blind = self.atlas.keyframes.rows["blind"][self._local.centre]
            is_far = revisit.keyframe not in self._local.keyframes
            if is_blind and is_far and not (self.localising or prior):
                return None
            self._motion.advance(se3.compose(self._motion.pose, wheels))
        self._notices.append(f"relocalised at {self._now}")
        self._counts["relocalisations"] += 1
        self._local = revisit.local
        self._motion.jump(revisit.fix.pose)
        self._robot.anchor(revisit.keyframe, self._offset())
        return revisit.fix

    def _coast(self, wheels: Floats | None) -> Fix | None:
        """With no landmark in sight: by the wheels, or else by the image before."""
        step = self._tracker.followed_step if wheels is None else wheels
        if self._local is None or step is None or self._clock.restarted:
            return None
        if self._whereabouts.is_hinted and not self.localising:
            return None  # A keyframe here would tie the map to the hint.
        if self.state is not State.COASTING:
            self._robot.anchor(self._local.centre, self._offset())
        self._robot.advance(step if wheels is None else None)
        self._motion.advance(se3.normalised(se3.compose(self._motion.pose, step)))
        information = self._whereabouts.doubted(self._robot.information())
        return Fix.without_landmarks(self._motion.pose, information, self._motion.velocity)

    def _extend_map(self, shot: Shot, fix: Fix | None) -> Fix | None:
        """Returns the frame's fix as a keyframe, if it has become one."""
        if fix is None or (local := self._local) is None:
            return self._start_component(shot)
        if not self._mapmaker.wants(fix, local):
            return None
        if len(fix.rows):
            velocity = self._motion.velocity
            fix = self._tracker.match(shot, local, fix.pose, velocity, KEYFRAME_QUOTA) or fix
        seeds = self._mapmaker.seeds(shot, fix.measurements[:, :2])
        if len(fix.rows) or len(seeds) >= 2 * self.tracking.least_inliers:
            return self._add_keyframe(shot, fix, seeds, local)
        if self._mapmaker.gaps(fix.pose, local).min() > 1:
            return self._add_keyframe(shot, fix, seeds[:0], local)
        return None

    def _start_component(self, shot: Shot) -> Fix | None:
        """At once in an empty map. Otherwise once the view has proved steady, yet unknown."""
        seeds = self._mapmaker.seeds(shot, NO_PIXELS)
        if len(seeds) < 2 * self.tracking.least_inliers:
            return None
        if len(self.atlas.keyframes):
            if self._tracker.stray(shot, seeds[:, :3]) < self.tracking.patience:
                return None
            self._notices.append(f"started a new component at {self._now}")
            pose = se3.compose(self._motion.pose, self._motion.expected)
            self._motion.advance(self._robot.levelled(pose))
        self._motion.jump(self._whereabouts.start(self._motion.pose, self._local))
        fix = Fix.without_landmarks(self._motion.pose, START_INFORMATION, np.zeros(6))
        first, is_found = len(self.atlas.keyframes), self._whereabouts.is_found(self._local)
        fix = self._add_keyframe(shot, fix, seeds, None)
        self.atlas.keyframes.rows["aside"][first] = not is_found
        return fix

    def _add_keyframe(self, shot: Shot, fix: Fix, seeds: Floats, local: LocalMap | None) -> Fix:
        keyframe, is_seen = len(self.atlas.keyframes), len(fix.rows) > 0
        fix = self._mapmaker.add_keyframe(shot, fix, seeds, local)
        self._feed.add_keyframe(fix, local)
        self._robot.add_factors(keyframe, is_seen)
        self._revisits.add_keyframe(shot, fix)
        self._step()
        self._local = self.atlas.around(keyframe)
        self._motion.pose = self._local.centre_pose
        return fix

    def _step(self) -> None:
        """One round of the back end, and its verdict on a loop."""
        self.slam.step()
        loop = self._revisits.pending
        if (
            loop
            and (verdict := self.slam.verdict(loop)) is not None
            and self._revisits.settle(verdict)
        ):
            self._notices.append(f"merged two components at {self._now}")
            self._counts["merges"] += 1

    def _follow_map(self) -> None:
        """Take up the back end's corrections."""
        if (local := self._local) is None:
            return
        if self._revisits.pending and not self.localising:
            self._step()
        has_moved = (self.atlas.poses([local.centre])[0] != local.centre_pose).any()
        if has_moved or local.map_size != len(self.atlas.landmarks):
            offset, self._local = self._offset(), self.atlas.around(local.centre)
            self._motion.pose = se3.normalised(se3.compose(self._local.centre_pose, offset))

    def _enter(self, state: State) -> None:
        if self._local is None:
            state = State.STARTING
        elif state is State.LOST and self.state is not State.LOST:
            self._notices.append(f"tracking lost at {self._now}")
        elif state is not State.LOST and self.state is State.LOST:
            self._notices.append(f"tracking resumed at {self._now}")
        self.state = state
        self._counts["frames"] += 1
        self._counts["lost_frames"] += state in (State.STARTING, State.LOST)
        self._counts["coasted_frames"] += state is State.COASTING

    def _record(self, stamp: int, local: LocalMap) -> tuple[int, Floats]:
        """Keep the pose relative to the nearest keyframe. Returns its stamp, and that pose."""
        nearest = int(local.keyframes[self._mapmaker.gaps(self._motion.pose, local).argmin()])
        if nearest != local.centre:
            self._local = self.atlas.around(nearest)
        self._history.add(stamp, nearest, offset := self._offset())
        return int(self.atlas.keyframes.rows["stamp"][nearest]), offset

    def _offset(self) -> Floats:
        """From the local map's centre to the camera."""
        assert self._local
        return np.asarray(se3.between(self._local.centre_pose, self._motion.pose))

    def _physical(self, poses: Floats) -> Floats:
        poses = self._robot.flattened(poses)
        return np.asarray(se3.compose(poses, se3.inverse(self.camera_T_rectified)))

    def _result(
        self,
        frame: Frame,
        shot: Shot,
        fix: Fix | None,
        is_keyframe: bool,
        reference: tuple[int, Floats] | None = None,
    ) -> Tracked:
        seen = fix or Fix.without_landmarks(self._motion.pose, START_INFORMATION, np.zeros(6))
        return Tracked(
            frame.stamp,
            self.state if self._whereabouts.is_found(self._local) else State.UNLOCALISED,
            self._physical(self._motion.pose),
            self._physical(self._motion.odometry),
            self._sensor.physical_covariance(fix.information) if fix else None,
            shot.stamp if is_keyframe else None,
            shot.pyramid.image(),
            self.atlas.landmarks.rows["id"][seen.rows],
            seen.measurements[:, :2],
            seen.rejected_measurements[:, :2],
            partial(self._sensor.images, frame, shot),
            *(reference or (None, se3.IDENTITY)),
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
