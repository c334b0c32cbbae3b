"""The damped Gauss-Newton loop, for every problem and precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers.cgnr import Cgnr, LinearSystem, Progress

LARGEST_DAMPING = 1e12

Report = Callable[[int, float], bool | None]


class Problem(LinearSystem, Protocol):
    """A sum of squares, and the estimate that is being improved."""

    def linearise(self) -> float:
        """Linearise at the estimate, without damping, and return the sum of squares there."""

    def damp(self, damping: float) -> float | None:
        """Called once after each `linearise`. A damping of 1 should about halve a step.

        A problem that eliminates variables returns what those would gain by themselves.
        """

    def factor(self) -> None:
        """Rebuild the preconditioner, for the damped linearisation."""

    def retract(self, step: Blocks) -> None:
        """Move the estimate."""

    def save(self) -> None:
        """Remember the estimate."""

    def restore(self) -> None:
        """Return to the remembered estimate."""


@dataclass(frozen=True)
class Settings:
    products: type  # The precision of CGNR's vectors.
    tolerance: float = 1e-4  # Stop once the cost is estimated to be within this share of a minimum.
    negligible: float = 0.0  # A gain this small is rounding noise.
    rounding: float = 0.0  # The error of one residual, which blurs comparisons of costs.
    settled: Callable[[Blocks], bool] | None = None  # A further test for convergence, of the step.
    max_iterations: int = 200
    first_damping: float = 0.0
    least_damping: float = 0.0
    retry_damping: float = 1e-2  # The least after a failed step.
    patience: int = 3  # Steps may overshoot and recover: allow this many in a row uphill.
    forcing: float = 1e-2  # The share of a step's gain that CGNR may leave.
    fresh_limit: int = 50  # CGNR iterations with a new preconditioner.
    stale_limit: int = 0  # With an old one: about as many as cost one factorisation.
    factor_once: bool = False


class Outcome(NamedTuple):
    cost: float
    converged: bool
    iterations: int
    cg_iterations: int
    factorisations: int


class _Stepper:
    """Solves for steps, and keeps the preconditioner for as long as that is quicker."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        self.cgnr = Cgnr(problem, settings.products)
        self.iterations = self.factorisations = 0

    def solve(self, floor: float) -> Progress:
        settings = self.settings
        if self.factorisations and settings.stale_limit and not settings.factor_once:
            progress = self._iterate(floor, settings.stale_limit, stale=True)
            if progress.solved:
                return progress
        if not (self.factorisations and settings.factor_once):
            self.problem.factor()
            self.factorisations += 1
        return self._iterate(floor, settings.fresh_limit, stale=False)

    def _iterate(self, floor: float, limit: int, stale: bool) -> Progress:
        progress = self.cgnr.solve(self.settings.forcing, floor, limit, stale)
        self.iterations += progress.iterations
        return progress


def minimise(
    problem: Problem,
    settings: Settings,
    report: Report | None = None,
    cost: float | None = None,
) -> Outcome:
    """Leave `problem` at the best estimate found.

    `report(iterations, cost)` is called after each improvement, and may return True to stop.
    Pass the `cost` if the problem has just been linearised.
    """
    stepper, damping = _Stepper(problem, settings), settings.first_damping
    best = cost = problem.linearise() if cost is None else cost
    problem.save()
    iterations, uphill, last_gain, converged = 0, 0, 0.0, False
    while iterations < settings.max_iterations and damping < LARGEST_DAMPING and not converged:
        eliminated = problem.damp(damping) or 0.0
        enough = settings.tolerance * best + settings.negligible
        _, gain, solved = stepper.solve(0.0 if settings.settled else 0.01 * enough)
        gain += eliminated
        # Gains shrink about geometrically, so a slow solve has more left than its last gain.
        left = gain * (1 + damping) / (1 - min(gain / last_gain if last_gain else 0, 0.99))
        converged = solved and not uphill and left <= enough
        if converged and settings.settled:
            converged = settings.settled(stepper.cgnr.step)
        if converged and left <= 0.1 * enough:
            break
        problem.retract(stepper.cgnr.step)
        before, cost, iterations, last_gain = cost, problem.linearise(), iterations + 1, gain
        blur = settings.rounding * best**0.5
        if cost < best + blur:
            problem.save()
            best, uphill = cost, 0
            achieved = (before - cost + blur) / gain if gain else 1.0
            damping = max(_relaxed(damping, achieved), settings.least_damping)
            if report and report(iterations, cost):
                break
        elif uphill < settings.patience and not converged and gain > enough:
            uphill += 1
        else:
            problem.restore()
            cost, uphill, last_gain = problem.linearise(), 0, 0.0
            damping = max(8 * damping, settings.retry_damping)
    if uphill:
        problem.restore()
    return Outcome(best, converged, iterations, stepper.iterations, stepper.factorisations)


def _relaxed(damping: float, achieved: float) -> float:
    """Nielsen's rule, from the share of the predicted gain that a step achieved."""
    return damping * max(1 / 5, 1 - (2 * min(achieved, 1) - 1) ** 3)
