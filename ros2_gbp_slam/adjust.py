"""Bundle adjustment of a whole problem from a cold start: by GBP, by CGNR, or by both in turn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.gbp.propagation import BeliefPropagation, Damping
from ros2_gbp_slam.gbp.published import PublishedPropagation
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.graph.gauge import restore_gauge
from ros2_gbp_slam.graph.losses import NO_GATE
from ros2_gbp_slam.graph.triangulation import retriangulate
from ros2_gbp_slam.solvers.bundle.batch import solve_bundle

SOLVERS = "hybrid", "gbp", "cgnr"
SCHEDULES = "alternating", "published"
MOST_ITERATIONS = 5000
ROUND = 25  # GBP iterations
WARM_UP = 12  # GBP iterations, after which Gauss-Newton mostly needs one factorisation
CONVERGED, SORTED_OUT = 2e-5, 1e-2  # a round's gain, as a share of the cost
TOLERANCE = 1e-4  # of CGNR
STEPS_AT_A_GATE, STEPS_BETWEEN_RESCUES, MOST_STEPS = 3, 30, 300
GATE_OVER_MEDIAN = 4.0
COLD_START = Damping(2.5e-4, 0.3, strides=(0.5, 1.5))  # bolder than suits a map that grows
# No tile sleeps, so few and large ones are best: they exchange the least.
ROBUST = Config(sleep_threshold=0.0, tile_bytes=2 << 20)
HUBER_ONLY = replace(ROBUST, outlier_gate=NO_GATE)


@dataclass(frozen=True, eq=False)
class Adjustment:
    bundle: Bundle
    iterations: int  # of GBP, plus Gauss-Newton steps
    converged: bool
    mean_error: float  # of the inliers, in sigmas
    cost: float  # the one that was minimised
    gate: float

    @cached_property
    def outliers(self) -> NDArray[np.bool_]:
        """Which observations were rejected.

        A landmark fits any single pixel, so one whose fellows are all rejected goes too.
        """
        bundle = self.bundle
        beyond = bundle.reprojection_errors() * bundle.weights > self.gate
        beyond |= (bundle.points_in_cameras()[:, 2] <= 0) & (self.gate < NO_GATE)
        kept, lost = (np.bincount(bundle.landmarks, mask) for mask in (~beyond, beyond))
        alone = ((kept == 1) & (lost > 0))[bundle.landmarks] & (bundle.sensors == Sensor.MONOCULAR)
        return np.asarray(beyond | alone)


class _Task(NamedTuple):
    config: Config
    stop_error: float
    max_iterations: int
    progress: Callable[[int, float], None]


def adjust_bundle(
    bundle: Bundle,
    stop_error: float | None = None,
    robust: bool = False,
    progress: Callable[[int, float], None] | None = None,
    solver: str = "hybrid",
    max_iterations: int = MOST_ITERATIONS,
    schedule: str = "alternating",
    threads: int = 1,
) -> Adjustment:
    """Minimise the Huber cost to convergence, or until the mean error is under `stop_error`.

    robust: also reject gross outliers.
    progress: gets the iterations and the mean error so far.
    solver: "gbp", "cgnr", or "hybrid": GBP, which is quick at first, and then CGNR.
    schedule: of GBP. The "published" one runs to the end, on one thread.
    threads: that share GBP's tiles.
    """
    if solver not in SOLVERS:
        raise InputError(f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}")
    if schedule not in SCHEDULES:
        raise InputError(f"schedule must be one of {', '.join(SCHEDULES)}, not {schedule!r}")
    if schedule == "published" and solver == "cgnr":
        raise InputError("the published schedule is GBP's, so it cannot go with the cgnr solver")
    if max_iterations < 1:
        raise InputError(f"max_iterations must be at least 1, not {max_iterations}")
    config = ROBUST if robust else HUBER_ONLY
    if threads != config.threads:
        config = replace(config, threads=threads)
    task = _Task(config, stop_error or 0.0, max_iterations, progress or (lambda *_: None))
    if solver == "gbp" or schedule == "published":
        return _by_gbp(bundle, task, CONVERGED, schedule == "published")[0]
    if solver == "cgnr":
        return _by_cgnr(bundle, task, 0, closing=robust)
    warm_up = MOST_ITERATIONS if robust else ROUND if stop_error else WARM_UP
    start, reached = _by_gbp(
        bundle, task._replace(max_iterations=min(warm_up, max_iterations)), SORTED_OUT
    )
    if reached or start.iterations == max_iterations:
        return replace(start, converged=False) if start.converged else start
    return _by_cgnr(start.bundle, task, start.iterations, closing=False)


def _by_gbp(
    bundle: Bundle, task: _Task, least_gain: float, published: bool = False
) -> tuple[Adjustment, bool]:
    """Also returns whether the mean error is as asked."""
    config, converged = task.config, False
    gbp = (
        PublishedPropagation(bundle, config)
        if published
        else BeliefPropagation(
            FactorGraph.from_bundle(bundle), config, COLD_START, hold_gauge=False
        )
    )
    graph = gbp.graph
    while not converged:
        latest = gbp.run(min(ROUND, task.max_iterations - gbp.iterations), task.stop_error)
        cost = latest.cost
        task.progress(gbp.iterations, cost.mean_error)
        reached = cost.is_under(task.stop_error)
        if reached or gbp.iterations >= task.max_iterations:
            break
        if latest.iterations == ROUND or not latest.accepted or not latest.iterations:
            moved = not published and retriangulate(graph.tables, latest.landmarks, config.loss)
            converged = latest.accepted and not moved and abs(latest.gain) <= cost.share(least_gain)
    restore_gauge(graph.tables, np.ascontiguousarray(bundle.poses), len(bundle.poses))
    scores = gbp.iterations, converged, cost.mean_error, cost.awake, config.outlier_gate
    return Adjustment(with_estimates(bundle, graph), *scores), reached


def _by_cgnr(bundle: Bundle, task: _Task, done: int, closing: bool) -> Adjustment:
    """A cold start's errors are all beyond the gate, so a `closing` one comes down with them."""
    huber, last_gate = task.config.loss
    gate, end = NO_GATE if closing else last_gate, min(task.max_iterations, done + MOST_STEPS)

    def progress(steps: int, mean_error: float) -> None:
        task.progress(done + steps, mean_error)

    while True:
        if gate > last_gate:
            typical = float(np.median(bundle.reprojection_errors() * bundle.weights))
            gate = max(last_gate, min(GATE_OVER_MEDIAN * typical, 0.7 * gate))
        final = gate == last_gate
        steps = STEPS_BETWEEN_RESCUES if final else STEPS_AT_A_GATE
        solution = solve_bundle(
            bundle,
            (huber, gate),
            tolerance=TOLERANCE,
            stop_error=task.stop_error * final,
            progress=progress,
            max_iterations=min(steps, end - done),
        )
        bundle, done = solution.bundle, done + solution.iterations
        scores = solution.converged and final, solution.mean_error, solution.cost, last_gate
        result = Adjustment(bundle, done, *scores)
        if done >= end or (final and solution.mean_error < task.stop_error):
            return result
        graph = FactorGraph.from_bundle(bundle)
        moved = retriangulate(graph.tables, graph.landmarks.alive(), (huber, gate))
        if final and not moved and (solution.converged or solution.iterations < steps):
            return result
        bundle = with_estimates(bundle, graph)


def with_estimates(bundle: Bundle, graph: FactorGraph) -> Bundle:
    poses, points = graph.keyframes.rows["pose"], graph.landmarks.rows["position"]
    return replace(bundle, poses=poses.copy(), points=points.copy())
