"""A run of a front end, wherever it came from: a bag, a data set or a simulation."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Event


class Trajectory(NamedTuple):
    """Camera poses in time order."""

    stamps: Ints  # (n,) nanoseconds
    poses: Floats  # (n, 7) world_T_camera


@dataclass(frozen=True)
class Recording:
    """Events in time order, the camera first."""

    events: Iterable[Event]
    keyframe_count: int | None = None  # If it is known before reading the events.
    ground_truth: Trajectory | None = None
