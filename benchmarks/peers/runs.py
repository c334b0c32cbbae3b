"""A peer's solve as a list of steps, and the time that it needs to reach a target."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Options = dict[str, Any]


class Step(NamedTuple):
    seconds: float  # Since the start of the solve.
    cost: float  # As `problems` scores it.
    own_cost: float  # What the solver minimises.
    are: float = np.nan  # Of a bundle: the average reprojection error, in pixels.


#: `run(iterations, trace)` starts afresh, and returns a step for each iteration from 0, or only
#: the last unless `trace`. It raises RuntimeError if the peer gives up.
Run = Callable[[int, bool], list[Step]]


@dataclass
class Clock:
    seconds: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds += time.process_time() - start


def seconds_to(run: Run, trace: list[Step], reached: Callable[[Step], bool], repeats: int) -> float:
    """The best of the `trace` and `repeats` fresh runs, up to the first step that has `reached`.

    Infinite if none has.
    """
    first = next((k for k, step in enumerate(trace) if reached(step)), None)
    if first is None:
        return np.inf
    # Runs on two threads differ, so each has to qualify by itself.
    steps = [trace[first], *(run(first, False)[-1] for _ in range(repeats))]
    return min(step.seconds for step in steps if reached(step))


def with_are_crossing(run: Run, trace: list[Step], target: float) -> list[Step]:
    """g2o's traces have the reprojection error only at their ends: bisect for where it crosses."""
    trace, low, high = list(trace), 0, len(trace) - 1
    while trace[high].are < target and high - low > 1:
        middle = (low + high) // 2
        if np.isnan(trace[middle].are):
            trace[middle] = trace[middle]._replace(are=run(middle, False)[-1].are)
        low, high = (low, middle) if trace[middle].are < target else (middle, high)
    return trace
