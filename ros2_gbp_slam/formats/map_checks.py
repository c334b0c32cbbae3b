"""What a saved map's tables must obey. Kernels trust their indices, so nothing less may pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.frames import LONGEST_READOUT
from ros2_gbp_slam.graph.events import LARGEST_ID
from ros2_gbp_slam.graph.factors import WORLD, Sensor
from ros2_gbp_slam.graph.saved import BATCH, BELIEVED, REJECTED, Tables
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.mapping.saving import camera_of, loops_of

LARGEST = 1e30
LAST_STAMP = 2**63 - 2**60  # a later session's stamps must fit after it
POSES = {
    "keyframes": ("pose", "odometry"),
    "merged": ("pose",),
    "edges": ("measurement",),
    "loops": ("pose",),
}


def check_tables(tables: Tables) -> None:
    """Raises `InputError` with the first fault."""
    for name, rows in tables.items():
        _check_numbers(name, rows)
    _check_graph(tables)
    if "tracker" in tables:
        _check_atlas(tables)
        _check_views(tables)


def _check_numbers(name: str, rows: Records) -> None:
    for field in rows.dtype.names or ():
        if rows.dtype[field].base.kind == "f":
            for start in range(0, len(rows), 16 * BATCH):
                sizes = np.abs(rows[field][start : start + 16 * BATCH])
                _require(sizes < LARGEST, f"{name}.{field} is not finite, or is too large")
    for field in POSES.get(name, ()):
        lengths = np.linalg.norm(rows[field][:, 3:], axis=1)
        _require(np.abs(lengths - 1) < 1e-3, f"{name}.{field} has no unit quaternion")


def _check_graph(tables: Tables) -> None:
    keyframes, seen, edges = tables["keyframes"], tables["observations"], tables["edges"]
    stamps, merged, loops = keyframes["stamp"], tables["merged"], tables["loops"]
    _require(len(tables["camera"]) <= 1, "it has more than one camera")
    camera_of(tables)
    for name in "keyframes", "merged":
        _rising(tables, name, "stamp")
        _within(tables, name, "stamp", 0, LAST_STAMP)
    _among(tables, "merged", "heir", stamps)
    _require(~np.isin(merged["stamp"], stamps), "merged.stamp names a keyframe that is still there")
    _rising(tables, "landmarks", "id")
    _within(tables, "observations", "keyframe", 0, len(keyframes))
    _within(tables, "observations", "landmark", 0, len(tables["landmarks"]))
    _within(tables, "observations", "sensor", 0, len(Sensor))
    _positive(tables, "observations", "weight")
    calibrated = (keyframes["calibration"][:, :2] > 0).all(axis=1)
    _require(
        np.take(calibrated, seen["keyframe"]), "a keyframe with observations has no focal length"
    )
    _within(tables, "edges", "pair", WORLD, len(keyframes))
    a, b = edges["pair"].T
    _require((a != b) & (b != WORLD), "edges.pair does not name two ends")
    values = np.linalg.eigvalsh(edges["information"] + edges["information"].transpose(0, 2, 1))
    _require(values[:, 0] >= -1e-6 * values[:, -1], "edges.information is indefinite")
    _among(tables, "loops", "stamps", stamps)
    _within(tables, "loops", "verdict", REJECTED, BELIEVED + 1)
    if len(loops):
        loops_of(tables)


def _check_atlas(tables: Tables) -> None:
    tracker, anchors, stamps = tables["tracker"], tables["anchors"], tables["keyframes"]["stamp"]
    _require(len(tracker) == 1, "tracker does not have one row")
    _within(tables, "tracker", "next_id", 0, LARGEST_ID + 2)
    _within(tables, "tracker", "readout", 0, 2 * LONGEST_READOUT)
    _within(tables, "landmarks", "id", 0, tracker["next_id"][0])
    _rising(tables, "anchors", "stamp")
    _among(tables, "anchors", "stamp", np.concatenate([stamps, tables["merged"]["stamp"]]))
    _require(np.array_equal(anchors["stamp"][-1:], stamps[-1:]), "the last keyframe is no anchor")
    _positive(tables, "anchors", "depth")
    _within(tables, "links", "pair", 0, len(anchors))
    _rising(tables, "patches", "id")
    _among(tables, "patches", "id", tables["landmarks"]["id"])
    _within(tables, "patches", "anchor", 0, len(anchors))
    for score in "observers", "hits", "misses":
        _within(tables, "patches", score, 0, 2**31)
    _adds_up(tables, anchors["sightings"], "sightings")
    _within(tables, "sightings", "patch", 0, len(tables["patches"]))


def _check_views(tables: Tables) -> None:
    views = tables["views"]
    _rising(tables, "views", "stamp")
    _among(tables, "views", "stamp", tables["anchors"]["stamp"])
    _within(tables, "views", "features", 0, 4096)
    _within(tables, "views", "thumbnail_shape", 1, 4096)
    for field in "intrinsics", "thumbnail_intrinsics":
        _require(views[field][:, :2] > 0, f"views.{field} has no focal length")
    _adds_up(tables, views["features"], "features")
    _adds_up(tables, 2 * views["thumbnail_shape"].prod(axis=1, dtype=np.int64), "thumbnails")
    _positive(tables, "features", "pixel_sigma")
    _positive(tables, "features", "depth_sigma")
    _require(tables["features"]["measurement"][:, 2] > 0, "features.measurement has no depth")


def _within(tables: Tables, name: str, field: str, first: float, end: float) -> None:
    if (values := tables[name][field]).size:
        inside = first <= values.min().item() and values.max().item() < end
        _require(inside, f"{name}.{field} is out of range")


def _positive(tables: Tables, name: str, field: str) -> None:
    _require(tables[name][field] > 0, f"{name}.{field} is not positive")


def _rising(tables: Tables, name: str, field: str) -> None:
    values = tables[name][field]
    _require(values[1:] > values[:-1], f"{name}.{field} is repeated or out of order")


def _among(tables: Tables, name: str, field: str, known: NDArray[Any]) -> None:
    _require(np.isin(tables[name][field], known), f"{name}.{field} names what the map lacks")


def _adds_up(tables: Tables, counts: NDArray[Any], name: str) -> None:
    _require(counts.sum(dtype=np.int64) == len(tables[name]), f"{name} has the wrong length")


def _require(holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise InputError(fault)
