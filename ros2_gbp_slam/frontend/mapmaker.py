"""Choose keyframes, and make, merge and cull landmarks."""

from dataclasses import replace

import numpy as np

from ros2_gbp_slam.frontend.atlas import KEYFRAME, LANDMARK, Atlas, LocalMap, separations
from ros2_gbp_slam.frontend.corners import find_corners
from ros2_gbp_slam.frontend.search import LEAST_SIGMA, REST, cut_patches
from ros2_gbp_slam.frontend.sensor import Sensor, Shot
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.tracker import Fix
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints

CLOSEST = 0.3  # spacings between keyframes
BLIND_DEPTH = 5.0  # metres: this spaces the keyframes that see nothing
LEAST_SHARED, MOST_LINKS = 15, 12
STEEPEST = 0.02  # the share by which the depth may change with each pixel
SAME_PIXEL = 1.0  # how close two landmarks must appear to be one
SAME_DEPTH = 0.02


class Mapmaker:
    def __init__(self, sensor: Sensor, atlas: Atlas, settings: TrackingConfig) -> None:
        self._sensor, self._atlas, self._settings = sensor, atlas, settings
        self._most_inliers = 0  # since the last keyframe

    def gaps(self, pose: Floats, local: LocalMap) -> Floats:
        """How far each of the local map's keyframes is, in spacings of keyframes."""
        distances, angles = separations(pose, local.poses)
        depths = self._atlas.keyframes.rows["depth"][local.keyframes]
        spacings = self._settings.keyframe_distance * depths
        turns = angles / np.radians(self._settings.keyframe_angle)
        return np.asarray(np.hypot(distances / spacings, turns))

    def wants(self, fix: Fix, local: LocalMap) -> bool:
        """Where no keyframe is near, or sooner if the landmarks in view are running out.

        Never at a keyframe's own pose: there they run out because somebody is in the way.
        """
        self._most_inliers = max(self._most_inliers, len(fix.rows))
        scarce = len(fix.rows) < max(self._most_inliers / 2, 3 * self._settings.least_inliers)
        sighted = ~self._atlas.keyframes.rows["blind"][local.keyframes]
        return bool((self.gaps(fix.pose, local)[sighted] > (CLOSEST if scarce else 1)).all())

    def seeds(self, shot: Shot, taken: Floats) -> Floats:
        """Corners with a depth, in cells that have no landmark: u, v and `Sensor.planes`."""
        corners = find_corners(shot.pyramid, self._sensor.grid, taken)
        seeds = np.zeros((corners.shape[1], 5))
        for choice in corners:
            cells = np.flatnonzero((seeds[:, 2] == 0) & (choice[:, 0] >= 0))
            seeds[cells, :2], seeds[cells, 2:] = (
                choice[cells],
                self._sensor.planes(shot, choice[cells]),
            )
        return np.asarray(seeds[seeds[:, 2] > 0])

    def add_keyframe(self, shot: Shot, fix: Fix, seeds: Floats, local: LocalMap | None) -> Fix:
        """With no local map it starts a component. Returns the fix with the new landmarks."""
        atlas, keyframe = self._atlas, len(self._atlas.keyframes)
        if local is not None:
            fix = self._merge(self._cull(fix))
            self._link(keyframe, fix.rows, local)
        else:
            atlas.links.append([])
        fix = replace(
            fix,
            rows=np.concatenate([fix.rows, self._make_landmarks(shot, seeds, keyframe)]),
            measurements=np.concatenate([fix.measurements, seeds[:, :3]]),
            sigmas=np.concatenate([fix.sigmas, np.full(len(seeds), LEAST_SIGMA)]),
            inverse_depths=np.concatenate([fix.inverse_depths, seeds[:, 2]]),
        )
        atlas.landmarks.rows["observers"][fix.rows] += 1
        atlas.sightings.append(fix.rows)
        component = keyframe if local is None else atlas.keyframes.rows["component"][local.centre]
        row = np.zeros((), KEYFRAME)
        row["stamp"], row["component"], row["velocity"] = shot.stamp, component, fix.velocity
        row["blind"], row["alive"] = not len(fix.rows), True
        row["depth"] = 1 / np.median(fix.inverse_depths) if len(fix.rows) else BLIND_DEPTH
        atlas.by_stamp[shot.stamp] = int(atlas.keyframes.allocate(1)[0])
        atlas.keyframes.rows[keyframe] = row
        self._most_inliers = 0
        return fix

    def _make_landmarks(self, shot: Shot, seeds: Floats, anchor: int) -> Ints:
        atlas, new = self._atlas, np.zeros(len(seeds), LANDMARK)
        patches = np.empty(new["patches"].shape, np.uint8)
        cut_patches(shot.pyramid, seeds[:, :2].copy(), patches)
        new["patches"], new["axes"] = patches, _axes(self._sensor.camera, seeds)
        new["id"], new["anchor"] = atlas.next_id + np.arange(len(seeds)), anchor
        new["missed_at"], new["alive"] = -1 - REST, True
        rows = atlas.landmarks.allocate(len(seeds))
        atlas.landmarks.rows[rows] = new
        atlas.next_id += len(seeds)
        return rows

    def _link(self, keyframe: int, rows: Ints, local: LocalMap) -> None:
        which, seen = self._atlas.seen_from(local.keyframes)
        shared = np.bincount(which[np.isin(seen, rows)], minlength=len(local.keyframes))
        best = np.argsort(-shared, kind="stable")[:MOST_LINKS]
        self._atlas.links.append([])
        for other in (local.centre, *local.keyframes[best[shared[best] >= LEAST_SHARED]].tolist()):
            self._atlas.link(keyframe, other)

    def _cull(self, fix: Fix) -> Fix:
        """Drop landmarks that keep failing. Those that several keyframes saw get longer."""
        table, rows = self._atlas.landmarks.rows, np.concatenate([fix.missed, fix.rejected])
        allowance = table["hits"][rows] + 3 * table["observers"][rows] ** 2
        doomed = rows[table["misses"][rows] > allowance]
        if len(doomed):
            self._atlas.back_end.remove_landmarks(table["id"][doomed])
            self._atlas.release(doomed)
        missed, kept = fix.missed[table["alive"][fix.missed]], table["alive"][fix.rejected]
        rejected, measurements = fix.rejected[kept], fix.rejected_measurements[kept]
        return replace(fix, missed=missed, rejected=rejected, rejected_measurements=measurements)

    def _merge(self, fix: Fix) -> Fix:
        """Two landmarks found in one place are one point, mapped twice. The older stays."""
        order = np.argsort(fix.measurements[:, 0], kind="stable")
        pairs = np.concatenate([np.column_stack([order[:-gap], order[gap:]]) for gap in (1, 2, 3)])
        a, b = pairs.T
        apart = np.hypot(*(fix.measurements[a, :2] - fix.measurements[b, :2]).T)
        deeper = np.abs(fix.inverse_depths[a] / fix.inverse_depths[b] - 1)
        pairs = np.sort(pairs[(apart < SAME_PIXEL) & (deeper < SAME_DEPTH)], axis=1)
        pairs = pairs[(np.bincount(pairs.ravel())[pairs] == 1).all(axis=1)]
        if not len(pairs):
            return fix
        table, (kept, dropped) = self._atlas.landmarks.rows, fix.rows[pairs.T]
        self._atlas.back_end.merge_landmarks(table["id"][kept], table["id"][dropped])
        self._atlas.release(dropped)
        rest = np.flatnonzero(table["alive"][fix.rows])
        fields = "rows", "measurements", "sigmas", "inverse_depths"
        return replace(fix, **{name: getattr(fix, name)[rest] for name in fields})


def _axes(camera: Camera, seeds: Floats) -> Floats:
    """How the point on each seed's plane moves with a pixel across, and with a pixel down."""
    depth = 1 / seeds[:, 2]
    slopes = np.clip(seeds[:, 3:] * depth[:, None], -STEEPEST, STEEPEST)
    flat = depth[:, None, None] * (np.eye(2, 3) / [[camera.fx], [camera.fy]])
    return np.asarray(flat - slopes[:, :, None] * camera.unproject(seeds[:, :2], depth)[:, None])
