"""Cameras whose lenses have a known radial distortion, as in Bundle Adjustment in the Large.

The point (x, y, 1) appears where a pinhole would show (x, y) times 1 + k1 r^2 + k2 r^4. Solvers get
undistorted pixels, each weighted by the lens's magnification there, and so need no lens model.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.losses import robust_cost

MOST_STEPS = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class RadialBundle(Bundle):
    """Monocular, with square pixels about the principal point. Its errors are in the real image."""

    distortions: Floats  # (keyframes, 2): k1, k2
    pixels: Floats  # of each observation, as it was measured

    def reprojection_errors(self) -> Floats:
        focal_lengths = self.calibrations[self.keyframes, :1]
        errors = self.linearise()[0][:, :2] / self.weights[:, None]
        slopes = (self.measurements[:, :2] + errors) / focal_lengths
        growth = _growth(self.distortions[self.keyframes], (slopes**2).sum(axis=1))[0]
        seen = slopes * focal_lengths * growth[:, None]
        return np.asarray(np.linalg.norm(seen - self.pixels, axis=1))

    def huber_cost(self) -> float:
        return float(robust_cost(self.reprojection_errors()).sum())


def undistort(pixels: Floats, focal_lengths: Floats, distortions: Floats) -> tuple[Floats, Floats]:
    """A pinhole's pixels, and the magnifications, which are NaN where a lens cannot reach."""
    squared, share = (pixels**2).sum(axis=1) / focal_lengths**2, np.ones(len(pixels))
    with np.errstate(all="ignore"):
        for _ in range(MOST_STEPS):  # Newton's, on the radius.
            across, outward = _growth(distortions, squared * share**2)
            excess = share * across - 1
            if not (unsolved := ~(abs(excess) < 1e-12)).any():
                break
            share -= excess / outward
        valid = ~unsolved & (np.minimum(across, outward) > 0)
        return pixels * share[:, None], np.where(valid, np.sqrt(across * outward), np.nan)


def _growth(distortions: Floats, squared_radii: Floats) -> tuple[Floats, Floats]:
    """The magnification across the radius, and along it."""
    first, second = distortions[:, 0] * squared_radii, distortions[:, 1] * squared_radii**2
    return 1 + first + second, 1 + 3 * first + 5 * second
