"""Every frame's pose, kept relative to a keyframe so that it follows the map."""

import numpy as np

from ros2_gbp_slam.frontend.atlas import Atlas
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.tables import Table, record

FRAME = record(stamp="i8", keyframe="i8", pose="7f8")  # keyframe_T_camera


class History:
    def __init__(self, atlas: Atlas) -> None:
        self._atlas, self.frames = atlas, Table(FRAME)

    def add(self, stamp: int, keyframe: int, keyframe_T_camera: Floats) -> None:
        row = self.frames.allocate(1)[0]
        self.frames.rows[row] = stamp, keyframe, keyframe_T_camera

    def latest(self) -> tuple[int, Floats]:
        """The stamp of the last frame's keyframe, and keyframe_T_camera."""
        frame = self.frames.rows[-1]
        return int(self._atlas.keyframes.rows["stamp"][frame["keyframe"]]), frame["pose"].copy()

    def trajectory(self) -> tuple[Ints, Floats]:
        frames, keyframes = self.frames.rows, np.arange(len(self._atlas.keyframes))
        poses = se3.compose(self._atlas.poses(keyframes)[frames["keyframe"]], frames["pose"])
        return frames["stamp"].copy(), poses
