"""Find the false loops of a pose graph, and solve it without them.

This minimises truncated least squares, as graduated non-convexity does, but differs in two ways.
It judges a loop by the cost of absorbing it (see `absorption`), not by its residual. And it grows
from loops that confirm each other, so the stray ones never enter the factorisation, which they
would make dense.
"""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers import edges
from ros2_gbp_slam.solvers.absorption import Absorption
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.corroboration import cycle_costs, group_labels
from ros2_gbp_slam.solvers.pose_problem import Constraints, Fit, Method, fit, pose_blocks

NOMINAL_GATE = {3: 35.4, 6: 43.3}  # By degrees of freedom: chi-squared exceeds it once in 10^7.
# Stated noise is often far too large. Then the gate is this many times the mean cost of a loop ...
TRUSTING, WARY = 1000.0, 60.0
MANY = 10  # ... the second figure if more loops than this are in doubt. Also a useful sample.
FEW_NEW = 64  # So many loops can be tried at once without much fill.
GRADUATION = 4.0  # Each round drops the loops that are within this factor of the worst.
MAX_DROPS = 4
NEAR_MISS, RETRIALS = 30.0, 3


def fit_robustly(
    constraints: Constraints, is_loop: Flags, start: Blocks, method: Method, initialise: bool
) -> tuple[Fit, Flags]:
    """The fit of the edges that are kept, and which those are."""
    search = _Search(constraints, is_loop, start, method._replace(complete=True))
    result = search.try_all(initialise) or search.run()
    if not method.complete:  # The search needed exact covariances.
        result = fit(constraints, search.kept, start, method, initialise)
    return result, search.kept


class _Search:
    def __init__(self, constraints: Constraints, is_loop: Flags, start: Blocks, method: Method):
        self.constraints, self.is_loop, self.start, self.method = (
            constraints,
            is_loop,
            start,
            method,
        )
        self.start_errors, self.start_costs = constraints.errors(start)
        self.nominal = NOMINAL_GATE[constraints.information.rows]
        self.kept = np.ones(len(is_loop), bool)
        self.labels = np.arange(len(is_loop))  # Shared by loops that confirm each other.
        self.drops = np.zeros(len(is_loop), int)
        usual = 2 * np.median(self.start_costs[is_loop]) * np.count_nonzero(is_loop)
        self.unsettled = is_loop & (self.start_costs > self._gate(float(usual), WARY))

    def try_all(self, initialise: bool) -> Fit | None:
        """The common case of a live map: the start is optimal but for a few loops, all true."""
        new = self.unsettled
        if np.count_nonzero(new) > FEW_NEW:
            return None
        initialise = initialise and bool(self.start_costs.max() > self.nominal)
        result = fit(self.constraints, self.kept, self.start, self.method, initialise)
        # From an optimum, the cost of the new loops is their residuals and the others' changes.
        errors, costs = self.constraints.errors(pose_blocks(result.poses))
        errors.data[~new] -= self.start_errors.data[~new]
        edges.weigh(self.constraints.information, errors, costs)
        settled = self.start_costs[~new].sum()
        return (
            result
            if costs.sum() <= self._gate(min(settled, result.outcome.cost), TRUSTING)
            else None
        )

    def run(self) -> Fit:
        self.kept = ~self.is_loop
        self._seed()
        while True:
            result = self._fit()
            absorption, costs = (
                Absorption(result.problem),
                self.constraints.errors(pose_blocks(result.poses))[1],
            )
            gate = self._current_gate(result, costs)
            if not (self._drop(absorption, costs, gate) or self._admit(absorption, costs, gate)):
                break
        return self._pardon(self._retry_near_misses(result, gate))

    def _fit(self) -> Fit:
        return fit(self.constraints, self.kept, self.start, self.method, initialise=True)

    def _gate(self, cost: float, multiple: float) -> float:
        """The greatest cost of a true loop, if the kept ones cost `cost` together."""
        loops = np.count_nonzero(self.is_loop & self.kept)
        return float(min(self.nominal, multiple * (cost + 3) / (loops + 1)))

    def _wary(self) -> bool:
        return bool(np.count_nonzero(~self.kept) > MANY)

    def _current_gate(self, result: Fit, costs: Floats) -> float:
        gate, own = (
            self._gate(result.outcome.cost, WARY if self._wary() else TRUSTING),
            costs[self.is_loop & self.kept],
        )
        # Or the stated noise is too small, which shows in the residuals of most loops.
        return max(gate, 30 * float(np.median(own))) if len(own) > 2 * MANY else gate

    def _seed(self) -> None:
        """Start from the loops that have a partner, and from those of a live map."""
        pairs, costs = cycle_costs(self.constraints, self.is_loop, self._fit().poses)
        best = np.full(len(self.kept), np.inf)
        np.minimum.at(best, pairs.ravel(), costs.repeat(2))
        best = best[np.isfinite(best)]
        limit = float(self.constraints.information.rows)
        if len(best) > 2 * MANY:
            typical = float(np.quantile(best, 0.3))
            limit = min(20 * typical + 1e-9, max(limit / 2, 3 * typical))
        self.labels = group_labels(len(self.kept), pairs[costs <= limit])
        self.kept[pairs[costs <= limit]] = True
        if np.count_nonzero(self.unsettled) <= FEW_NEW:
            self.kept |= ~self.unsettled

    def _drop(self, absorption: Absorption, costs: Floats, gate: float) -> bool:
        """Drop the worst of the groups that cost too much, and of the loops that fit badly."""
        loops = np.flatnonzero(self.is_loop & self.kept)
        labels = self.labels[loops]
        sizes = np.bincount(labels)[labels]
        least = 0.0 if self._wary() else self.nominal
        allowed = np.where(sizes > 1, sizes * max(gate, least), gate)
        excess = np.maximum(absorption.of_groups(loops, labels) / allowed, costs[loops] / gate)
        worst = loops[excess > max(1.0, excess.max(initial=0) / GRADUATION)]
        self.kept[worst] = False
        self.drops[worst] += 1
        return len(worst) > 0

    def _admit(self, absorption: Absorption, costs: Floats, gate: float) -> bool:
        """Admit the loops that fit already, or else those that the graph can absorb."""
        waiting = np.flatnonzero(~self.kept & (self.drops < MAX_DROPS))
        components = absorption.problem.gauge.anchors[self.constraints.edges[waiting]]
        bridging = components[:, 0] != components[:, 1]
        chosen = waiting[(costs[waiting] <= gate) & ~bridging & (self.drops[waiting] == 0)]
        if bridging.any():
            chosen = np.append(chosen, self._best_bridges(waiting[bridging], components[bridging]))
        if not len(chosen):
            self.waiting, self.waiting_costs = waiting, absorption.of_newcomers(waiting)
            fits = self.waiting_costs <= gate
            chosen = self._likelier_half(waiting[fits], self.waiting_costs[fits])
        self.kept[chosen] = True
        return len(chosen) > 0

    def _best_bridges(self, loops: Ints, components: Ints) -> Ints:
        """Nothing can contradict the first loop into a component: take the start's favourite."""
        order = np.lexsort((self.start_costs[loops], self.drops[loops]))
        firsts = np.unique(components[order], return_index=True)[1] // 2
        return np.take(loops[order], firsts)

    def _likelier_half(self, loops: Ints, costs: Floats) -> Ints:
        """Loops that were dropped may contradict each other, so only some return at a time."""
        fresh = self.drops[loops] == 0
        if fresh.any() or not len(loops):
            return loops[fresh]
        labels = self.labels[loops]
        order = np.lexsort((costs, self.unsettled[loops], -np.bincount(labels)[labels]))
        firsts = np.sort(np.unique(labels[order], return_index=True)[1])
        return loops[np.isin(labels, labels[order][firsts[: (len(firsts) + 1) // 2]])]

    def _retry_near_misses(self, result: Fit, gate: float) -> Fit:
        """After a large drift in heading the linearised cost is too high, so solve to be sure."""
        for k in np.argsort(self.waiting_costs)[:RETRIALS]:
            if self.waiting_costs[k] <= NEAR_MISS * gate:
                self.kept[self.waiting[k]] = True
                trial = self._fit()
                self.kept[self.waiting[k]] = trial.outcome.cost <= result.outcome.cost + gate
                result = trial if self.kept[self.waiting[k]] else result
        return result

    def _pardon(self, result: Fit) -> Fit:
        """Real errors have heavy tails. A loop is only overconfident, not false, if it misses by
        no more metres and radians than some of the kept ones."""
        errors, size = (
            self.constraints.errors(pose_blocks(result.poses))[0][:, :, 0],
            result.problem.levers.rows,
        )
        misses = np.column_stack(
            [np.linalg.norm(part, axis=1) for part in np.split(errors, [size], axis=1)]
        )
        usual = misses[self.is_loop & self.kept]
        if len(usual) <= 2 * MANY:
            return result
        pardoned = ~self.kept & (misses <= 2 * np.quantile(usual, 0.99, axis=0)).all(axis=1)
        self.kept |= pardoned
        return self._fit() if pardoned.any() else result
