"""g2o. Options: `method` (GaussNewton, Levenberg) and `solver` (Eigen, Dense, PCG)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import g2opy as g2o
import numpy as np
from scipy.spatial.transform import Rotation

from peers.problems import HUBER_PX, BundleProblem, GraphProblem
from peers.runs import Clock, Options, Run, Step
from ros2_gbp_slam.geometry.matrices import Floats


def bundle_run(problem: BundleProblem, options: Options) -> Run:
    optimizer, cameras, points = g2o.SparseOptimizer(), [], []
    for i, camera in enumerate(problem.cameras):
        rotation = Rotation.from_rotvec(camera[3:]).as_matrix()
        pose = g2o.SE3Quat(rotation, -rotation @ camera[:3])
        cameras.append(_add_vertex(optimizer, g2o.VertexSE3Expmap(), i, pose))
    for j, point in enumerate(problem.points, len(cameras)):
        points.append(_add_vertex(optimizer, g2o.VertexPointXYZ(), j, point))
        points[-1].set_marginalized(True)
    for (i, j), pixel in zip(problem.pairs, problem.pixels, strict=True):
        edge = g2o.EdgeSE3ProjectXYZ()
        edge.fx, edge.fy, edge.cx, edge.cy = problem.intrinsics
        edge.set_robust_kernel(g2o.RobustKernelHuber(HUBER_PX))
        _add_edge(optimizer, edge, points[j], cameras[i], pixel, np.eye(2))

    def score(seconds: float) -> Step:
        poses = np.array([camera.estimate().inverse().to_vector() for camera in cameras])
        state = np.hstack([poses[:, :3], -Rotation.from_quat(poses[:, 3:]).as_rotvec()])
        return problem.step(seconds, state, np.array([point.estimate() for point in points]))

    return _run(optimizer, options, "SE3", 0.5, score)


def graph_run(problem: GraphProblem, options: Options) -> Run:
    optimizer, space = g2o.SparseOptimizer(), "SE2" if problem.planar else "SE3"
    vertex, edge = getattr(g2o, f"Vertex{space}"), getattr(g2o, f"Edge{space}")
    vertices = [_add_vertex(optimizer, vertex(), i, _pose(x)) for i, x in enumerate(problem.poses)]
    vertices[0].set_fixed(True)
    for (i, j), measured, weight in zip(
        problem.pairs, problem.measurements, problem.information, strict=True
    ):
        _add_edge(optimizer, edge(), vertices[i], vertices[j], _pose(measured), weight)

    def score(seconds: float) -> Step:
        return problem.step(seconds, np.array([each.get_estimate_data() for each in vertices]))

    return _run(optimizer, options | {"block_ordering": True}, space, 1.0, score)


def _run(
    optimizer: Any, options: Options, space: str, scale: float, score: Callable[[float], Step]
) -> Run:
    """g2opy has no callback, so a trace comes from its statistics: chi-squared, times `scale`."""
    stop = g2o.SparseOptimizerTerminateAction()
    stop.set_gain_threshold(1e-6)

    def run(iterations: int, trace: bool) -> list[Step]:
        linear = getattr(g2o, f"LinearSolver{options.get('solver', 'Eigen')}{space}")()
        if options.get("block_ordering"):
            linear.set_block_ordering(True)
        algorithm = getattr(g2o, f"OptimizationAlgorithm{options['method']}")
        optimizer.set_algorithm(algorithm(getattr(g2o, f"BlockSolver{space}")(linear)))
        optimizer.set_compute_batch_statistics(trace)
        clock, steps = Clock(), [score(0.0)] if trace else []
        optimizer.add_post_iteration_action(stop)  # Initialising resets its flag.
        with clock.running():
            optimizer.initialize_optimization()
        if not trace:
            optimizer.remove_post_iteration_action(stop)
        optimizer.push()
        with clock.running():
            optimizer.optimize(iterations)
        last = score(clock.seconds)
        optimizer.pop()
        if trace:
            done = [row for row in optimizer.batch_statistics() if row.time_iteration > 0]
            elapsed = np.cumsum([row.time_iteration for row in done])
            for row, share in zip(done[:-1], elapsed / elapsed[-1], strict=False):
                steps.append(Step(share * clock.seconds, scale * row.chi2, scale * row.chi2))
        return [*steps, last]

    return run


def _pose(x: Floats) -> Any:
    if len(x) == 3:
        return g2o.SE2(*x)
    return g2o.Isometry3d(np.column_stack([Rotation.from_quat(x[3:]).as_matrix(), x[:3]]))


def _add_vertex(optimizer: Any, vertex: Any, key: int, estimate: Any) -> Any:
    vertex.set_id(key)
    vertex.set_estimate(estimate)
    optimizer.add_vertex(vertex)
    return vertex


def _add_edge(optimizer: Any, edge: Any, a: Any, b: Any, measured: Any, weight: Floats) -> None:
    edge.set_vertex(0, a)
    edge.set_vertex(1, b)
    edge.set_measurement(measured)
    edge.set_information(weight)
    optimizer.add_edge(edge)
