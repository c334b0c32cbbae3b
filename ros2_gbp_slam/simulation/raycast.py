"""Pictures of panels, by casting a ray through each pixel, and four more where panels meet."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry.matrices import Floats, cross
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simulation.panels import Panels
from ros2_gbp_slam.simulation.texture import HALF, ONE, ZERO, paint

Singles = NDArray[np.float32]

_cross = inline(cross)

TILE = 32  # pixels
_SKY = np.array([245, 215, 180], np.float32)
_FAR, _WHITE, _SEAM = np.float32(1e9), np.float32(255), np.float32(1e-5)
_SUBPIXELS = np.array([[-1, -3], [3, -1], [1, 3], [-3, 1]], np.float32) / 8
_LENGTH = 4 * TILE * TILE + 16  # Padded, or the fields would compete for the same cache lines.
_SCALARS = "x y time pitch depth u v u_by_x u_by_y v_by_x v_by_y contrast chroma"
_RAYS = np.dtype(
    [(name, "f4", _LENGTH) for name in _SCALARS.split()]
    + [(name, "f4", (3, _LENGTH)) for name in ("direction", "pattern", "colour")]
    + [("owner", "i4", _LENGTH), ("pixel", "i4", _LENGTH), ("seed", "u4", _LENGTH)]
)


class Sensor:
    """A grid of rays. `bearings` has each pixel's x / z and y / z, shape (2, height, width)."""

    def __init__(self, bearings: Floats, readout: float) -> None:
        x, y = bearings
        pitch = np.sqrt(np.gradient(x, axis=1) * np.gradient(y, axis=0))
        self._grid = np.array([x, y, pitch], np.float32)
        self._times = np.linspace(-readout / 2, readout / 2, len(x), dtype=np.float32)
        self._scratch = np.zeros(1, _RAYS)
        self._walls = _walls(x.T, pitch.max(), axis=0), _walls(y, pitch.max(), axis=1)

    def expose(self, panels: Panels, twist: Floats) -> tuple[NDArray[np.uint8], Singles]:
        """The BGR image and the depth, 0 for none, of panels in the frame of the middle row.

        The other rows are taken earlier or later, while the camera moves by `twist` each second.
        """
        corners = panels["corner"] + np.einsum(
            "ks,nsx->knx", [[0, 0], [0, 1], [1, 0], [1, 1]], panels["sides"]
        )
        speed, turn = np.linalg.norm(twist.reshape(2, 3), axis=1)
        slack = self._times[-1] * (speed + turn * np.linalg.norm(corners, axis=2))
        ahead = (corners[..., 2] + slack > 0).any(axis=0)
        in_column, in_row = (
            ahead
            & (corners @ walls[..., None, :, None] + slack[..., None] > 0).any(2).all(1)[..., 0]
            for walls in self._walls
        )
        image = np.empty((*self._grid.shape[1:], 3), np.uint8)
        depth, owners = np.empty(image.shape[:2], np.float32), np.empty(image.shape[:2], np.int32)
        view = self._grid, self._times, twist.astype(np.float32), panels
        _render(view, in_row, in_column, self._scratch, (image, depth, owners))
        return image, depth


def _walls(slopes: Floats, margin: float, axis: int) -> Floats:
    """For each strip of tiles, the inward normals of the two planes that hold all its rays."""
    starts = np.arange(0, len(slopes), TILE)
    walls = np.zeros((len(starts), 2, 3))
    walls[..., axis] = 1, -1
    walls[:, 0, 2] = margin - np.minimum.reduceat(slopes.min(axis=1), starts)
    walls[:, 1, 2] = margin + np.maximum.reduceat(slopes.max(axis=1), starts)
    return np.asarray(walls / np.linalg.norm(walls, axis=2, keepdims=True))


@kernel
def _render(view: Any, in_row: Any, in_column: Any, scratch: Any, pictures: Any) -> None:
    height, width = pictures[1].shape
    for smoothing in (False, True):  # Edges show only once the neighbouring tiles are done.
        for row in range(len(in_row)):
            for column in range(len(in_column)):
                top, left = row * TILE, column * TILE
                tile = top, min(top + TILE, height), left, min(left + TILE, width)
                rays, strips = scratch[0], (in_row[row], in_column[column])
                if smoothing:
                    _smooth_edges(view, tile, strips, rays, pictures)
                else:
                    _fill(view, tile, strips, rays, pictures)


@inline
def _fill(view: Any, tile: Any, strips: Any, rays: Any, pictures: Any) -> None:
    (grid, times, _, _), (top, bottom, left, right), (image, depth, owners) = view, tile, pictures
    width = right - left
    for y in range(top, bottom):
        for step in range(width):
            i, x = np.uint64((y - top) * width + step), np.uint64(left + step)
            rays.x[i], rays.y[i], rays.pitch[i] = grid[0, y, x], grid[1, y, x], grid[2, y, x]
            rays.time[i] = times[y]
    _trace(view, strips, rays, (bottom - top) * width)
    for y in range(top, bottom):
        for step in range(width):
            i, x = np.uint64((y - top) * width + step), np.uint64(left + step)
            owners[y, x], depth[y, x] = rays.owner[i], rays.depth[i] if rays.owner[i] >= 0 else ZERO
        pixels = image[y].reshape(-1)
        for step in range(width):
            i, x = np.uint64((y - top) * width + step), np.uint64(3 * (left + step))
            for channel in range(3):
                pixels[x + np.uint64(channel)] = np.int32(rays.colour[channel, i])


@inline
def _smooth_edges(view: Any, tile: Any, strips: Any, rays: Any, pictures: Any) -> None:
    (grid, times, _, _), (top, bottom, left, right), (image, _, owners) = view, tile, pictures
    (height, width), count = owners.shape, 0
    first, last = max(left, 1), min(right, width - 1)
    for y in range(max(top, 1), min(bottom, height - 1)):
        edges = 0
        for step in range(last - first):
            edges += _is_edge(owners, y, first + step)
        for x in range(first, last if edges else first):
            if _is_edge(owners, y, x):
                rays.pixel[count // 4] = y * width + x
                for offset in _SUBPIXELS:
                    rays.pitch[count], rays.time[count] = grid[2, y, x], times[y]
                    rays.x[count] = grid[0, y, x] + offset[0] * grid[2, y, x]
                    rays.y[count] = grid[1, y, x] + offset[1] * grid[2, y, x]
                    count += 1
    _trace(view, strips, rays, count)
    for i in range(0, count, 4):
        y, x = divmod(rays.pixel[i // 4], width)
        for channel in range(3):
            c = rays.colour[channel]
            image[y, x, channel] = np.int32((c[i] + c[i + 1] + c[i + 2] + c[i + 3]) / 4)


@inline
def _is_edge(owners: Any, y: int, x: int) -> Any:
    left, middle, right = np.uint64(x - 1), np.uint64(x), np.uint64(x + 1)
    own = owners[y, middle]
    beside = (owners[y, left] != own) | (owners[y, right] != own)
    return beside | (owners[y - 1, middle] != own) | (owners[y + 1, middle] != own)


@inline
def _trace(view: Any, strips: Any, rays: Any, count: int) -> None:
    """Find each ray's panel, depth and colour."""
    _, _, twist, panels = view
    _aim(rays, count, (twist[3], twist[4], twist[5]))
    velocity = twist[0], twist[1], twist[2]
    for marking in (False, True):
        for index in range(len(panels) if count else 0):
            if strips[0][index] and strips[1][index]:
                if marking:
                    _mark(rays, count, panels[index], index, velocity)
                else:
                    _intersect(rays, count, panels[index], index, velocity)
    paint(rays, count)
    for channel in range(3):
        for i in range(count):
            value = rays.colour[channel, i] if rays.owner[i] >= 0 else _SKY[channel]
            value = value + HALF if value > ZERO else ZERO
            rays.colour[channel, i] = value if value < _WHITE else _WHITE


@inline
def _aim(rays: Any, count: int, spin: Any) -> None:
    """Turn each ray as the camera has turned by its time, to second order."""
    for i in range(count):
        still, time = (rays.x[i], rays.y[i], ONE), rays.time[i]
        once = _cross(spin, still)
        twice = _cross(spin, once)
        rays.direction[0, i] = still[0] + time * (once[0] + HALF * time * twice[0])
        rays.direction[1, i] = still[1] + time * (once[1] + HALF * time * twice[1])
        rays.direction[2, i] = still[2] + time * (once[2] + HALF * time * twice[2])
        rays.depth[i], rays.owner[i] = _FAR, -1


@inline
def _intersect(rays: Any, count: int, panel: Any, index: int, velocity: Any) -> None:
    corner, a, b = _triple(panel.corner), _triple(panel.sides[0]), _triple(panel.sides[1])
    normal, limit_a, limit_b = _cross(a, b), _dot(a, a), _dot(b, b)
    for i in range(count):
        ray, time = _direction(rays, i), rays.time[i]
        depth = (_dot(corner, normal) - time * _dot(velocity, normal)) / _dot(ray, normal)
        u = depth * _dot(ray, a) + time * _dot(velocity, a) - _dot(corner, a)
        v = depth * _dot(ray, b) + time * _dot(velocity, b) - _dot(corner, b)
        inside = (abs(u - HALF * limit_a) < (HALF + _SEAM) * limit_a) & (
            abs(v - HALF * limit_b) < (HALF + _SEAM) * limit_b
        )
        if inside & (depth > ZERO) & (depth < rays.depth[i]):
            rays.depth[i], rays.owner[i] = depth, index


@inline
def _mark(rays: Any, count: int, panel: Any, index: int, velocity: Any) -> None:
    """Give the panel's rays their place in its pattern, and how that changes across a pixel."""
    hits = np.int32(0)
    for i in range(count):
        hits = np.int32(hits | np.int32(rays.owner[i] == np.int32(index)))
    corner, a, b = _triple(panel.corner), _triple(panel.sides[0]), _triple(panel.sides[1])
    a, b = _resized(a, ONE / panel.grain), _resized(b, ONE / panel.grain)
    normal, tint = _cross(a, b), _triple(panel.tint)
    seed, contrast, chroma = panel.seed, panel.contrast, panel.chroma
    for i in range(count if hits else 0):
        if rays.owner[i] == np.int32(index):
            ray, time, depth = _direction(rays, i), rays.time[i], rays.depth[i]
            along_a, along_b, reach = _dot(ray, a), _dot(ray, b), depth * rays.pitch[i]
            rays.u[i] = depth * along_a + time * _dot(velocity, a) - _dot(corner, a)
            rays.v[i] = depth * along_b + time * _dot(velocity, b) - _dot(corner, b)
            slant = ONE / _dot(ray, normal)
            rays.u_by_x[i] = reach * (a[0] - along_a * slant * normal[0])
            rays.u_by_y[i] = reach * (a[1] - along_a * slant * normal[1])
            rays.v_by_x[i] = reach * (b[0] - along_b * slant * normal[0])
            rays.v_by_y[i] = reach * (b[1] - along_b * slant * normal[1])
            rays.seed[i], rays.contrast[i], rays.chroma[i] = seed, contrast, chroma
            rays.colour[0, i], rays.colour[1, i], rays.colour[2, i] = tint


@inline
def _direction(rays: Any, i: int) -> Any:
    return rays.direction[0, i], rays.direction[1, i], rays.direction[2, i]


@inline
def _triple(array: Any) -> Any:
    return array[0], array[1], array[2]


@inline
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _resized(a: Any, length: Any) -> Any:
    scale = length / np.sqrt(_dot(a, a))
    return scale * a[0], scale * a[1], scale * a[2]
