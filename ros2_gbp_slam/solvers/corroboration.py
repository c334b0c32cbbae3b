"""Groups of loops that confirm each other.

Two loops that join the same two stretches of a trajectory close a short cycle, whatever the drift
between the stretches. True loops nearly always have such a partner, and stray false ones never do.
"""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.gauge import component_roots
from ros2_gbp_slam.solvers.pose_problem import Constraints

REACH = 12  # Partners' ends are at most this many poses apart.
PARTNERS = 4  # The nearest ones are tried.
LARGEST_TURN = 0.3  # Radians. A cycle that misses by more confirms nothing, whatever the noise.
SAMPLE = 20  # So many cycles show how large the noise is.


def corroborate(constraints: Constraints, is_loop: Flags, poses: Floats) -> tuple[Ints, Floats]:
    """For each edge: a label that its group shares, and the cost of its best cycle, or infinity.

    `poses` must fit the edges that are not loops.
    """
    pairs, costs = _cycle_costs(constraints, is_loop, poses)
    best = np.full(len(is_loop), np.inf)
    np.minimum.at(best, pairs.ravel(), costs.repeat(2))
    limit = float(constraints.information.rows)
    if np.count_nonzero(np.isfinite(best)) > SAMPLE:  # The stated noise may be far off.
        typical = float(np.quantile(best[np.isfinite(best)], 0.3))
        limit = min(20 * typical + 1e-9, max(limit / 2, 3 * typical))
    labels = component_roots(len(is_loop), pairs[costs <= limit].astype(np.uint32))
    return labels.astype(np.int64), best


def _cycle_costs(constraints: Constraints, is_loop: Flags, poses: Floats) -> tuple[Ints, Floats]:
    """Pairs of nearby loops, as edge indices, and roughly the chi-squared of each pair's cycle."""
    from scipy.spatial import KDTree  # Slow to import, and rarely needed.

    space, size = (se3, 3) if poses.shape[1] == 7 else (se2, 2)
    loops = np.flatnonzero(is_loop)
    ends = np.sort(constraints.edges[loops], axis=1)
    _, nearest = KDTree(ends).query(ends, PARTNERS + 1, p=np.inf, distance_upper_bound=REACH + 0.5)
    a, b = np.repeat(np.arange(len(loops)), PARTNERS + 1), nearest.ravel()
    found = (a != b) & (b < len(loops))
    a, b = np.divmod(
        np.unique((np.minimum(a, b) * len(loops) + np.maximum(a, b))[found]), len(loops)
    )

    measured = constraints.measurements.data[loops, 0, : poses.shape[1]]
    backward = constraints.edges[loops, :1] > constraints.edges[loops, 1:]
    measured = np.where(backward, space.inverse(measured), measured)
    near, far = (space.between(poses[ends[a, end]], poses[ends[b, end]]) for end in range(2))
    mismatch = space.between(space.compose(measured[a], far), space.compose(near, measured[b]))

    weights = np.einsum("eii->ei", constraints.information.data)
    variances = 1 / np.maximum(
        np.column_stack([weights[:, :size].min(1), weights[:, size:].min(1)]), 1e-12
    )
    travelled = _travelled(constraints.edges[~is_loop], variances[~is_loop], len(poses))
    along = np.abs(travelled[ends[a]] - travelled[ends[b]]).sum(axis=1)
    shift, turn = (variances[loops[a]] + variances[loops[b]] + along[:, :2]).T
    shift += turn * sum(_squared(part[:, :size]) for part in (near, far, measured[b]))
    angles = 2 * mismatch[:, 3:6] if space is se3 else mismatch[:, 2:]
    costs = _squared(mismatch[:, :size]) / shift + _squared(angles) / turn
    telling = (along[:, 2] == 0) & (_squared(angles) <= LARGEST_TURN**2)
    return loops[np.column_stack([a, b])[telling]], costs[telling]


def _travelled(pairs: Ints, variances: Floats, count: int) -> Floats:
    """Running sums over consecutive poses: the two variances, and the steps with no edge."""
    steps = np.tile([0.0, 0.0, 1.0], (count, 1))
    consecutive = np.abs(pairs[:, 0] - pairs[:, 1]) == 1
    later = pairs[consecutive].max(axis=1)
    steps[later, :2], steps[later, 2] = variances[consecutive], 0
    return np.cumsum(steps, axis=0)


def _squared(vectors: Floats) -> Floats:
    return np.einsum("ij,ij->i", vectors, vectors)  # type: ignore[no-any-return]
