"""Belief propagation in rounds, under a guard.

Tiles work ahead of the graph. A round's result enters the graph only if its cost has not grown,
so nobody ever reads a diverged map. Otherwise the tiles start again from the graph, more damped.
"""

import time
from functools import partial
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp import estimates
from ros2_gbp_slam.gbp.cost import Cost, measure
from ros2_gbp_slam.gbp.retired import is_large, recent_keyframes
from ros2_gbp_slam.gbp.sleep import settle
from ros2_gbp_slam.gbp.supersteps import move_keyframes
from ros2_gbp_slam.gbp.threads import run_iterations
from ros2_gbp_slam.gbp.work import SETTINGS, prepare
from ros2_gbp_slam.geometry.matrices import Floats, Ints, unpack
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.gauge import restore_gauge
from ros2_gbp_slam.graph.tables import GROWTH, Records
from ros2_gbp_slam.simd.trace import ROW_BYTES
from ros2_gbp_slam.tiles.arena import Arena
from ros2_gbp_slam.tiles.layout import KEYFRAME_COPY

TOLERATED_RISE = 0.002  # GBP is not monotone. Rises add up, so the cost cannot creep
MEASURES_IN_AN_ITERATION = 5  # the ratio of their times
HASTE = 11.0  # on the strains in a round that a new keyframe starts: the next will stir them again
WAKE_OVER_SLEEP = 30.0  # iterations' worth of a settled tile's motion that wake a sleeper
# Some landmarks, such as those at infinity, move for ever at no gain. So tiles also sleep after
# this many iterations whose rounds each gained less than this share of the cost.
STALL_ITERATIONS, STALL_GAIN = 36, 1e-5
MOST_SLEEPING_BYTES = 64 << 20  # of tiles, beyond which their keyframes retire


class Damping(NamedTuple):
    """The strength of a variable's prior, as a share of its measurements'."""

    first: float = 1e-3  # for a new keyframe, and the landmarks that it sees
    decay: float = 0.5
    least: float = 8e-6
    strides: tuple[float, float] = (0.5, 1.0)  # the limits in `beliefs._extrapolated`


def settings_of(config: Config, damping: Damping) -> Records:
    return np.array([(*config.loss, *damping[1:], False)], SETTINGS)


class Round(NamedTuple):
    iterations: int
    accepted: bool
    cost: Cost  # of the awake part of the graph, as it now stands
    gain: float  # by how much the round lowered the cost
    keyframes: Ints  # those that took part
    landmarks: Ints


class BeliefPropagation:
    """Runs GBP on a graph, and follows it as it changes. A graph can have only one.

    With `hold_gauge`, each component's first keyframe and a monocular one's scale do not change.
    Moving a whole map against one pinned keyframe takes GBP very long, so while every tile is
    awake the map floats, and is put back after each round.
    """

    def __init__(
        self,
        graph: FactorGraph,
        config: Config = Config(),
        damping: Damping = Damping(),
        hold_gauge: bool = True,
    ) -> None:
        self.graph, self.arena = graph, Arena(graph, config.tile_bytes)
        self._tile_bytes = self.arena.tile_rows * ROW_BYTES
        self.executor = partial(
            run_iterations, threads=config.threads, tile_bytes=config.tile_bytes
        )
        self.iterations = self.rollbacks = self._stalled = 0
        self._damping, self._caution, self._rise = damping, 1.0, 0.0
        self._hold_gauge, self._newest_solved = hold_gauge, -1
        self._cut_short = False  # The last round left the keyframes' step to the next.
        sleep, self._keyframe_count = config.sleep_threshold, len(graph.keyframes)
        self._strain_limits = float(sleep**2), float((WAKE_OVER_SLEEP * sleep) ** 2)
        self._settings = settings_of(config, damping)

    def run(
        self,
        iterations: int,
        stop_error: float = 0.0,
        seconds: float | None = None,
        before: Cost | None = None,
    ) -> Round:
        """One round on the awake tiles, cut short by a mean error in sigmas or a time budget.

        A caller that knows the cost `before` spares the round one pass over the observations.
        """
        work = prepare(self.arena, self._settings, self._first_damping)
        memory, keyframes, routes, stand_ins, settings, _ = work
        landmarks, began = self.graph.landmarks.rows, 0.0 if seconds is None else time.thread_time()
        before = before or Cost(*measure(work))
        if seconds is not None:
            iteration_seconds = MEASURES_IN_AN_ITERATION * (time.thread_time() - began)
            iterations = min(iterations, max(1, int(seconds / (iteration_seconds + 1e-9)) - 1))
        asleep = len(self.arena) - len(routes.tiles)
        floating = not (asleep or self.graph.has_retired or self.graph.partial_priors)
        settings["pin_firsts"] = not floating
        if self._cut_short:
            move_keyframes(work)
        done = self.executor(work, iterations, float(stop_error))
        after = Cost(*measure(work))
        self._cut_short = done > 0 and after.mean_error < stop_error
        self.iterations += done
        gain = before.awake - after.awake + before.sleeping - after.sleeping
        rise = self._rise - gain / before.share(TOLERATED_RISE)  # A share: the awake part varies.
        if not rise <= 1:
            self.rollbacks += 1
            self._set_caution(min(self._caution * 10, 1e7))
            self._restart(routes.keyframes)
            return Round(done, False, before, 0.0, routes.keyframes, routes.landmarks)
        self._rise = max(rise, 0.0)
        start = keyframes["pose"].copy() if floating and self._hold_gauge and done else None
        estimates.commit(memory, keyframes, landmarks, routes)
        if start is not None:
            restore_gauge(self.graph.tables, start, self._newest_solved)
            estimates.load(memory, keyframes, landmarks, routes, self._first_damping)
            self._newest_solved = int(keyframes["stamp"][routes.keyframes].max())
        self._stalled = self._stalled + done if gain <= before.share(STALL_GAIN) else 0
        if self._strain_limits[0] and done:
            haste = HASTE if len(self.graph.keyframes) > self._keyframe_count else 1.0
            sleep, wake = (haste * limit for limit in self._strain_limits)
            self._keyframe_count = len(self.graph.keyframes)
            limits = (np.inf if self._stalled >= STALL_ITERATIONS else sleep), wake
            settle(memory, keyframes, landmarks, routes, stand_ins, limits)
        mostly_asleep = asleep > max(3 * len(routes.tiles), MOST_SLEEPING_BYTES / self._tile_bytes)
        if mostly_asleep and is_large(self.graph):
            self._retire_sleepers(routes.keyframes)
        if self._caution > 1:
            self._set_caution(max(self._caution * 0.8, 1.0))
        return Round(done, True, after, gain, routes.keyframes, routes.landmarks)

    def restart(self) -> None:
        """Take in a solve of the whole map. All wakes, but a large map's old part retires."""
        kept = recent_keyframes(self.graph)
        if self.graph.has_retired or len(kept) < len(self.graph.keyframes):
            self._place_anew(kept)
        self.arena.follow_graph()
        self._restart(kept)
        self._rise, self._stalled = 0.0, 0

    def fit_into(self, most_bytes: float) -> None:
        """Pack the tiles anew if removals have left them too sparse for that. Every tile wakes."""
        if self.graph.nbytes + GROWTH * (len(self.arena) + 1) * self._tile_bytes > most_bytes:
            keyframes = self.graph.keyframes.rows
            self._place_anew(np.flatnonzero(keyframes["alive"] & ~keyframes["retired"]))

    @property
    def busy(self) -> bool:
        """Whether another round has work even if the graph does not change."""
        return self.arena.any_awake

    def statistics(self) -> dict[str, int | float]:
        return {
            "iterations": self.iterations,
            "rollbacks": self.rollbacks,
            "tiles": len(self.arena),
            "awake_tiles": int(self.arena.headers()["awake"].sum()),
            "bytes": self.graph.nbytes + self.arena.memory.nbytes,
        }

    def covariance(self, keyframe: int) -> Floats:
        """A keyframe's belief: exact on a tree, overconfident on loops, zero without factors."""
        address = self.graph.keyframes.rows["first_copy"][keyframe]
        if not address:
            return np.zeros((6, 6))
        copy = np.ndarray((), KEYFRAME_COPY, self.arena.memory[address:])
        return np.asarray(unpack(copy["covariance"]), np.float64)

    @property
    def _first_damping(self) -> float:
        return max(self._damping.first, self._damping.least * self._caution)

    def _retire_sleepers(self, awake: Ints) -> None:
        kept = np.union1d(recent_keyframes(self.graph), awake)
        self._place_anew(kept[~self.graph.keyframes.rows["retired"][kept]])
        self.arena.follow_graph()

    def _place_anew(self, kept: Ints) -> None:
        self.graph.unplace(kept)
        self.arena = Arena(self.graph, self._tile_bytes)

    def _restart(self, keyframes: Ints) -> None:
        memory, rows = self.arena.memory, self.graph.keyframes.rows
        estimates.restart(memory, rows, keyframes, self._first_damping)
        self._cut_short = False

    def _set_caution(self, caution: float) -> None:
        self._caution = caution
        self._settings["least_damping"] = self._damping.least * caution
