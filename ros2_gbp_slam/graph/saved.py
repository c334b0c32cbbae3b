"""A map as the tables that a file holds. docs/maps.md describes them.

These records are the file's, not the program's: a change to one needs a new `VERSION`.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.tables import Records

Tables = Mapping[str, Records]

VERSION = 1
BATCH = 4096  # rows that are gathered at once: they stay in the cache
BELIEVED, WAITING, REJECTED = 1, 0, -1  # a loop's verdict


def _packed(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items())).newbyteorder("<")


GRAPH = {
    "camera": _packed(calibration="5f8"),
    "keyframes": _packed(stamp="i8", pose="7f8", odometry="7f8", calibration="6f8"),
    "merged": _packed(stamp="i8", heir="i8", pose="7f8"),
    "landmarks": _packed(id="u4", position="3f8"),
    "observations": _packed(
        keyframe="i4", landmark="i4", measurement="3f4", weight="f4", sensor="i1"
    ),
    "edges": _packed(pair="2i4", measurement="7f8", information="(6,6)f8"),
    "loops": _packed(stamps="2i8", pose="7f8", covariance="(6,6)f8", verdict="i1"),
}
IMAGES = {
    "tracker": _packed(next_id="i8", readout="f8", bias="f8"),
    "anchors": _packed(stamp="i8", depth="f8", sightings="u4", blind="?", aside="?"),
    "links": _packed(pair="2i4"),
    "patches": _packed(
        id="u4",
        anchor="i4",
        observers="i4",
        hits="i4",
        misses="i4",
        axes="(2,3)f4",
        patches="(2,16,16)u1",
    ),
    "sightings": _packed(patch="i4"),
    "views": _packed(
        stamp="i8",
        intrinsics="4f8",
        features="u2",
        thumbnail_shape="2u2",
        thumbnail_intrinsics="4f8",
        depth_noise="f8",
    ),
    "features": _packed(code="2u8", measurement="3f4", pixel_sigma="f4", depth_sigma="f4"),
    "thumbnails": _packed(value="u1"),
}
RECORDS = GRAPH | IMAGES


class SavedMap:
    """The map at one moment. Its tables are built on first use, on any thread."""

    def __init__(self, build: Callable[[], Tables], dense: Tables | None = None) -> None:
        self._build, self.dense = build, dict(dense or {})

    @cached_property
    def tables(self) -> Tables:
        tables = self._build()
        self._build = lambda: tables  # lets go of the copies that they came from
        return tables

    @property
    def has_images(self) -> bool:
        """Whether it is `VisualSlam`'s."""
        return "tracker" in self.tables

    def with_dense(self, arrays: Tables) -> "SavedMap":
        """The same map, with a dense cloud's and a grid's own tables."""
        return SavedMap(lambda: self.tables, arrays)

    def without_images(self) -> "SavedMap":
        return SavedMap(lambda: {name: self.tables[name] for name in GRAPH}, self.dense)


def table(name: str, count: int, **columns: Any) -> Records:
    rows = np.zeros(count, RECORDS[name])
    for field, values in columns.items() if count else ():
        rows[field] = values
    return rows


def gathered(name: str, source: Records, order: Ints) -> Records:
    """Those rows of `source`, in the fields that it shares with the table."""
    rows = table(name, len(order))
    for start in range(0, len(order), BATCH):
        copy_fields(source.take(order[start : start + BATCH]), rows[start : start + BATCH])
    return rows


def copy_fields(source: Records, target: Records) -> None:
    """Those that both have."""
    shared = set(source.dtype.names or ()) & set(target.dtype.names or ())
    for start in range(0, len(source), BATCH):
        for field in shared:
            target[field][start : start + BATCH] = source[field][start : start + BATCH]


def living(rows: Records, key: str) -> Ints:
    """The indices of the living rows, in the order of one field."""
    alive = np.flatnonzero(rows["alive"])
    return np.asarray(alive[np.argsort(rows[key][alive], kind="stable")])


def ranks(order: Ints, count: int) -> Ints:
    """Where each of `count` indices is in `order`. -1 for the rest, and for -1 itself."""
    places = np.full(count + 1, -1)
    places[order] = np.arange(len(order))
    return places
