"""A coloured cloud that follows the map's corrections.

Each point is kept in the frame of the keyframe that saw it, and only if no other point is in its
voxel. So the cloud grows with the surface, not with time, and no step costs more than a pass over
`most_points`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.tables import Records, Row, record
from ros2_gbp_slam.mapping.anchors import ANCHOR, Anchors, Arrays, saved_records
from ros2_gbp_slam.mapping.depth_view import Bytes, DepthView, Singles
from ros2_gbp_slam.simd.jit import inline, kernel

POINT = record(position="3f4", anchor="i4", colour="4u1")  # blue, green, red, 0
_SCALES = record(voxel="f8", reach="f8")
VOXELS_IN_REACH = 200  # when no size is given: 2.5 cm for a depth camera
COARSER = 1.25
_FULL = 0.85  # thinning stops at this share of the limit, so that it is rare


class DenseCloud:
    """A `voxel` of 0 suits the sensor's reach. It grows if `most_points` would not do."""

    def __init__(self, voxel: float = 0.0, most_points: int = 500_000) -> None:
        self.voxel, self._most, self._reach = float(voxel), most_points, 0.0
        self._anchors = Anchors()
        self._points, self._count = np.zeros(0, POINT), 0
        self._taken = np.zeros(1, np.uint64)  # the voxels' keys, by open addressing
        self.version = 0  # grows with each change

    def __len__(self) -> int:
        return self._count

    def add(self, stamp: int, map_T_view: Floats, view: DepthView, image: Bytes) -> None:
        """What the keyframe `stamp` saw. `image`, grey or BGR, has the camera's full size."""
        self.voxel = self.voxel or view.reach / VOXELS_IN_REACH
        self._reach = max(self._reach, view.reach)
        anchor = self._anchors.index(stamp, map_T_view)
        colours = np.atleast_3d(image[:: view.stride, :: view.stride])
        if (needed := self._count + view.depth.size) > len(self._points):
            room = min(2 * needed, self._most + view.depth.size)
            self._points = np.pad(self._points[: self._count], (0, max(room, needed) - self._count))
            self._sift()
        new = self._points[self._count : needed]
        intrinsics = np.array(view.camera.intrinsics)
        count = _unproject(view.depth, np.ascontiguousarray(colours), intrinsics, view.reach, new)
        new["anchor"] = 0
        matrix = se3.to_matrix(self._anchors.rows["pose"][anchor : anchor + 1])
        self._count += _keep_first_in_voxel(new[:count], matrix / self.voxel, self._taken)
        new["anchor"] = anchor
        self._thin()
        self.version += 1

    def follow(self, stamps: Ints, poses: Floats) -> None:
        """Move with the keyframes, whose `stamps` ascend. Surfaces that now coincide merge."""
        if len(self._anchors.follow(stamps, poses, self._reach, self.voxel / 4)):
            self._sift()
            self.version += 1

    def points(self) -> tuple[Floats, Bytes]:
        """Positions `(n, 3)` in the map's frame, and their red, green and blue."""
        points = self._points[: self._count]
        return _positions(points, self._matrices()), points["colour"][:, 2::-1].copy()

    def state(self) -> dict[str, NDArray[Any]]:
        """A copy, for a saved map."""
        return {
            "cloud_anchors": self._anchors.rows.copy(),
            "cloud_points": self._points[: self._count].copy(),
            "cloud_scales": np.array([(self.voxel, self._reach)], _SCALES),
        }

    def restore(self, arrays: Arrays) -> None:
        """Fill an empty cloud from `state`."""
        points = saved_records(arrays, "cloud_points", POINT)
        anchors = saved_records(arrays, "cloud_anchors", ANCHOR)
        scales = saved_records(arrays, "cloud_scales", _SCALES)
        if not len(points):
            return
        known = (points["anchor"] >= 0) & (points["anchor"] < len(anchors))
        if not (known.all() and len(scales) == 1 and scales["voxel"][0] > 1e-6):
            raise InputError("its cloud is inconsistent")
        self._anchors.restore(anchors)
        self.voxel, self._reach = scales[0].tolist()
        self._points, self._count = points.copy(), len(points)
        self._sift()
        self._thin()
        self.version += 1

    def _matrices(self) -> Floats:
        return se3.to_matrix(self._anchors.rows["pose"])

    def _sift(self) -> None:
        """Leave the oldest point in each voxel."""
        self._taken = np.zeros(2 ** (3 * len(self._points) // 2).bit_length(), np.uint64)
        points, voxels_T_views = self._points[: self._count], self._matrices() / self.voxel
        self._count = _keep_first_in_voxel(points, voxels_T_views, self._taken)

    def _thin(self) -> None:
        if self._count > self._most:
            while self._count > _FULL * self._most:
                self.voxel *= COARSER
                self._sift()


@kernel
def _unproject(
    depth: Singles, colours: Bytes, intrinsics: Floats, reach: float, points: Records
) -> int:
    fx, fy, cx, cy = intrinsics
    count, is_colour = 0, colours.shape[2] // 3
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            z = depth[v, u]
            if 0 < z <= reach:
                point = points[count]
                count += 1
                point.position[0], point.position[1] = (u - cx) / fx * z, (v - cy) / fy * z
                point.position[2] = z
                for channel in range(3):
                    point.colour[channel] = colours[v, u, channel * is_colour]
    return count


@kernel
def _keep_first_in_voxel(points: Records, matrices: Floats, taken: NDArray[np.uint64]) -> int:
    """Move to the front the points whose voxels are not yet `taken`, and count them."""
    kept, mask = 0, np.uint64(len(taken) - 1)
    for index in range(len(points)):
        key = np.uint64(1)  # 21 bits for each axis, under one that tells it from an empty slot
        for axis in range(3):
            voxel = np.int64(np.floor(_coordinate(points[index], matrices, axis)))
            key = key << np.uint64(21) | np.uint64(voxel & 0x1FFFFF)
        slot = (key ^ key >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
        while taken[slot] != 0 and taken[slot] != key:
            slot = slot + np.uint64(1) & mask
        if taken[slot] == 0:
            taken[slot], points[kept] = key, points[index]
            kept += 1
    return kept


@kernel
def _positions(points: Records, matrices: Floats) -> Floats:
    positions = np.empty((len(points), 3))
    for index in range(len(points)):
        for axis in range(3):
            positions[index, axis] = _coordinate(points[index], matrices, axis)
    return positions


@inline
def _coordinate(point: Row, matrices: Floats, axis: int) -> float:
    row, (x, y, z) = matrices[point.anchor, axis], point.position
    return float(row[0] * x + row[1] * y + row[2] * z + row[3])
