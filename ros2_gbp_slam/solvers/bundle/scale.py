"""The size of a monocular component: its keyframes' RMS distance from the one that is held.

A solve leaves it free, since to pin one baseline would strain the map there, and restores it after.
"""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.solvers.bundle.problem import BundleProblem
from ros2_gbp_slam.solvers.cholesky import Flags


def scale_centres(bundle: Bundle, components: Ints, held: Flags) -> Ints:
    """For each keyframe, the one about which its component can grow unnoticed, or else itself.

    `components` and `held` are those of a `BundleProblem`, and so end with the world.
    """
    measured = np.zeros(len(components), bool)
    measured[bundle.keyframes[bundle.sensors != 0]] = measured[bundle.edges.pairs] = True
    measured[-1] = True
    free = np.bincount(components[held], minlength=len(held)) == 1
    free[components[measured]] = False
    centres = np.empty_like(components)
    centres[components[held]] = np.flatnonzero(held)
    return np.where(free[components], centres[components], np.arange(len(held)))[:-1]


def restore_scale(
    problem: BundleProblem, poses: Floats, points: Floats, trusted: Flags | bool = True
) -> None:
    """Give the solved `poses` and `points` the size that the `trusted` keyframes had before."""
    bundle = problem.bundle
    if bundle.sensors.all():
        return
    centres = scale_centres(bundle, problem.components, problem.held)
    before, after = (
        np.bincount(centres, ((each - each[centres])[:, :3] ** 2).sum(axis=1) * trusted)[centres]
        for each in (bundle.poses, poses)
    )
    if not (free := np.minimum(before, after) > 0).any():
        return
    growth = np.sqrt(np.divide(before, after, out=np.ones_like(before), where=free))[:, None] - 1
    observers = np.full(len(points), -1)
    observers[bundle.landmarks] = bundle.keyframes
    origins = poses[centres, :3]
    points += (points - origins[observers]) * np.append(growth, 0)[observers, None]
    poses[:, :3] += (poses[:, :3] - origins) * growth
