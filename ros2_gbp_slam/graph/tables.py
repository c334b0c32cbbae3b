"""The graph's records, and the growable tables that hold them.

`slot` and `first_copy` belong to the executor: they say where in tile memory a factor or a
variable is, and are 0 until it is placed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry.matrices import Ints

Records = NDArray[Any]
Row = Any  # one of them in a kernel, where its fields are attributes
NONE = -1  # ends a chain of observations
GROWTH = 1.25


def record(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


KEYFRAME = record(
    stamp="i8",
    pose="7f8",  # world_T_camera
    calibration="6f8",  # see `factors.calibration`
    first_observation="i4",
    first_copy="i4",
    component="i4",  # the earliest keyframe connected to this one, or WORLD if a prior is
    alone="?",  # no other keyframe names this one as its component
    metric="?",  # has had a factor that measures length
    unplaced="?",  # has observations that the executor has not heard of
    retired="?",  # has factors that the executor was told to leave out, so it must not move
    alive="?",
)
LANDMARK = record(
    position="3f8",
    id="u4",
    first_observation="i4",
    first_copy="i4",
    retired="?",  # may have observations from retired keyframes
    folded="?",  # the executor has summed those up, and they have not changed since
    alive="?",
)
OBSERVATION = record(
    keyframe="i4",
    landmark="i4",
    next_of_keyframe="i4",
    next_of_landmark="i4",
    slot="i4",
    measurement="3f4",
    weight="f4",  # 1 / sigma
    sensor="i1",
    alive="?",
)
EDGE = record(
    pair="2i4",
    measurement="7f8",
    information="(6,6)f8",
    slot="i4",
    partial="?",  # a prior that leaves some of its component's gauge free
    alive="?",
)


class Table:
    """Records with stable indices. Room grows geometrically, and released rows are used again."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self._storage = self.rows = np.empty(0, dtype)
        self._free: list[int] = []
        self._living = 0

    def __len__(self) -> int:
        return self._living

    @property
    def nbytes(self) -> int:
        return self._storage.nbytes

    def alive(self) -> Ints:
        return np.flatnonzero(self.rows["alive"])

    def reserve(self, count: int) -> None:
        """Move to a storage with room for that many rows in all."""
        self._storage, used = np.empty(count, self.rows.dtype), len(self.rows)
        if used:  # as bytes: NumPy copies records field by field
            self._storage[:used].view(np.uint8)[:] = self.rows.view(np.uint8)
        self.rows = self._storage[:used]

    def allocate(self, count: int) -> Ints:
        """Indices of `count` rows, whose every field the caller must set."""
        used, reused = len(self.rows), min(count, len(self._free))
        end = used + count - reused
        if end > len(self._storage):
            self.reserve(max(end, int(used * GROWTH)))
        self.rows = self._storage[:end]
        indices = np.arange(used - reused, end)
        if reused:
            indices[:reused] = self._free[-reused:]
            del self._free[-reused:]
        self._living += count
        return indices

    def kill(self, indices: Ints) -> Ints:
        """Returns those that were alive. They stay readable until they are released."""
        dying: Ints = np.unique(indices[self.rows["alive"][indices]])
        self.rows["alive"][dying] = False
        self._living -= len(dying)
        return dying

    def release(self, indices: Ints) -> None:
        self._free += indices.tolist()
