"""Topics are not ordered against each other. This puts their events back in one order."""

from collections import deque
from dataclasses import dataclass

from ros2_gbp_slam.config import check_settings, setting
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Event, Keyframe, Loop, Observations

_BACKLOG_PATIENCE = 30  # A timeout stretches this far while the awaited topic is catching up.
_EVENT_BYTES, _OBSERVATION_BYTES = 1024, 72


@dataclass(frozen=True)
class QueueSettings:
    """How long and how much the inputs may wait."""

    landmark_timeout: float = setting(
        0.25, "Seconds that a keyframe waits for its landmarks before it goes on alone.", 0.0, 60.0
    )
    keyframe_timeout: float = setting(
        5.0, "Seconds that a loop or landmarks wait for a keyframe that they name.", 0.0, 3600.0
    )
    queue_megabytes: int = setting(
        512, "Memory for messages that wait; one that would exceed it is rejected.", 1, 65536
    )

    def __post_init__(self) -> None:
        check_settings(self)


class Sequencer:
    """Hands out each keyframe together with its landmarks and the loops that it completes.

    `now` is in seconds on any steady clock: the wall's in the node, the bag's offline.
    """

    def __init__(self, settings: QueueSettings) -> None:
        self._settings = settings
        self._camera: Camera | None = None
        self._camera_is_new = False
        self._keyframes: deque[tuple[float, Keyframe]] = deque()
        self._early: dict[int, tuple[float, list[Observations | Loop]]] = {}  # By awaited stamp.
        self._late: list[Event] = []  # Their keyframes have gone ahead.
        self._released: dict[int, bool] = {}  # Has every keyframe received.
        self._heard: dict[type[Event], tuple[float, int]] = {}  # Each topic's last time and stamp.
        self._bytes = 0
        self._count = 0

    def __len__(self) -> int:
        """The number of events that wait."""
        return self._count + self._camera_is_new

    @property
    def needs_camera(self) -> bool:
        """Whether the next keyframe has landmarks that no camera can explain yet."""
        return self._camera is None and bool(self._keyframes) and self._next_has_landmarks()

    def has_released(self, stamp: int) -> bool:
        """Whether the keyframe with this stamp has been handed out."""
        return self._released.get(stamp, False)

    def forget(self) -> None:
        """For a new map, whose keyframes may have the stamps of the old one's."""
        self._released.clear()

    def put(self, event: Event, now: float) -> None:
        """Queue an event, or raise InputError if the queue is full."""
        if isinstance(event, Camera):  # Drivers repeat it with every frame.
            self._camera_is_new |= event != self._camera
            self._camera = event
            return
        limit = self._settings.queue_megabytes
        if self._bytes + _size(event) > limit << 20:
            raise InputError(f"the queue is full (queue_megabytes is {limit})")
        self._bytes += _size(event)
        self._count += 1
        if not isinstance(event, Loop):
            self._heard[type(event)] = now, event.stamp
        if isinstance(event, Keyframe):
            self._keyframes.append((now, event))
            self._released.setdefault(event.stamp, False)
        elif not self._hold(event, now):
            self._late.append(event)

    def take(self, now: float) -> list[Event]:
        """The next events to add before one step of the solver; none if all must still wait."""
        if self._camera is not None and self._camera_is_new:
            self._camera_is_new = False
            return [self._camera]
        late, self._late = self._late, []
        events = late or self._take_keyframe(now) or self._take_orphans(now)
        self._bytes -= sum(map(_size, events))
        self._count -= len(events)
        return events

    def _hold(self, event: Observations | Loop, now: float) -> bool:
        """Keep the event back if it names a keyframe that has not been released."""
        named = (event.from_stamp, event.to_stamp) if isinstance(event, Loop) else (event.stamp,)
        awaited = [stamp for stamp in named if not self.has_released(stamp)]
        if awaited:
            self._early.setdefault(max(awaited), (now, []))[1].append(event)
        return bool(awaited)

    def _take_keyframe(self, now: float) -> list[Event]:
        if not self._keyframes or self.needs_camera or self._expects_landmarks(now):
            return []
        _, keyframe = self._keyframes.popleft()
        self._released[keyframe.stamp] = True
        _, early = self._early.pop(keyframe.stamp, (now, []))
        ready = [event for event in early if not self._hold(event, now)]
        return [keyframe, *sorted(ready, key=lambda event: isinstance(event, Loop))]

    def _next_has_landmarks(self) -> bool:
        _, early = self._early.get(self._keyframes[0][1].stamp, (0.0, []))
        return any(isinstance(event, Observations) for event in early)

    def _expects_landmarks(self, now: float) -> bool:
        since, keyframe = self._keyframes[0]
        if Observations not in self._heard and any(self._released.values()):
            return False  # A front end that sends only poses.
        if self._next_has_landmarks() or self._has_passed(Observations, keyframe.stamp):
            return False
        return self._is_worth_waiting(Observations, since, now, self._settings.landmark_timeout)

    def _take_orphans(self, now: float) -> list[Event]:
        """Give up on a keyframe that never came, so that what names it can be reported."""
        timeout = self._settings.keyframe_timeout
        for stamp, (since, early) in self._early.items():
            if now - since < timeout:
                break
            if stamp not in self._released and (
                self._has_passed(Keyframe, stamp)
                or not self._is_worth_waiting(Keyframe, since, now, timeout)
            ):
                del self._early[stamp]
                return list(early)
        return []

    def _has_passed(self, kind: type[Event], stamp: int) -> bool:
        """Each topic by itself is in order, so a later stamp means that `stamp` was skipped."""
        return kind in self._heard and self._heard[kind][1] > stamp

    def _is_worth_waiting(
        self, kind: type[Event], since: float, now: float, timeout: float
    ) -> bool:
        last_heard, _ = self._heard.get(kind, (since, 0))
        return now < min(max(since, last_heard) + timeout, since + _BACKLOG_PATIENCE * timeout)


def _size(event: Event) -> int:
    observations = len(event.ids) if isinstance(event, Observations) else 0
    return _EVENT_BYTES + _OBSERVATION_BYTES * observations
