"""Find the false loops of a pose graph, and solve it without them.

This minimises truncated least squares, as graduated non-convexity does, but differs in two ways.
It judges a loop by the cost of absorbing it (see `absorption`), not by its residual. And it grows
the graph from the surest loops, so the false ones hardly ever enter the factorisation, which they
would make dense. Loops that confirm each other are judged as one group, because places that look
alike give whole runs of false loops.
"""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers import edges
from ros2_gbp_slam.solvers.absorption import Absorption, Innovations
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.corroboration import LARGEST_TURN, REACH, corroborate
from ros2_gbp_slam.solvers.pose_problem import Constraints, Fit, Method, fit, pose_blocks

NOMINAL_GATE = {3: 35.4, 6: 43.3}  # By degrees of freedom: chi-squared exceeds it once in 10^7.
# Stated noise is often far too large. Then the gate is this many times the mean cost of a loop ...
TRUSTING, WARY = 1000.0, 60.0
MANY = 10  # ... the second figure if more loops than this are in doubt. Also a useful sample.
FEW_NEW = 64  # So many loops can be tried at once without much fill.
TIGHT = 3.0  # A false loop rarely misses by less than this many times the reach of its own gate.
GRADUATION = 4.0  # A round admits the surest 1/4, or drops all within this factor of the worst.
MAX_DROPS = 2
FLUKES = 0.5  # A loop proves nothing if so many false ones are expected to fit as well.
NEAR_MISS, CHALLENGES = 30.0, 3
NARROW, SLIGHT = 4.0, 0.03  # Times the gate; and a share of the map's extent and of a half turn.
TRIAL_STEPS = 12  # A graph with a false loop can take hundreds of steps, and none is of use.
GROWTH = 1.5  # Of the gate in one round, lest a false loop's cost open it for the next.


def fit_robustly(
    constraints: Constraints, is_loop: Flags, start: Blocks, method: Method, initialise: bool
) -> tuple[Fit, Flags]:
    """The fit of the edges that are kept, and which those are."""
    trials = method._replace(complete=True, max_steps=TRIAL_STEPS)
    search = _Search(constraints, is_loop, start, trials)
    result = search.try_all(initialise) or search.run()
    if not (method.complete and result.outcome.converged):
        result = fit(constraints, search.kept, start, method, initialise)
    return result, search.kept


class _Trial:
    """A fit of some of the edges, and how all of them agree with it."""

    def __init__(self, result: Fit) -> None:
        self.fit, self.cost = result, result.outcome.cost
        self.poses = pose_blocks(result.poses)
        self.errors, self.costs = result.problem.constraints.errors(self.poses)

    @cached_property
    def absorption(self) -> Absorption:
        return Absorption(self.fit.problem)

    @cached_property
    def misses(self) -> Floats:
        """Of each edge: the metres and the radians."""
        parts = np.split(self.errors[:, :, 0], [self.fit.problem.levers.rows], axis=1)
        return np.column_stack([np.linalg.norm(part, axis=1) for part in parts])


class _Candidates(NamedTuple):
    """Groups of loops that are not kept."""

    labels: Ints
    sizes: Ints
    fresh: Flags  # Never dropped.
    lucky: Flags  # No closer than one of the many false ones would come by chance.
    innovations: Innovations


def _flukes_expected(misses: Floats, sizes: Ints, refused: Flags) -> Floats:
    """For each group: how many of the `refused`, no smaller than it, would miss by as little.

    Their misses are taken to be spread evenly, over a plane and over headings.
    """
    if np.count_nonzero(refused) <= MANY:
        return np.zeros(len(sizes))
    metres, radians = (misses / (np.median(misses[refused], axis=0) + 1e-30)).T
    rivals = np.count_nonzero(refused) - np.searchsorted(np.sort(sizes[refused]), sizes)
    return np.asarray(rivals * metres**2 * radians / 4)


class _Search:
    def __init__(self, constraints: Constraints, is_loop: Flags, start: Blocks, method: Method):
        self.constraints, self.is_loop = constraints, is_loop
        self.start, self.method = start, method
        self.start_errors, self.start_costs = constraints.errors(start)
        self.nominal = NOMINAL_GATE[constraints.information.rows]
        self.kept = np.ones(len(is_loop), bool)
        self.drops, self.ceiling = np.zeros(len(is_loop), int), np.inf
        self.cleared = np.zeros(len(is_loop), bool)  # Kept, and found to cost little.
        self.excused = np.zeros(len(is_loop), bool)  # Kept, whatever they cost.
        self.refusals = np.zeros(len(is_loop))  # The last cost of absorbing each.
        usual = 2 * np.median(self.start_costs[is_loop]) * np.count_nonzero(is_loop)
        self.unsettled = is_loop & (self.start_costs > self._scaled_gate(float(usual), WARY))

    def try_all(self, initialise: bool) -> Fit | None:
        """The common case of a live map: the start is optimal but for a few loops, all true."""
        new = self.unsettled
        if np.count_nonzero(new) > FEW_NEW:
            return None
        trial = self._try(initialise and bool(self.start_costs.max() > self.nominal))
        # From an optimum, the cost of the new loops is their residuals and the others' changes.
        trial.errors.data[~new] -= self.start_errors.data[~new]
        edges.weigh(self.constraints.information, trial.errors, trial.costs)
        gate = self._scaled_gate(min(self.start_costs[~new].sum(), trial.cost), TRUSTING)
        return trial.fit if trial.costs.sum() <= gate else None

    def run(self) -> Fit:
        live = np.count_nonzero(self.unsettled) <= FEW_NEW
        self.kept = ~(self.unsettled if live else self.is_loop)
        trial = self._try()
        self.labels, self.doubts = corroborate(self.constraints, self.is_loop, trial.fit.poses)
        trial, challenged, failures = self._settle(trial), set[int](), 0
        while failures < CHALLENGES and (label := self._challenger(trial, challenged)) is not None:
            challenged.add(label)
            winner = self._challenge(trial, np.flatnonzero(~self.kept & (self.labels == label)))
            trial, failures = winner or trial, failures + (winner is None)
        return self._pardon(trial).fit

    def _try(self, initialise: bool = True) -> _Trial:
        return _Trial(fit(self.constraints, self.kept, self.start, self.method, initialise))

    def _settle(self, trial: _Trial) -> _Trial:
        while True:
            if not self._drop(trial):
                if not self._admit(trial):
                    return trial
                self.start = trial.poses  # Only poses that no false loop has twisted.
            trial = self._try()

    def _scaled_gate(self, cost: float, multiple: float) -> float:
        """The greatest cost of a true loop, if the kept ones cost `cost` together."""
        loops = np.count_nonzero(self.is_loop & self.kept)
        return float(min(self.nominal, multiple * (cost + 3) / (loops + 1)))

    def _wary(self) -> bool:
        return bool(np.count_nonzero(~self.kept) > MANY)

    def _gate(self, trial: _Trial) -> float:
        gate = self._scaled_gate(trial.cost, WARY if self._wary() else TRUSTING)
        own = trial.costs[self.is_loop & self.kept]
        # Or the stated noise is too small, which shows in the residuals of most loops.
        gate = max(gate, 30 * float(np.median(own))) if len(own) > 2 * MANY else gate
        return min(gate, self.ceiling) if self._wary() else gate

    def _allowance(self, gate: float, sizes: Ints) -> Floats:
        """The errors of real loops are correlated, so a group may cost a little more."""
        least = 0.0 if self._wary() else self.nominal
        return np.where(sizes > 1, sizes**0.25 * max(gate, least), gate)

    def _drop(self, trial: _Trial) -> bool:
        """Drop the worst of the groups that cost too much, and of the loops that fit badly."""
        loops, gate = np.flatnonzero(self.is_loop & self.kept & ~self.excused), self._gate(trial)
        labels = self.labels[loops]
        sizes, costs = np.bincount(labels)[labels], np.zeros(len(loops))
        tested = np.isin(labels, labels[~self.cleared[loops]])
        costs[tested] = trial.absorption.of_groups(loops[tested], labels[tested])
        shared = np.where(costs > self._allowance(gate, sizes), costs / sizes, 0)
        self.cleared[loops] |= (shared == 0) & trial.fit.outcome.converged
        blame = np.maximum(shared, np.where(trial.costs[loops] > gate, trial.costs[loops], 0))
        limit = blame.max(initial=0) / GRADUATION
        worst, misfits = loops[blame > limit], loops[(blame > limit) & (shared <= limit)]
        self.labels[misfits] = len(self.kept) + misfits  # They leave their groups.
        self.kept[worst] = self.cleared[worst] = False
        self.drops[worst] += 1
        return len(worst) > 0

    def _admit(self, trial: _Trial) -> bool:
        """Admit the loops that fit already, and the surest of those that the graph can absorb."""
        gate, overconfident = self._gate(trial), self._overconfident(trial)
        waiting = np.flatnonzero(~self.kept & ((self.drops < MAX_DROPS) | overconfident))
        components = trial.fit.problem.gauge.anchors[self.constraints.edges[waiting]]
        bridging = components[:, 0] != components[:, 1]
        # Until some loops are in, nothing says how large the noise really is.
        sample = np.count_nonzero(self.is_loop & self.kept)
        scaled = bool(sample > MANY or len(waiting) <= MANY)
        self.ceiling = GROWTH * gate if sample > 2 * MANY else np.inf
        fitting = (trial.costs[waiting] <= gate) & (self.drops[waiting] == 0) & scaled
        self.excused[waiting] = overconfident[waiting] & ~fitting & ~bridging
        fitting = (fitting | overconfident[waiting]) & ~bridging
        chosen = [waiting[fitting], self._best_bridges(waiting[bridging], components[bridging])]
        rest = waiting[~fitting & ~bridging]
        grouped = np.bincount(self.labels)[self.labels[rest]] > 1
        self.refused: list[_Candidates] = []
        for loops in rest[grouped], rest[~grouped]:
            self.refused.append(candidates := self._candidates(trial, loops))
            chosen.append(
                loops[np.isin(self.labels[loops], self._surest(candidates, gate, scaled))]
            )
            if any(map(len, chosen)):  # Lone loops are many, and mostly false: they come last.
                self.kept[np.concatenate(chosen)] = True
                return True
        return False

    def _overconfident(self, trial: _Trial) -> Flags:
        """Real errors have heavy tails. A loop is not false, whatever it costs, if it misses by no
        more metres and radians than some of the kept ones."""
        usual = trial.misses[self.is_loop & self.kept]
        if len(usual) <= 2 * MANY:
            return np.zeros(len(self.kept), bool)
        limits = np.minimum(2 * np.quantile(usual, 0.99, axis=0), [np.inf, LARGEST_TURN])
        return np.asarray((trial.misses <= limits).all(axis=1))

    def _candidates(self, trial: _Trial, loops: Ints) -> _Candidates:
        """Each group is represented by its best confirmed loop."""
        loops = loops[np.argsort(self.doubts[loops], kind="stable")]
        labels, firsts, sizes = np.unique(self.labels[loops], return_index=True, return_counts=True)
        chosen = loops[firsts]
        # A stiffer graph will not absorb what a softer one was far from absorbing.
        hopeful = self.refusals[chosen] <= NEAR_MISS * self._gate(trial)
        figures = np.tile(self.refusals[chosen], (3, 1))
        figures[:, hopeful] = trial.absorption.of_newcomers(chosen[hopeful])
        self.refusals[chosen] = figures[0]
        refused = figures[0] > self._allowance(self._gate(trial), sizes)
        lucky = _flukes_expected(trial.misses[chosen], sizes, refused) > FLUKES
        return _Candidates(labels, sizes, self.drops[chosen] == 0, lucky, Innovations(*figures))

    def _surest(self, candidates: _Candidates, gate: float, scaled: bool) -> Ints:
        """Where the graph is soft, false groups pass too. So only some enter at a time."""
        labels, sizes, fresh, lucky, (costs, drifts, chances) = candidates
        passing = (costs <= self._allowance(gate, sizes)) & ~lucky | ((sizes > 1) & (not scaled))
        safe = passing & fresh & (drifts**2 * costs <= TIGHT**2 * gate) & scaled
        order = np.lexsort((chances, ~fresh))
        risky = order[(passing & ~safe)[order]]
        before = np.cumsum(sizes[risky]) - sizes[risky]
        early = (np.arange(len(risky)) < len(risky) / GRADUATION) & (
            before < sizes[risky].sum() / GRADUATION
        )
        return np.append(labels[safe], labels[risky[early]])

    def _best_bridges(self, loops: Ints, components: Ints) -> Ints:
        """Nothing can contradict the first loop into a component. Take one that steps over a gap in
        the odometry, or else the largest group's best."""
        sizes = np.bincount(self.labels)[self.labels[loops]]
        far = np.ptp(self.constraints.edges[loops], axis=1) > REACH
        keys = self.start_costs[loops], self.doubts[loops], -sizes, far, self.drops[loops]
        order = np.lexsort(keys)
        firsts = np.unique(components[order], return_index=True)[1] // 2
        return np.take(loops[order], firsts)

    def _challenger(self, trial: _Trial, challenged: set[int]) -> int | None:
        """The label of the refused group that came closest, if it has a chance."""
        labels = np.concatenate([each.labels for each in self.refused])
        costs = np.concatenate([each.innovations.costs / each.sizes for each in self.refused])
        alone = np.count_nonzero(~self.kept) == 1  # It can outvote nothing.
        hopeful = ~np.concatenate([each.lucky for each in self.refused])
        hopeful &= ~np.isin(labels, list(challenged))
        hopeful &= costs <= (NEAR_MISS * self._gate(trial) if alone else np.inf)
        return int(labels[hopeful][costs[hopeful].argmin()]) if hopeful.any() else None

    def _challenge(self, standing: _Trial, group: Ints) -> _Trial | None:
        """Force a refused group in, and keep the outcome if that is better.

        After a large drift in heading its linearised cost was too high. Or a false group got in
        first, and has kept out more true loops than it has members.
        """
        self.start, before = standing.poses, self.kept.copy()
        saved = {name: copy(value) for name, value in vars(self).items()}
        # Of many false loops, some can be forced in cheaply by chance.
        gate = self._gate(standing) / (GRADUATION if self._wary() else 1)
        limit = standing.cost + self._allowance(gate, np.array(len(group)))
        others = np.flatnonzero(self.is_loop & self.kept)
        self.kept[group] = True
        trial, hopeful = self._try(), self.kept
        if trial.cost > limit and len(others) and np.count_nonzero(~before) > 1:
            rivals = self._rivals(trial, others)
            self.kept[rivals] = self.cleared[rivals] = False
            self.drops[rivals] += 1
            trial = self._try()
            relieved = trial.costs <= np.minimum(NEAR_MISS * gate, standing.costs / NEAR_MISS)
            hopeful = self.kept | (~before & relieved)
        if trial.cost <= limit and self._votes(hopeful) > self._votes(before):
            self.refusals[:] = 0
            trial = self._settle(trial)
            gained = self._votes(self.kept) - self._votes(before)
            if gained > 0 and trial.cost - standing.cost < gained * gate:
                return trial
        vars(self).update(saved)
        return None

    def _rivals(self, trial: _Trial, loops: Ints) -> Ints:
        """The group that opposes a challenger most. It is among those that changed the most."""
        labels = self.labels[loops]
        shift = trial.errors.data - self.constraints.errors(self.start)[0].data
        strains = np.empty(len(self.kept))
        edges.weigh(self.constraints.information, Blocks(shift, trial.errors.rows), strains)
        names, group_of = np.unique(labels, return_inverse=True)
        suspect = np.isin(
            labels, names[np.argsort(np.bincount(group_of, strains[loops]))[-FEW_NEW:]]
        )
        costs = trial.absorption.of_groups(loops[suspect], labels[suspect])
        return np.compress(labels == labels[suspect][costs.argmax()], loops)

    def _votes(self, kept: Flags) -> float:
        """The evidence in these loops. Those of one group are far from independent."""
        return float(np.sqrt(np.bincount(self.labels[self.is_loop & kept])).sum())

    def _pardon(self, trial: _Trial) -> _Trial:
        """Drift is not white noise. Keep a loop that fails narrowly, if it misses by far less than
        a false one would by chance."""
        if np.count_nonzero(self.is_loop & self.kept) <= 2 * MANY:
            return trial
        gate, size = self._gate(trial), trial.fit.problem.levers.rows
        narrow = [each.labels[each.innovations.costs <= NARROW * gate] for each in self.refused]
        extent = np.ptp(trial.fit.poses[:, :size], axis=0).max()
        slight = (trial.misses <= SLIGHT * np.array([extent, np.pi])).all(axis=1)
        pardoned = ~self.kept & slight & np.isin(self.labels, np.concatenate(narrow))
        if not pardoned.any():
            return trial
        self.kept |= pardoned
        if self._wary():
            return self._try()
        self.excused[self.kept], self.drops[:] = True, 0  # The few that remain get the wide gate.
        return self._settle(self._try())
