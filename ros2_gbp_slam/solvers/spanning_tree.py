"""Dead reckoning, for poses that come without an estimate."""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.solvers.cholesky import Flags


def complete_poses(poses: Floats, known: Flags, edges: Ints, measurements: Floats) -> Floats:
    """Place the poses that are not `known` by chaining edges, odometry if possible, from those
    that are. A component with none starts at the origin."""
    if known.all():
        return poses
    from scipy.sparse import csgraph, csr_matrix  # Slow to import.

    space, world = se2 if poses.shape[1] == 3 else se3, len(poses)
    # An edge from the world to each pose: the cheapest if it is known, otherwise the last resort.
    pairs = np.vstack([edges, np.column_stack([np.full(world, world), np.arange(world)])])
    steps = np.vstack([measurements, np.where(known[:, None], poses, space.IDENTITY)])
    costs = np.abs(edges[:, 0] - edges[:, 1]) + 1.0
    costs = np.concatenate([costs, np.where(known, 1.0, world + 1 + np.arange(world))])
    keys, distinct = np.unique(np.sort(pairs) @ [world + 1, 1], return_index=True)
    links = csr_matrix((costs[distinct], np.divmod(keys, world + 1)), shape=(world + 1,) * 2)
    parents = csgraph.breadth_first_order(csgraph.minimum_spanning_tree(links), world, False)[1]

    branches = np.column_stack([parents[:world], np.arange(world)])
    chosen = distinct[np.searchsorted(keys, np.sort(branches) @ [world + 1, 1])]
    forward = pairs[chosen, :1] == branches[:, :1]
    parent_T_pose: Floats = np.where(forward, steps[chosen], space.inverse(steps[chosen]))
    parents = branches[:, 0]
    while (below := np.flatnonzero(parents != world)).size:  # Each pass doubles the reach.
        parent_T_pose[below] = space.compose(parent_T_pose[parents[below]], parent_T_pose[below])
        parents[below] = parents[parents[below]]
    return parent_T_pose
