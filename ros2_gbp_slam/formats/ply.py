"""Landmarks and coloured clouds as binary PLY, which MeshLab, CloudCompare and Open3D open."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.formats.atomic import atomic_file
from ros2_gbp_slam.geometry.matrices import Floats

_NAMES = {"<f8": "double", "<u4": "uint", "|u1": "uchar"}


def write_ply(path: Path | str, ids: NDArray[np.integer], points: Floats) -> None:
    """Write a vertex for each landmark, with its id."""
    _write(Path(path), points, {"id": ids.astype("<u4")})


def write_coloured_ply(path: Path | str, points: Floats, colours: NDArray[np.uint8]) -> None:
    """`colours` are red, green and blue."""
    _write(Path(path), points, dict(zip(("red", "green", "blue"), colours.T, strict=True)))


def _write(path: Path, points: Floats, others: dict[str, NDArray[Any]]) -> None:
    # Doubles, because float32 would round a map in UTM coordinates to half a metre.
    columns = dict(zip("xyz", np.asarray(points, "<f8").T, strict=True)) | others
    vertices = np.rec.fromarrays(list(columns.values()), [(n, c.dtype) for n, c in columns.items()])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [f"property {_NAMES[each.dtype.str]} {name}" for name, each in columns.items()]
    with atomic_file(path) as staged:
        staged.write_bytes("\n".join([*header, "end_header\n"]).encode() + vertices.tobytes())
