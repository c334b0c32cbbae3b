"""What a sensor or a front end gave, wherever it came from: a bag, a data set or a simulation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.aids import Aids
from ros2_gbp_slam.frontend.frames import Frame, Rig
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Event

OnReject = Callable[[InputError], None]  # Hears of each message or frame that a reader skips.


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


@dataclass(frozen=True)
class ImageSequence:
    """A camera's frames in time order. Each is decoded when it is reached."""

    rig: Rig
    frames: Iterable[Frame]
    frame_count: int  # With those that will turn out to be unusable.
    ground_truth: Trajectory | None = None
    stamps: Ints | None = None  # Of all those frames, if they are known before reading them.
    base_T_camera: Floats | None = None  # The mounting, if the camera is on a robot.
    aids: Callable[[int], Aids] = lambda _: Aids()  # For the stamp of the frame just reached.
    topics: dict[str, str] | None = None  # Of a bag, by the node's names for them.


def refuse(error: InputError) -> NoReturn:
    """The `OnReject` that skips nothing."""
    raise error


def nearest_stamps(stamps: Ints, among: Ints) -> Ints:
    """For each stamp, the index of the nearest in the sorted `among`."""
    return np.searchsorted(among[:-1] + np.diff(among) // 2, stamps)
