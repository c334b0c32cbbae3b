"""What one depth view tells a grid: where obstacles stand, and how far each ray went unhindered.

A scan is in the robot's base frame, so it stays valid however the map is corrected.
"""

import cv2
import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.tables import Records, Row, record
from ros2_gbp_slam.mapping.depth_view import DepthView, Singles
from ros2_gbp_slam.simd.jit import inline, kernel

ROWS, COLUMNS = 60, 80  # of rays
MOST_HITS = 512
RAY_STEPS = 200  # in the view's reach. A byte holds a quarter more
HIT_STEPS = 8000  # likewise, in 16 bits
TILT = 0.015  # radians by which a floor may seem to rise: no mounting is known exactly
_CORNERS = np.array([[0, COLUMNS, 0, COLUMNS, 0], [0, 0, ROWS, ROWS, 0], [1, 1, 1, 1, 0]])

SCAN = record(
    order="i8",
    anchor="i8",
    anchor_T_base="7f8",
    projection="(3,4)f8",  # from the base frame to a ray's column and row, times the depth
    focal="2f8",  # of the rays, across and down
    outline="(2,6)f8",  # x and y of the view's far corners, the camera and the base
    eye_height="f8",
    reach="f8",
    noise="f8",
    hit_count="i8",
    hits=f"({MOST_HITS},4)i2",  # x, y, and the lowest and highest z
    rays=f"({ROWS},{COLUMNS})u1",  # the least depth in each; 0 if none is known
)


def make_scan(
    view: DepthView, base_T_view: Floats, cell: float, heights: tuple[float, float]
) -> Records:
    """One record, not yet anchored. Obstacles are what lies between those `heights`."""
    scan, (height, width) = np.zeros(1, SCAN), view.depth.shape
    fx, fy, cx, cy = view.camera.intrinsics
    across, down = COLUMNS / width, ROWS / height
    lens = [[fx * across, 0, (cx + 0.5) * across], [0, fy * down, (cy + 0.5) * down], [0, 0, 1]]
    matrix, intrinsics = se3.to_matrix(base_T_view), np.array(view.camera.intrinsics)
    scan["projection"] = lens @ np.linalg.inv(matrix)[:3]
    corners = view.reach * np.linalg.solve(lens, _CORNERS)
    scan["outline"][0, :, :5] = matrix[:2, :3] @ corners + matrix[:2, 3:]
    scan["focal"], scan["eye_height"] = (fx * across, fy * down), base_T_view[2]
    scan["reach"], scan["noise"] = view.reach, view.noise
    scan["rays"] = _least_depths(view)

    limits = np.array([view.reach, view.noise, cell, *heights])
    hits = _thinned(_uprights(view.depth, intrinsics, matrix, limits), cell)
    scan["hits"][0, : len(hits)] = np.clip(np.rint(hits * HIT_STEPS / view.reach), -32767, 32767)
    scan["hit_count"] = len(hits)
    return scan


@inline
def sees_through(scan: Row, x: float, y: float, z: float, radius: float) -> bool:
    """Whether every ray that meets this ball, in the base frame, went on beyond it."""
    p = scan.projection
    depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
    if not 0.05 < depth < scan.reach:
        return False
    u = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth
    v = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth
    across, down = abs(scan.focal[0] * radius / depth), abs(scan.focal[1] * radius / depth)
    if not (across <= u < COLUMNS - across and down <= v < ROWS - down):
        return False
    beyond = (depth + radius + 2 * scan.noise * depth * depth) * RAY_STEPS / scan.reach
    for row in range(int(v - down), int(v + down) + 1):
        for column in range(int(u - across), int(u + across) + 1):
            if scan.rays[row, column] <= beyond:
                return False
    return True


def _least_depths(view: DepthView) -> Floats:
    height, width = view.depth.shape
    steps = np.minimum(view.depth * np.float32(RAY_STEPS / view.reach), 255)
    steps[view.depth == 0] = 256
    window = np.ones((-(-height // ROWS), -(-width // COLUMNS)), np.uint8)
    least = cv2.erode(steps, window, anchor=(0, 0))
    rows, columns = np.arange(ROWS) * height // ROWS, np.arange(COLUMNS) * width // COLUMNS
    return np.asarray(least[rows][:, columns] % 256)


def _thinned(hits: Floats, cell: float) -> Floats:
    """The tallest in each half cell, or in as much more as it takes."""
    hits, spacing = hits[np.argsort(hits[:, 2] - hits[:, 3], kind="stable")], cell / 2
    while True:
        squares = np.floor(hits[:, :2] / spacing) @ [2.0**26, 1]
        kept = np.unique(squares, return_index=True)[1]
        if len(kept) <= MOST_HITS:
            return hits[kept]
        spacing *= 1.3


@kernel
def _uprights(depth: Singles, intrinsics: Floats, base_T_view: Floats, limits: Floats) -> Floats:
    """x, y, lowest and highest z of each run of points, down a column, that stand on one spot.

    Taking a run's mean keeps a wall one cell thick, although its points scatter over several.
    """
    fx, fy, cx, cy = intrinsics
    reach, noise, cell, lowest, highest = limits
    found, count, m = np.empty((depth.size, 4)), 0, base_T_view
    for u in range(depth.shape[1]):
        members, scatter = 0, 0.0
        for v in range(depth.shape[0]):
            d = depth[v, u]
            a, b = (u - cx) / fx, (v - cy) / fy
            z = (m[2, 0] * a + m[2, 1] * b + m[2, 2]) * d + m[2, 3]
            sigma = noise * d * d
            floor = lowest + TILT * d + 3 * sigma * abs(z - m[2, 3]) / d
            if not (0 < d <= reach and floor < z < highest):
                continue
            x = (m[0, 0] * a + m[0, 1] * b + m[0, 2]) * d + m[0, 3]
            y = (m[1, 0] * a + m[1, 1] * b + m[1, 2]) * d + m[1, 3]
            run = found[count]
            if members and (x - run[0]) ** 2 + (y - run[1]) ** 2 > (cell / 2 + 3 * sigma) ** 2:
                count += _is_trusted(members, scatter, cell)
                members, run = 0, found[count]
            if not members:
                run[0], run[1], run[2], run[3], scatter = x, y, z, z, sigma
            members += 1
            run[0], run[1] = run[0] + (x - run[0]) / members, run[1] + (y - run[1]) / members
            run[2], run[3] = min(run[2], z), max(run[3], z)
        count += _is_trusted(members, scatter, cell)
    return found[:count]


@inline
def _is_trusted(members: int, sigma: float, cell: float) -> bool:
    """One sharp point is an obstacle. It takes more of the blurred ones."""
    return members > 0 and members >= min((4 * sigma / cell) ** 2, 8.0)
