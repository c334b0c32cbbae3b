"""The whole algorithm. The node, the command line and Python users all drive this class."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.gbp.propagation import BeliefPropagation
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Event, Keyframe, Loop, Observations, stamp_text
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.triangulation import retriangulate
from ros2_gbp_slam.loops.closer import LoopCloser
from ros2_gbp_slam.mapping.intake import Intake
from ros2_gbp_slam.mapping.snapshot import Estimate, Pages, Snapshot
from ros2_gbp_slam.mapping.waiting import WaitingRoom

MOST_FINAL_ROUNDS = 50
LEAST_PAUSE = 0.5  # seconds without a change, after which the whole map is refined
PAUSE_IN_SOLVES = 5.0  # or this many times the last solve's time, so that a large map waits longer


class Slam:
    """A map that grows by events and improves by steps. One thread owns it.

    With `background`, `step` does not wait for loop solves, and a pause in the events starts the
    refinement that `finish` does. Without it, and without time budgets, the same calls give the
    same map every time.
    """

    def __init__(
        self, camera: Camera | None = None, config: Config = Config(), background: bool = False
    ) -> None:
        self.camera, self.config, self._background = camera, config, background
        self.graph = FactorGraph()
        self.gbp = BeliefPropagation(self.graph, config)
        self._notices: list[str] = []
        self._intake, self._waiting = Intake(self.graph, config), WaitingRoom()
        self._loops = LoopCloser(self.graph, config, self._notices)
        self._keyframe_pages = Pages(self.graph.keyframes)
        self._landmark_pages = Pages(self.graph.landmarks)
        self._seen_again: list[Ints] = []  # landmarks with new observations
        self._changed_at: float | None = None  # None if nothing is new since the last refinement

    def add(self, event: Event) -> None:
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
                ends = (
                    self._intake.keyframe(event.from_stamp),
                    self._intake.keyframe(event.to_stamp),
                )
                self._loops.submit(event, ends)
            case _:
                raise InputError(f"{type(event).__name__} is not an event")
        if not isinstance(event, Camera):  # drivers repeat it
            self._changed_at = time.monotonic()

    def step(self, seconds: float | None = None) -> bool:
        """Attend to loops, then run one round of GBP. Returns whether work remains."""
        pause = max(LEAST_PAUSE, PAUSE_IN_SOLVES * self._loops.solve_seconds)
        if self._background and not self._loops.busy:
            self._refine_after(pause)
        self._close_loops(wait=not self._background)
        suspects = np.concatenate([np.empty(0, np.int64), *self._seen_again])
        self._seen_again.clear()
        retriangulate(self.graph.tables, suspects, self.config.loss)
        latest = self.gbp.run(self.config.iterations, seconds=seconds)
        retriangulate(self.graph.tables, suspects, self.config.loss)
        self._keyframe_pages.mark(latest.keyframes)
        self._landmark_pages.mark(latest.landmarks)
        refinement_to_come = self._background and self._changed_at is not None
        return self.gbp.arena.any_awake or self._loops.busy or refinement_to_come

    def finish(self) -> None:
        """Land every loop, refine the whole map, and step until it has settled."""
        self._refine_after(0.0)
        self._drain_loops()
        for _ in range(MOST_FINAL_ROUNDS):
            if not self.step():
                break

    def snapshot(self) -> Snapshot:
        graph, stamp, latest = self.graph, self._intake.latest_stamp, None
        if len(graph.keyframes):
            index = self._intake.keyframe(stamp)
            pose, odometry = graph.keyframes.rows["pose"][index], self._intake.odometry(stamp)
            latest = Estimate(stamp, pose.copy(), odometry.copy(), self.gbp.covariance(index))
        counts = len(graph.keyframes), len(graph.landmarks), len(graph.observations)
        tables = self._keyframe_pages.freeze(), self._landmark_pages.freeze()
        return Snapshot(latest, self._loops.loops, self._loops.rejected, *counts, *tables)

    def poses(self, stamps: ArrayLike) -> Floats:
        """These keyframes' map_T_camera as they now stand. Only the owning thread may ask."""
        indices = [self._intake.keyframe(stamp) for stamp in np.ravel(stamps).tolist()]
        return self.graph.keyframes.rows["pose"][indices]

    def positions(self, ids: ArrayLike) -> Floats:
        """Likewise for landmarks."""
        return self.graph.landmarks.rows["position"][self._intake.landmarks(np.ravel(ids))]

    def statistics(self) -> dict[str, int | float]:
        """Figures for a report. This takes a pass over the whole map."""
        bundle, arena = self.graph.to_bundle(), self.gbp.arena
        errors = bundle.reprojection_errors()
        inliers = errors[errors * bundle.weights < self.config.outlier_gate]
        return {
            "inlier_mean_error": float(inliers.sum() / max(len(inliers), 1)),
            "outliers": len(errors) - len(inliers),
            "huber_cost": bundle.huber_cost(),
            "edge_chi2": bundle.edge_chi2(),
            "waiting_observation_sets": len(self._waiting),
            "iterations": self.gbp.iterations,
            "rollbacks": self.gbp.rollbacks,
            "global_solves": self._loops.solves,
            "tiles": len(arena),
            "awake_tiles": int(arena.headers()["awake"].sum()),
            "bytes": self.graph.nbytes + arena.memory.nbytes,
        }

    def take_notices(self) -> list[str]:
        """What users should hear of that has happened since the last call."""
        notices = self._notices.copy()
        self._notices.clear()
        return notices

    def close(self) -> None:
        self._loops.close()

    def remove_keyframe(self, stamp: int) -> None:
        """Its factors go with it, and the landmarks that only it saw."""
        self._drain_loops()
        index, orphans = self._intake.remove_keyframe(stamp)
        self._loops.forget_keyframe(index)
        self._keyframe_pages.mark(np.array([index]))
        self._landmark_pages.mark(orphans)

    def remove_landmarks(self, ids: ArrayLike) -> None:
        """Their observations go with them."""
        self._landmark_pages.mark(self._intake.remove_landmarks(np.ravel(ids)))

    def merge_landmarks(self, kept: ArrayLike, dropped: ArrayLike) -> None:
        """Each of `dropped` hands its observations to its partner in `kept`, and is removed."""
        self._landmark_pages.mark(self._intake.merge_landmarks(np.ravel(kept), np.ravel(dropped)))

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
        if self._loops.advance(wait):
            self.gbp.restart()
            self._keyframe_pages.mark_all()
            self._landmark_pages.mark_all()

    def _drain_loops(self) -> None:
        while self._loops.busy:
            self._close_loops(wait=True)


def compile_tracking() -> Slam:
    """Compile or load the kernels that keyframes need, by mapping two of them."""
    slam, grid = Slam(Camera(500, 500, 0, 0)), np.mgrid[-90:91:60, -90:91:60].reshape(2, -1).T
    for stamp in range(2):
        slam.add(Keyframe(stamp, se3.IDENTITY, np.eye(6)))
        slam.add(Observations(stamp, np.arange(len(grid)), grid, depth=np.ones(len(grid))))
        slam.step()
    slam.gbp.restart()
    return slam


def compile_kernels(progress: Callable[[str], None] | None = None) -> None:
    """Compile or load all of `Slam`'s kernels. `progress` gets the name of each part."""
    announce = progress or (lambda _: None)
    announce("belief propagation")
    slam = compile_tracking()
    announce("loop closure")
    slam.add(Loop(0, 1, se3.exp(np.full(6, 1e-3)), np.eye(6)))
    slam.finish()
    slam.remove_keyframe(0)
    slam.finish()
    slam.close()
