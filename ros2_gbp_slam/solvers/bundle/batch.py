"""Bundle adjustment of a whole map."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.losses import HUBER, NO_GATE
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers.bundle.problem import BundleProblem
from ros2_gbp_slam.solvers.bundle.scale import restore_scale
from ros2_gbp_slam.solvers.gauss_newton import Settings, minimise
from ros2_gbp_slam.solvers.precision import precision_named

MOST_STALLS = 3


@dataclass(frozen=True, eq=False)
class BundleSolution:
    bundle: Bundle
    cost: float  # The observations' robust cost, plus half the edges' chi-squared.
    converged: bool
    iterations: int  # Gauss-Newton steps.
    mean_error: float  # Of the observations within the gate, in sigmas.
    cg_iterations: int
    factorisations: int


def solve_bundle(
    bundle: Bundle,
    loss: tuple[float, float] = (HUBER, NO_GATE),
    precision: str = "mixed",
    tolerance: float = 1e-5,
    stop_error: float | None = None,
    progress: Callable[[int, float], None] | None = None,
    max_iterations: int = 200,
) -> BundleSolution:
    """Minimise the robust cost of the observations plus half the chi-squared of the edges.

    A component without a prior keeps its first keyframe's pose, and a monocular one its size.

    loss: where Huber's loss turns linear, and the gate, in sigmas (see `graph.losses`).
    precision: "mixed", "float32" or "float64".
    tolerance: stop when the cost is estimated to be within this share of its minimum, and no
        keyframe's step is longer than ten times this share of the landmarks' typical depth.
    stop_error: or as soon as the mean error is below this many sigmas.
    progress: called with the steps taken and the mean error.
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be from 0 to below 1, not {tolerance}")
    problem, mean_error = BundleProblem(bundle, loss, precision_named(precision)), np.inf

    def report(iterations: int, _: float) -> bool:
        nonlocal mean_error
        mean_error = problem.mean_error
        if progress and iterations:
            progress(iterations, mean_error)
        return mean_error < (stop_error or 0) and 2 * problem.inliers >= len(bundle.keyframes)

    cost = problem.linearise()
    steps = 0 if report(0, cost) else max_iterations
    settings = replace(settings_for(problem, tolerance), max_iterations=steps)
    cost, converged, iterations, *work = minimise(problem, settings, report, cost)
    poses, points = problem.result()
    restore_scale(problem, poses, points)
    solved = replace(bundle, poses=poses, points=points)
    return BundleSolution(solved, cost / 2, converged, iterations, mean_error, *work)


def settings_for(problem: BundleProblem, tolerance: float) -> Settings:
    """For a problem that has just been linearised."""
    products = problem.precision.products
    rounding = float(np.finfo(products).eps) * problem.sharpness
    return Settings(
        products,
        tolerance,
        negligible=(len(problem.bundle.keyframes) + len(problem.poses)) * (rounding**2 + 1e-16),
        rounding=4 * rounding,
        settled=_Stillness(10 * tolerance * problem.depth),
        first_damping=0.0,
        retry_damping=1e-4,
        patience=0,
        stale_limit=6,
    )


class _Stillness:
    """Whether steps have become short, or have stopped shrinking because they are rounding noise.

    A long map can swing by metres at almost no cost, so the cost cannot tell.
    """

    def __init__(self, short: float) -> None:
        self._short, self._shortest, self._stalls = short, np.inf, 0

    def __call__(self, step: Blocks) -> bool:
        length = float(np.abs(step.data[:, 0, :3]).max())
        self._stalls += length > 0.8 * self._shortest
        self._shortest = min(length, self._shortest)
        return length <= self._short or self._stalls > MOST_STALLS
