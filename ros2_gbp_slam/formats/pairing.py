"""A camera sends its two images on separate topics. This finds those that belong together."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from ros2_gbp_slam.config import check_settings, setting
from ros2_gbp_slam.frontend.motion import RESTART
from ros2_gbp_slam.graph.events import stamp_text

Item = TypeVar("Item")

MOST_WAITING = 30  # Images of one topic.
_SAME_INSTANT = 10**6
_OUT_OF_STEP = 50 * 10**6
_REMEMBERED = 5  # Stamps from which a topic's period is judged.


@dataclass(frozen=True)
class ImageSettings:
    """How images are paired and read."""

    sync_interval: float = setting(
        0.02, "Most seconds between a colour image and its depth image.", 0.0, 1.0
    )
    stereo_sync_interval: float = setting(
        0.005, "Most seconds between a left image and its right image.", 0.0, 1.0
    )
    depth_scale: float = setting(
        0.0, "Metres in one unit of depth. 0 for millimetres in 16 bits, metres in 32.", 0.0, 1e3
    )
    rectified: str = setting(
        "auto",
        "Whether the images come rectified. auto: if their topic's name says rect.",
        choices=("auto", "true", "false"),
    )

    def __post_init__(self) -> None:
        check_settings(self)

    def is_rectified(self, topic: str) -> bool:
        """Whether the images on that topic are."""
        if self.rectified == "auto":
            return re.search("(^|[/_])rect(ified)?($|[/_])", topic) is not None
        return self.rectified == "true"


class Pairer(Generic[Item]):
    """Pairs each image with the one nearest in time, as soon as no nearer one can come.

    Side 0 is the colour or left image, side 1 the depth or right image. `report` hears why an
    image was dropped.
    """

    def __init__(
        self, settings: ImageSettings, stereo: bool, report: Callable[[str], None]
    ) -> None:
        self._setting = "stereo_sync_interval" if stereo else "sync_interval"
        self._interval = round(1e9 * getattr(settings, self._setting))
        self._names = ("left", "right") if stereo else ("colour", "depth")
        self._report = report
        self._waiting: list[deque[tuple[int, Item]]] = [deque(), deque()]
        self._heard: list[deque[int]] = [deque(maxlen=_REMEMBERED) for _ in range(2)]
        self.stale = self.unpaired = 0

    def put(self, side: int, stamp: int, item: Item) -> list[tuple[Item, Item]]:
        """Take in one image, and return the pairs that it completes."""
        heard, pairs = self._heard[side], []
        if heard and stamp < heard[-1] - RESTART:
            pairs = self.flush()
        elif heard and stamp <= heard[-1]:
            self.stale += 1
            self._report(f"{self._dropped(side, stamp)}: it is no newer than the one before")
            return []
        heard.append(stamp)
        self._waiting[side].append((stamp, item))
        pairs += self._pair(patient=True)
        if len(self._waiting[side]) > MOST_WAITING:
            self._drop(side)
        return pairs

    def flush(self) -> list[tuple[Item, Item]]:
        """Pair what waits as if nothing more will come, and forget the stamps."""
        pairs = self._pair(patient=False)
        for side in range(2):
            while self._waiting[side]:
                self._drop(side)
        for heard in self._heard:
            heard.clear()
        return pairs

    def _pair(self, patient: bool) -> list[tuple[Item, Item]]:
        pairs, (firsts, seconds) = [], self._waiting
        while firsts and seconds:
            side = int(seconds[0][0] < firsts[0][0])
            early, late = self._waiting[side], self._waiting[1 - side][0][0]
            gap = late - early[0][0]
            if gap > self._interval or (len(early) > 1 and abs(early[1][0] - late) < gap):
                self._drop(side)
            elif patient and len(early) == 1 and gap > self._certain_gap(side):
                break
            else:
                pairs.append((firsts.popleft()[1], seconds.popleft()[1]))
        return pairs

    def _certain_gap(self, side: int) -> int:
        """Within half a period, this side's next image will be no nearer."""
        period = min((new - old for old, new in pairwise(self._heard[side])), default=0)
        return max(period // 2, _SAME_INSTANT)

    def _drop(self, side: int) -> None:
        stamp, _ = self._waiting[side].popleft()
        self.unpaired += 1
        other = self._names[1 - side]
        gap = min((abs(each - stamp) for each in self._heard[1 - side]), default=None)
        if gap is None:
            cause = f"no {other} image has come"
        elif gap <= self._interval:
            cause = f"the nearest {other} image belongs to another"
        else:
            if gap > _OUT_OF_STEP:  # The partner is not among the remembered stamps.
                gap = max(gap, abs(self._heard[1][-1] - self._heard[0][-1]))
            cause = (
                f"the {other} images' stamps are {gap / 1e6:,.1f} ms away, "
                f"and {self._setting} is {self._interval / 1e6:g} ms"
            )
        self._report(f"{self._dropped(side, stamp)}: {cause}")

    def _dropped(self, side: int, stamp: int) -> str:
        return f"dropped the {self._names[side]} image at {stamp_text(stamp)}"
