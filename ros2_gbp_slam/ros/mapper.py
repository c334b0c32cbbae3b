"""The one thread that owns the map. Other threads queue its inputs and read snapshots."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.dense_maps import DenseMaps
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.graph.saved import SavedMap
from ros2_gbp_slam.mapping.snapshot import Snapshot
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.warmup import compile_camera_kernels
from ros2_gbp_slam.ros.worker import Job, Worker
from ros2_gbp_slam.slam import Slam, compile_kernels, compile_tracking


class Session(Protocol):
    """One kind of input, and the map that it builds."""

    @property
    def slam(self) -> Slam | None: ...

    @property
    def queued(self) -> int: ...

    def take(self) -> Callable[[], bool] | None:
        """The work for the next input, which returns whether it changed the map."""

    def follow(self, snapshot: Snapshot, is_settled: bool) -> None:
        """The map has changed."""

    def reset(self) -> None:
        """Start an empty map."""

    def load(self, saved: SavedMap, dense: DenseMaps) -> None:
        """Start from a saved one."""

    def save(self) -> SavedMap | None:
        """A quick copy, if there is a map."""

    def snapshot(self) -> Snapshot: ...


class Status(NamedTuple):
    """One consistent view of the thread."""

    is_ready: bool  # The first kernels are compiled or loaded.
    is_settled: bool  # All that came is in the map, and the map is at rest.
    queued: int
    snapshot: Snapshot | None


class Mapper(Worker):
    """Works through a session's inputs, and refines the map in between."""

    def __init__(self, config: Config, problems: Problems, may_see_images: bool) -> None:
        super().__init__("mapper")
        self.session: Session | None = None
        self.changes = 0  # To the map, by which a save knows whether it is out of date.
        self.can_track = False  # The front end's kernels are there too.
        self._config, self._problems, self._may_see_images = config, problems, may_see_images
        self._round_budget: float | None = None
        self._snapshot: Snapshot | None = None
        self._is_ready = self._is_busy = self._is_moving = False
        self._compiler = threading.Thread(target=self._compile, name="compiler", daemon=True)

    def choose(self, session: Session) -> bool:
        """The first session to ask is the one. Returns whether that is this one."""
        with self._changed:
            self.session = self.session or session
        return self.session is session

    def request_round(self, seconds: float) -> None:
        """Ask for GBP within a time budget, unless the map is at rest."""
        with self.inbox():  # It also wakes the thread for inputs whose wait has run out.
            self._round_budget = seconds

    def status(self) -> Status:
        """Safe to call from any thread."""
        with self._changed:
            queued = self.session.queued if self.session else 0
            is_settled = self._is_ready and not (self._is_busy or self._is_moving or queued)
            return Status(self._is_ready, is_settled, queued, self._snapshot)

    def stop(self, timeout: float) -> bool:
        has_stopped = super().stop(timeout)
        if self._compiler.is_alive():
            self._compiler.join(timeout)
        return has_stopped and not self._compiler.is_alive()

    def share(self, is_moving: bool = True) -> None:
        """Show the other threads the map as it now is. Only on this thread."""
        assert self.session is not None
        slam, snapshot = self.session.slam, self.session.snapshot()
        for notice in slam.take_notices() if slam else []:
            self._problems.warn("map", notice)
        is_moving = is_moving and slam is not None
        self.session.follow(snapshot, not is_moving)
        with self._changed:
            self._snapshot, self._is_moving = snapshot, is_moving

    def save(self) -> tuple[SavedMap, int]:
        """A quick copy, and the `changes` that it holds. Only on this thread."""
        saved = self.session.save() if self.session else None
        if saved is None:
            raise InputError("there is no map yet")
        return saved, self.changes

    def _run(self) -> None:
        compile_tracking(self._config)
        self._compiler.start()  # The loop solver's kernels need not delay the first pose.
        self._is_ready = True
        super()._run()
        if self.session and self.session.slam:
            self.session.slam.close()

    def _compile(self) -> None:
        compile_kernels(config=self._config)
        has_keyframes = self.session and self.session.slam  # A camera's comes after this.
        if self._may_see_images and not (self._stopping or has_keyframes):
            compile_camera_kernels()
        self.can_track = True

    def _take(self) -> Job | None:
        work = self.session.take() if self.session else None
        self._is_busy = work is not None
        if work:
            return partial(self._advance, work)
        budget, self._round_budget = self._round_budget, None
        slam = self.session.slam if self.session else None
        return partial(self._refine, slam, budget) if slam and budget and self._is_moving else None

    def _advance(self, work: Callable[[], bool]) -> None:
        if work():
            self.changes += 1
            self.share()

    def _refine(self, slam: Slam, seconds: float) -> None:
        is_moving = slam.step(seconds)
        self.changes += is_moving
        self.share(is_moving)
