"""Which keyframes are joined: the pairs in the Schur complement, and a tree through them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.solvers.bundle.layout import EMPTY, Layout
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.pattern import Indices

APART = 2**32 - 1  # Two blocks that share no landmark, or of which one's keyframe is held.
SAME = APART - 1  # Two blocks of one keyframe.


class Forest(NamedTuple):
    links: Ints  # Pairs of keyframes. With the edges, they span each component.
    firsts: Ints  # For each keyframe, the first of its component.


def span(count: int, edges: Ints, layout: Layout) -> Forest:
    firsts, links = np.arange(count), np.empty((count, 2), np.int64)
    used = _span(edges, layout.starts, layout.viewers, layout.masks, firsts, links)
    return Forest(links[:used], firsts)


def covisible_pairs(layout: Layout, held: Flags) -> tuple[Ints, Indices]:
    """The pairs of keyframes that share landmarks, and the pair of each two blocks in a group."""
    starts = layout.starts[: layout.coupled + 1]
    heights = np.diff(starts).astype(np.int64)
    meetings = np.empty(int(heights @ (heights - 1)) // 2, np.uint32)
    most = min(len(meetings), len(held) ** 2 // 2)
    table, pairs = np.full(2 << most.bit_length(), EMPTY, np.int32), np.empty((most, 2), np.int64)
    used = _pair(starts, layout.viewers, layout.masks, held, table, pairs, meetings)
    return pairs[:used], meetings


@kernel
def _span(
    edges: Ints, starts: Indices, viewers: Indices, masks: Indices, firsts: Ints, links: Ints
) -> int:
    for e in range(len(edges)):
        _unite(firsts, edges[e, 0], edges[e, 1])
    used = 0
    for group in range(len(starts) - 1):
        seen = 0
        for block in range(np.int64(starts[group]), np.int64(starts[group + 1])):
            wanted, other = masks[block] & seen, block
            seen |= masks[block]
            while wanted:  # Each landmark's observer before this one.
                other -= 1
                a, b = np.int64(viewers[other]), np.int64(viewers[block])
                if masks[other] & wanted and _unite(firsts, a, b):
                    links[used, 0], links[used, 1] = a, b
                    used += 1
                wanted &= ~np.int64(masks[other])
    for k in range(len(firsts)):
        firsts[k] = firsts[firsts[k]]
    return used


@inline
def _unite(firsts: Ints, a: np.int64, b: np.int64) -> bool:
    """Whether they were apart."""
    while firsts[a] != a:
        firsts[a] = a = firsts[firsts[a]]
    while firsts[b] != b:
        firsts[b] = b = firsts[firsts[b]]
    firsts[max(a, b)] = min(a, b)
    return bool(a != b)


@kernel
def _pair(
    starts: Indices,
    viewers: Indices,
    masks: Indices,
    held: Flags,
    table: NDArray[np.int32],
    pairs: Ints,
    meetings: Indices,
) -> int:
    """`table` hashes the pairs found so far."""
    used = met = 0
    for group in range(len(starts) - 1):
        for i in range(starts[group], starts[group + 1]):
            for j in range(starts[group], i):
                a, b = np.int64(viewers[i]), np.int64(viewers[j])
                low, high = min(a, b), max(a, b)
                if not masks[i] & masks[j] or held[low] or held[high]:
                    meetings[met] = APART
                elif low == high:
                    meetings[met] = SAME
                else:
                    at = (low * 40503 + high * 0x9E3779B1 >> 4) & (len(table) - 1)
                    while table[at] != EMPTY:
                        if pairs[table[at], 0] == low and pairs[table[at], 1] == high:
                            break
                        at = (at + 1) & (len(table) - 1)
                    else:
                        table[at], pairs[used, 0], pairs[used, 1] = used, low, high
                        used += 1
                    meetings[met] = table[at]
                met += 1
    return used
