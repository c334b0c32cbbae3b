"""What went wrong lately, for the log and for diagnostics."""

import itertools
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

LOG_PERIOD = 5.0  # Seconds between two log lines for one kind of problem.
SHOWN_FOR = 30.0  # Seconds for which a problem stays in the diagnostics.
MOST_KINDS = 32


@dataclass
class Problem:
    """The latest of the problems that differ only in their numbers and quoted text."""

    source: str
    number: int  # Keeps the names of diagnostics distinct and steady.
    text: str = ""
    count: int = 0
    seen: float = 0.0
    logged: float = -LOG_PERIOD


class Problems:
    """Throttles each kind of problem by itself, so that a flood of one hides no other."""

    def __init__(
        self, log: Callable[[str], object], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.rejected = 0
        self._log, self._clock = log, clock
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._kinds: dict[str, Problem] = {}  # Least recent first.

    def reject(self, source: str, cause: Exception) -> None:
        """Report a message that was not used."""
        with self._lock:
            self.rejected += 1
            self.warn(source, f"rejected: {cause}")

    def warn(self, source: str, text: str) -> None:
        """Report anything else."""
        kind = source + re.sub(r"not ['\"].*|[-+.\d]+(e[-+\d]+)?", "", text)
        with self._lock:
            problem = self._kinds.pop(kind, None) or Problem(source, next(self._numbers))
            self._kinds[kind] = problem
            problem.text, problem.seen = text, self._clock()
            problem.count += 1
            if len(self._kinds) > MOST_KINDS:
                del self._kinds[next(iter(self._kinds))]
            if problem.seen - problem.logged >= LOG_PERIOD:
                problem.logged = problem.seen
                times = f" ({problem.count} so far)" if problem.count > 1 else ""
                self._log(f"{source}: {text}{times}")

    def recent(self) -> list[Problem]:
        """Those to show."""
        with self._lock:
            return [p for p in self._kinds.values() if self._clock() - p.seen < SHOWN_FOR]
