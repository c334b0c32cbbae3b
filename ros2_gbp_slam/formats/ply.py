"""Landmark clouds as binary PLY, which MeshLab, CloudCompare and Open3D open."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.formats.atomic import atomic_file
from ros2_gbp_slam.geometry.matrices import Floats

# Doubles, because float32 would round a map in UTM coordinates to half a metre.
_VERTEX = np.dtype([("position", "<f8", 3), ("id", "<u4")])
_HEADER = """\
ply
format binary_little_endian 1.0
element vertex {count}
property double x
property double y
property double z
property uint id
end_header
"""


def write_ply(path: Path | str, ids: NDArray[np.integer], points: Floats) -> None:
    """Write a vertex for each landmark, with its id."""
    vertices = np.empty(len(points), _VERTEX)
    vertices["position"], vertices["id"] = points, ids
    with atomic_file(Path(path)) as staged:
        staged.write_bytes(_HEADER.format(count=len(points)).encode() + vertices.tobytes())
