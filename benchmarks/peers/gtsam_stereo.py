"""GTSAM on a folder of stereo tracks, in batch and with iSAM2."""

from __future__ import annotations

import time
from pathlib import Path

import gtsam
import numpy as np
from scipy.spatial.transform import Rotation

from peers.with_gtsam import huber_noise
from ros2_gbp_slam.geometry.matrices import Floats

FIRST_POINT = 10**6


def aligned_error(estimate: Floats, truth: Floats) -> float:
    """RMS distance after the best rigid alignment."""
    estimate, truth = estimate - estimate.mean(0), truth - truth.mean(0)
    turn = Rotation.align_vectors(truth, estimate)[0]
    return float(np.sqrt(((turn.apply(estimate) - truth) ** 2).sum(1).mean()))


class Tracks:
    def __init__(self, folder: Path) -> None:
        self.camera = gtsam.Cal3_S2Stereo(*np.loadtxt(folder / "VO_calibration00s.txt"))
        self.rows = np.loadtxt(folder / "VO_stereo_factors00s.txt")
        self.poses = {}
        for row in np.loadtxt(folder / "VO_camera_poses00s.txt"):
            rotation, position = np.split(row[1:13].reshape(3, 4), [3], axis=1)
            self.poses[int(row[0])] = gtsam.Pose3(gtsam.Rot3.ClosestTo(rotation), position[:, 0])

    def add(
        self,
        i: int,
        pose: gtsam.Pose3,
        graph: gtsam.NonlinearFactorGraph,
        values: gtsam.Values,
        known: set[int],
    ) -> None:
        """Add keyframe `i`, its observations and its new landmarks."""
        noise = huber_noise(3)
        if not known:
            graph.addPriorPose3(i, pose, gtsam.noiseModel.Isotropic.Sigma(6, 1e-4))
        values.insert(i, pose)
        for row in self.rows[self.rows[:, 0] == i]:
            point, seen = FIRST_POINT + int(row[1]), gtsam.StereoPoint2(*row[2:5])
            graph.add(gtsam.GenericStereoFactor3D(seen, noise, i, point, self.camera))
            if point not in known:
                known.add(point)
                values.insert(point, pose.transformFrom(row[5:8]))

    def positions(self, values: gtsam.Values) -> Floats:
        return np.array([values.atPose3(i).translation() for i in self.poses])

    def batch(self, iterations: int = 12) -> list[tuple[float, float, Floats]]:
        """Seconds so far, cost and camera positions after each iteration."""
        graph, values, known = gtsam.NonlinearFactorGraph(), gtsam.Values(), set[int]()
        for i, pose in self.poses.items():
            self.add(i, pose, graph, values, known)
        seconds, start, trace = 0.0, time.process_time(), []
        solver = gtsam.LevenbergMarquardtOptimizer(graph, values)
        for _ in range(iterations):
            solver.iterate()
            seconds += time.process_time() - start
            trace.append((seconds, solver.error(), self.positions(solver.values())))
            start = time.process_time()
        return trace

    def incremental(self, threshold: float, skip: int) -> tuple[float, Floats]:
        """Seconds in iSAM2's updates, one for each keyframe, and the final camera positions."""
        weak = gtsam.noiseModel.Isotropic.Sigma(3, 30.0)
        settings = gtsam.ISAM2Params()
        settings.setRelinearizeThreshold(threshold)
        settings.relinearizeSkip = skip
        solver, known, seconds, correction = gtsam.ISAM2(settings), set[int](), 0.0, gtsam.Pose3()
        for i, pose in self.poses.items():
            graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
            self.add(i, correction.compose(pose), graph, values, known)
            # Far landmarks make the system indeterminate without a prior.
            for key in set(values.keys()) - {i}:
                graph.addPriorPoint3(key, values.atPoint3(key), weak)
            start = time.process_time()
            solver.update(graph, values)
            correction = solver.calculateEstimatePose3(i).compose(pose.inverse())
            seconds += time.process_time() - start
        return seconds, self.positions(solver.calculateEstimate())
