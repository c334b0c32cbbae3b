"""Time a solver without its compilation, and tell the user when that is what they wait for."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from numba.core import event

from ros2_gbp_slam.cli.terminal import note

Result = TypeVar("Result")

LONG_SOLVE_SECONDS = 2.0


class _CompileNotice(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self.told = False

    def on_start(self, _: event.Event) -> None:
        if not self.told:
            self.told = True
            note("compiling kernels for this CPU; they are cached, so later runs start at once")

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def announce_compiling() -> Iterator[None]:
    """Say so, once, if the block has to compile a kernel that is not in the cache."""
    with event.install_listener("numba:compile", _CompileNotice()):
        yield


def best_of(
    repeat: int, solve: Callable[[], Result], first_solve: Callable[[], Result] | None = None
) -> tuple[Result, float]:
    """The result of `solve`, and the seconds that the fastest of `repeat` calls took.

    An extra first call, of `first_solve` if given (the same solve, showing progress), compiles or
    loads the kernels. It is slower for that, so it only counts if it is too long to waste.
    """
    with announce_compiling():
        result, seconds = timed(first_solve or solve)
        times = [seconds] if seconds > LONG_SOLVE_SECONDS else []
        while len(times) < repeat:
            result, seconds = timed(solve)
            times.append(seconds)
    return result, min(times)


def timed(call: Callable[[], Result]) -> tuple[Result, float]:
    """The result of `call`, and the seconds it took besides compiling or loading kernels."""
    compiling: list[float] = []
    with event.install_timer("numba:compiler_lock", compiling.append):
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
    return result, seconds - sum(compiling)
