"""Ceres, through the drivers in `ceres/`. Its options are those of `ParseOptions` in harness.h."""

from __future__ import annotations

import os
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from peers.problems import HUBER_PX, BundleProblem, GraphProblem
from peers.runs import Options, Run, Step
from ros2_gbp_slam.geometry.matrices import Floats

BUILD = Path(os.environ.get("PEERS_BUILD", Path(__file__).parents[2] / "build" / "peers"))


def bundle_run(problem: BundleProblem, options: Options) -> Run:
    def run(iterations: int, trace: bool) -> list[Step]:
        states = _bundle_states(problem, options | {"iterations": iterations})
        return [problem.step(*state) for state in states[0 if trace else -1 :]]

    return run


def grow_bundle(problem: BundleProblem, options: Options, keyframes: int, are: float) -> list[Step]:
    """Add keyframes one at a time, each at the pose of the last and with its new points 1 m away.

    After each, solve until the average reprojection error is below `are`. A step's seconds are
    those of its keyframe alone.
    """
    cameras, points, steps = problem.cameras[:1], np.full_like(problem.points, np.nan), []
    viewers, viewed = problem.pairs.T
    for k in range(min(keyframes, len(problem.cameras))):
        cameras = np.vstack([cameras[:k], cameras[-1]])
        new, seen = (viewers == k) & np.isnan(points[viewed, 0]), viewers <= k
        slopes = (problem.pixels[new] - problem.intrinsics[2:]) / problem.intrinsics[:2]
        rays = np.column_stack([slopes, np.ones(len(slopes))])
        points[viewed[new]] = cameras[k, :3] + Rotation.from_rotvec(-cameras[k, 3:]).apply(rays)
        part = replace(problem, pairs=problem.pairs[seen], pixels=problem.pixels[seen])
        part, seconds = replace(part, cameras=cameras, points=points), 0.0
        if part.step(0.0, cameras, points).are >= are:
            seconds, cameras, points = _bundle_states(part, options | {"stop_are": are})[-1]
        steps.append(part.step(seconds, cameras, points))
    return steps


def graph_run(problem: GraphProblem, options: Options) -> Run:
    count, poses = len(problem.pairs), problem.poses
    weights = np.linalg.cholesky(problem.information).transpose(0, 2, 1).reshape(count, -1)
    sizes = [problem.information.shape[1], len(poses), count]
    arrays = [sizes, np.hstack([problem.pairs, problem.measurements, weights]), poses]

    def run(iterations: int, trace: bool) -> list[Step]:
        rows = _call("ceres_pgo", options | {"iterations": iterations}, arrays, poses.size)
        rows = rows[0 if trace else -1 :]
        return [problem.step(row[1], row[2:].reshape(poses.shape)) for row in rows]

    return run


def _bundle_states(problem: BundleProblem, options: Options) -> list[tuple[float, Floats, Floats]]:
    """Seconds, cameras and points after each iteration."""
    cameras, points = problem.cameras, problem.points
    header = [len(cameras), len(points), len(problem.pairs), *problem.intrinsics, HUBER_PX]
    arrays = [header, np.hstack([problem.pairs, problem.pixels]), cameras, points]
    rows, cut = _call("ceres_ba", options, arrays, cameras.size + points.size), 2 + cameras.size
    return [(row[1], row[2:cut].reshape(-1, 6), row[cut:].reshape(-1, 3)) for row in rows]


def _call(program: str, options: Options, arrays: list[Any], width: int) -> Floats:
    """A row for each iteration: wall seconds, CPU seconds, and `width` numbers of state."""
    payload = np.concatenate([np.ravel(array) for array in arrays], dtype=float).tobytes()
    command = [str(BUILD / program), *(f"{key}={value}" for key, value in options.items())]
    # OpenBLAS chooses the best kernels for this CPU, whatever the caller's environment says.
    environment = {key: value for key, value in os.environ.items() if "OPENBLAS" not in key}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, input=payload, capture_output=True, env=environment, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[-300:])
    return np.frombuffer(done.stdout).reshape(-1, 2 + width).copy()
