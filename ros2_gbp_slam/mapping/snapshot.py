"""Immutable views of the map. They share the pages that have not changed, so each one is cheap."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.tables import Records, Table

PAGE = 512  # records
StampPairs = tuple[tuple[int, int], ...]


class Pages:
    """Frozen copies of a table, renewed only where it is said to have changed."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._pages: list[bytes] = []
        self._stale: set[int] = set()

    def mark(self, indices: Ints) -> None:
        self._stale.update(np.bincount(indices // PAGE).nonzero()[0].tolist())

    def mark_all(self) -> None:
        self._stale.update(range(-(-len(self._table.rows) // PAGE)))

    def freeze(self) -> "FrozenTable":
        rows = self._table.rows
        self._pages += [b""] * (-(-len(rows) // PAGE) - len(self._pages))
        for page in self._stale:
            self._pages[page] = rows[page * PAGE : (page + 1) * PAGE].view(np.uint8).tobytes()
        self._stale.clear()
        return FrozenTable(tuple(self._pages), rows.dtype)


@dataclass(frozen=True, eq=False)
class FrozenTable:
    pages: tuple[bytes, ...]
    dtype: np.dtype[np.void]

    def columns(self, *names: str) -> list[Floats]:
        """Of the living records, in the order of the first column."""
        rows: Records = np.frombuffer(b"".join(self.pages), self.dtype)
        alive = np.flatnonzero(rows["alive"])
        order = alive[np.argsort(rows[names[0]][alive], kind="stable")]
        columns = [rows[name][order] for name in names]
        for column in columns:
            column.flags.writeable = False
        return columns


def thinned(count: int, most: int) -> Ints:
    """Evenly spread indices that keep both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where one keyframe is."""

    stamp: int
    pose: Floats  # map_T_camera
    odometry: Floats  # odom_T_camera, as the front end gave it
    covariance: Floats


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The map at one moment. Its arrays are built on first use, on any thread."""

    latest: Estimate | None
    loops: StampPairs  # those in the graph
    rejected_loops: StampPairs
    keyframe_count: int
    landmark_count: int
    observation_count: int
    _keyframes: FrozenTable
    _landmarks: FrozenTable

    @property
    def stamps(self) -> Ints:
        """In ascending order."""
        return self._trajectory[0]  # type: ignore[return-value]

    @property
    def poses(self) -> Floats:
        return self._trajectory[1]

    @property
    def landmark_ids(self) -> Ints:
        """In ascending order."""
        return self._cloud[0]  # type: ignore[return-value]

    @property
    def points(self) -> Floats:
        return self._cloud[1]

    @property
    def landmark_pages(self) -> tuple[bytes, ...]:
        """The table of landmarks. A page that has not changed is the same object as before."""
        return self._landmarks.pages

    @cached_property
    def _trajectory(self) -> list[Floats]:
        return self._keyframes.columns("stamp", "pose")

    @cached_property
    def _cloud(self) -> list[Floats]:
        return self._landmarks.columns("id", "position")
