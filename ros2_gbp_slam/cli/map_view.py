"""A map drawn from above."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ros2_gbp_slam.cli import plots
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats

MOST_POINTS = 60_000  # More would only overlap.
STRAGGLERS = 0.02


class MapView:
    """Draws on `axes`, looking along the world axis in which `poses` move least."""

    def __init__(self, axes: Axes, poses: Floats) -> None:
        self.axes = axes
        self.plane, upside_down = _ground_plane(poses)
        axes.yaxis.set_inverted(upside_down)
        axes.set(xlabel=f"{'xyz'[self.plane[0]]} (m)", ylabel=f"{'xyz'[self.plane[1]]} (m)")
        axes.set_aspect("equal", adjustable="datalim")

    def path(self, positions: Floats, label: str, colour: str, width: float = 2.0) -> None:
        self.axes.plot(*positions[:, self.plane].T, color=colour, linewidth=width, label=label)

    def truth(self, positions: Floats) -> None:
        x, y = positions[:, self.plane].T
        self.axes.plot(x, y, "--", color=plots.TRUTH, linewidth=1, label="Ground truth")

    def loops(self, ends: Floats, label: str, colour: str) -> None:
        """A line between each pair of positions `(n, 2, 3)`."""
        if len(ends):
            apart = np.pad(ends, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
            x, y = apart.reshape(-1, 3)[:, self.plane].T
            size = 6 if len(ends) < 50 else 2
            self.axes.plot(x, y, "o-", color=colour, markersize=size, label=label, zorder=3)

    def frame(self, points: Floats, stragglers: float = 0.0) -> None:
        """Widen the view to hold `points`, but for that share of them on each side."""
        low, high = np.quantile(points[:, self.plane], [stragglers, 1 - stragglers], axis=0)
        margin = 0.03 * (high - low)
        self.axes.update_datalim([low - margin, high + margin])

    def landmarks(self, points: Floats) -> None:
        """The cloud, without letting its few distant points shrink the rest."""
        if len(points):
            self.frame(points, STRAGGLERS)
            x, y = points[:: 1 + len(points) // MOST_POINTS, self.plane].T
            size = float(np.clip(200 / np.sqrt(len(x)), 1.2, 4))
            cloud = Line2D(x, y, linestyle="", marker=".", markersize=size, markeredgewidth=0)
            cloud.set(color=plots.LANDMARK, alpha=0.7, zorder=1)
            self.axes.add_artist(cloud)


def is_elongated(poses: Floats) -> bool:
    """Whether the path, seen from above, is much longer than it is wide."""
    length, width = np.ptp(poses[:, _ground_plane(poses)[0]], axis=0)
    return bool(length > 2.5 * width)


def _ground_plane(poses: Floats) -> tuple[list[int], bool]:
    """Two world axes, the longer first, and whether the second must run down the page."""
    # Data sets disagree on which way is up, but cameras tend to be upright or to look down.
    up = (se3.rotation_matrix(poses) @ [0, -1, -0.3]).mean(axis=0)
    spread = np.ptp(poses[:, :3], axis=0)
    vertical = int(np.argmin((spread + 0.2 * spread.max() + 1e-9) / (1 + abs(up))))
    first, second = (vertical + 1) % 3, (vertical + 2) % 3
    if spread[first] >= spread[second]:
        return [first, second], bool(up[vertical] < 0)
    return [second, first], bool(up[vertical] >= 0)
