"""Bundle adjustment of the newest keyframes of a live graph.

A keyframe that leaves the window is marginalised into a `Prior`, with its edges and the landmarks
that it was the first to see. A landmark that is still being tracked, or is seen again later, stays
a variable, and its observers outside the window are held where they are. So is a keyframe that
measures no length: a prior relative to it would let a monocular map's size creep.
"""

from __future__ import annotations

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.losses import NO_GATE
from ros2_gbp_slam.solvers.bundle.batch import settings_for
from ros2_gbp_slam.solvers.bundle.excerpt import Excerpt, copy_window
from ros2_gbp_slam.solvers.bundle.prior import NO_PRIOR
from ros2_gbp_slam.solvers.bundle.problem import BundleProblem
from ros2_gbp_slam.solvers.bundle.scale import restore_scale
from ros2_gbp_slam.solvers.gauss_newton import minimise
from ros2_gbp_slam.solvers.precision import precision_named

TOLERANCE = 1e-4  # Of the cost. Each keyframe is solved again for as long as it is in the window.
SUSPECT_SHARE = 0.2  # Of the new observations: if more are rejected, their keyframe may be astray.
NOTHING = np.empty(0, np.int64)


class Moved(NamedTuple):
    keyframes: Ints
    landmarks: Ints


class _Fit(NamedTuple):
    bundle: Bundle
    cost: float
    outliers: int
    unfinished: bool


class SlidingWindow:
    """Follows a graph as it changes, and adjusts its `size` newest keyframes by CGNR.

    It is the graph's executor, in place of `BeliefPropagation`: a graph can have only one.
    """

    def __init__(
        self, graph: FactorGraph, size: int, loss: tuple[float, float], precision: str = "mixed"
    ) -> None:
        if size < 2:
            raise InputError(f"a window needs at least 2 keyframes, not {size}")
        self.graph, self._size, self._loss = graph, size, loss
        self._precision = precision_named(precision)
        self.busy = False  # Whether another `run` has work even if the graph does not change.
        self._window = NOTHING  # By time.
        self._prior, self._serial = NO_PRIOR, 1
        self._last_departed = self._last_solved = -1  # Stamps.
        self._outliers = self._iterations = self._cg_iterations = 0

    def run(self, iterations: int, seconds: float | None = None) -> Moved:
        """At most that many Gauss-Newton steps. A time budget cuts them short, after the first."""
        deadline = np.inf if seconds is None else time.perf_counter() + seconds
        late = self._follow_graph()
        if not self.busy or not len(self._window) + len(late):
            self.busy = False
            return Moved(NOTHING, NOTHING)
        excerpt = copy_window(self.graph, self._window, late, self._serial)
        fit = self._fit(excerpt, excerpt.bundle, self._loss, iterations, deadline)
        if fit.outliers - self._outliers > SUSPECT_SHARE * excerpt.fresh > 0:
            # The gate mutes all that a keyframe sees if it starts far off. Huber's loss does not.
            loss = self._loss[0], NO_GATE
            start = self._fit(excerpt, excerpt.bundle, loss, iterations, np.inf).bundle
            second = self._fit(excerpt, start, self._loss, iterations, deadline)
            fit = second if second.cost < fit.cost else fit
        self.busy, self._outliers = fit.unfinished, fit.outliers
        keyframes, landmarks, _ = self.graph.tables
        moved = Moved(self._window, excerpt.landmarks)
        keyframes["pose"][moved.keyframes] = fit.bundle.poses[: len(moved.keyframes)]
        landmarks["position"][moved.landmarks] = fit.bundle.points
        self._last_solved = int(keyframes["stamp"][self._window].max(initial=-1))
        self._make_room(excerpt._replace(bundle=fit.bundle))
        return moved

    def restart(self) -> None:
        """Take in estimates that were changed in the graph."""
        self._unfold()
        self.busy = True

    def statistics(self) -> dict[str, int | float]:
        return {
            "iterations": self._iterations,
            "cg_iterations": self._cg_iterations,
            "window_keyframes": len(self._window),
            "prior_keyframes": len(self._prior.keyframes),
            "bytes": self.graph.nbytes + self._prior.information.nbytes,
        }

    def _follow_graph(self) -> Ints:
        """Returns the keyframes that have left the window, and have new factors."""
        changes, edges = self.graph.take_changes(), self.graph.edges.rows
        keyframes, _, observations = self.graph.tables
        if not any(vars(changes).values()):
            return NOTHING
        dead, dead_edges = (
            np.concatenate([NOTHING, *batches])
            for batches in (changes.dead_observations, changes.dead_edges)
        )
        folded = dead[observations["slot"][dead] == self._serial]
        folded_edges = dead_edges[edges["slot"][dead_edges] == self._serial]
        bereft = {*observations["keyframe"][folded], *edges["pair"][folded_edges].flat}
        if not keyframes["alive"][self._prior.keyframes].all() or bereft & {*self._prior.keyframes}:
            self._unfold()
        observing = np.concatenate([NOTHING, *changes.observing_keyframes])
        keyframes["unplaced"][observing] = False
        tied = (edges["pair"][batch].ravel() for batch in changes.new_edges)
        known: Ints = np.unique(np.concatenate([self._window, observing, *tied]))
        known = known[(known != WORLD) & keyframes["alive"][known]]
        known = known[np.argsort(keyframes["stamp"][known])]
        departed = keyframes["stamp"][known] <= self._last_departed
        self._window, self.busy = known[~departed], True
        return np.compress(departed, known)

    def _fit(
        self,
        excerpt: Excerpt,
        start: Bundle,
        loss: tuple[float, float],
        iterations: int,
        deadline: float,
    ) -> _Fit:
        rows, prior = self.graph.keyframes.rows, self._prior
        stamps = rows["stamp"][excerpt.keyframes]
        places = np.searchsorted(stamps[: len(self._window)], rows["stamp"][prior.keyframes])
        held = np.arange(len(stamps)) >= len(self._window)
        problem = BundleProblem(
            start, loss, self._precision, held, replace(prior, keyframes=places)
        )
        before = problem.linearise()
        settings = replace(
            settings_for(problem, TOLERANCE), settled=None, max_iterations=iterations
        )
        outcome = minimise(problem, settings, lambda *_: time.perf_counter() > deadline, before)
        self._iterations += outcome.iterations
        self._cg_iterations += outcome.cg_iterations
        poses, points = problem.result()
        # A new keyframe's guess must not set a monocular map's size, unless nothing else can.
        solved = stamps <= self._last_solved
        restore_scale(problem, poses, points, solved | (solved.sum() < 2))
        unfinished = not outcome.converged and outcome.cost < before * (1 - TOLERANCE)
        outliers = len(start.keyframes) - int(problem.inliers)
        return _Fit(replace(start, poses=poses, points=points), outcome.cost, outliers, unfinished)

    def _make_room(self, solved: Excerpt) -> None:
        """Let keyframes leave until there is room for one more."""
        leaving = len(self._window) + 1 - self._size
        if leaving <= 0:
            return
        if leaving > self._size:  # A backlog: quicker to start the prior afresh.
            self._unfold()
        else:
            for place in range(leaving):
                self._fold(solved, place)
        self._last_departed = int(self.graph.keyframes.rows["stamp"][self._window[leaving - 1]])
        self._window = self._window[leaving:]

    def _fold(self, solved: Excerpt, place: int) -> None:
        """Marginalise the window's keyframe at `place`. Those before it have left."""
        bundle, leaver, newest = solved.bundle, int(self._window[place]), len(self._window) - 1
        rows = self.graph.keyframes.rows
        if not rows["metric"][leaver]:
            self._unfold()
            return
        if leaver in self._prior.keyframes:
            self._prior = self._prior.relative_to(leaver, rows["pose"][self._prior.keyframes])
        elif len(self._prior.keyframes):
            self._unfold()
        ended = np.zeros(len(bundle.points), bool)
        ended[bundle.landmarks[bundle.keyframes == place]] = True
        ended[bundle.landmarks[(bundle.keyframes < place) | (bundle.keyframes >= newest)]] = False
        seen, pairs = np.flatnonzero(ended[bundle.landmarks]), bundle.edges.pairs
        tied = np.flatnonzero((pairs.min(axis=1) == place) & (pairs.max(axis=1) <= newest))
        part, members = _part_of(bundle, seen, bundle.edges[tied], place)
        news = BundleProblem(part, self._loss, self._precision, exact=True).reduced()
        self._prior += replace(news, keyframes=solved.keyframes[members[news.keyframes]])
        self.graph.observations.rows["slot"][solved.observations[seen]] = self._serial
        self.graph.edges.rows["slot"][solved.edges[tied]] = self._serial

    def _unfold(self) -> None:
        """Give up the prior. Its factors count again, with the keyframes that have left held."""
        self._prior, self._serial = NO_PRIOR, self._serial + 1


def _part_of(bundle: Bundle, seen: Ints, edges: Edges, first: int) -> tuple[Bundle, Ints]:
    """Those observations and edges, with only their variables; and which keyframes those are."""
    viewers = bundle.keyframes[seen]
    members = np.unique(np.concatenate([[first], viewers, edges.pairs.flat]))
    viewed, landmarks = np.unique(bundle.landmarks[seen], return_inverse=True)
    variables = bundle.calibrations[members], bundle.poses[members], bundle.points[viewed]
    columns = bundle.measurements[seen], bundle.sensors[seen], bundle.weights[seen]
    edges = replace(edges, pairs=np.searchsorted(members, edges.pairs))
    return Bundle(
        *variables, np.searchsorted(members, viewers), landmarks, *columns, edges
    ), members
