"""Feed recorded events to the node's own `Slam`, counting iterations in place of time."""

from collections.abc import Iterable

import numpy as np

from ros2_gbp_slam.cli.timing import timed
from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.graph.events import Event, Keyframe
from ros2_gbp_slam.graph.saved import SavedMap
from ros2_gbp_slam.slam import Slam


class Replay:
    """A `Slam`, and a log of what it was given. Its times leave out reading and compiling."""

    unit, given = "keyframe", "Odometry"

    def __init__(self, config: Config, rejected: list[str], saved: SavedMap | None = None) -> None:
        self.slam = Slam(config=config, saved=saved)
        self.keyframes: list[Keyframe] = []
        self.seconds: list[float] = []  # For each keyframe.
        self.finish_seconds = 0.0
        self.rejected = rejected
        self.notices: list[str] = []

    def feed(self, events: Iterable[Event]) -> None:
        """Run a round of GBP after each keyframe's events, and at the end let the map settle."""
        for event in events:
            if isinstance(event, Keyframe):
                self._step()
            self._add(event)
        self._step()
        self.finish_seconds += timed(self.slam.finish)[1]
        self.notices += self.slam.take_notices()

    def trajectories(self) -> tuple[Trajectory, Trajectory]:
        """The keyframes' poses as they now stand, and as they were given."""
        stamps = np.array([keyframe.stamp for keyframe in self.keyframes])
        given = np.array([keyframe.pose for keyframe in self.keyframes])
        return Trajectory(stamps, self.slam.poses(stamps)), Trajectory(stamps, given)

    def save(self) -> SavedMap | None:
        return self.slam.save()

    def _add(self, event: Event) -> None:
        """As in the node, an event that does not fit is rejected and the run goes on."""
        try:
            _, seconds = timed(lambda: self.slam.add(event))
        except InputError as error:
            self.rejected.append(str(error))
            return
        if isinstance(event, Keyframe):
            self.keyframes.append(event)
            self.seconds.append(0.0)
        if self.keyframes:
            self.seconds[-1] += seconds

    def _step(self) -> None:
        if self.keyframes:
            self.seconds[-1] += timed(self.slam.step)[1]
            self.notices += self.slam.take_notices()
