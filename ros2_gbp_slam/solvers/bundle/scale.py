"""The size of a monocular component: its keyframes' RMS distance from its first.

A solve leaves it free, since to pin one baseline would strain the map there, and restores it after.
"""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.solvers.bundle.problem import BundleProblem
from ros2_gbp_slam.solvers.cholesky import Flags


def without_scale(problem: BundleProblem) -> Flags:
    """The keyframes whose component has nothing that measures length."""
    bundle, components = problem.bundle, problem.components
    free = problem.floating.copy()
    free[components[bundle.keyframes[bundle.sensors != 0]]] = False
    free[components[bundle.edges.pairs[:, 1]]] = False
    return free[components[:-1]]


def restore_scale(problem: BundleProblem, poses: Floats, points: Floats) -> None:
    if not (free := without_scale(problem)).any():
        return
    bundle, firsts = problem.bundle, problem.components[:-1]
    before, after = (
        np.bincount(firsts, ((each - each[firsts])[:, :3] ** 2).sum(axis=1))[firsts]
        for each in (bundle.poses, poses)
    )
    free &= np.minimum(before, after) > 0
    growth = np.sqrt(np.divide(before, after, out=np.ones_like(before), where=free))[:, None] - 1
    observers = np.full(len(points), -1)
    observers[bundle.landmarks] = bundle.keyframes
    centres = poses[firsts, :3]
    points += (points - centres[observers]) * np.append(growth, 0)[observers, None]
    poses[:, :3] += (poses[:, :3] - centres) * growth
