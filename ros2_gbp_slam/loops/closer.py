"""Keep the loops, start the solves of the whole map, and land their results in the live graph."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.bundle import Edges
from ros2_gbp_slam.graph.events import Loop, stamp_text
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import relative_pose
from ros2_gbp_slam.graph.heap import release_heap
from ros2_gbp_slam.graph.saved import BELIEVED, REJECTED, WAITING
from ros2_gbp_slam.loops.correction import Correction, correct, refine
from ros2_gbp_slam.loops.landing import Members, move_map

MOST_DOUBTED = 200  # rejected loops that each solve hears again: together they may be right
OBEYED = 12.6  # the chi-squared that 95 % of true loops stay under, in a map without drift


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
    members: Members
    edges: Ints
    candidates: list[Claim]  # their edges follow the graph's


class LoopCloser:
    """One solve runs at a time, and takes every loop that has come since the last."""

    def __init__(self, graph: FactorGraph, config: Config, notices: list[str]) -> None:
        self._graph, self._config, self._notices = graph, config, notices
        self._worker = ThreadPoolExecutor(1, "loop_solver")
        self._job: Job | None = None
        self._new: list[Claim] = []
        self._live: dict[int, Claim] = {}  # by edge
        self._doubted: list[Claim] = []
        self._refinement_wanted = False
        self.loops: tuple[tuple[int, int], ...] = ()
        self.rejected: tuple[tuple[int, int], ...] = ()
        self.solves = 0

    @property
    def busy(self) -> bool:
        return bool(self._job or self._new or self._refinement_wanted)

    @property
    def solving(self) -> bool:
        return self._job is not None

    @property
    def ends(self) -> set[int]:
        """The keyframes that have loops, believed or doubted."""
        return {end for claim in [*self._live.values(), *self._doubted] for end in claim.pair}

    def submit(self, loop: Loop, pair: tuple[int, int]) -> None:
        """A loop that the map already obeys has nothing to bend, and joins it at once."""
        claim, poses = Claim(loop, pair), self._graph.keyframes.rows["pose"]
        error = relative_pose(poses[pair[0]], poses[pair[1]], loop.pose)[0]
        if not self._job and error @ np.linalg.solve(loop.covariance, error) < OBEYED:
            self._accept(claim)
            self.loops += (claim.stamps,)
        else:
            self._new.append(claim)

    def save(self) -> tuple[list[tuple[Loop, int]], Ints]:
        """Each loop with its verdict, and the edges of those that are believed."""
        judged = self._job.candidates if self._job else []
        waiting = [claim for claim in judged if claim not in self._doubted] + self._new
        groups = {BELIEVED: list(self._live.values()), REJECTED: self._doubted, WAITING: waiting}
        loops = [(claim.loop, verdict) for verdict, claims in groups.items() for claim in claims]
        return loops, np.fromiter(self._live, np.int64)

    def restore(self, loop: Loop, pair: tuple[int, int], verdict: int) -> None:
        claim = Claim(loop, pair)
        if verdict == BELIEVED:
            self._accept(claim)
            self.loops += (claim.stamps,)
        elif verdict == REJECTED:
            self._doubted.append(claim)
            self.rejected += (claim.stamps,)
        else:
            self._new.append(claim)

    def request_refinement(self) -> None:
        """Ask for a solve of the whole map, loop or no loop."""
        self._refinement_wanted = len(self._graph.observations) + len(self._graph.edges) > 0

    def advance(self, wait: bool) -> bool:
        """Start a solve if one is due, and land one that has ended. Returns whether poses moved."""
        if self.busy and not self._job:
            self._job = self._start()
        if not self._job or not (wait or self._job.result.done()):
            return False
        job, self._job = self._job, None
        correction = job.result.result()
        self.solves += 1
        self._worker.submit(release_heap)
        if not (np.isfinite(correction.poses).all() and np.isfinite(correction.points).all()):
            self._notices.append("a solve failed numerically: the map stays as it was")
            self._doubted = (job.candidates or self._doubted)[-MOST_DOUBTED:]
            return False
        if job.candidates:
            self._take_verdicts(job, correction)
        if correction.moved:
            move_map(self._graph, job.members, correction)
        return correction.moved

    def forget_keyframe(self, index: int) -> None:
        """Drop its loops. No solve may be under way."""
        self._live = {edge: claim for edge, claim in self._live.items() if index not in claim.pair}
        self._doubted = [claim for claim in self._doubted if index not in claim.pair]
        self.loops = tuple(claim.stamps for claim in self._live.values())

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _start(self) -> Job:
        graph = self._graph
        members, edges, bundle = Members.of(graph), graph.edges.alive(), graph.to_bundle()
        if not self._new:
            self._refinement_wanted = False
            return Job(self._worker.submit(refine, bundle, self._config), members, edges, [])
        candidates, self._new = self._doubted + self._new, []
        proposed = Edges(
            np.searchsorted(members.keyframes, [claim.pair for claim in candidates]),
            np.array([claim.loop.pose for claim in candidates]),
            np.array([np.linalg.inv(claim.loop.covariance) for claim in candidates]),
        )
        live = np.arange(len(edges) + len(candidates)) < len(edges)
        loops = ~live
        loops[np.searchsorted(edges, np.fromiter(self._live, np.int64))] = True
        order = np.argsort(graph.keyframes.rows["stamp"][members.keyframes])
        bundle = replace(bundle, edges=Edges.joined(bundle.edges, proposed))
        result = self._worker.submit(correct, bundle, order, loops, live, self._config)
        return Job(result, members, edges, candidates)

    def _accept(self, claim: Claim) -> None:
        information = np.linalg.inv(claim.loop.covariance)
        edge = self._graph.add_edges([claim.pair], [claim.loop.pose], information)
        self._live[int(edge[0])] = claim

    def _take_verdicts(self, job: Job, correction: Correction) -> None:
        """Add the loops now believed, and retract the others."""
        old, proposed = np.split(correction.rejected, [len(job.edges)])
        retracted = [self._live.pop(edge) for edge in job.edges[old].tolist()]
        if retracted:
            self._graph.remove_edges(job.edges[old])
            self._graph.find_components()
            self._notices += [
                f"retracted {claim}: later loops contradict it" for claim in retracted
            ]
        refused = []
        for claim, rejected in zip(job.candidates, proposed, strict=True):
            if rejected:
                refused.append(claim)
            else:
                self._accept(claim)
        news = [claim for claim in refused if claim not in self._doubted]
        self._notices += [f"rejected {claim}: the rest of the map contradicts it" for claim in news]
        self._doubted = (retracted + refused)[-MOST_DOUBTED:]
        self.loops = tuple(claim.stamps for claim in self._live.values())
        ever_rejected = dict.fromkeys([*self.rejected, *(c.stamps for c in retracted + news)])
        reinstated = {claim.stamps for claim in job.candidates if claim not in refused}
        self.rejected = tuple(stamps for stamps in ever_rejected if stamps not in reinstated)
