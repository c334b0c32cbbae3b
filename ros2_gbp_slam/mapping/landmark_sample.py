"""An even sample of a map's landmarks, which is renewed only where the map has changed."""

import numpy as np

from ros2_gbp_slam.graph.tables import LANDMARK, Records, record
from ros2_gbp_slam.mapping.snapshot import Snapshot, thinned

POINT = record(x="f4", y="f4", z="f4", id="u4")


class LandmarkSample:
    def __init__(self) -> None:
        self._stride = 0
        self._pages: list[bytes] = []
        self._points: list[bytes] = []  # from each of those

    def of(self, snapshot: Snapshot, most: int) -> Records:
        """`POINT`s: all of them, or about `most` and no more."""
        pages, stride = snapshot.landmark_pages, max(snapshot.landmark_count // most, 1)
        if stride != self._stride or len(pages) < len(self._pages):
            self._stride, self._pages, self._points = stride, [], []
        for kept in self._pages, self._points:
            kept += [b""] * (len(pages) - len(kept))
        for k, (old, new) in enumerate(zip(self._pages, pages, strict=True)):
            if old is not new:
                first = -k * len(pages[0]) // LANDMARK.itemsize % stride
                self._pages[k], self._points[k] = new, _pack(new, first, stride)
        points = np.frombuffer(b"".join(self._points), POINT)
        return points if len(points) <= most else points.take(thinned(len(points), most))


def _pack(page: bytes, first: int, stride: int) -> bytes:
    rows = np.frombuffer(page, LANDMARK)[first::stride]
    points, alive = np.empty((len(rows), 4), np.float32), rows["alive"]
    points[:, :3], points.view(np.uint32)[:, 3] = rows["position"], rows["id"]
    return (points if alive.all() else points[alive]).tobytes()
