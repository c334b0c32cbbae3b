"""The whole algorithm. The node, the command line and Python users all drive this class."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.gbp.propagation import BeliefPropagation
from ros2_gbp_slam.gbp.retired import is_large
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Event, Keyframe, Loop, Observations, stamp_text
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.saved import SavedMap, copy_fields
from ros2_gbp_slam.graph.sensors import Measurement
from ros2_gbp_slam.graph.triangulation import retriangulate
from ros2_gbp_slam.loops.closer import LoopCloser
from ros2_gbp_slam.mapping.heirs import Heirs
from ros2_gbp_slam.mapping.intake import Intake
from ros2_gbp_slam.mapping.saving import camera_of, copy_graph, fill_graph, loops_of
from ros2_gbp_slam.mapping.snapshot import Estimate, Pages, Snapshot
from ros2_gbp_slam.mapping.stand_ins import StandIns
from ros2_gbp_slam.mapping.thinning import Thinning
from ros2_gbp_slam.mapping.uncertainty import PoseUncertainty, compile_uncertainty
from ros2_gbp_slam.mapping.waiting import WaitingRoom
from ros2_gbp_slam.solvers.bundle.window import SlidingWindow
from ros2_gbp_slam.solvers.pose_graph import compile_robust_solve

MOST_FINAL_ROUNDS = 50
LEAST_PAUSE = 0.5  # seconds without a change, after which the whole map is refined
PAUSE_PER_FACTOR = 1e-5  # a large map waits longer: about five times what its solve takes
GROWTH_TO_SOLVE = 1.05  # of the map, before a measurement that disagrees may start another solve
SETTLED_STAND_INS, MOST_REPEATS = 0.1, 20  # sigmas; solves in a row to get there
OVERFULL = 1.25
OVERFULL_NOTICE = "memory_budget is too small for the newest keyframes and those that have loops"


class Slam:
    """A map that grows by events and improves by steps. One thread owns it.

    With `background`, `step` does not wait for loop solves, and a pause in the events starts the
    refinement that `finish` does. Without it, and without time budgets, the same calls give the
    same map every time.
    """

    def __init__(
        self,
        camera: Camera | None = None,
        config: Config = Config(),
        background: bool = False,
        saved: SavedMap | None = None,
    ) -> None:
        if not isinstance(camera, Camera | None):
            raise InputError(f"the first argument is a Camera, not a {type(camera).__name__}")
        self.camera, self.config, self._background = camera, config, background
        self.graph = FactorGraph()
        self.solver = (
            BeliefPropagation(self.graph, config)
            if config.solver == "gbp"
            else SlidingWindow(self.graph, config.window, config.loss, config.precision)
        )
        self._uncertainty = PoseUncertainty(self.graph, config.loss, background, config.precision)
        self._stand_ins = StandIns(self.graph)
        self._thinning, self.heirs, self._thinned_at = Thinning(self.graph, config), Heirs(), -1
        self.on_orphans: Callable[[Ints], None] = lambda ids: None  # landmarks that lost all views
        self._solved_size = self._repeats = 0  # keyframes at the last solve; solves in a row
        self._notices: list[str] = []
        self._intake, self._waiting = Intake(self.graph, config), WaitingRoom()
        self._loops = LoopCloser(self.graph, config, self._notices)
        self._keyframe_pages = Pages(self.graph.keyframes)
        self._landmark_pages = Pages(self.graph.landmarks)
        self._seen_again: list[Ints] = []  # landmarks with new observations
        self._changed_at: float | None = None  # None if nothing is new since the last refinement
        if saved:
            self._load(saved)

    def add(self, event: Event | Measurement) -> None:
        """Take in one event, or raise `InputError` and change nothing."""
        match event:
            case Camera():
                self.camera = event
                self._admit_waiting()
            case Keyframe():
                self._keyframe_pages.mark(np.array([self._intake.add_keyframe(event)]))
                self._admit_waiting()
            case Observations() if self.camera and event.stamp <= self._intake.latest_stamp:
                seen, created = self._intake.add_observations(event, self.camera)
                self._seen_again.append(seen)
                self._landmark_pages.mark(created)
            case Observations():
                self._waiting.hold(event)
            case Loop():
                loop = self.heirs.redirect(event)
                self._loops.submit(loop, self._intake.pair(loop.from_stamp, loop.to_stamp))
            case Measurement():
                disagrees = self._stand_ins.add(event, self._intake.pair(event.since, event.stamp))
                if disagrees and len(self.graph.keyframes) >= GROWTH_TO_SOLVE * self._solved_size:
                    self._loops.request_refinement()
            case _:
                raise InputError(f"{type(event).__name__} is not an event")
        if not isinstance(event, Camera):  # drivers repeat it
            self._changed_at = time.monotonic()

    def step(self, seconds: float | None = None) -> bool:
        """Attend to loops, then run one round of the solver. Returns whether work remains."""
        if self._intake.is_as_loaded and self._changed_at is None and not self._loops.busy:
            return False
        if self._background and not self._loops.busy:
            factors = len(self.graph.observations) + 10 * len(self.graph.edges)
            self._refine_after(max(LEAST_PAUSE, PAUSE_PER_FACTOR * factors))
        self._close_loops(wait=not self._background)
        grown = self._intake.latest_stamp > self._thinned_at
        if grown and self._thinning.fullness > 1 and not self._loops.busy:
            self._make_room()
        suspects = np.concatenate([np.empty(0, np.int64), *self._seen_again])
        self._seen_again.clear()
        retriangulate(self.graph.tables, suspects, self.config.loss)
        latest = self.solver.run(self.config.iterations, seconds=seconds)
        retriangulate(self.graph.tables, suspects, self.config.loss)
        self._keyframe_pages.mark(latest.keyframes)
        self._landmark_pages.mark(latest.landmarks)
        refinement_to_come = self._background and self._changed_at is not None
        return self.solver.busy or self._loops.busy or refinement_to_come

    def finish(self) -> None:
        """Land every loop, refine the whole map, and step until it has settled."""
        self._refine_after(0.0)
        self._drain_loops()
        for _ in range(MOST_FINAL_ROUNDS):
            if not self.step():
                break

    def snapshot(self) -> Snapshot:
        graph, stamp, latest = self.graph, self._intake.latest_stamp, None
        if len(graph.keyframes) and not self._intake.is_as_loaded:
            index = self._intake.keyframe(stamp)
            pose, odometry = graph.keyframes.rows["pose"][index], self._intake.odometry(stamp)
            covariance = self._uncertainty.covariance(index, may_refresh=not self._loops.busy)
            latest = Estimate(stamp, pose.copy(), odometry.copy(), covariance)
        counts = len(graph.keyframes), len(graph.landmarks), len(graph.observations)
        tables = self._keyframe_pages.freeze(), self._landmark_pages.freeze()
        return Snapshot(latest, self._loops.loops, self._loops.rejected, *counts, *tables)

    def save(self) -> SavedMap:
        """A quick copy, for `write_map` on any thread."""
        odometry, merged = self._intake.odometries(), self.heirs.table.rows
        return SavedMap(copy_graph(self.graph, self.camera, odometry, merged, *self._loops.save()))

    def verdict(self, loop: Loop) -> bool | None:
        """Whether the map believes a loop. None while it is being judged."""
        loop = self.heirs.redirect(loop)
        ends = loop.from_stamp, loop.to_stamp
        return ends in self._loops.loops or (False if ends in self._loops.rejected else None)

    def poses(self, stamps: ArrayLike) -> Floats:
        """These keyframes' map_T_camera as they now stand. Only the owning thread may ask."""
        if not len(self.heirs.table):
            return self._intake.poses(np.ravel(stamps))
        heirs, offsets = self.heirs.find(np.ravel(stamps))
        return np.asarray(se3.compose(self._intake.poses(heirs), offsets))

    def heir(self, stamp: int) -> int:
        """The keyframe that this one was merged into, or else itself."""
        return int(self.heirs.find(np.array([stamp]))[0][0]) if len(self.heirs.table) else stamp

    def positions(self, ids: ArrayLike) -> Floats:
        """Likewise for landmarks."""
        return self.graph.landmarks.rows["position"][self._intake.landmarks(np.ravel(ids))]

    def statistics(self) -> dict[str, int | float]:
        """Figures for a report. This takes a pass over the whole map."""
        bundle = self.graph.to_bundle()
        errors = bundle.reprojection_errors()
        inliers = errors[errors * bundle.weights < self.config.outlier_gate]
        return {
            "inlier_mean_error": float(inliers.sum() / max(len(inliers), 1)),
            "outliers": len(errors) - len(inliers),
            "huber_cost": bundle.huber_cost(),
            "edge_chi2": bundle.edge_chi2(),
            "waiting_observation_sets": len(self._waiting),
            "global_solves": self._loops.solves,
            **self.solver.statistics(),
        }

    def take_notices(self) -> list[str]:
        """What users should hear of that has happened since the last call."""
        notices = self._notices.copy()
        self._notices.clear()
        return notices

    def close(self) -> None:
        self._loops.close()
        self._uncertainty.close()

    def remove_keyframe(self, stamp: int) -> None:
        """Its factors go with it, and the landmarks that only it saw."""
        self._drain_loops()
        index = self._intake.keyframe(stamp)
        self._loops.forget_keyframe(index)
        self._remove(np.array([index]), np.empty(0, np.int64))
        self._changed_at = time.monotonic()

    def remove_landmarks(self, ids: ArrayLike) -> None:
        """Their observations go with them."""
        self._landmark_pages.mark(self._intake.remove_landmarks(np.ravel(ids)))
        self._changed_at = time.monotonic()

    def merge_landmarks(self, kept: ArrayLike, dropped: ArrayLike) -> None:
        """Each of `dropped` hands its observations to its partner in `kept`, and is removed."""
        self._landmark_pages.mark(self._intake.merge_landmarks(np.ravel(kept), np.ravel(dropped)))
        self._changed_at = time.monotonic()

    def revise_observations(self, stamp: int, revise: Callable[[Floats], Floats]) -> None:
        """Correct a keyframe's observations, as (n, 3) rows of u, v and the inverse depth or 0."""
        if self.heir(stamp) == stamp:
            self._intake.revise_observations(stamp, revise)
            self._changed_at = time.monotonic()

    def _load(self, saved: SavedMap) -> None:
        if saved.has_images:
            raise InputError("the map was made from images, and only images can continue it")
        tables = saved.tables
        self.camera = self.camera or camera_of(tables)
        fill_graph(self.graph, tables)
        self.heirs.table.allocate(len(tables["merged"]))
        copy_fields(tables["merged"], self.heirs.table.rows)
        self._thinning.resume(tables["merged"]["stamp"])
        self._intake.resume(tables["keyframes"]["odometry"].copy())
        for loop, verdict in loops_of(tables):
            self._loops.restore(loop, self._intake.pair(loop.from_stamp, loop.to_stamp), verdict)
        self._keyframe_pages.mark_all()
        self._landmark_pages.mark_all()
        if is_large(self.graph):  # Its old part need never be put on tiles.
            self.solver.restart()

    def _remove(self, keyframes: Ints, observations: Ints) -> None:
        self._stand_ins.forget(self.graph.edges_at(keyframes))
        orphans, ids = self._intake.remove(keyframes, observations)
        self._keyframe_pages.mark(keyframes)
        self._landmark_pages.mark(orphans)
        self.on_orphans(ids)

    def _make_room(self) -> None:
        """Thin one stretch for each new keyframe, for as long as the map is over its budget."""
        graph, self._thinned_at = self.graph, self._intake.latest_stamp
        if self._thinning.fullness > OVERFULL and OVERFULL_NOTICE not in self._notices:
            self._notices.append(OVERFULL_NOTICE)
        if plan := self._thinning.plan(self._loops.ends):
            merged, heirs = graph.keyframes.rows[plan.merged], graph.keyframes.rows[plan.heirs]
            offsets = se3.between(heirs["pose"], merged["pose"])
            self.heirs.add(merged["stamp"], heirs["stamp"], offsets)
            graph.add_edges(*vars(plan.summary).values())
            self._stand_ins.forget(plan.edges)
            graph.remove_edges(plan.edges)
            self._remove(plan.merged, plan.observations)
            if isinstance(self.solver, BeliefPropagation):
                self.solver.fit_into(self.config.memory_budget * 1e6)

    def _admit_waiting(self) -> None:
        for event in self._waiting.release(self._intake.latest_stamp) if self.camera else []:
            try:
                self.add(event)
            except InputError as error:
                self._notices.append(f"dropped observations at {stamp_text(event.stamp)}: {error}")

    def _refine_after(self, pause: float) -> None:
        if self._changed_at is not None and time.monotonic() - self._changed_at >= pause:
            self._changed_at = None
            self._loops.request_refinement()

    def _close_loops(self, wait: bool) -> None:
        if not wait and self._uncertainty.is_refreshing:
            return  # Each copies the map, and takes about as much memory again.
        if self._loops.busy and not self._loops.solving:
            self._stand_ins.relinearise()
            self._solved_size = len(self.graph.keyframes)
        if self._loops.advance(wait):
            unsettled = self._stand_ins.relinearise() > SETTLED_STAND_INS
            self._repeats = self._repeats + 1 if unsettled else 0
            if self._repeats % MOST_REPEATS:
                self._loops.request_refinement()
            self.solver.restart()
            self._uncertainty.invalidate()
            self._keyframe_pages.mark_all()
            self._landmark_pages.mark_all()

    def _drain_loops(self) -> None:
        while self._loops.busy:
            self._close_loops(wait=True)


def compile_tracking(config: Config = Config()) -> Slam:
    """Compile or load the kernels that keyframes need, by mapping two of them."""
    slam = Slam(Camera(500, 500, 0, 0), replace(config, window=2))
    grid = np.mgrid[-90:91:60, -90:91:60].reshape(2, -1).T
    for stamp in range(2):
        slam.add(Keyframe(stamp, se3.IDENTITY, np.eye(6)))
        slam.add(Observations(stamp, np.arange(len(grid)), grid, depth=np.ones(len(grid))))
        slam.step()
    slam.solver.restart()
    return slam


def compile_kernels(
    progress: Callable[[str], None] | None = None, config: Config = Config()
) -> None:
    """Compile or load all of `Slam`'s kernels. `progress` gets the name of each part."""
    announce = progress or (lambda _: None)
    announce("tracking")
    slam = compile_tracking(config)
    announce("covariances")
    compile_uncertainty(config.precision)
    announce("loop closure")
    compile_robust_solve(config.precision)
    slam.add(Loop(0, 1, se3.exp(np.full(6, 2e-3)), 1e-6 * np.eye(6)))
    slam.finish()
    slam.remove_keyframe(0)
    slam.finish()
    slam.close()
