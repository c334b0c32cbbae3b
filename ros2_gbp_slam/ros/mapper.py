"""The one thread that owns `Slam`. Other threads queue events and read snapshots."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from enum import Enum
from typing import NamedTuple

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.formats.sequencer import QueueSettings, Sequencer
from ros2_gbp_slam.graph.events import Event, Observations, stamp_text
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.slam import Slam, Snapshot, compile_kernels, compile_tracking


class State(Enum):
    """What the thread is doing."""

    STARTING = "starting"  # Loading or compiling kernels.
    WORKING = "working"
    NEEDS_CAMERA = "needs a camera"
    SETTLED = "settled"  # All that came is in the map, and the map is at rest.


class Status(NamedTuple):
    """One consistent view of the thread."""

    state: State
    snapshot: Snapshot | None
    queued: int
    event_seconds: float  # Spent so far on events and their iterations.


class Mapper:
    """Gives each keyframe its events and its iterations, and refines the map in between."""

    def __init__(
        self,
        config: Config,
        queue: QueueSettings,
        problems: Problems,
        on_snapshot: Callable[[Snapshot, bool], None],
    ) -> None:
        """`on_snapshot(snapshot, is_settled)` is called on this thread after each step."""
        self._config, self._problems, self._on_snapshot = config, problems, on_snapshot
        self._changed = threading.Condition()  # Guards all that follows.
        self._sequencer = Sequencer(queue)
        self._round_budget: float | None = None
        self._snapshot: Snapshot | None = None
        self._has_work = False
        self._event_seconds = 0.0
        self._stopping = False
        # Daemons, because a compilation cannot be interrupted.
        self._thread = threading.Thread(target=self._run, name="mapper", daemon=True)
        self._compiler = threading.Thread(target=compile_kernels, name="compiler", daemon=True)

    def start(self) -> None:
        """Events may be submitted while the thread compiles."""
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        """False after `stop`, or after an unexpected exception."""
        return self._thread.is_alive()

    def submit(self, event: Event) -> None:
        """Queue an event, or raise InputError if the queue is full."""
        with self._changed:
            self._sequencer.put(event, time.monotonic())
            self._changed.notify()

    def request_round(self, seconds: float) -> None:
        """Ask for GBP within a time budget, unless the map is at rest."""
        with self._changed:
            self._round_budget = seconds
            self._changed.notify()

    def status(self) -> Status:
        """Safe to call from any thread."""
        with self._changed:
            queued = len(self._sequencer)
            if self._snapshot is None:
                state = State.STARTING
            elif self._sequencer.needs_camera:
                state = State.NEEDS_CAMERA
            else:
                state = State.WORKING if self._has_work or queued else State.SETTLED
            return Status(state, self._snapshot, queued, self._event_seconds)

    def stop(self, timeout: float) -> bool:
        """Whether the threads ended in time."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(timeout)
        if self._compiler.is_alive():
            self._compiler.join(timeout)
        return not (self._thread.is_alive() or self._compiler.is_alive())

    def _run(self) -> None:
        compile_tracking()
        self._compiler.start()  # The loop solver's kernels need not delay the first pose.
        with closing(Slam(config=self._config, background=True)) as slam:
            self._share(slam, has_work=False)
            while job := self._next_job():
                events, budget = job
                start = time.perf_counter()
                for event in events:
                    self._add(slam, event)
                has_work = slam.step(budget)
                self._share(slam, has_work, time.perf_counter() - start if events else 0.0)

    def _next_job(self) -> tuple[list[Event], float | None] | None:
        """Events, which get a fixed count of iterations as they do offline, or a timed round."""
        with self._changed:
            while not self._stopping:
                if events := self._sequencer.take(time.monotonic()):
                    self._has_work = True
                    return events, None
                budget, self._round_budget = self._round_budget, None
                if budget and self._has_work:
                    return [], budget
                self._changed.wait()
        return None

    def _add(self, slam: Slam, event: Event) -> None:
        try:
            slam.add(event)
        except InputError as error:
            self._problems.reject(TOPICS[type(event)].name, error)
            return
        if isinstance(event, Observations) and not self._sequencer.has_released(event.stamp):
            unknown = f"the keyframe {stamp_text(event.stamp)} is unknown"
            self._problems.warn(TOPICS[Observations].name, f"{unknown}; its landmarks are held")

    def _share(self, slam: Slam, has_work: bool, event_seconds: float = 0.0) -> None:
        snapshot = slam.snapshot()
        for notice in slam.take_notices():
            self._problems.warn("map", notice)
        self._on_snapshot(snapshot, not has_work)
        with self._changed:
            self._snapshot, self._has_work = snapshot, has_work
            self._event_seconds += event_seconds
