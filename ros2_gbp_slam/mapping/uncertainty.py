"""The covariance of the newest pose, at a cost for each keyframe that does not grow with the map.

The whole map is factored when it has doubled, sooner if it returns to old places, and after a loop
has moved it. In between, `RecentPoses` carries the result forward.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bridges import bridges
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.heap import release_heap
from ros2_gbp_slam.graph.losses import HUBER, NO_GATE
from ros2_gbp_slam.mapping.recent_poses import LENGTH, RecentPoses
from ros2_gbp_slam.solvers.bundle.layout import MOST_OBSERVERS
from ros2_gbp_slam.solvers.bundle.marginals import bundle_marginals, joint_covariance

KEYFRAME_WORK = 50  # what a keyframe adds to a refresh, in observations
REVISIT_HASTE = 20.0  # a keyframe that sees only old places counts as this many


class _State(NamedTuple):
    recent: RecentPoses
    before: RecentPoses | None  # without the newest keyframe, unless it came from a refresh
    newest: int  # its index ...
    factors: tuple[int, int]  # ... and what tells that it has gained factors


class PoseUncertainty:
    """True marginal covariances, relative to the first keyframe and a monocular map's size.

    With `background`, factoring and compiling happen on another thread, and until they are done
    the answers are on the large side. Without, the same calls give the same answers.
    """

    def __init__(
        self,
        graph: FactorGraph,
        loss: tuple[float, float],
        background: bool = False,
        precision: str = "mixed",
    ) -> None:
        self._graph, self._loss, self._precision = graph, loss, precision
        self._worker = ThreadPoolExecutor(1, "marginals") if background else None
        self._compiled: Future[None] | None = None
        self._job: Future[_State | None] | None = None
        self._state = _State(RecentPoses(), None, -1, (0, 0))
        self._count = 0  # of the graph's keyframes, at the last look
        self._due = 0.0  # the size of the map at which to refresh
        self._answer: tuple[_State, int, Floats] | None = None
        self.refreshes = 0

    def covariance(self, keyframe: int, may_refresh: bool = True) -> Floats:
        """Of its tangent. All but the last few keyframes take a pass over the whole map."""
        graph, stamp = self._graph, int(self._graph.keyframes.rows["stamp"][keyframe])
        if self._worker and not self._compiled:
            self._compiled = self._worker.submit(compile_uncertainty, self._precision)
        if self._job and self._job.done():
            self._state, self._job, self._count = self._job.result() or self._state, None, -1
        self._follow(keyframe)
        if may_refresh and not self._job and self._size >= self._due and len(graph.keyframes) > 1:
            self._refresh()
        state = self._state
        if not (self._answer and self._answer[0] is state and self._answer[1] == stamp):
            self._answer = state, stamp, self._marginal(keyframe, stamp)
        return self._answer[2].copy()

    @property
    def is_refreshing(self) -> bool:
        return self._job is not None and not self._job.done()

    def invalidate(self) -> None:
        """A loop has changed the map: factor all of it again."""
        self._due = 0.0

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown(cancel_futures=True)

    @property
    def _size(self) -> int:
        return len(self._graph.observations) + KEYFRAME_WORK * len(self._graph.keyframes)

    def _factors(self, index: int) -> tuple[int, int]:
        graph = self._graph
        return int(graph.keyframes.rows["first_observation"][index]), len(graph.edges_at(index))

    def _follow(self, keyframe: int) -> None:
        """Carry the state forward to that keyframe."""
        rows, (recent, before, newest, factors) = self._graph.keyframes.rows, self._state
        known, stamp = recent.stamps.max(initial=-1), rows["stamp"][keyframe]
        present = newest >= 0 and rows["alive"][newest] and rows["stamp"][newest] == known
        telling = 2 if stamp == known else 1  # A later keyframe's step is no news for the newest.
        if present and self._factors(newest)[:telling] != factors[:telling]:
            if before:
                self._extend(before, newest)
            else:
                self._state = self._state._replace(factors=self._factors(newest))
                self.invalidate()
        if stamp <= known:
            return
        news = np.array([keyframe])
        if len(self._graph.keyframes) != self._count + 1:
            stamps = rows["stamp"]
            news = np.flatnonzero(rows["alive"] & (known < stamps) & (stamps <= stamp))
        for index in news[np.argsort(rows["stamp"][news])].tolist():
            self._extend(self._state.recent, index)
        self._count = len(self._graph.keyframes)

    def _extend(self, before: RecentPoses, index: int) -> None:
        loss = self._loss if not self._compiled or self._compiled.done() else None
        recent = before.extended(self._graph, index, loss)
        self._state = _State(recent, before, index, self._factors(index))
        self._due -= REVISIT_HASTE * recent.revisits * self._size / len(self._graph.keyframes)

    def _refresh(self) -> None:
        graph, alive = self._graph, self._graph.keyframes.alive()
        stamps = graph.keyframes.rows["stamp"][alive]
        firsts = graph.keyframes.rows["component"][alive] == alive
        newest = int(alive[np.argmax(stamps)])
        bundle, factors = graph.to_bundle(), self._factors(newest)

        def factor() -> _State | None:
            try:
                recent = _recent_poses(bundle, stamps, firsts, self._loss, self._precision)
            except (InputError, np.linalg.LinAlgError):  # Too dense to factor: keep carrying.
                return None
            return _State(recent, None, newest, factors)

        self._due, self.refreshes = 2.0 * self._size, self.refreshes + 1
        if self._worker:
            self._job = self._worker.submit(factor)
            self._worker.submit(release_heap)
        else:
            self._state = factor() or self._state

    def _marginal(self, keyframe: int, stamp: int) -> Floats:
        graph, stamps = self._graph, self._state.recent.stamps.tolist()
        if stamp in stamps:
            return self._state.recent.covariance(stamps.index(stamp))
        place = np.searchsorted(graph.keyframes.alive(), keyframe)
        return np.asarray(
            bundle_marginals(graph.to_bundle(), self._loss, place, self._precision)[0]
        )


def compile_uncertainty(precision: str = "mixed") -> None:
    """Compile or load all of `PoseUncertainty`'s kernels, by asking about two keyframes."""
    poses, points = [se3.IDENTITY] * 2, [[0, 0, 1]]
    bundle = Bundle.monocular(Camera(1, 1, 0, 0), poses, points, [0, 1], [0, 0], np.zeros((2, 2)))
    graph = FactorGraph.from_bundle(bundle)
    PoseUncertainty(graph, (HUBER, NO_GATE), False, precision).covariance(1)


def _recent_poses(
    bundle: Bundle, stamps: Ints, firsts: Ints, loss: tuple[float, float], precision: str
) -> RecentPoses:
    """`firsts` marks each component's first keyframe, which is bridged to the one before."""
    order = np.argsort(stamps)
    bundle, starts = _in_order(_with_short_tracks(bundle), order), np.flatnonzero(firsts[order][1:])
    gaps = bridges(bundle.poses, np.column_stack([starts, starts + 1]))
    last = np.arange(len(order))[-LENGTH:]
    covariance = joint_covariance(bundle, loss, last, precision, gaps)
    return RecentPoses.from_covariance(stamps[order[last]], bundle.poses[last], covariance)


def _in_order(bundle: Bundle, order: Ints) -> Bundle:
    places = np.append(np.argsort(order), -1)
    edges = replace(bundle.edges, pairs=places[bundle.edges.pairs])
    bundle = replace(bundle, poses=bundle.poses[order], calibrations=bundle.calibrations[order])
    return replace(bundle, keyframes=places[bundle.keyframes], edges=edges)


def _with_short_tracks(bundle: Bundle) -> Bundle:
    """A landmark couples all its observers, so very long tracks are cut, each at other places."""
    if np.bincount(bundle.landmarks).max(initial=0) <= MOST_OBSERVERS:
        return bundle
    order = np.lexsort((bundle.keyframes, bundle.landmarks))
    owners = bundle.landmarks[order]
    ages = np.arange(len(order)) - np.searchsorted(owners, owners)
    long = np.bincount(owners)[owners] > MOST_OBSERVERS
    cuts = (ages == 0) | (long & ((ages + 37 * owners) % MOST_OBSERVERS == 0))
    pieces = np.empty_like(order)
    pieces[order] = np.cumsum(cuts) - 1
    return replace(bundle, points=bundle.points[owners[cuts]], landmarks=pieces)
