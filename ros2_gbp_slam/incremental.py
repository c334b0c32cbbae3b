"""Monocular bundle adjustment by GBP, while a problem's keyframes are added one at a time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.adjust import HUBER_ONLY, ROBUST, Adjustment, adjust_bundle, with_estimates
from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.gbp.cost import Cost
from ros2_gbp_slam.gbp.propagation import BeliefPropagation, Damping
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.gauge import restore_gauge
from ros2_gbp_slam.graph.resection import locate
from ros2_gbp_slam.graph.restarts import other_starts, with_even_depths
from ros2_gbp_slam.graph.triangulation import retriangulate

# A located keyframe has little way to go, and what is left of the error is in slow bends.
DAMPING = Damping(first=1e-4, least=3e-5, strides=(0.5, 2.0))
ROUND, MOST_ROUNDS = 12, 4  # for one keyframe
LONE_ROUND = 6  # without a `stop_error`. More would fit the landmarks too well to few views
STALLED = 1e-3  # a round's gain, as a share of the cost
# A map of this many keyframes that is not under `stop_error` is also solved from other starts, each
# time that it has grown by this factor, for this many iterations.
YOUNG, GROWTH, TRIAL = range(3, 41), 1.5, 40
CLEARLY_BETTER = 0.98


class Stage(NamedTuple):
    """What one keyframe took."""

    seconds: float
    iterations: int
    mean_error: float  # in sigmas, of the inliers; without a `stop_error`, of the recent ones


@dataclass(frozen=True, eq=False)
class GrownAdjustment(Adjustment):
    stages: list[Stage]


def adjust_incrementally(
    bundle: Bundle,
    stop_error: float | None = None,
    robust: bool = False,
    progress: Callable[[int, float], None] | None = None,
    solver: str = "hybrid",
) -> GrownAdjustment:
    """After each keyframe, run a round; or run while the mean error is over `stop_error` and falls.

    A keyframe starts at the pose of the one before, and its new landmarks 1 m away. The bundle's
    own estimates only set the result's frame and size. Unless the last keyframe reaches
    `stop_error`, `adjust_bundle` finishes with the `solver`, and once more from even depths.
    """
    if len(bundle.edges.pairs) or bundle.sensors.any() or not len(bundle.keyframes):
        raise InputError("an incremental adjustment takes monocular observations, and nothing else")
    config, target = ROBUST if robust else HUBER_ONLY, stop_error or 0.0
    if not target:  # Then no one needs the whole map's error, and old tiles may sleep.
        config = Config(outlier_gate=config.outlier_gate)
    graph, stages, tell = FactorGraph(), [], progress or (lambda *_: None)
    gbp = BeliefPropagation(graph, config, DAMPING, hold_gauge=False)
    began, done, doubted = time.thread_time(), 0, 0
    cost, loss = Cost(0.0, 0.0, 0.0, 0.0, 0.0), config.loss
    for count, scores in enumerate(_grow(graph, bundle, loss), 1):
        # A cost that was under the target is still true of the older keyframes.
        known = Cost(*map(add, cost, (*scores, 0.0))) if cost.mean_error < target else None
        # Outliers do not raise the mean error, yet may be the sign of a badly located keyframe.
        if known and known.mean_error < target and known.outliers == cost.outliers:
            cost = known
        else:
            cost = _settle(gbp, target, loss, known)
        due = count >= min(GROWTH * doubted, len(bundle.poses))
        if cost.mean_error >= target and count in YOUNG and due and len(graph.observations):
            _take_best_start(gbp, count, robust)
            cost, doubted = _settle(gbp, target, loss), count
        now = time.thread_time()
        stages.append(Stage(now - began, gbp.iterations - done, cost.mean_error))
        began, done = now, gbp.iterations
        tell(done, cost.mean_error)
    restore_gauge(graph.tables, np.ascontiguousarray(bundle.poses), len(bundle.poses))
    grown = with_estimates(bundle, graph)
    if cost.is_under(target):
        scores = cost.mean_error, cost.awake, config.outlier_gate
        return GrownAdjustment(grown, done, False, *scores, stages)
    final = adjust_bundle(grown, stop_error, robust, lambda k, error: tell(done + k, error), solver)
    done += final.iterations
    if final.mean_error >= target:
        again = adjust_bundle(with_even_depths(final.bundle), stop_error, robust, solver=solver)
        final, done = min(final, again, key=lambda each: each.cost), done + again.iterations
    return GrownAdjustment(**vars(replace(final, iterations=done)), stages=stages)


def _grow(
    graph: FactorGraph, bundle: Bundle, loss: tuple[float, float]
) -> Iterator[tuple[float, ...]]:
    """Add the bundle to an empty graph. After each keyframe, yields what `locate` returns."""
    count, order = len(bundle.poses), np.argsort(bundle.keyframes, kind="stable")
    names = "keyframes", "landmarks", "measurements", "sensors", "weights"
    columns = [getattr(bundle, name).take(order, axis=0) for name in names]
    graph.add_keyframes(np.arange(count), bundle.poses, bundle.calibrations)
    graph.add_landmarks(np.arange(len(bundle.points)), bundle.points)
    graph.observations.reserve(len(order))
    starts = np.searchsorted(columns[0], np.arange(count + 1)).tolist()
    for k, (start, end) in enumerate(pairwise(starts)):
        graph.add_observations(*[column[start:end] for column in columns])
        yield locate(graph.tables, k, max(k - 1, 0), end - start, loss)


def _settle(
    gbp: BeliefPropagation, stop_error: float, loss: tuple[float, float], known: Cost | None = None
) -> Cost:
    for _ in range(MOST_ROUNDS if stop_error else 1):
        latest = gbp.run(ROUND if stop_error else LONE_ROUND, stop_error, before=known)
        if latest.cost.mean_error < stop_error or not gbp.busy:
            break
        stalled = latest.accepted and latest.gain <= latest.cost.share(STALLED)
        if stalled and not retriangulate(gbp.graph.tables, latest.landmarks, loss):
            break
        known = None if stalled else latest.cost
    return latest.cost


def _take_best_start(gbp: BeliefPropagation, count: int, robust: bool) -> None:
    whole, (keyframes, landmarks, _) = gbp.graph.to_bundle(), gbp.graph.tables
    so_far = replace(whole, poses=whole.poses[:count], calibrations=whole.calibrations[:count])
    starts = so_far, *other_starts(so_far)
    trials = [adjust_bundle(start, robust=robust, max_iterations=TRIAL) for start in starts]
    best = min(trials, key=lambda trial: trial.cost)
    # Only for another minimum: converging on so few views throws some landmarks far off for good.
    if best.cost < CLEARLY_BETTER * trials[0].cost:
        keyframes["pose"][:count], landmarks["position"][:] = best.bundle.poses, best.bundle.points
        gbp.restart()
