"""Observations that came before their keyframe, or before the camera's calibration."""

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.graph.events import Observations

MOST_EVENTS = 10_000
MOST_OBSERVATIONS = 5_000_000


class WaitingRoom:
    def __init__(self) -> None:
        self._events: list[Observations] = []
        self._observations = 0

    def __len__(self) -> int:
        return len(self._events)

    def hold(self, event: Observations) -> None:
        total = self._observations + len(event.ids)
        if len(self._events) >= MOST_EVENTS or total > MOST_OBSERVATIONS:
            waiting = f"{len(self._events)} sets of observations"
            raise InputError(f"{waiting} already wait for their keyframes or for the camera")
        self._events.append(event)
        self._observations = total

    def release(self, stamp: int) -> list[Observations]:
        """Those up to this stamp, in their order of arrival."""
        due = [event for event in self._events if event.stamp <= stamp]
        if due:
            self._events = [event for event in self._events if event.stamp > stamp]
            self._observations -= sum(len(event.ids) for event in due)
        return due
