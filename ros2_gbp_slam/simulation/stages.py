"""Worlds to film, each with a path for the camera. Up is z."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simulation.panels import Finish, Panels, box, moved, panel, standing

BASE_T_CAMERA: Floats = se3.compose(
    se3.compose(np.array([0.15, 0, 0.5, 0, 0, 0, 1]), BODY_T_OPTICAL),
    se3.exp(np.array([0, 0, 0, -0.1, 0, 0])),
)  # On a robot: half a metre up, and looking down a little.
_PAINTS = np.array(
    [
        (196, 110, 84),
        (92, 142, 180),
        (214, 178, 96),
        (110, 160, 120),
        (150, 120, 170),
        (190, 180, 165),
    ]
)


@dataclass(frozen=True, eq=False)
class Stage:
    panels: Panels
    poses: Callable[[Floats], Floats]  # world_T_camera at those seconds from the start
    seconds: float
    rate: float  # frames in a second
    baseline: float  # of a stereo camera that suits it


def room(seed: int = 0, laps: float = 1.2) -> Stage:
    """A furnished room of 8 m by 6 m. A hand-held camera circles in it, looking outwards."""
    random = np.random.default_rng(seed)
    corners = np.array([[-4.0, -3], [4, -3], [4, 3], [-4, 3], [-4, -3]])
    parts = [_level(random, corners, 0, Finish((165, 130, 95), 0.7, 0.17, 0.04))]
    for start, end in pairwise(corners):
        length, world_T_wall = _wall_frame(start, end)
        pieces = [_wall(random, 0, length, 2.6, Finish((205, 200, 188), 0.8, 0.1, 0.03))]
        for x in np.arange(0.9, length - 0.5, 1.5):
            pieces.append(_poster(random, x))
            size = random.uniform([0.6, 0.4, 0.4], [1.2, 0.9, 1.1])
            base = [x + random.uniform(-0.1, 0.1), size[1] / 2 + 0.05, 0]
            pieces.append(box(random, base, size, _paint(random, 0.45, 0.2)))
            small = random.uniform(0.15, 0.35, 3)
            pieces.append(box(random, [*base[:2], size[2]], small, _paint(random, 0.3, 0.25)))
        parts.append(moved(world_T_wall, np.concatenate(pieces)))
    sway, lap = _sway(random, 0.05, 0.04), 12.0

    def poses(seconds: Floats) -> Floats:
        angle = 2 * np.pi * seconds / lap
        ground = np.stack([1.9 * np.cos(angle), 1.0 * np.sin(angle)], axis=-1)
        return _camera(ground, 1.4, angle + 0.6, sway(seconds), down=0.25)

    return Stage(np.concatenate(parts), poses, laps * lap, 30.0, 0.12)


def circuit(seed: int = 0, length: float = 200.0, laps: float = 1.1) -> Stage:
    """A narrow street that closes on itself after `length` metres, driven at 5 m/s."""
    random = np.random.default_rng(seed)
    angle = np.linspace(0, 2 * np.pi, 2000)
    radius = 1 + 0.2 * np.cos(2 * angle) + 0.05 * np.sin(3 * angle)
    outline = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    street = _Route(outline * length / _Route(outline).length, closed=True)
    parts = [_level(random, 2 * street.points, 0, Finish((125, 122, 118), 1.5, 0.2, 0.02))]
    for along in np.linspace(0, length, round(length / 4.5), endpoint=False):
        for side in (-1, 1):
            size = random.uniform([4.0, 2, 3], [5.5, 4, 8])
            base = [0, side * (random.uniform(3, 4.5) + size[1] / 2), 0]
            house = box(random, base, size, _paint(random, 1.8, 0.2))
            parts.append(moved(standing(street.at(along), street.heading(along)), house))
    sway, speed = _sway(random, 0.04, 0.01), 5.0

    def poses(seconds: Floats) -> Floats:
        along = speed * seconds
        return _camera(street.at(along), 1.5, street.heading(along), sway(seconds))

    return Stage(np.concatenate(parts), poses, laps * length / speed, 10.0, 0.3)


def corridors(seed: int = 0, alike: float = 0.7, count: int = 3) -> Stage:
    """Corridors of one plan, joined end to end and walked once: every loop in them is false.

    `alike` is the share of each one's wall sections, with their posters, that copy the first's.
    """
    random = np.random.default_rng(seed)
    plan, width = np.array([[0.0, 0], [10, 0], [10, 4]]), 2.4
    original, parts = _corridor(random, plan, width), []
    for index in range(-1, count + 1):  # One more at each end fills the view.
        own = _corridor(random, plan, width)
        copied = random.random(len(own)) < (alike if index else 1)
        pieces = [
            old if same else new for old, new, same in zip(original, own, copied, strict=True)
        ]
        parts.append(moved(standing(index * plan[-1], 0), np.concatenate(pieces)))
    turns = np.concatenate([plan[:-1] + index * plan[-1] for index in range(count + 1)])
    walk = _Route(turns).rounded()
    sway, speed = _sway(random, 0.03, 0.02), 1.2

    def poses(seconds: Floats) -> Floats:
        along = speed * seconds + 0.5
        return _camera(walk.at(along), 1.3, walk.heading(along), sway(seconds))

    return Stage(np.concatenate(parts), poses, (walk.length - 12) / speed, 15.0, 0.12)


def ring(seed: int = 0, laps: float = 1.2, blind: bool = True) -> Stage:
    """Four corridors around a block, 30 m in all, for a wheeled robot that starts at the origin.

    The third is `blind`: its walls and floor are plain, so that a camera finds nothing to track.
    """
    random = np.random.default_rng(seed)
    middle = np.array([[-3.0, 0], [6, 0], [6, 6], [-3, 6], [-3, 0]])
    outwards = 1.1 * np.sign(middle - middle[:4].mean(axis=0))
    plain, parts = Finish((170, 170, 165), 1.0, 0.0), []
    for outline in middle + outwards, (middle - outwards)[::-1]:
        for start, end in pairwise(outline):
            length, world_T_wall = _wall_frame(start, end)
            count = round(length / 1.6)
            for x in np.arange(count) * length / count:
                is_plain = blind and se3.transform_points(world_T_wall, [x + 0.8, 0, 0])[1] > 4.5
                finish = plain if is_plain else _paint(random, 0.6, 0.2)
                pieces = [_wall(random, x, length / count, 2.6, finish)]
                if not is_plain and 1 < x < length - 2 and random.random() < 0.5:
                    size = random.uniform([0.4, 0.2, 0.25], [0.9, 0.4, 1.0])
                    base = [x + 0.8, size[1] / 2, 0]
                    pieces.append(box(random, base, size, _paint(random, 0.35, 0.25)))
                parts.append(moved(world_T_wall, np.concatenate(pieces)))
    tiled = Finish((150, 135, 115), 0.5, 0.2)
    for south, north, finish in (-1.1, 4.9, tiled), (4.9, 7.1, plain if blind else tiled):
        parts.append(_level(random, np.array([[-4.1, south], [7.1, north]]), 0, finish))
    parts.append(_level(random, middle + outwards, 2.6, plain))
    turns = np.vstack([[-1.5, 0], *[middle[1:]] * int(laps + 2)])
    route, speed = _Route(turns).rounded(), 0.6

    def poses(seconds: Floats) -> Floats:
        along = speed * seconds
        bases = _upright(route.at(along), 0.0, route.heading(along))
        return np.asarray(se3.compose(bases, BASE_T_CAMERA))

    return Stage(np.concatenate(parts), poses, laps * 28.8 / speed, 10.0, 0.12)


class _Route:
    """A line on the ground. Places on it are metres from its start."""

    def __init__(self, points: Floats, closed: bool = False) -> None:
        self.points, self._closed = points, closed
        self._along = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))
        self.length = float(self._along[-1])

    def at(self, along: Floats | float) -> Floats:
        along = along % self.length if self._closed else along
        return np.stack([np.interp(along, self._along, axis) for axis in self.points.T], axis=-1)

    def heading(self, along: Floats | float) -> Floats:
        x, y = (self.at(along + 0.5) - self.at(along - 0.5)).T
        return np.asarray(np.arctan2(y, x))

    def rounded(self) -> "_Route":
        """With each corner spread over 3 m. That shortens both ends by half as much."""
        steps, window = self.at(np.arange(0, self.length, 0.01)), np.hanning(300)
        smooth = [np.convolve(axis, window / window.sum(), "valid") for axis in steps.T]
        return _Route(np.stack(smooth, axis=-1))


def _corridor(random: np.random.Generator, plan: Floats, width: float) -> list[Panels]:
    """Sections of 2 m of wall, and the floors and ceilings, along a plan that runs east, north."""
    sections, shift = [], np.array([-width, width]) / 2
    for start, end in [*pairwise(plan - shift), *pairwise(plan[::-1] + shift)]:
        length, world_T_wall = _wall_frame(start, end)
        for x in np.arange(0, length - 1, 2):
            wall = _wall(random, x, 2, 2.6, Finish((200, 202, 195), 0.8, 0.1, 0.02))
            sections.append(moved(world_T_wall, np.concatenate([wall, _poster(random, x + 1)])))
    for start, end in pairwise(plan):
        onwards = (end - start) / np.linalg.norm(end - start) * width
        extent = np.array([start + onwards - width / 2, end + width / 2])
        sections.append(_level(random, extent, 0, Finish((120, 130, 140), 0.6, 0.15)))
        sections.append(_level(random, extent, 2.6, Finish((215, 215, 210), 0.6, 0.04)))
    return sections


def _wall_frame(start: Floats, end: Floats) -> tuple[float, Floats]:
    """A wall's length, and a frame with x along it and y into the space on its left."""
    x, y = end - start
    return float(np.hypot(x, y)), standing(start, np.arctan2(y, x))


def _wall(
    random: np.random.Generator, x: float, length: float, height: float, finish: Finish
) -> Panels:
    return panel(random, [x, 0, 0], [length, 0, 0], [0, 0, height], finish)


def _poster(random: np.random.Generator, x: float) -> Panels:
    width, height, bottom = random.uniform([0.6, 0.5, 1.1], [1.2, 0.9, 1.5])
    finish = _paint(random, 0.35, 0.25)._replace(chroma=0.45)
    return panel(random, [x - width / 2, 0.01, bottom], [width, 0, 0], [0, 0, height], finish)


def _level(random: np.random.Generator, points: Floats, height: float, finish: Finish) -> Panels:
    """A floor or ceiling that covers those points on the ground."""
    x, y = np.ptp(points, axis=0)
    return panel(random, [*points.min(axis=0), height], [x, 0, 0], [0, y, 0], finish)


def _paint(random: np.random.Generator, grain: float, contrast: float) -> Finish:
    red, green, blue = random.choice(_PAINTS) * random.uniform(0.8, 1.0)
    return Finish((red, green, blue), grain, contrast, 0.08)


def _camera(
    ground: Floats, height: float, heading: Floats, sway: Floats, down: float = 0.0
) -> Floats:
    tilt = se3.exp(np.array([0, 0, 0, -down, 0, 0]))
    poses = _upright(ground, height, heading)
    return np.asarray(reduce(se3.compose, [poses, BODY_T_OPTICAL, tilt, sway]))


def _upright(ground: Floats, height: float, heading: Floats) -> Floats:
    poses: Floats = se3.exp(heading[..., None] * [0, 0, 0, 0, 0, 1])
    poses[..., :2], poses[..., 2] = ground, height
    return poses


def _sway(random: np.random.Generator, metres: float, radians: float) -> Callable[[Floats], Floats]:
    """A smooth wobble on all six axes, so that no lap repeats another."""
    rates, phases = random.uniform(1, 4, 6), random.uniform(0, 2 * np.pi, 6)
    sizes = np.repeat([metres, radians], 3)
    return lambda seconds: se3.exp(sizes * np.sin(seconds[..., None] * rates + phases))
