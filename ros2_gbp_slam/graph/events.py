"""What a front end tells the map. An event that exists is well formed: each checks itself.

A stamp is a time in nanoseconds, and the id of its keyframe. Poses and covariances follow
`geometry.se3`, and describe the camera's optical frame.
"""

from dataclasses import dataclass

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import (
    checked_covariance,
    checked_numbers,
    checked_poses,
    checked_stamp,
)

MOST_OBSERVATIONS = 100_000  # in one event
LARGEST_ID = 2**32 - 1
LARGEST_MEASUREMENT = 1e6  # pixels or metres
LEAST_SIGMA = 1e-3


@dataclass(frozen=True, eq=False)
class Keyframe:
    """A new keyframe. The step from the one before becomes a factor if it has a covariance."""

    stamp: int
    pose: Floats  # odom_T_camera: the front end's own, drifting estimate
    step_covariance: Floats | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["stamp"] = checked_stamp(self.stamp)
        fields["pose"] = checked_poses("the keyframe's pose", self.pose)
        if self.step_covariance is not None:
            name = "the keyframe's step covariance"
            fields["step_covariance"] = checked_covariance(name, self.step_covariance)


@dataclass(frozen=True, eq=False)
class Observations:
    """Landmarks seen from one keyframe. An id that is new creates its landmark."""

    stamp: int
    ids: Ints
    pixels: Floats  # (n, 2)
    depth: Floats | None = None  # metres along z; 0 for none
    right_u: Floats | None = None  # column in the right image; negative for none
    sigma: Floats | None = None  # pixels
    points: Floats | None = None  # (n, 3) starting positions in the camera's frame

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["stamp"] = checked_stamp(self.stamp)
        ids = checked_numbers("ids", self.ids, (None,), LARGEST_ID)
        if (count := len(ids)) > MOST_OBSERVATIONS:
            raise InputError(f"{count} observations at once; the limit is {MOST_OBSERVATIONS}")
        if ((ids < 0) | (ids % 1 != 0)).any():
            raise InputError(f"ids must be whole numbers from 0 to {LARGEST_ID}")
        fields["ids"] = ids.astype(np.int64)
        widths = {"pixels": (2,), "depth": (), "right_u": (), "sigma": (), "points": (3,)}
        for name, width in widths.items():
            if fields[name] is not None or name == "pixels":
                shape = (count, *width)
                fields[name] = checked_numbers(name, fields[name], shape, LARGEST_MEASUREMENT)
        if self.depth is not None and (self.depth < 0).any():
            raise InputError(f"a depth is negative: {self.depth.min():g}")
        if self.sigma is not None and (self.sigma < LEAST_SIGMA).any():
            raise InputError(f"a sigma is {self.sigma.min():g} px; the least is {LEAST_SIGMA:g}")


@dataclass(frozen=True, eq=False)
class Loop:
    """A measured pose between two keyframes that the map already has."""

    from_stamp: int
    to_stamp: int
    pose: Floats  # from_T_to
    covariance: Floats

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["from_stamp"] = checked_stamp(self.from_stamp)
        fields["to_stamp"] = checked_stamp(self.to_stamp)
        if self.from_stamp == self.to_stamp:
            raise InputError(f"the loop joins keyframe {stamp_text(self.to_stamp)} to itself")
        fields["pose"] = checked_poses("the loop's pose", self.pose)
        fields["covariance"] = checked_covariance("the loop's covariance", self.covariance)


Event = Camera | Keyframe | Observations | Loop


def stamp_text(stamp: int) -> str:
    """Seconds, with all nine decimals."""
    return f"{stamp // 10**9}.{stamp % 10**9:09d}"
