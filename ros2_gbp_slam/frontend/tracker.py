"""Locate a frame: roughly from the frame before, then exactly against the map."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.frontend.atlas import Atlas, LocalMap
from ros2_gbp_slam.frontend.motion import Motion
from ros2_gbp_slam.frontend.pose import GATE, Matches, solve_pose
from ros2_gbp_slam.frontend.pyramid import Pyramid
from ros2_gbp_slam.frontend.search import MISSED, find_landmarks, follow, project
from ros2_gbp_slam.frontend.self_calibration import SelfCalibration
from ros2_gbp_slam.frontend.sensor import Sensor, Shot
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints

FOLLOWED = 80  # points from frame to frame
ROUGH_SIGMA = 1.0  # pixels
SURE = 0.5  # the share of followed points in agreement that needs no second try
QUOTA, KEYFRAME_QUOTA = 1, 3  # landmarks found in each cell
PROVEN = 30  # frames of agreement after which a landmark has its full vote


@dataclass(frozen=True, eq=False)
class Fix:
    """A frame's pose, and the landmarks that agree with it."""

    pose: Floats
    information: Floats
    velocity: Floats
    rows: Ints
    measurements: Floats  # (n, 3) as in the image: u, v, and the inverse depth or 0
    sigmas: Floats
    inverse_depths: Floats  # by the map
    missed: Ints  # rows that were sought and not found
    rejected: Ints  # rows that were found in the wrong place
    rejected_measurements: Floats

    @classmethod
    def without_landmarks(cls, pose: Floats, information: Floats, velocity: Floats) -> "Fix":
        rows, numbers = np.empty(0, np.int64), np.empty(0)
        inliers = rows, np.empty((0, 3)), numbers, numbers
        return cls(pose, information, velocity, *inliers, rows, rows, np.empty((0, 3)))

    @property
    def success(self) -> float:
        """The share of the landmarks sought that agree."""
        return len(self.rows) / max(len(self.rows) + len(self.missed) + len(self.rejected), 1)


@dataclass(frozen=True, eq=False)
class _Previous:
    """Points of the last tracked frame, in its own frame: no change to the map touches them."""

    pyramid: Pyramid
    pixels: Floats
    points: Floats
    axes: Floats
    votes: Floats


class _Followed(NamedTuple):
    step: Floats
    pixels: Floats  # of the points that agree with it
    indices: Ints


_NOT_FOLLOWED = _Followed(se3.IDENTITY.copy(), np.empty((0, 2)), np.empty(0, np.int64))


class Tracker:
    def __init__(
        self, sensor: Sensor, atlas: Atlas, settings: TrackingConfig, readout: float | None
    ) -> None:
        self._sensor, self._atlas, self._least = sensor, atlas, settings.least_inliers
        self._intrinsics = np.array(sensor.camera.intrinsics, np.float64)
        self.motion, self.calibration = Motion(), SelfCalibration(sensor, readout)
        self._previous: _Previous | None = None
        self._stray: _Previous | None = None
        self._followed = _NOT_FOLLOWED
        self._frames = self._steady_frames = 0

    def locate(self, shot: Shot, local: LocalMap) -> Fix | None:
        self._followed = self._follow(shot)
        is_found = len(self._followed.indices) >= self._least / 2
        step = self._followed.step if is_found else self.motion.expected
        pose = se3.compose(self.motion.pose, step)
        return self.match(shot, local, pose, self.motion.velocity_of(step))

    @property
    def followed_step(self) -> Floats | None:
        """From the frame before, if `locate` was sure of that much."""
        return self._followed.step if len(self._followed.indices) >= self._least else None

    def match(
        self, shot: Shot, local: LocalMap, pose: Floats, velocity: Floats, quota: int = QUOTA
    ) -> Fix | None:
        """Improve a pose that is good to a few pixels. This changes nothing."""
        expected, warps = project(local.points, local.axes, self._intrinsics, pose)
        expected = self.calibration.unroll(expected, -velocity)
        table, frame = self._atlas.landmarks.rows, self._frames
        results = find_landmarks(
            shot.pyramid, table, local.rows, expected, warps, self._sensor.grid, quota, frame
        )
        found = np.flatnonzero(results[:, 2] > 0)
        if len(found) < self._least:
            return None
        rows, seen, sigmas = local.rows[found], results[found], results[found, 2]
        inverse_depths = expected[found, 2]
        seen[:, 2] = self._sensor.planes(shot, seen[:, :2], inverse_depths)[:, 0]
        still = self.calibration.correct(seen, velocity)
        matches = Matches(local.points[found], still, sigmas, self._votes(rows))
        pose, information, errors = self._solve(matches, pose)
        good, missed = errors < GATE, local.rows[results[:, 2] == MISSED]
        if good.sum() < self._least:
            return None
        inliers = rows[good], seen[good], sigmas[good], inverse_depths[good]
        return Fix(pose, information, velocity, *inliers, missed, rows[~good], seen[~good])

    def remember(self, shot: Shot, fix: Fix) -> None:
        """Keep each landmark's score, and what the next frame will start from."""
        table = self._atlas.landmarks.rows
        table["hits"][fix.rows] += 1
        for rows, penalty in ((fix.missed, 1), (fix.rejected, 2)):
            table["misses"][rows] += penalty
            table["missed_at"][rows] = self._frames
        self._frames += 1
        self._stray, self._steady_frames = None, 0
        if len(fix.rows):
            seen = np.column_stack([fix.measurements[:, :2], fix.inverse_depths])
            self._previous = self._to_follow(shot, seen, fix.velocity, self._votes(fix.rows))
        elif self._previous and self.followed_step is not None:
            step, pixels, indices = self._followed
            depths = se3.transform_points(se3.inverse(step), self._previous.points[indices])[:, 2]
            seen, votes = np.column_stack([pixels, 1 / depths]), self._previous.votes[indices]
            self._previous = self._to_follow(shot, seen, fix.velocity, votes)
        else:
            self._previous = None

    def stray(self, shot: Shot, seen: Floats) -> int:
        """Follow frames that are not in the map. Returns how many have followed in a row."""
        agreeing = len(self._follow_from(self._stray, shot, _NOT_FOLLOWED.step).indices)
        self._steady_frames = self._steady_frames + 1 if agreeing >= self._least else 0
        self._stray = self._to_follow(shot, seen, np.zeros(6), np.ones(len(seen)))
        return self._steady_frames

    def _to_follow(self, shot: Shot, seen: Floats, velocity: Floats, votes: Floats) -> _Previous:
        chosen = np.linspace(0, len(seen) - 1, min(len(seen), FOLLOWED)).astype(np.int64)
        still = self.calibration.unroll(seen[chosen], velocity)
        points = self._sensor.camera.unproject(still[:, :2], 1 / still[:, 2])
        axes = points[:, 2, None, None] * (np.eye(2, 3) / self._intrinsics[:2, None])
        return _Previous(shot.pyramid, seen[chosen, :2].copy(), points, axes, votes[chosen])

    def _follow(self, shot: Shot) -> _Followed:
        """From the last frame with a pose: as the motion so far suggests, or else from rest."""
        best = self._follow_from(self._previous, shot, self.motion.expected)
        for guess in (best.step, _NOT_FOLLOWED.step):
            if self._previous and len(best.indices) < SURE * len(self._previous.points):
                other = self._follow_from(self._previous, shot, guess)
                best = other if len(other.indices) > len(best.indices) else best
        return best

    def _follow_from(self, before: _Previous | None, shot: Shot, guess: Floats) -> _Followed:
        if before is None:
            return _NOT_FOLLOWED
        velocity = self.motion.velocity_of(guess)
        expected, warps = project(before.points, before.axes, self._intrinsics, guess)
        expected = self.calibration.unroll(expected, -velocity)
        seen = follow(before.pyramid, shot.pyramid, before.pixels, expected, warps)
        found = np.flatnonzero(seen[:, 2] == 0)
        if len(found) < self._least / 2:
            return _NOT_FOLLOWED
        still = self.calibration.unroll(seen[found], velocity)
        sigmas = np.full(len(found), ROUGH_SIGMA)
        step, _, errors = self._solve(
            Matches(before.points[found], still, sigmas, before.votes[found]), guess
        )
        agreeing = found[errors < GATE]
        return _Followed(step, seen[agreeing, :2], agreeing)

    def _solve(self, matches: Matches, guess: Floats) -> tuple[Floats, Floats, Floats]:
        return solve_pose(matches, self._intrinsics, self._sensor.depth_gain, guess)

    def _votes(self, rows: Ints) -> Floats:
        """A landmark that has long kept still is believed before a newcomer."""
        hits = self._atlas.landmarks.rows["hits"][rows]
        return np.asarray(np.minimum(0.1 + hits / PROVEN, 1.0))
