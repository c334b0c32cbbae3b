"""An occupancy grid as the PGM and YAML files that Nav2's map server loads."""

import json
from pathlib import Path

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_file
from ros2_gbp_slam.mapping.grid import Grid

OCCUPIED, FREE, UNKNOWN = 0, 254, 205
# A free_thresh of 0.25, as Nav2's map saver has it, would load unknown cells as free.
_DESCRIPTION = """\
image: {image}
mode: trinary
resolution: {resolution}
origin: [{x:.6f}, {y:.6f}, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
"""


def write_grid(path: Path | str, grid: Grid) -> None:
    """Write the YAML file `path`, and beside it the image of the same name."""
    if not grid.cells.size:
        raise InputError(f"cannot write {path}: the occupancy grid is empty")
    path, (height, width), (x, y) = Path(path), grid.cells.shape, grid.origin
    image = path.with_suffix(".pgm")
    pixels = np.full(grid.cells.shape, UNKNOWN, np.uint8)
    pixels[grid.cells == 0], pixels[grid.cells == 100] = FREE, OCCUPIED
    name = json.dumps(image.name, ensure_ascii=False)  # Quoted, so that any name stays a name.
    text = _DESCRIPTION.format(image=name, resolution=grid.resolution, x=x, y=y)
    with atomic_file(path) as staged_text, atomic_file(image) as staged_image:
        staged_text.write_text(text, encoding="utf-8")
        staged_image.write_bytes(f"P5\n{width} {height}\n255\n".encode() + pixels[::-1].tobytes())
