"""Put recognised places to use: relocalise, close loops and merge components."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.frontend.atlas import Atlas, LocalMap, separations
from ros2_gbp_slam.frontend.places.recognition import Places
from ros2_gbp_slam.frontend.places.view import View, describe
from ros2_gbp_slam.frontend.sensor import Sensor, Shot
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.tracker import KEYFRAME_QUOTA, Fix, Tracker
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Loop

MOST_TRIED = 2
LEAST_SUCCESS = 0.3  # of the landmarks that should be in view
DRIFT = 0.1  # the most that tracking can have drifted, as a share of the path
DRIFT_ALLOWANCE = 0.3  # metres
TURN_DRIFT, TURN_ALLOWANCE = 0.02, 0.2  # radians for each link of the path, and in all
MAP_ERROR = 3.0  # a fix takes the landmarks as exact: its sigmas are this much too small


class Revisit(NamedTuple):
    keyframe: int
    local: LocalMap
    fix: Fix


class Revisits:
    def __init__(
        self, sensor: Sensor, atlas: Atlas, tracker: Tracker, settings: TrackingConfig
    ) -> None:
        self._sensor, self._atlas, self._tracker = sensor, atlas, tracker
        self._least, self._enabled = 2 * settings.least_inliers, settings.close_loops
        self.places = Places()
        self.pending: Loop | None = None  # raised, and not yet judged by the back end

    def relocalise(self, shot: Shot) -> Revisit | None:
        if not len(self.places):
            return None
        return next(self._recognise(shot, self._describe(shot), []), None)

    def add_keyframe(self, shot: Shot, fix: Fix) -> None:
        """Index the newest keyframe, and raise a loop if it shows a place mapped before."""
        if not (self._enabled and len(fix.rows)):
            return
        atlas, view, new = self._atlas, self._describe(shot), len(self._atlas.keyframes) - 1
        if self.pending is None and atlas.links[new]:
            for old in self._recognise(shot, view, [new, *atlas.links[new]]):
                if self._is_loop(old, new, fix):
                    pose = se3.between(old.local.centre_pose, old.fix.pose)
                    covariance = np.linalg.inv(old.fix.information) * MAP_ERROR**2
                    stamp = int(atlas.keyframes.rows["stamp"][old.keyframe])
                    self.pending = Loop(stamp, shot.stamp, pose, covariance)
                    atlas.back_end.add(self.pending)
                    break
        self.places.add(shot.stamp, view)

    def settle(self, accepted: bool) -> bool:
        """Join the ends of an accepted loop. Returns whether that merged two components."""
        loop, self.pending = self.pending, None
        if loop is None or not accepted:
            return False
        old, new = self._keyframes([loop.from_stamp, loop.to_stamp]).tolist()
        self._atlas.link(old, new)
        components = self._atlas.keyframes.rows["component"]
        kept, dropped = sorted(components[[old, new]].tolist())
        if kept != dropped:
            components[components == dropped] = kept
        return bool(kept != dropped)

    def _describe(self, shot: Shot) -> View:
        return describe(shot.pyramid, self._sensor.camera, shot.depth, shot.depth_scale, shot.right)

    def _recognise(self, shot: Shot, view: View, known: list[int]) -> Iterator[Revisit]:
        """Matches by appearance, confirmed by finding that place's own landmarks."""
        atlas = self._atlas
        excluded = atlas.keyframes.rows["stamp"][known].tolist()
        matches = self.places.recognise(view, exclude=excluded, locate=self._locate)
        for match in [each for each in matches if not each.ambiguous][:MOST_TRIED]:
            keyframe = int(self._keyframes([match.stamp])[0])
            pose = se3.compose(atlas.poses([keyframe])[0], match.pose)
            local = atlas.around(keyframe, pose, without=known)
            velocity = self._tracker.motion.velocity * bool(known)
            fix = self._tracker.match(shot, local, pose, velocity, KEYFRAME_QUOTA)
            if fix and len(fix.rows) >= self._least and fix.success >= LEAST_SUCCESS:
                yield Revisit(keyframe, local, fix)

    def _is_loop(self, old: Revisit, new: int, fix: Fix) -> bool:
        """Whether it is news, and within what tracking can have drifted: places can look alike."""
        then, now = self._atlas.keyframes.rows[[old.keyframe, new]]
        if then["component"] != now["component"]:
            return True
        if np.isin(old.fix.rows, fix.rows).mean() > 0.5:
            return False
        distance, angle = separations(fix.pose, old.fix.pose)
        route = self._atlas.poses(self._atlas.route(new, old.keyframe))[:, :3]
        length = np.linalg.norm(np.diff(route, axis=0), axis=1).sum()
        return bool(
            distance < DRIFT_ALLOWANCE + DRIFT * length
            and angle < TURN_ALLOWANCE + TURN_DRIFT * len(route)
        )

    def _keyframes(self, stamps: Ints | list[int]) -> Ints:
        return np.array([self._atlas.by_stamp[int(stamp)] for stamp in stamps], np.int64)

    def _locate(self, stamps: Ints) -> tuple[Floats, Ints]:
        keyframes = self._keyframes(stamps)
        return self._atlas.poses(keyframes), self._atlas.keyframes.rows["component"][keyframes]
