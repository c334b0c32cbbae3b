"""Every frame's pose, kept relative to a keyframe so that it follows the map."""

import numpy as np

from ros2_gbp_slam.frontend.atlas import Atlas
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.tables import Table, record

FRAME = record(stamp="i8", keyframe="i4", pose="7f4")  # keyframe_T_camera


class History:
    """At `most` frames it drops every second one of the older half."""

    def __init__(self, atlas: Atlas, most: float) -> None:
        self._atlas, self._most, self.frames = atlas, most, Table(FRAME)

    def add(self, stamp: int, keyframe: int, keyframe_T_camera: Floats) -> None:
        if len(self.frames) >= self._most:
            older, newer = np.array_split(self.frames.rows, 2)
            kept, self.frames = np.concatenate([older[::2], newer]), Table(FRAME)
            self.frames.allocate(len(kept))
            self.frames.rows[:] = kept
        row = self.frames.allocate(1)[0]
        self.frames.rows[row] = stamp, keyframe, keyframe_T_camera

    def trajectory(self) -> tuple[Ints, Floats]:
        frames, keyframes = self.frames.rows, np.arange(len(self._atlas.keyframes))
        offsets = se3.normalised(frames["pose"].astype(np.float64))
        poses = se3.compose(self._atlas.poses(keyframes)[frames["keyframe"]], offsets)
        return frames["stamp"].copy(), poses
