"""A whole problem as plain arrays: what files hold, and what batch solvers work on."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.checks import checked_numbers, checked_poses
from ros2_gbp_slam.graph.losses import robust_cost


@dataclass(frozen=True, eq=False)
class Edges:
    """Relative-pose factors. One that starts at `factors.WORLD` is a prior."""

    pairs: Ints = field(default_factory=lambda: np.empty((0, 2), np.int64))  # keyframes a, b
    measurements: Floats = field(default_factory=lambda: np.empty((0, 7)))  # a_T_b
    information: Floats = field(default_factory=lambda: np.empty((0, 6, 6)))

    def __getitem__(self, chosen: Ints | NDArray[np.bool_]) -> Edges:
        return Edges(*(column[chosen] for column in vars(self).values()))

    @staticmethod
    def joined(*parts: Edges) -> Edges:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Edges(*map(np.concatenate, columns))


@dataclass(frozen=True, eq=False)
class Bundle:
    """Keyframes, landmarks, and the observations and edges between them."""

    calibrations: Floats  # (keyframes, 6), see `factors.calibration`
    poses: Floats  # (keyframes, 7), world_T_camera
    points: Floats  # (landmarks, 3)
    keyframes: Ints  # from here on, one row for each observation
    landmarks: Ints
    measurements: Floats  # u, v and a third number, see `factors.Sensor`
    sensors: Ints
    weights: Floats  # 1 / sigma
    edges: Edges = field(default_factory=Edges)

    @classmethod
    def monocular(
        cls,
        camera: Camera,
        poses: ArrayLike,
        points: ArrayLike,
        keyframes: ArrayLike,
        landmarks: ArrayLike,
        pixels: ArrayLike,
    ) -> Bundle:
        """Observation i is `landmarks[i]` seen from `keyframes[i]` at `pixels[i]`, sigma 1 px."""
        poses = checked_poses("poses", poses, (None, 7))
        points = checked_numbers("points", points, (None, 3))
        pixels = checked_numbers("pixels", pixels, (None, 2))
        count = len(pixels)
        return cls(
            np.tile(factors.calibration(camera), (len(poses), 1)),
            poses,
            points,
            _indices("keyframes", keyframes, count, len(poses)),
            _indices("landmarks", landmarks, count, len(points)),
            np.column_stack([pixels, np.zeros(count)]),
            np.full(count, factors.Sensor.MONOCULAR, np.int64),
            np.ones(count),
        )

    def points_in_cameras(self) -> Floats:
        """Each observation's landmark, in the frame of its keyframe."""
        camera_T_world = se3.inverse(self.poses)[self.keyframes]
        points: Floats = se3.transform_points(camera_T_world, self.points[self.landmarks])
        return points

    def linearise(self) -> tuple[Floats, Floats]:
        """`factors.reprojection` of every observation, in sigmas.

        A landmark level with its camera has no pixel: it counts as unseen, and pulls nothing.
        """
        calibrations, points = self.calibrations[self.keyframes].T, self.points_in_cameras()
        # With a margin, since a float32 solver may leave a landmark just outside the view.
        level = ~factors.in_view(points[:, 0], points[:, 1], 0.9999 * np.abs(points[:, 2]))
        points[level, 2] = 1
        third, weights = factors.third_row(calibrations, self.sensors), self.weights * ~level
        errors, jacobians = factors.reprojection(
            calibrations[:4], third, points, self.measurements, weights
        )
        errors[level, 0] = factors.UNSEEN_ERROR
        return errors, jacobians

    def reprojection_errors(self) -> Floats:
        """The length of each observation's error, in pixels."""
        lengths: Floats = np.linalg.norm(self.linearise()[0], axis=1) / self.weights
        return lengths

    def huber_cost(self) -> float:
        """The observations' Huber cost, which turns linear at 3 sigmas."""
        return float(robust_cost(self.reprojection_errors() * self.weights).sum())

    def edge_chi2(self) -> float:
        """The edges' chi-squared, as g2o defines it."""
        ends = np.vstack([self.poses, se3.IDENTITY])[self.edges.pairs]
        errors = factors.relative_pose(ends[:, 0], ends[:, 1], self.edges.measurements)[0]
        return float(np.einsum("na,nab,nb->", errors, self.edges.information, errors))


def _indices(name: str, values: ArrayLike, count: int, end: int) -> Ints:
    indices = checked_numbers(name, values, (count,))
    wrong = (indices < 0) | (indices >= end) | (indices % 1 != 0)
    if wrong.any():
        raise InputError(f"{name} holds {indices[wrong][0]:g}, but there are {end} of them")
    return indices.astype(np.int64)
