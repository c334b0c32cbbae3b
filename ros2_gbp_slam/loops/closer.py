"""Keep the loops, start their solves, and land the results in the live graph."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.bundle import Edges
from ros2_gbp_slam.graph.events import Loop, stamp_text
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.loops.correction import Correction, correct

MOST_DOUBTED = 200  # rejected loops that each solve hears again: together they may be right


@dataclass(eq=False)
class Claim:
    """A loop, with its ends found in the graph."""

    loop: Loop
    pair: tuple[int, int]

    def __str__(self) -> str:
        return f"the loop {stamp_text(self.loop.from_stamp)} to {stamp_text(self.loop.to_stamp)}"

    @property
    def stamps(self) -> tuple[int, int]:
        return self.loop.from_stamp, self.loop.to_stamp


@dataclass(frozen=True, eq=False)
class Job:
    """A solve, and the graph's indices of what it was given."""

    result: Future[Correction]
    keyframes: Ints
    landmarks: Ints
    edges: Ints
    candidates: list[Claim]  # their edges follow the graph's


class LoopCloser:
    """One solve runs at a time, and takes every loop that has come since the last."""

    def __init__(self, graph: FactorGraph, loss: tuple[float, float], notices: list[str]) -> None:
        self._graph, self._loss, self._notices = graph, loss, notices
        self._worker = ThreadPoolExecutor(1, "loop_solver")
        self._job: Job | None = None
        self._new: list[Claim] = []
        self._live: dict[int, Claim] = {}  # by edge
        self._doubted: list[Claim] = []
        self.loops: tuple[tuple[int, int], ...] = ()
        self.rejected: tuple[tuple[int, int], ...] = ()

    @property
    def busy(self) -> bool:
        return bool(self._job or self._new)

    def submit(self, loop: Loop, pair: tuple[int, int]) -> None:
        self._new.append(Claim(loop, pair))

    def advance(self, wait: bool) -> bool:
        """Start a solve if one is due, and land one that has ended. Returns whether poses moved."""
        if self._new and not self._job:
            self._job = self._start()
        if not self._job or not (wait or self._job.result.done()):
            return False
        job, self._job = self._job, None
        correction = job.result.result()
        if not (np.isfinite(correction.poses).all() and np.isfinite(correction.points).all()):
            self._notices.append("a loop solve failed numerically: the map stays as it was")
            self._doubted = job.candidates[-MOST_DOUBTED:]
            return False
        changed = self._take_verdicts(job, correction)
        if changed:
            self._move_map(job, correction)
        return changed

    def forget_keyframe(self, index: int) -> None:
        """Drop its loops. No solve may be under way."""
        self._live = {edge: claim for edge, claim in self._live.items() if index not in claim.pair}
        self._doubted = [claim for claim in self._doubted if index not in claim.pair]
        self.loops = tuple(claim.stamps for claim in self._live.values())

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _start(self) -> Job:
        graph, candidates = self._graph, self._doubted + self._new
        self._new = []
        keyframes, edges, bundle = graph.keyframes.alive(), graph.edges.alive(), graph.to_bundle()
        proposed = Edges(
            np.searchsorted(keyframes, [claim.pair for claim in candidates]),
            np.array([claim.loop.pose for claim in candidates]),
            np.linalg.inv([claim.loop.covariance for claim in candidates]),
        )
        live = np.arange(len(edges) + len(candidates)) < len(edges)
        loops = ~live
        loops[np.searchsorted(edges, np.fromiter(self._live, np.int64))] = True
        order = np.argsort(graph.keyframes.rows["stamp"][keyframes])
        bundle = replace(bundle, edges=Edges.joined(bundle.edges, proposed))
        result = self._worker.submit(partial(correct, bundle, order, loops, live, self._loss))
        return Job(result, keyframes, graph.landmarks.alive(), edges, candidates)

    def _take_verdicts(self, job: Job, correction: Correction) -> bool:
        """Add the loops now believed and retract the others. Returns whether there were any."""
        graph = self._graph
        old, proposed = np.split(correction.rejected, [len(job.edges)])
        retracted = [self._live.pop(edge) for edge in job.edges[old].tolist()]
        if retracted:
            graph.remove_edges(job.edges[old])
            graph.find_components()
            self._notices += [
                f"retracted {claim}: later loops contradict it" for claim in retracted
            ]
        refused = []
        for claim, rejected in zip(job.candidates, proposed, strict=True):
            if rejected:
                refused.append(claim)
            else:
                edge = graph.add_edges([claim.pair], [claim.loop.pose], [claim.loop.covariance])
                self._live[int(edge[0])] = claim
        news = [claim for claim in refused if claim not in self._doubted]
        self._notices += [f"rejected {claim}: the rest of the map contradicts it" for claim in news]
        self._doubted = (retracted + refused)[-MOST_DOUBTED:]
        self.loops = tuple(claim.stamps for claim in self._live.values())
        ever_rejected = dict.fromkeys([*self.rejected, *(c.stamps for c in retracted + news)])
        reinstated = {claim.stamps for claim in job.candidates if claim not in refused}
        self.rejected = tuple(stamps for stamps in ever_rejected if stamps not in reinstated)
        return bool(retracted) or not proposed.all()

    def _move_map(self, job: Job, correction: Correction) -> None:
        """What was added during the solve follows the last keyframe that the solve knew."""
        keyframes, landmarks, observations = self._graph.tables
        last = np.argmax(keyframes["stamp"][job.keyframes])
        moves = np.empty((len(keyframes), 7))
        solved = se3.compose(correction.poses, se3.inverse(keyframes["pose"][job.keyframes]))
        moves[:], moves[job.keyframes] = solved[last], solved
        added = np.setdiff1d(self._graph.landmarks.alive(), job.landmarks, assume_unique=True)
        added = added[landmarks["first_observation"][added] >= 0]
        anchors = observations["keyframe"][landmarks["first_observation"][added]]
        positions = landmarks["position"]
        positions[added] = se3.transform_points(moves[anchors], positions[added])
        positions[job.landmarks] = correction.points
        keyframes["pose"] = se3.normalised(se3.compose(moves, keyframes["pose"]))
        keyframes["pose"][job.keyframes] = correction.poses
