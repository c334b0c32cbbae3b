"""Bundle adjustment of a whole problem, by GBP from a cold start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp.propagation import BeliefPropagation
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.graph.gauge import restore_gauge
from ros2_gbp_slam.graph.losses import NO_GATE
from ros2_gbp_slam.graph.triangulation import retriangulate

ROUND = 25  # iterations
MOST_ITERATIONS = 5000
CONVERGED = 2e-5  # a round's gain, as a share of the cost
ROBUST = Config(sleep_threshold=0.0)
HUBER_ONLY = replace(ROBUST, outlier_gate=NO_GATE)


@dataclass(frozen=True, eq=False)
class Adjustment:
    bundle: Bundle
    iterations: int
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


def adjust_bundle(
    bundle: Bundle,
    stop_error: float | None = None,
    robust: bool = False,
    progress: Callable[[int, float], None] | None = None,
) -> Adjustment:
    """Minimise the Huber cost to convergence, or until the mean error is under `stop_error`.

    `robust` also rejects gross outliers. `progress` gets the iterations and the mean error so far.
    """
    config, graph = ROBUST if robust else HUBER_ONLY, FactorGraph.from_bundle(bundle)
    gbp = BeliefPropagation(graph, config, hold_gauge=False)
    target, converged = stop_error or 0.0, False
    while not converged and gbp.iterations < MOST_ITERATIONS:
        latest = gbp.run(ROUND, target)
        cost = latest.cost
        if progress:
            progress(gbp.iterations, cost.mean_error)
        if cost.mean_error < target and cost.outliers <= cost.inliers:
            break
        if latest.iterations < ROUND and latest.accepted:
            continue
        moved = retriangulate(graph.tables, latest.landmarks, config.loss)
        converged = latest.accepted and not moved and abs(latest.gain) <= cost.share(CONVERGED)
    restore_gauge(graph.tables, np.ascontiguousarray(bundle.poses), len(bundle.poses))
    poses, points = graph.keyframes.rows["pose"], graph.landmarks.rows["position"]
    adjusted = replace(bundle, poses=poses.copy(), points=points.copy())
    return Adjustment(
        adjusted, gbp.iterations, converged, cost.mean_error, cost.awake, config.outlier_gate
    )
