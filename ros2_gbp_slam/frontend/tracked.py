"""What the front end says of each frame."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from ros2_gbp_slam.frontend.frames import Depth, Image
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints


class State(Enum):
    STARTING = "starting"  # no frame has yet had enough texture and depth
    UNLOCALISED = "not localised"  # in a loaded map: `map_T_camera` is not in its frame yet
    TRACKING = "tracking"
    COASTING = "coasting"  # no landmark is in sight: the wheels or the image before give the pose
    LOST = "lost"  # the poses are the last that were known


@dataclass(frozen=True, eq=False)
class KeyframeImages:
    """A frame's undistorted images, for dense mapping. It has `depth` or `right`."""

    camera: Camera  # of these images; with a baseline for stereo
    camera_T_rectified: Floats  # from their frame to the one that poses describe
    colour: Callable[[], Image]  # grey or BGR, made when it is asked for
    depth: Depth | None
    depth_scale: float
    right: Image | None  # grey


@dataclass(frozen=True, eq=False)
class Tracked:
    """One frame's result. Poses are those of the colour or left camera's optical frame."""

    stamp: int
    state: State
    map_T_camera: Floats  # jumps when a loop closes
    odom_T_camera: Floats  # never jumps
    covariance: Floats | None  # against the map nearby; None while starting or lost
    keyframe_stamp: int | None  # if it became one: its own stamp, unless time has jumped back
    grey: Image  # undistorted: the image that the pixels are in
    ids: Ints  # the landmarks that fixed the pose
    pixels: Floats  # (n, 2)
    rejected: Floats  # (m, 2) pixels of landmarks that were found, but disagree with the pose
    images: Callable[[], KeyframeImages]
    reference_stamp: int | None  # the keyframe that it moves with; None unless it has a pose
    reference_T_camera: Floats  # between the rectified cameras, whose poses `Slam` holds

    @property
    def is_keyframe(self) -> bool:
        return self.keyframe_stamp is not None
