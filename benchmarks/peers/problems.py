"""Problems as the peers take them, and the independent measures by which every solver is scored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from peers.runs import Step
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.solvers.pose_graph import PoseGraph

HUBER_PX = 3.0


@dataclass(frozen=True)
class BundleProblem:
    intrinsics: Floats  # fx fy cx cy
    pairs: Ints  # camera, point
    pixels: Floats
    cameras: Floats  # The centre, then the rotation vector of camera_R_world.
    points: Floats

    @classmethod
    def of(cls, bundle: Bundle) -> BundleProblem:
        """From a monocular bundle with one camera, as `read_bundle` gives."""
        turns = -Rotation.from_quat(np.array(bundle.poses[:, 3:])).as_rotvec()
        return cls(
            bundle.calibrations[0, :4],
            np.column_stack([bundle.keyframes, bundle.landmarks]),
            np.array(bundle.measurements[:, :2]),
            np.hstack([bundle.poses[:, :3], turns]),
            np.array(bundle.points),
        )

    def step(self, seconds: float, cameras: Floats, points: Floats) -> Step:
        """Score an estimate by its Huber cost and its average reprojection error."""
        i, j = self.pairs.T
        rotations = Rotation.from_rotvec(cameras[:, 3:]).as_matrix()
        local = np.einsum("nab,nb->na", rotations[i], points[j] - cameras[i, :3])
        projected = local[:, :2] / local[:, 2:] * self.intrinsics[:2] + self.intrinsics[2:]
        errors = np.linalg.norm(projected - self.pixels, axis=1)
        losses = np.where(errors <= HUBER_PX, errors**2, 2 * HUBER_PX * errors - HUBER_PX**2)
        cost = float(losses.sum() / 2)
        return Step(seconds, cost, cost, float(errors.mean()))


@dataclass(frozen=True)
class GraphProblem:
    """A connected pose graph whose first pose is held."""

    poses: Floats  # x y angle, or x y z qx qy qz qw
    pairs: Ints
    measurements: Floats
    information: Floats  # For g2o's error, whose rotation is a quaternion's vector part.

    @classmethod
    def of(cls, graph: PoseGraph) -> GraphProblem:
        scale = np.array([1, 1, 1, 2, 2, 2])[: graph.information.shape[1]]
        information = graph.information * np.outer(scale, scale)
        return cls(graph.poses.copy(), graph.edges.copy(), graph.measurements.copy(), information)

    @property
    def planar(self) -> bool:
        return bool(self.poses.shape[1] == 3)

    def step(self, seconds: float, poses: Floats) -> Step:
        """Score an estimate by g2o's chi-squared."""
        a, b, z = poses[self.pairs[:, 0]], poses[self.pairs[:, 1]], self.measurements
        if self.planar:
            start, end, measured = (x[:, 0] + 1j * x[:, 1] for x in (a, b, z))
            shift = ((end - start) * np.exp(-1j * a[:, 2]) - measured) * np.exp(-1j * z[:, 2])
            angle = np.angle(np.exp(1j * (b[:, 2] - a[:, 2] - z[:, 2])))
            errors = np.column_stack([shift.real, shift.imag, angle])
        else:
            ra, rb, rz = (Rotation.from_quat(x[:, 3:]) for x in (a, b, z))
            shift = rz.inv().apply(ra.inv().apply(b[:, :3] - a[:, :3]) - z[:, :3])
            errors = np.hstack([shift, (rz.inv() * ra.inv() * rb).as_quat(canonical=True)[:, :3]])
        cost = float(np.einsum("na,nab,nb->", errors, self.information, errors))
        return Step(seconds, cost, cost)
