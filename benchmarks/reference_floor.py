"""How far an RGB-D sequence's reference poses are from what its images say.

Nothing of ours is in the judge: OpenCV matches SIFT features, and GTSAM adjusts a bundle of them,
starting from the reference itself.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path

import cv2
import gtsam
import numpy as np
from reporting import print_table
from sequences import run

from peers.gtsam_stereo import FIRST_POINT, aligned_error
from peers.with_gtsam import huber_noise
from ros2_gbp_slam.formats.folders import read_folder
from ros2_gbp_slam.formats.recording import nearest_stamps
from ros2_gbp_slam.frontend.frames import Frame
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats

Pair = tuple[int, int, Floats, Floats]  # two frames, and their matches' u, v and depth

STRIDE, LEAST_MATCHES, MOST_MATCHES = 10, 15, 40
LEAST_PAIRS = 8  # of a frame, for the judge to be sure of it
FALSE = 60  # pixels by which the reference must contradict a pair's matches for it to be dropped
BASELINE = 0.3  # metres: this makes a depth a disparity whose noise is about a pixel


def matches(frames: list[Frame]) -> Iterator[Pair]:
    sift, matcher, views = cv2.SIFT_create(1000, contrastThreshold=0.02), cv2.BFMatcher(), []
    for frame in frames:
        points, codes = sift.detectAndCompute(frame.image, (frame.depth > 0).astype(np.uint8))
        pixels = cv2.KeyPoint_convert(points).astype(float)
        columns, rows = np.rint(pixels).astype(int).T
        views.append(
            (np.column_stack([pixels, frame.depth[rows, columns] * frame.depth_scale]), codes)
        )
    for i, j in combinations(range(len(views)), 2):
        found = matcher.knnMatch(views[i][1], views[j][1], 2)
        clear = [(a.queryIdx, a.trainIdx) for a, b in found if a.distance < 0.7 * b.distance]
        if len(clear) >= LEAST_MATCHES:
            a, b = views[i][0][[k for k, _ in clear]], views[j][0][[k for _, k in clear]]
            mask = cv2.findFundamentalMat(a[:, :2].copy(), b[:, :2].copy(), cv2.FM_RANSAC, 2.0)[1]
            kept = np.flatnonzero((mask.ravel() > 0) & (a[:, 2] > 0) & (b[:, 2] > 0))
            if len(kept) >= LEAST_MATCHES:
                kept = np.random.default_rng(0).permutation(kept)[:MOST_MATCHES]
                yield i, j, a[kept], b[kept]


def adjusted(camera: Camera, poses: Floats, pairs: list[Pair]) -> Floats:
    graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
    lens = gtsam.Cal3_S2Stereo(camera.fx, camera.fy, 0, camera.cx, camera.cy, BASELINE)
    for key, pose in enumerate(poses):
        values.insert(key, gtsam.Pose3(se3.to_matrix(pose)))
        graph.addPriorPose3(key, values.atPose3(key), gtsam.noiseModel.Isotropic.Sigma(6, 1.0))
    noise, key = huber_noise(3), FIRST_POINT
    for i, j, a, b in pairs:
        points = se3.transform_points(poses[i], camera.unproject(a[:, :2], a[:, 2]))
        for point, *views in zip(points, a, b, strict=True):
            values.insert(key := key + 1, point)
            for frame, (u, v, z) in zip((i, j), views, strict=True):
                seen = gtsam.StereoPoint2(u, u - camera.fx * BASELINE / z, v)
                graph.add(gtsam.GenericStereoFactor3D(seen, noise, frame, key, lens))
    best = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()
    return se3.from_matrix(np.array([best.atPose3(key).matrix() for key in range(len(poses))]))


def transfer_error(camera: Camera, poses: Floats, pairs: list[Pair]) -> float:
    """The median pixels between a feature, and where its match and the poses put it."""
    errors = []
    for i, j, a, b in pairs:
        points = camera.unproject(a[:, :2], a[:, 2])
        points = se3.transform_points(se3.between(poses[j], poses[i]), points)
        errors.append(np.linalg.norm(camera.project(points) - b[:, :2], axis=1))
    return float(np.median(np.concatenate(errors)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    sequence = read_folder(folder)
    frames = list(islice(sequence.frames, 0, None, STRIDE))
    stamps, camera = np.array([each.stamp for each in frames]), sequence.rig.camera.pinhole(False)
    reference, ours = (
        poses[nearest_stamps(stamps, their_stamps)]
        for their_stamps, poses in (
            sequence.ground_truth,
            run(read_folder(folder)).slam.trajectory(),
        )
    )
    pairs = [each for each in matches(frames) if transfer_error(camera, reference, [each]) < FALSE]
    judge = adjusted(camera, reference, pairs)
    sure = (
        np.bincount([each for pair in pairs for each in pair[:2]], minlength=len(frames))
        >= LEAST_PAIRS
    )

    def apart(a: Floats, b: Floats) -> str:
        return f"{100 * aligned_error(a[sure, :3], b[sure, :3]):.1f}"

    rows = (
        {
            "poses": name,
            "transfer error, px": f"{transfer_error(camera, poses, pairs):.1f}",
            "cm from the reference": apart(poses, reference),
            "cm from SIFT and GTSAM": apart(poses, judge),
        }
        for name, poses in (("reference", reference), ("SIFT and GTSAM", judge), ("ours", ours))
    )
    print_table(f"{sure.sum()} of {len(frames)} frames, in {len(pairs)} pairs", rows)


if __name__ == "__main__":
    main()
