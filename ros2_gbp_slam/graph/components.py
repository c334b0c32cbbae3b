"""Which keyframes are connected. The earliest of a component holds its gauge, unless a prior does.

A *link* is a pair of keyframes that an edge or a landmark joins. `WORLD` can be one of them.
"""

import numpy as np

from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.simd.jit import inline, kernel


def label_components(keyframes: Records, links: Ints) -> None:
    """Start again, from all the links that there are."""
    alive = np.flatnonzero(keyframes["alive"])
    by_age = np.append(WORLD, alive[np.argsort(keyframes["stamp"][alive], kind="stable")])
    groups = _groups(by_age, links, len(keyframes))
    _, first, group, sizes = np.unique(groups, True, True, True)
    keyframes["component"][by_age[1:]] = by_age[first[group[1:]]]
    keyframes["alone"][by_age[1:]] = sizes[group[1:]] == 1


def still_joined(ends: Ints, cut: Ints, kept: Ints, keyframe_count: int) -> bool:
    """Whether the `kept` links join those `ends` that the `cut` links did."""
    before, after = (_groups(ends, links, keyframe_count).tolist() for links in (cut, kept))
    return len(set(zip(before, after, strict=True))) == len(set(before))


def hand_over_gauge(keyframes: Records, dead: int) -> None:
    """Let the earliest survivor of a keyframe's component take its place."""
    members = np.flatnonzero((keyframes["component"] == dead) & keyframes["alive"])
    if len(members):
        heir = members[np.argmin(keyframes["stamp"][members])]
        keyframes["component"][members], keyframes["alone"][heir] = heir, len(members) == 1


@kernel
def join_pairs(keyframes: Records, pairs: Ints) -> None:
    """Take in new edges."""
    for i in range(len(pairs)):
        join(keyframes, pairs[i, 0], pairs[i, 1])
        keyframes[pairs[i, 1]].metric = True


@inline
def join(keyframes: Records, a: np.int64, b: np.int64) -> None:
    """Merge two components. A new keyframe joins in constant time; other merges are rare."""
    kept = WORLD if a == WORLD else keyframes[a].component
    lost = keyframes[b].component
    if kept == lost:
        return
    if lost == WORLD or (kept != WORLD and keyframes[lost].stamp < keyframes[kept].stamp):
        kept, lost = lost, kept
    if kept != WORLD:
        keyframes[kept].alone = False
    if keyframes[lost].alone:
        keyframes[lost].component = kept
        return
    for keyframe in keyframes:
        if keyframe.component == lost:
            keyframe.component = kept


@kernel
def _groups(asked: Ints, links: Ints, keyframe_count: int) -> Ints:
    """For each keyframe asked about, a number that it shares with those it is joined to."""
    parents = np.empty(keyframe_count + 1, np.int64)  # set only where needed; WORLD is the last
    for keyframe in asked:
        parents[keyframe] = keyframe
    for keyframe in links.flat:
        parents[keyframe] = keyframe
    for i in range(len(links)):
        parents[_root(parents, links[i, 0])] = _root(parents, links[i, 1])
    groups = np.empty(len(asked), np.int64)
    for i, keyframe in enumerate(asked):
        groups[i] = _root(parents, keyframe)
    return groups


@inline
def _root(parents: Ints, keyframe: int) -> int:
    while parents[keyframe] != keyframe:
        parents[keyframe] = parents[parents[keyframe]]
        keyframe = parents[keyframe]
    return keyframe
