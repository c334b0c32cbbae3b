"""What a rendered world is made of: flat, patterned rectangles."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats

Panels = NDArray[Any]

PANEL = np.dtype(
    [
        ("corner", "f4", 3),
        ("sides", "f4", (2, 3)),  # From the corner, at right angles.
        ("seed", "u4"),
        ("tint", "f4", 3),  # BGR
        ("grain", "f4"),
        ("contrast", "f4"),
        ("chroma", "f4"),
    ]
)
_SUN = np.array([0.45, 0.2, 0.87])


class Finish(NamedTuple):
    """How a surface looks."""

    rgb: tuple[float, float, float]
    grain: float  # The size of its largest cells, in metres.
    contrast: float
    chroma: float = 0.0


def panel(
    random: np.random.Generator, corner: ArrayLike, a: ArrayLike, b: ArrayLike, finish: Finish
) -> Panels:
    """One rectangle, with a pattern of its own, shaded by its direction."""
    normal = np.cross(np.asarray(a), np.asarray(b))
    shade = 0.75 + 0.3 * abs(normal @ _SUN) / np.linalg.norm(normal)
    tint = shade * np.array(finish.rgb[::-1])
    return np.array([(corner, [a, b], random.integers(2**32), tint, *finish[1:])], PANEL)


def box(random: np.random.Generator, base: ArrayLike, size: ArrayLike, finish: Finish) -> Panels:
    """The sides and the top of a box whose bottom has its middle at `base`. Up is z."""
    x, y, z = np.diag(np.asarray(size, float))
    low = np.asarray(base) - (x + y) / 2
    faces = (low, x, z), (low + y, x, z), (low, y, z), (low + x, y, z), (low + z, x, y)
    return np.concatenate([panel(random, *face, finish) for face in faces])


def moved(pose: Floats, panels: Panels) -> Panels:
    rotation, result = se3.rotation_matrix(pose), panels.copy()
    result["corner"] = panels["corner"] @ rotation.T + pose[:3]
    result["sides"] = panels["sides"] @ rotation.T
    return result


def standing(position: ArrayLike, heading: Floats | float) -> Floats:
    """The pose at `position` on the ground, with x turned by `heading` about z."""
    return np.array([*np.asarray(position), 0, 0, 0, np.sin(heading / 2), np.cos(heading / 2)])


def distances_to(panels: Panels, points: Floats) -> Floats:
    """From each point to the nearest panel."""
    nearest = np.full(len(points), np.inf)
    for corner, sides in zip(panels["corner"], panels["sides"], strict=True):
        shares = np.clip((points - corner) @ sides.T / (sides**2).sum(axis=1), 0, 1)
        nearest = np.minimum(nearest, np.linalg.norm(corner + shares @ sides - points, axis=1))
    return nearest
