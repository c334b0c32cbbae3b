"""A thread that owns something. Other threads hand it inputs and ask it for favours."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from ros2_gbp_slam.errors import InputError

Result = TypeVar("Result")
Job = Callable[[], object]

_LIVENESS_PERIOD = 0.5


class Worker(ABC):
    """Does one job at a time, favours first."""

    def __init__(self, name: str, patience: float | None = None) -> None:
        """With `patience`, it looks for a job after that many seconds even if nothing came."""
        self._changed = threading.Condition()  # Guards all that other threads see.
        self._favours: deque[Job] = deque()
        self._patience, self._stopping = patience, False
        # A daemon, because a compilation cannot be interrupted.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def is_alive(self) -> bool:
        """False after `stop`, or after an unexpected exception."""
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> bool:
        """Whether the thread ended in time."""
        with self.inbox():
            self._stopping = True
        self._thread.join(timeout)
        return not self.is_alive

    @contextmanager
    def inbox(self) -> Iterator[None]:
        """Change what the thread takes its jobs from, and wake it."""
        with self._changed:
            yield
            self._changed.notify()

    def call(self, favour: Callable[[], Result]) -> "Future[Result]":
        """Run it on the thread, between two jobs."""
        future: Future[Result] = Future()

        def run() -> None:
            try:
                if self._stopping:
                    raise self._ended()
                future.set_result(favour())
            except Exception as error:  # It is raised again in whoever asked.
                future.set_exception(error)

        with self.inbox():
            self._favours.append(run)
        return future

    def ask(self, favour: Callable[[], Result]) -> Result:
        """Likewise, and wait for it."""
        future = self.call(favour)
        while not wait([future], _LIVENESS_PERIOD).done:
            if not self.is_alive:
                raise self._ended()
        return future.result()

    @abstractmethod
    def _take(self) -> Job | None:
        """The next job, if there is one. Called with the lock held."""

    def _ended(self) -> InputError:
        return InputError(f"the {self._thread.name}'s thread has ended")

    def _run(self) -> None:
        while job := self._next_job():
            job()
        while self._favours:  # They fail, so that nobody waits for ever.
            self._favours.popleft()()

    def _next_job(self) -> Job | None:
        with self._changed:
            while not self._stopping:
                if job := self._favours.popleft() if self._favours else self._take():
                    return job
                self._changed.wait(self._patience)
        return None
