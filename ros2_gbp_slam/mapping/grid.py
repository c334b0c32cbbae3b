"""An occupancy grid that is traced from depth, and redrawn where the map is corrected.

Rays are traced in space, not on the floor: each obstacle remembers its height, and only rays
through that height clear it. So a low box stays when the robot is too near to see it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import checked_poses
from ros2_gbp_slam.graph.tables import Records, Row, Table, record
from ros2_gbp_slam.mapping.anchors import ANCHOR, Anchors, Arrays, saved_records
from ros2_gbp_slam.mapping.depth_view import DepthView
from ros2_gbp_slam.mapping.scans import (
    HIT_STEPS,
    MOST_HITS,
    SCAN,
    make_scan,
    sees_through,
)
from ros2_gbp_slam.simd.jit import inline, kernel

MOST_CELLS = 2**26  # 400 m square, in cells of 5 cm
PATIENCE = 3  # scans that must see through an obstacle to free its cell
ROBOT_RADIUS = 0.1  # metres: no robot is smaller, and where it stands is free
_SPOT = np.array([0.3, 0.3, 0.3, 0.17, 0.17, 0.17])  # metres, and sines of half an angle

_CELL = record(state="u1", low="i1", high="i1")  # heights in 127ths of the highest
_LAYOUT = record(resolution="f8", heights="2f8", corner="2i8", shape="2i8")
_UNKNOWN, _FREE = 0, 1  # above these, the state counts how many scans would free the cell
_VALUES = np.array([-1, 0, *[100] * PATIENCE], np.int8)


class Grid(NamedTuple):
    """As in `nav_msgs/OccupancyGrid`."""

    cells: NDArray[np.int8]  # rows along y: -1 unknown, 0 free, 100 occupied
    resolution: float
    origin: tuple[float, float]  # the lower left corner, in the map's frame


class OccupancyGrid:
    """The map's z is up. Obstacles are what lies between two `heights` in the base frame."""

    def __init__(self, resolution: float = 0.05, heights: tuple[float, float] = (0.05, 1.5)):
        self.resolution, self._heights = float(resolution), heights
        self._anchors, self._scans = Anchors(), Table(SCAN)
        self._spots: dict[tuple[int, ...], list[int]] = {}  # the scans from each, oldest first
        self._order = 0
        self._cells = np.zeros((0, 0), _CELL)
        self._corner = np.zeros(2, np.int64)  # the first cell's column and row
        self.version = 0  # grows with each change

    def add(
        self,
        stamp: int,
        map_T_keyframe: Floats,
        keyframe_T_view: Floats,
        base_T_view: Floats,
        view: DepthView,
    ) -> None:
        """Trace a view from near the keyframe `stamp`. Of those from one spot, a few are kept."""
        scan = make_scan(view, base_T_view, self.resolution, self._heights)
        scan["anchor"] = self._anchors.index(stamp, map_T_keyframe)
        scan["anchor_T_base"] = se3.compose(keyframe_T_view, se3.inverse(base_T_view))
        places = self._places(scan)
        box = self._cover(self._boxes(scan, places))
        self._keep(scan)
        self._trace(scan, np.zeros(1, np.int64), places, box)

    def follow(self, stamps: Ints, poses: Floats) -> None:
        """Redraw where keyframes, whose `stamps` ascend, have moved by a part of a cell."""
        scans, drawn = self._scans.rows, self._anchors.rows["pose"].copy()
        reach = scans["reach"].max(initial=0)
        moved = self._anchors.follow(stamps, poses, reach, self.resolution / 2)
        if (stale := np.isin(scans["anchor"], moved)).any():
            before = self._boxes(scans, self._places(scans, drawn))
            self._redraw(np.vstack([before[stale], self._boxes(scans, self._places(scans))[stale]]))

    def grid(self) -> Grid:
        """The smallest rectangle that holds all that is known."""
        states = self._cells["state"]
        rows, columns = (np.flatnonzero(states.any(axis=axis)) for axis in (1, 0))
        if not len(rows):
            return Grid(np.zeros((0, 0), np.int8), self.resolution, (0.0, 0.0))
        x, y = ((self._corner + np.array([columns[0], rows[0]])) * self.resolution).tolist()
        known = states[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Grid(_VALUES[known], self.resolution, (x, y))

    def state(self) -> dict[str, NDArray[Any]]:
        """A copy, for a saved map."""
        scans = self._scans.rows.take(np.argsort(self._scans.rows["order"]))
        scans["order"] = np.arange(len(scans))
        layout = self.resolution, self._heights, self._corner, self._cells.shape
        return {
            "grid_anchors": self._anchors.rows.copy(),
            "grid_scans": scans,
            "grid_layout": np.array([layout], _LAYOUT),
            "grid_cells": self._cells.view(np.uint8).flatten().view(_CELL),
        }

    def restore(self, arrays: Arrays) -> None:
        """Fill an empty grid from `state`. If its settings were others, it is drawn again."""
        kinds = {"scans": SCAN, "anchors": ANCHOR, "layout": _LAYOUT, "cells": _CELL}
        scans, anchors, layouts, cells = (
            saved_records(arrays, f"grid_{name}", kind) for name, kind in kinds.items()
        )
        checked_poses("a scan's pose", scans["anchor_T_base"], (None, 7))
        ranges = [
            (scans["anchor"], len(anchors) - 1),
            (scans["hit_count"], MOST_HITS),
            (scans["reach"], 1e4),
            (cells["state"], _FREE + PATIENCE),
            (layouts["shape"], MOST_CELLS),
        ]
        if [len(cells)] != layouts["shape"].prod(axis=1).tolist() or any(
            ((values < 0) | (values > most)).any() for values, most in ranges
        ):
            raise InputError("its grid is inconsistent")
        self._anchors.restore(anchors)
        for index in range(len(scans)):
            self._keep(scans[index : index + 1])
        resolution, heights, corner, shape = layouts[0].tolist()
        if (resolution, *heights) == (self.resolution, *self._heights):
            self._cells, self._corner = cells.reshape(shape).copy(), corner.copy()
            self.version += 1
        elif len(scans):
            self._redraw(self._boxes(scans, self._places(scans)))

    def _keep(self, scan: Records) -> None:
        """The newest scans from a spot say all that a redrawing needs to know."""
        pose = scan["anchor_T_base"][0]
        spot = (
            int(scan["anchor"][0]),
            *np.rint(pose[:6] * np.copysign(1, pose[6]) / _SPOT).tolist(),
        )
        kept = self._spots.setdefault(spot, [])
        kept.append(kept.pop(0) if len(kept) == PATIENCE else int(self._scans.allocate(1)[0]))
        self._scans.rows[kept[-1]] = scan[0]
        self._scans.rows["order"][kept[-1]] = self._order
        self._order += 1

    def _places(self, scans: Records, anchors: Floats | None = None) -> Floats:
        """The base's x and y, and the cosine and sine of its heading, for each scan."""
        anchors = self._anchors.rows["pose"] if anchors is None else anchors
        poses = se3.compose(anchors[scans["anchor"]], scans["anchor_T_base"])
        forward = se3.rotation_matrix(poses)[:, :, 0]
        heading = np.arctan2(forward[:, 1], forward[:, 0])
        return np.column_stack([poses[:, :2], np.cos(heading), np.sin(heading)])

    def _boxes(self, scans: Records, places: Floats) -> Floats:
        """For each scan, the first column and row that it can touch, and those beyond the last."""
        x, y = scans["outline"].transpose(1, 2, 0)
        east, north, cos, sin = places.T
        outline = np.array([east + cos * x - sin * y, north + sin * x + cos * y])
        low, high = outline.min(axis=1) - ROBOT_RADIUS, outline.max(axis=1) + ROBOT_RADIUS
        cells: Floats = np.floor(np.vstack([low, high]).T / self.resolution)
        return np.asarray(cells + np.array([-1, -1, 2, 2]))

    def _cover(self, boxes: Floats) -> Ints:
        """Grow to hold the boxes, and return the one around them."""
        box = np.append(boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0))
        size = np.array(self._cells.shape[::-1])
        low = self._corner if self._cells.size else box[:2]
        missing = np.maximum([low - box[:2], box[2:] - low - size], 0)
        if not (spanned := size + missing.sum(axis=0)).prod() <= MOST_CELLS:
            raise InputError(
                "the occupancy grid would span {:,.0f} m by {:,.0f} m, more than its limit of "
                "{:,} cells: raise resolution".format(*spanned * self.resolution, MOST_CELLS)
            )
        if missing.any():
            spare = size // 4 * (2 * spanned.prod() < MOST_CELLS)  # Growing copies every cell.
            before, after = (missing + (missing > 0) * spare).astype(np.int64)
            grown = np.zeros((before + size + after)[::-1], _CELL)
            grown[before[1] : before[1] + size[1], before[0] : before[0] + size[0]] = self._cells
            self._cells, self._corner = grown, low.astype(np.int64) - before
        return box.astype(np.int64)

    def _redraw(self, boxes: Floats) -> None:
        box, scans = self._cover(boxes), self._scans.rows
        left, bottom, right, top = box - np.tile(self._corner, 2)
        self._cells[bottom:top, left:right] = 0
        self._trace(scans, np.argsort(scans["order"]), self._places(scans), box)

    def _trace(self, scans: Records, order: Ints, places: Floats, box: Ints) -> None:
        """Within `box` only."""
        low, high = np.tile(box[:2], 2), np.tile(box[2:], 2)
        boxes = np.clip(self._boxes(scans, places), low, high).astype(np.int64)
        sizes = np.array([self.resolution, *self._heights])
        _trace_scans(self._cells, self._corner, sizes, scans, order, places, boxes.copy("C"))
        self.version += 1


@kernel
def _trace_scans(
    cells: Records,
    corner: Ints,
    sizes: Floats,
    scans: Records,
    order: Ints,
    places: Floats,
    boxes: Ints,
) -> None:
    for index in order:
        scan, place, box = scans[index], places[index], boxes[index]
        if box[0] < box[2] and box[1] < box[3]:
            left, bottom = box[0] - corner[0], box[1] - corner[1]
            window = cells[bottom : bottom + box[3] - box[1], left : left + box[2] - box[0]]
            east, north = place[0] - box[0] * sizes[0], place[1] - box[1] * sizes[0]
            hit = np.zeros(window.shape, np.bool_)
            _mark(window, hit, scan, (east, north, place[2], place[3]), sizes)
            _clear(window, hit, scan, (east, north, place[2], place[3]), sizes)


@inline
def _mark(cells: Records, hit: Any, scan: Row, place: tuple[float, ...], sizes: Floats) -> None:
    east, north, cos, sin = place
    unit = scan.reach / HIT_STEPS
    for index in range(scan.hit_count):
        x, y, low, high = scan.hits[index]
        column = (east + (cos * x - sin * y) * unit) / sizes[0]
        row = (north + (sin * x + cos * y) * unit) / sizes[0]
        if 0 <= row < cells.shape[0] and 0 <= column < cells.shape[1]:
            cell, again = cells[int(row), int(column)], hit[int(row), int(column)]
            bottom = min(max(low * unit * 127 / sizes[2], -127), 127)
            top = min(max(high * unit * 127 / sizes[2], -127), 127)
            if not again or top - bottom > cell.high - cell.low:
                cell.low, cell.high = round(bottom), round(top)
            if not again:
                cell.state = min(max(cell.state, _FREE) + 2, _FREE + PATIENCE)
            hit[int(row), int(column)] = True


@inline
def _clear(cells: Records, hit: Any, scan: Row, place: tuple[float, ...], sizes: Floats) -> None:
    east, north, cos, sin = place
    size, lowest, highest = sizes
    eye = min(max(scan.eye_height, lowest), highest)
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            cell = cells[row, column]
            if cell.state == _FREE:
                continue
            across, along = (column + 0.5) * size - east, (row + 0.5) * size - north
            x, y = cos * across + sin * along, cos * along - sin * across
            if x * x + y * y < max(ROBOT_RADIUS, size / 2) ** 2:
                cell.state = _FREE
            elif cell.state == _UNKNOWN:
                if _is_open(scan, x, y, lowest, eye, 0.0):
                    cell.state = _FREE
            elif not hit[row, column]:  # A wall may cross only a corner of its cell.
                low, high = cell.low * highest / 127, cell.high * highest / 127
                cell.state -= _is_open(scan, x, y, low, high, 0.75 * size)


@inline
def _is_open(scan: Row, x: float, y: float, low: float, high: float, radius: float) -> bool:
    for share in 0.15, 0.5, 0.85:
        if sees_through(scan, x, y, low + share * (high - low), radius):
            return True
    return False
