"""The keyframes that a dense map hangs on, with the poses at which it was drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import checked_poses
from ros2_gbp_slam.graph.tables import Records, Table, record

ANCHOR = record(stamp="i8", pose="7f8")
Arrays = Mapping[str, NDArray[Any]]  # what a saved map holds


class Anchors:
    def __init__(self) -> None:
        self._table, self._indices = Table(ANCHOR), dict[int, int]()

    @property
    def rows(self) -> Records:
        return self._table.rows

    def index(self, stamp: int, pose: Floats) -> int:
        """A keyframe that is known keeps its pose until `follow` moves it."""
        if stamp not in self._indices:
            index = self._indices[stamp] = int(self._table.allocate(1)[0])
            self.rows[index] = stamp, pose
        return self._indices[stamp]

    def follow(self, stamps: Ints, poses: Floats, reach: float, tolerance: float) -> Ints:
        """Take up the poses that move a point `reach` away by over `tolerance`, and say which.

        `stamps` ascend. A keyframe that is not among them stays where it is.
        """
        ours = np.flatnonzero(np.isin(self.rows["stamp"], stamps))
        new = poses[np.searchsorted(stamps, self.rows["stamp"][ours])]
        steps = se3.between(self.rows["pose"][ours], new)
        shifts, half_turns = (np.linalg.norm(steps[:, i : i + 3], axis=1) for i in (0, 3))
        moved = shifts + 2 * half_turns * reach > tolerance
        self.rows["pose"][ours[moved]] = new[moved]
        return np.asarray(ours[moved])

    def restore(self, rows: Records) -> None:
        """Take in saved `rows`, in place of none."""
        poses = checked_poses("a dense map's keyframe", rows["pose"], (None, 7))
        if len(np.unique(rows["stamp"])) < len(rows):
            raise InputError("a dense map has the same keyframe twice")
        for stamp, pose, saved in zip(rows["stamp"].tolist(), poses, rows["pose"], strict=True):
            self.index(stamp, saved if np.allclose(saved, pose) else pose)


def saved_records(arrays: Arrays, name: str, dtype: np.dtype[Any]) -> Records:
    """A list of records from a saved map, whose floats are all finite."""
    rows = arrays.get(name)
    if rows is None or rows.dtype != dtype or rows.ndim != 1:
        raise InputError(f"its {name} is missing or has another layout")
    for field in dtype.names or ():
        if dtype[field].base.kind == "f" and not np.isfinite(rows[field]).all():
            raise InputError(f"its {name} holds a {field} that is not finite")
    return rows
