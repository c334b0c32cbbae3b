"""Put recognised places to use: relocalise, close loops and merge components."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.frontend.atlas import Atlas, LocalMap
from ros2_gbp_slam.frontend.places.recognition import Places, Prior
from ros2_gbp_slam.frontend.places.verification import Match
from ros2_gbp_slam.frontend.places.view import View, describe
from ros2_gbp_slam.frontend.sensor import Sensor, Shot
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.tracker import KEYFRAME_QUOTA, Fix, Tracker
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Loop

RECENT = 10  # keyframes, to which a match is no loop, and would be the rival of a true one
MOST_SHARED = 0.5  # of its landmarks: a loop to a place that is being tracked already is no news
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
        self._least, self._closes_loops = 2 * settings.least_inliers, settings.close_loops
        self.places = Places()
        self.pending: Loop | None = None  # raised, and not yet judged by the back end

    def relocalise(self, shot: Shot, prior: Prior | None) -> Revisit | None:
        matches = self.places.recognise(self._describe(shot), locate=self._locate, prior=prior)
        return next(self._confirm(shot, matches, np.zeros(6), []), None)

    def add_keyframe(self, shot: Shot, fix: Fix) -> None:
        """Index the newest keyframe, and raise a loop if it shows a place mapped before."""
        if not len(fix.rows):
            return
        view = self._describe(shot)
        if self._closes_loops and self._atlas.links[-1] and self.pending is None:
            self.pending = self._find_loop(shot, view, fix)
            if self.pending:
                self._atlas.back_end.add(self.pending)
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

    def _find_loop(self, shot: Shot, view: View, fix: Fix) -> Loop | None:
        """Only within what tracking can have drifted: places can look alike."""
        atlas, new = self._atlas, len(self._atlas.keyframes) - 1
        stamps = atlas.keyframes.rows["stamp"]
        known = [*atlas.links[new], *range(max(new - RECENT, 0), new + 1)]
        nearby = stamps[known].tolist()
        # Most keyframes end here, and need no search for paths.
        if not self.places.recognise(view, nearby, self._locate):
            return None
        prior = Prior(fix.pose, int(atlas.keyframes.rows["component"][new]), self._slack)
        matches = self.places.recognise(view, nearby, self._locate, prior)
        for old in self._confirm(shot, matches, fix.velocity, known):
            if np.isin(old.fix.rows, fix.rows).mean() < MOST_SHARED:
                pose = se3.between(old.local.centre_pose, old.fix.pose)
                covariance = np.linalg.inv(old.fix.information) * MAP_ERROR**2
                return Loop(int(stamps[old.keyframe]), shot.stamp, pose, covariance)
        return None

    def _slack(self, stamps: Ints) -> tuple[Floats, Floats]:
        metres, links = self._atlas.paths(len(self._atlas.keyframes) - 1, self._keyframes(stamps))
        return DRIFT_ALLOWANCE + DRIFT * metres, TURN_ALLOWANCE + TURN_DRIFT * links

    def _confirm(
        self, shot: Shot, matches: list[Match], velocity: Floats, without: list[int]
    ) -> Iterator[Revisit]:
        """Those matches by appearance for which the place's own landmarks are found too."""
        atlas = self._atlas
        for match in matches:
            if match.ambiguous:
                continue
            keyframe = atlas.by_stamp[match.stamp]
            pose = se3.compose(atlas.poses([keyframe])[0], match.pose)
            local = atlas.around(keyframe, pose, without)
            fix = self._tracker.match(shot, local, pose, velocity, KEYFRAME_QUOTA)
            if fix and len(fix.rows) >= self._least and fix.success >= LEAST_SUCCESS:
                yield Revisit(keyframe, local, fix)

    def _keyframes(self, stamps: Ints | list[int]) -> Ints:
        return np.array([self._atlas.by_stamp[int(stamp)] for stamp in stamps], np.int64)

    def _locate(self, stamps: Ints) -> tuple[Floats, Ints]:
        keyframes = self._keyframes(stamps)
        return self._atlas.poses(keyframes), self._atlas.keyframes.rows["component"][keyframes]
