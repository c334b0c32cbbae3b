"""Cells that spread landmarks over the image."""

from typing import NamedTuple

from ros2_gbp_slam.simd.jit import inline

MARGIN = 8.0  # pixels: a patch nearer the border would be cut


class Grid(NamedTuple):
    columns: int
    rows: int
    cell_width: float
    cell_height: float


def grid_over(size: tuple[int, int], cells: int) -> Grid:
    width, height = size
    side = max((width * height / cells) ** 0.5, MARGIN)
    columns, rows = max(round(width / side), 1), max(round(height / side), 1)
    return Grid(columns, rows, width / columns, height / rows)


@inline
def cell_of(grid: Grid, u: float, v: float) -> int:
    column = min(max(int(u / grid.cell_width), 0), grid.columns - 1)
    return min(max(int(v / grid.cell_height), 0), grid.rows - 1) * grid.columns + column
