"""What to assume of a step along the path that nothing has measured."""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Edges

BRIDGE_SIGMAS = 0.1, 0.3  # metres on top of the step's own length, and radians


def bridges(poses: Floats, pairs: Ints) -> Edges:
    """Loose edges that keep each pair of poses about as it stands."""
    steps = se3.between(*poses[pairs.T])
    return Edges(pairs, steps, bridge_information(steps[:, :3]))


def bridge_information(shifts: Floats) -> Floats:
    """For steps with these translations."""
    sigmas = np.full((len(shifts), 6), BRIDGE_SIGMAS[1])
    sigmas[:, :3] = BRIDGE_SIGMAS[0] + np.linalg.norm(shifts, axis=1, keepdims=True)
    return np.asarray(np.eye(6) / sigmas[:, None] ** 2)
