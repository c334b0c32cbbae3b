"""Priors that measure only part of a pose, as gravity and GPS do, and the gauge that they leave."""

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Edges
from ros2_gbp_slam.graph.factors import WORLD, relative_pose

HOLD = 1e8  # the information that holds a free direction
ROUNDING = 1e-9
LOOSEST_TURN = 0.2  # radians: a turn of the map that is known no better than this is held
STALE_TILT = 1e-3  # a level sensor, linearised a little while ago, leaks this share into heading


def block_sizes(information: Floats) -> Floats:
    """For each of a stack of matrices, the six divisors that free it of its units."""
    traces = np.einsum("nii->ni", information).reshape(-1, 2, 3).sum(axis=2)
    floors = 1e-15 * traces.sum(axis=1, keepdims=True) + 1e-100  # a block may be rounding alone
    return np.asarray(np.sqrt(traces + floors).repeat(3, axis=1))


def lacks_rank(information: Floats) -> NDArray[np.bool_]:
    """Likewise, whether it leaves some direction unmeasured."""
    sizes = block_sizes(information)
    return np.linalg.eigvalsh(information / sizes[:, None] / sizes[..., None])[:, 0] < 1e-12


def gauge_edges(poses: Floats, edges: Edges, firsts: Ints) -> Edges:
    """Edges that keep each component's first keyframe as it is, where its priors do not say.

    `firsts` names the first keyframe for each keyframe. Only partial priors call for an edge.
    """
    priors = edges[edges.pairs[:, 0] == WORLD]
    owners = firsts[priors.pairs[:, 1]]
    priors = priors[~np.isin(owners, owners[~lacks_rank(priors.information)])]
    measured = priors.pairs[:, 1]
    centres, component = np.unique(firsts[measured], return_inverse=True)
    slopes = relative_pose(se3.IDENTITY, poses[measured], priors.measurements)[2]
    carry = slopes @ se3.adjoint(se3.between(poses[measured], poses[firsts[measured]]))
    carried = carry.transpose(0, 2, 1) @ priors.information @ carry
    totals, of_fixes = np.zeros((2, len(centres), 6, 6))
    np.add.at(totals, component, carried)
    fixes = _measures_a_point(priors.information)
    np.add.at(of_fixes, component[fixes], carried[fixes])
    tilts = np.bincount(component, np.einsum("nii->n", priors.information[:, 3:, 3:]))
    free = np.array([*map(_free_directions, totals, of_fixes, tilts)]).reshape(-1, 6, 6)
    pairs = np.column_stack([np.full(len(centres), WORLD), centres])
    return Edges(pairs, poses[centres], HOLD * free)[np.unique(free.nonzero()[0])]


def _measures_a_point(information: Floats) -> NDArray[np.bool_]:
    """Whether some shift makes up for any turn, as with GPS."""
    coupling, turning = information[:, 3:, :3], information[:, 3:, 3:]
    shifting = np.linalg.pinv(information[:, :3, :3], ROUNDING, hermitian=True)
    left = np.einsum("nii->n", turning - coupling @ shifting @ coupling.transpose(0, 2, 1))
    return np.asarray(left < 1e-6 * np.einsum("nii->n", information))


def _free_directions(total: Floats, of_fixes: Floats, tilt: float) -> Floats:
    """A projection on the shifts and turns of a component about which `total` says too little.

    What the fixes say of a turn is no leak, however small it is beside the `tilt`.
    """
    shifts, turning = _eliminate_shifts(total)
    strengths, axes = np.linalg.eigh(turning)
    turns = axes[:, strengths < max(STALE_TILT * tilt, LOOSEST_TURN**-2)]
    strengths, axes = np.linalg.eigh(turns.T @ _eliminate_shifts(of_fixes)[1] @ turns)
    turns = turns @ axes[:, strengths < LOOSEST_TURN**-2]
    free = np.zeros((6, 6))
    free[:3, :3], free[3:, 3:] = shifts @ shifts.T, turns @ turns.T
    return free


def _eliminate_shifts(information: Floats) -> tuple[Floats, Floats]:
    """The shifts that it leaves free, and what it says of turns when the others may follow."""
    strengths, axes = np.linalg.eigh(information[:3, :3])
    known = strengths > ROUNDING * strengths[-1] + 1e-18
    coupling = information[3:, :3] @ axes[:, known] / np.sqrt(strengths[known])
    return axes[:, ~known], information[3:, 3:] - coupling @ coupling.T
