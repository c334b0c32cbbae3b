"""GTSAM. Options: `method` (GaussNewton, LevenbergMarquardt), `solver`, `ordering`, `damping`,
`factor`, and for pose graphs `init` (by LAGO in the plane, chordally in space)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gtsam
import numpy as np
from scipy.spatial.transform import Rotation

from peers.problems import HUBER_PX, BundleProblem, GraphProblem
from peers.runs import Clock, Options, Run, Step
from ros2_gbp_slam.geometry.matrices import Floats


def huber_noise(size: int) -> Any:
    huber = gtsam.noiseModel.mEstimator.Huber.Create(HUBER_PX)
    return gtsam.noiseModel.Robust.Create(huber, gtsam.noiseModel.Unit.Create(size))


def bundle_run(problem: BundleProblem, options: Options) -> Run:
    graph, values, first_point = gtsam.NonlinearFactorGraph(), gtsam.Values(), len(problem.cameras)
    fx, fy, cx, cy = problem.intrinsics
    camera, noise = gtsam.Cal3_S2(fx, fy, 0, cx, cy), huber_noise(2)
    for (i, j), pixel in zip(problem.pairs.tolist(), problem.pixels, strict=True):
        graph.add(gtsam.GenericProjectionFactorCal3_S2(pixel, noise, i, first_point + j, camera))
    for i, pose in enumerate(problem.cameras):
        values.insert(i, gtsam.Pose3(gtsam.Rot3.Expmap(-pose[3:]), pose[:3]))
    for j, point in enumerate(problem.points, first_point):
        values.insertPoint3(j, point)

    def score(seconds: float, optimizer: Any) -> Step:
        poses = _poses(optimizer.values(), planar=False)
        cameras = np.hstack([poses[:, :3], -Rotation.from_quat(poses[:, 3:]).as_rotvec()])
        return problem.step(seconds, cameras, gtsam.utilities.extractPoint3(optimizer.values()))

    return _run(graph, lambda: values, options, score)


def graph_run(problem: GraphProblem, options: Options) -> Run:
    graph, values, init = _factors(problem), _values(problem.poses), options.get("init")
    if init and problem.planar:  # LAGO accepts only diagonal noise.
        diagonal = _factors(replace(problem, information=problem.information * np.eye(3)))

    def start() -> Any:
        if init and problem.planar:
            return gtsam.lago.initialize(diagonal, True)
        return gtsam.InitializePose3.initialize(graph) if init else values

    def score(seconds: float, optimizer: Any) -> Step:
        step = problem.step(seconds, _poses(optimizer.values(), problem.planar))
        return step._replace(own_cost=2 * optimizer.error())

    return _run(graph, start, options, score)


def marginals(problem: GraphProblem, indices: list[int]) -> tuple[Floats, float]:
    """Covariances at the problem's poses, translation first, and the seconds that they took."""
    graph, values, clock = _factors(problem, 1e-7), _values(problem.poses), Clock()
    with clock.running():
        solver = gtsam.Marginals(graph, values)
        covariances = np.array([solver.marginalCovariance(i) for i in indices])
    return np.roll(covariances, 3, axis=(1, 2)), clock.seconds  # In the plane, a full turn.


def _run(
    graph: Any, start: Callable[[], Any], options: Options, score: Callable[[float, Any], Step]
) -> Run:
    method = options["method"]
    settings = getattr(gtsam, f"{method}Params")()
    if "damping" in options:
        settings.setlambdaInitial(options["damping"])
        settings.setlambdaUpperBound(1e32)
    if "factor" in options:
        settings.setlambdaFactor(options["factor"])
    settings.setLinearSolverType(options.get("solver", "MULTIFRONTAL_CHOLESKY"))
    settings.setOrderingType(options.get("ordering", "COLAMD"))

    def run(iterations: int, trace: bool) -> list[Step]:
        clock, steps = Clock(), []
        with clock.running():
            optimizer = getattr(gtsam, f"{method}Optimizer")(graph, start(), settings)
        for _ in range(iterations):
            if trace:
                steps.append(score(clock.seconds, optimizer))
            before = optimizer.error()
            with clock.running():
                optimizer.iterate()
            if abs(before - optimizer.error()) <= 1e-6 * before:
                break
        return [*steps, score(clock.seconds, optimizer)]

    return run


def _pose(x: Floats) -> Any:
    if len(x) == 3:
        return gtsam.Pose2(*x)
    return gtsam.Pose3(gtsam.Rot3.Quaternion(x[6], *x[3:6]), x[:3])


def _values(poses: Floats) -> Any:
    values = gtsam.Values()
    for i, pose in enumerate(poses):
        values.insert(i, _pose(pose))
    return values


def _poses(values: Any, planar: bool) -> Floats:
    if planar:
        return np.asarray(gtsam.utilities.extractPose2(values))
    rows = gtsam.utilities.extractPose3(values)
    return np.hstack([rows[:, 9:], Rotation.from_matrix(rows[:, :9].reshape(-1, 3, 3)).as_quat()])


def _factors(problem: GraphProblem, prior_sigma: float = 1e-4) -> Any:
    """A prior that pins the first pose, and a factor for each edge."""
    information, graph = problem.information, gtsam.NonlinearFactorGraph()
    prior, between = gtsam.PriorFactorPose2, gtsam.BetweenFactorPose2
    if not problem.planar:
        # GTSAM's error is (angle, translation), and a quaternion's vector part is half the angle.
        to_g2o = np.kron([[0, 1], [0.5, 0]], np.eye(3))
        information = to_g2o.T @ information @ to_g2o
        prior, between = gtsam.PriorFactorPose3, gtsam.BetweenFactorPose3
    pinned = gtsam.noiseModel.Isotropic.Sigma(information.shape[1], prior_sigma)
    graph.add(prior(0, _pose(problem.poses[0]), pinned))
    for (i, j), measured, weight in zip(
        problem.pairs.tolist(), problem.measurements, information, strict=True
    ):
        graph.add(between(i, j, _pose(measured), gtsam.noiseModel.Gaussian.Information(weight)))
    return graph
