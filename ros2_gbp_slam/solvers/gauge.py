"""Which poses stay where they are.

Each component has an *anchor*: its first fixed pose, or else its first. The solver works in the
anchor's frame. Unless more poses are fixed, it holds the root of the elimination tree instead,
which lies mid-map and so keeps steps small, and moves the result back under the anchor.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.simd.blocks import Blocks, head, traced_blocks
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.edges import space_of
from ros2_gbp_slam.solvers.pattern import Indices, Pattern


class Gauge(NamedTuple):
    anchors: Indices  # For each pose, its component's anchor; both in the graph's numbering.
    held: Flags  # By rank.


def choose_gauge(pattern: Pattern, fixed: Flags, hold_anchors: bool = False) -> Gauge:
    gauge = Gauge(np.empty(len(fixed), np.uint32), np.zeros(len(fixed), bool))
    anchors, counts = np.zeros((2, len(fixed)), np.uint32)
    roots = component_roots(len(fixed), pattern.ends)
    _choose(pattern.ranks, roots, fixed, hold_anchors, anchors, counts, *gauge)
    return gauge


def component_roots(count: int, ends: Indices) -> Indices:
    """For each node of a graph, the highest one in its component."""
    roots = np.arange(count, dtype=np.uint32)
    _find_roots(ends, roots)
    return roots


@kernel
def _find_roots(ends: Indices, roots: Indices) -> None:
    for k in range(len(ends)):
        low, high = ends[k, 0], ends[k, 1]
        while roots[low] != roots[high]:  # Rem's algorithm, which splices as it climbs.
            if roots[low] > roots[high]:
                low, high = high, low
            above = roots[low]
            roots[low] = roots[high]
            low = above
    for i in range(len(roots) - 1, -1, -1):
        roots[i] = roots[roots[i]]


@kernel
def _choose(
    ranks: Indices,
    roots: Indices,
    fixed: Flags,
    hold_anchors: bool,
    anchor_of_root: Indices,
    fixed_counts: Indices,
    anchors: Indices,
    held: Flags,
) -> None:
    for i in range(len(ranks) - 1, -1, -1):
        root = roots[ranks[i]]
        if fixed[i] or not fixed_counts[root]:
            anchor_of_root[root] = i
        fixed_counts[root] += fixed[i]
    for i in range(len(ranks)):
        root = roots[ranks[i]]
        anchors[i] = anchor_of_root[root]
        if hold_anchors or fixed_counts[root] > 1:
            held[ranks[i]] = fixed[i] or anchors[i] == i
        else:
            held[ranks[i]] = ranks[i] == root


@traced_blocks
def _enter_pose(given: Any, anchor: int, i: int, poses: Any, rank: int) -> None:
    poses[rank] = space_of(poses).between(given[anchor], given[i])


@kernel
def enter(given: Blocks, anchors: Indices, ranks: Indices, poses: Blocks) -> None:
    """The `given` poses as the solver's: by rank, in their anchors' frames."""
    for i in range(len(ranks)):
        _enter_pose(given, anchors[i], i, poses, ranks[i])


@traced_blocks
def _leave_pose(
    poses: Any, anchor_rank: int, rank: int, given: Any, anchor: int, out: Any, i: int
) -> None:
    space = space_of(poses)
    pose = space.compose(given[anchor], space.between(poses[anchor_rank], poses[rank]))
    out[i] = pose[:3] if space is se2 else se3.normalised(pose)


@kernel
def leave(
    poses: Blocks, given: Blocks, fixed: Flags, anchors: Indices, ranks: Indices, out: Blocks
) -> None:
    """The inverse of `enter`. Anchors and fixed poses keep every bit."""
    for i in range(len(ranks)):
        if fixed[i] or anchors[i] == i:
            out[i] = head(given[i], out)
        else:
            _leave_pose(poses, ranks[anchors[i]], ranks[i], given, anchors[i], out, i)
