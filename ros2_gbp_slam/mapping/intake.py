"""From a front end's events to variables and factors."""

from collections.abc import Callable

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import checked_numbers
from ros2_gbp_slam.graph.events import Keyframe, Observations, stamp_text
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD, Sensor, calibration
from ros2_gbp_slam.graph.links import observations_of
from ros2_gbp_slam.mapping.id_index import UNKNOWN, IdIndex

MOST_KEYFRAMES = 1_000_000
MOST_OBSERVATIONS = 30_000_000
CONTINUITY = 0.1  # radians by which a loaded map's landmarks may be off when they are seen again
LEAST_DISPARITY = 0.5  # pixels: a landmark at infinity starts at a finite depth


class Intake:
    """Knows the graph's variables by stamp and id. What it refuses leaves the graph unchanged."""

    def __init__(self, graph: FactorGraph, config: Config) -> None:
        self._graph, self._config = graph, config
        self._keyframes: dict[int, int] = {}  # by stamp, in order
        self._landmarks = IdIndex()
        self._odometry: dict[int, Floats] = {}
        self._typical_depth = config.initial_depth
        self._loaded_stamp: int | None = None  # the latest in a map that was loaded
        self._unproven = 0  # its landmarks, until the front end has shown that it knows them

    @property
    def is_as_loaded(self) -> bool:
        return self.latest_stamp == self._loaded_stamp

    def resume(self, odometry: Floats) -> None:
        """Take up a graph that was filled from a saved map."""
        stamps, ids = self._graph.keyframes.rows["stamp"].tolist(), self._graph.landmarks.rows["id"]
        self._keyframes = dict(zip(stamps, range(len(stamps)), strict=True))
        self._landmarks.assign(ids, np.arange(len(ids)))
        self._odometry = dict(zip(stamps, odometry, strict=True))
        self._loaded_stamp, self._unproven = self.latest_stamp, len(ids)

    def odometries(self) -> dict[int, Floats]:
        return self._odometry.copy()

    @property
    def latest_stamp(self) -> int:
        """-1 before the first keyframe."""
        return next(reversed(self._keyframes), -1)

    def odometry(self, stamp: int) -> Floats:
        return self._odometry[stamp]

    def keyframe(self, stamp: int) -> int:
        """Its index in the graph."""
        if stamp not in self._keyframes:
            raise InputError(f"unknown keyframe {stamp_text(stamp)}")
        return self._keyframes[stamp]

    def poses(self, stamps: Ints) -> Floats:
        return self._graph.keyframes.rows["pose"][[*map(self.keyframe, stamps.tolist())]]

    def pair(self, first: int | None, second: int) -> tuple[int, int]:
        """The ends of an edge. It starts at the world if `first` is None."""
        return WORLD if first is None else self.keyframe(first), self.keyframe(second)

    def landmarks(self, ids: Ints) -> Ints:
        """Their indices in the graph."""
        checked_numbers("the list of landmarks", ids, (None,))
        indices = self._landmarks.find(ids)
        if (indices < 0).any():
            raise InputError(f"unknown landmark {ids[indices < 0][0]}")
        return indices

    def add_keyframe(self, event: Keyframe) -> int:
        """It starts at the front end's step from the keyframe before."""
        graph, before = self._graph, self.latest_stamp
        if event.stamp <= before:
            fault = "is repeated" if event.stamp in self._keyframes else "is older than the latest"
            raise InputError(f"keyframe {stamp_text(event.stamp)} {fault}")
        if len(self._keyframes) >= MOST_KEYFRAMES:
            raise InputError(f"the map is at its limit of {MOST_KEYFRAMES} keyframes")
        pose = event.pose
        if self._keyframes:
            previous = self._keyframes[before]
            step = se3.between(self._odometry[before], event.pose)
            pose = se3.normalised(se3.compose(graph.keyframes.rows["pose"][previous], step))
        index = int(graph.add_keyframes([event.stamp], [pose], np.zeros((1, 6)))[0])
        if self._keyframes and event.step_covariance is not None and not self.is_as_loaded:
            graph.add_edges([[previous, index]], [step], np.linalg.inv(event.step_covariance))
        self._keyframes[event.stamp], self._odometry[event.stamp] = index, event.pose
        return index

    def add_observations(self, event: Observations, camera: Camera) -> tuple[Ints, Ints]:
        """Returns the indices of the landmarks that were known, and of those that were new."""
        graph, keyframe = self._graph, self.keyframe(event.stamp)
        landmarks = self._landmarks.find(event.ids)
        depth_gain = self._config.pixel_sigma / self._config.depth_sigma
        sensors, third, depth = _third_numbers(event, camera, depth_gain)
        self._check_fit(event, keyframe, landmarks)
        if self._unproven:
            self._check_continuity(event, camera, keyframe, landmarks)
        row = graph.keyframes.rows[keyframe]
        row["calibration"] = calibration(camera, depth_gain)
        known, new = landmarks[landmarks >= 0], np.flatnonzero(landmarks < 0)
        if len(new):
            points = self._starting_points(event, camera, depth, row["pose"], known)
            ids, first, inverse = np.unique(event.ids[new], return_index=True, return_inverse=True)
            created = graph.add_landmarks(
                ids, se3.transform_points(row["pose"], points[new[first]])
            )
            self._landmarks.assign(ids, created)
            landmarks[new] = created[inverse]
        count = len(landmarks)
        sigma = np.full(count, self._config.pixel_sigma) if event.sigma is None else event.sigma
        measurements = np.column_stack([event.pixels, third])
        graph.add_observations(
            np.full(count, keyframe), landmarks, measurements, sensors, 1 / sigma
        )
        return known, landmarks[new]

    def remove(self, keyframes: Ints, observations: Ints) -> tuple[Ints, Ints]:
        """Landmarks that are left unobserved go too. Returns their indices and ids."""
        graph = self._graph
        lost = np.concatenate([observations, graph.observations_from(keyframes)])
        seen = np.unique(graph.observations.rows["landmark"][lost])
        for stamp in graph.keyframes.rows["stamp"][keyframes].tolist():
            del self._keyframes[stamp], self._odometry[stamp]
        graph.remove_keyframes(keyframes)
        graph.remove_observations(observations)
        rows = graph.landmarks.rows[seen]
        ids = rows["id"][rows["first_observation"] < 0].astype(np.int64)
        return self.remove_landmarks(ids), ids

    def remove_landmarks(self, ids: Ints) -> Ints:
        """Returns their indices."""
        indices = self.landmarks(ids)
        self._graph.remove_landmarks(indices)
        self._landmarks.assign(ids, np.full(len(ids), UNKNOWN))
        return indices

    def merge_landmarks(self, kept: Ints, dropped: Ints) -> Ints:
        """Returns the indices of the dropped. A keyframe that saw both keeps one observation."""
        if len(kept) != len(dropped):
            raise InputError(f"{len(kept)} landmarks to keep, but {len(dropped)} to drop")
        if len(np.unique(dropped)) < len(dropped) or np.isin(dropped, kept).any():
            raise InputError("a landmark can be dropped only once, and cannot also be kept")
        graph, heirs, ending = self._graph, self.landmarks(kept), self.landmarks(dropped)
        tracks = np.concatenate([np.unique(heirs), ending])
        following = graph.observations.rows["next_of_landmark"]
        seen = graph.observations.rows[observations_of(graph.landmarks.rows, tracks, following)]
        heir_of = dict(zip(ending.tolist(), heirs.tolist(), strict=True))
        owners = np.array([heir_of.get(each, each) for each in seen["landmark"].tolist()], np.int64)
        first = np.unique(owners << 32 | seen["keyframe"], return_index=True)[1]
        passed = first[owners[first] != seen["landmark"][first]]
        passed = passed[np.argsort(seen["keyframe"][passed], kind="stable")]
        seen = seen[passed]
        graph.add_observations(
            seen["keyframe"], owners[passed], seen["measurement"], seen["sensor"], seen["weight"]
        )
        return self.remove_landmarks(dropped)

    def revise_observations(self, stamp: int, revise: Callable[[Floats], Floats]) -> None:
        """Those with a right-image column stay as they are."""
        graph, gain = self._graph, self._config.pixel_sigma / self._config.depth_sigma
        rows = graph.observations_from([self.keyframe(stamp)])
        rows = rows[graph.observations.rows["sensor"][rows] != Sensor.STEREO]
        old, units = graph.observations.rows[rows], np.array([1, 1, gain])
        revised = checked_numbers("a revision", revise(old["measurement"] / units), (len(old), 3))
        graph.add_observations(
            old["keyframe"], old["landmark"], revised * units, old["sensor"], old["weight"]
        )
        graph.remove_observations(rows)

    def _check_fit(self, event: Observations, keyframe: int, landmarks: Ints) -> None:
        graph = self._graph
        if len(graph.observations) + len(landmarks) > MOST_OBSERVATIONS:
            raise InputError(f"the map is at its limit of {MOST_OBSERVATIONS} observations")
        earlier = graph.observations.rows["landmark"][graph.observations_from([keyframe])]
        if len(earlier) and (again := np.isin(landmarks, earlier)).any():
            seen = f"landmark {event.ids[again][0]}"
            raise InputError(f"keyframe {stamp_text(event.stamp)} has already observed {seen}")

    def _check_continuity(
        self, event: Observations, camera: Camera, keyframe: int, landmarks: Ints
    ) -> None:
        """A front end that has restarted gives old ids to new points, which would wreck the map."""
        if not (old := (landmarks >= 0) & (landmarks < self._unproven)).any():
            return
        camera_T_map = se3.inverse(self._graph.keyframes.rows["pose"][keyframe])
        points = self._graph.landmarks.rows["position"][landmarks[old]]
        points = se3.transform_points(camera_T_map, points)
        rays = camera.unproject(event.pixels[old], np.ones(old.sum()))
        lengths = np.linalg.norm(points, axis=1) * np.linalg.norm(rays, axis=1)
        if np.mean((points * rays).sum(axis=1) > np.cos(CONTINUITY) * lengths) < 0.5:
            raise InputError(
                f"keyframe {stamp_text(event.stamp)} does not continue the loaded map: its "
                "landmarks are elsewhere. Has the front end restarted its ids or its odometry?"
            )
        self._unproven = 0

    def _starting_points(
        self, event: Observations, camera: Camera, depth: Floats, pose: Floats, known: Ints
    ) -> Floats:
        """In the camera's frame: as given, else at the measured depth, else at the scene's."""
        if len(known) and not depth.all():
            offsets = self._graph.landmarks.rows["position"][known] - pose[:3]
            if (median := float(np.median(offsets @ se3.rotation_matrix(pose)[:, 2]))) > 0:
                self._typical_depth = median
        points: Floats = camera.unproject(event.pixels, np.where(depth, depth, self._typical_depth))
        if event.points is not None:
            points = np.where(event.points[:, 2:] > 0, event.points, points)
        return points


def _third_numbers(
    event: Observations, camera: Camera, depth_gain: float
) -> tuple[Ints, Floats, Floats]:
    """Each observation's sensor, third number, and depth or 0. Stereo goes before depth."""
    sensors, third = np.full(len(event.ids), Sensor.MONOCULAR, np.int64), np.zeros(len(event.ids))
    depth = np.zeros(len(event.ids)) if event.depth is None else event.depth
    measured = depth > 0
    sensors[measured], third[measured] = Sensor.RGBD, depth_gain / np.maximum(depth[measured], 1e-6)
    if event.right_u is not None and (matched := event.right_u >= 0).any():
        if not camera.baseline:
            raise InputError("stereo observations need a camera with a baseline")
        disparity = np.maximum(event.pixels[:, 0] - event.right_u, LEAST_DISPARITY)
        sensors[matched], third[matched] = Sensor.STEREO, event.right_u[matched]
        depth = np.where(matched, camera.fx * camera.baseline / disparity, depth)
    return sensors, third, depth
