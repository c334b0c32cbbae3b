"""An elimination order that keeps a Cholesky factor sparse.

This is the quotient-graph method of AMD (Amestoy, Davis and Duff), choosing pivots by approximate
fill (Rothberg and Eisenstat). An eliminated variable becomes an *element*, which stands for the
clique of its neighbours. Each node has a list in one pool: a variable lists its elements and
then its neighbouring variables, and an element lists its variables.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.simd.jit import inline, kernel

Indices = NDArray[np.integer[Any]]
Nodes = Any  # An array of NODE.
NONE = -1
NODE = np.dtype(
    [
        ("start", np.uint32),  # Its list is pool[start:start + length] ...
        ("length", np.int32),
        ("elements", np.int32),  # ... and begins with this many elements.
        ("weight", np.int32),  # The variables that it stands for; 0 once eliminated or merged.
        ("size", np.int32),  # The variables that were eliminated with it.
        ("degree", np.int32),
        ("outside", np.int32),  # An element's variables that are not in the pivot's clique.
        ("stamp", np.int32),  # The last pivot to have touched it.
        ("parent", np.int32),  # The node that absorbed it.
        ("score", np.int32),
        ("next", np.int32),  # Variables of equal score form a list.
        ("previous", np.int32),
        ("hash", np.int64),
    ],
    align=True,
)


def elimination_ranks(count: int, edges: NDArray[np.int64]) -> NDArray[np.uint32]:
    """The place of each variable in the order. Edges may repeat, but join different variables."""
    nodes = np.zeros(count, NODE)
    pool = np.empty(4 * len(edges) + 2 * count, np.uint32)
    queue, twins, pivots, ranks = np.full((4, count + 1), NONE, np.int32)
    _list_neighbours(nodes, pool, edges)
    placed = _shorten_chains(nodes, pool, queue, ranks)
    used, done = 2 * len(edges), 0
    while True:
        used, done = _eliminate(nodes, pool, queue, twins, pivots, used, done)
        if used + count <= len(pool):
            break
        pool = np.concatenate([pool, pool])
    _postorder(nodes, pivots[:done], placed, ranks)
    return ranks[:count].view(np.uint32)


@inline
def _enqueue(nodes: Nodes, queue: Indices, i: int, joined: Any) -> int:
    """Score a variable by the root of its fill. `joined` of its neighbours are a clique already."""
    node = nodes[i]
    fill = node.degree * (node.degree - 1.0) - 0.75 * joined * (joined - 1)
    if node.weight > 1:  # The fill is shared. This and the 0.75 did best on the public graphs.
        fill /= math.sqrt(node.weight)
    score = min(int(2 * math.sqrt(max(fill, 0))), len(nodes))
    first = queue[score]
    node.score, node.next, node.previous = score, first, NONE
    if first != NONE:
        nodes[first].previous = i
    queue[score] = i
    return score


@inline
def _dequeue(nodes: Nodes, queue: Indices, node: Any) -> None:
    if node.next != NONE:
        nodes[node.next].previous = node.previous
    if node.previous != NONE:
        nodes[node.previous].next = node.next
    else:
        queue[node.score] = node.next


@kernel
def _list_neighbours(nodes: Nodes, pool: Indices, edges: Indices) -> None:
    for e in range(len(edges)):
        nodes[edges[e, 0]].degree += 1
        nodes[edges[e, 1]].degree += 1
    used = 0
    for node in nodes:
        node.start, node.stamp, node.parent, node.hash = used, NONE, NONE, NONE
        used += node.degree
    for e in range(len(edges)):
        for end in range(2):
            node = nodes[edges[e, end]]
            pool[node.start + node.length] = edges[e, 1 - end]
            node.length += 1
    for i in range(len(nodes)):
        node, kept = nodes[i], 0
        for p in range(node.start, node.start + node.length):
            if nodes[pool[p]].hash != i:  # Not a parallel edge.
                nodes[pool[p]].hash = i
                pool[node.start + kept] = pool[p]
                kept += 1
        node.length = kept


@kernel
def _shorten_chains(nodes: Nodes, pool: Indices, queue: Indices, ranks: Indices) -> int:
    """Most of a trajectory has two neighbours, and needs no element. Rank and count those
    variables, and queue the others."""
    crowd, placed = 16 + 10 * math.sqrt(len(nodes)), 0
    for i in range(len(nodes)):
        if nodes[i].length == 2:
            a, b = pool[nodes[i].start], pool[nodes[i].start + 1]
            if max(nodes[a].length, nodes[b].length) < crowd:
                _relink(nodes[a], pool, i, b)
                _relink(nodes[b], pool, i, a)
                ranks[i], placed = placed, placed + 1
    for i in range(len(nodes)):
        node = nodes[i]
        node.degree = node.length
        # A hub would be rescanned at every step: it goes last instead.
        if ranks[i] == NONE and node.length < crowd:
            node.weight = 1
            _enqueue(nodes, queue, i, 0)
    return placed


@inline
def _relink(node: Any, pool: Indices, old: Any, new: Any) -> None:
    end = node.start
    for p in range(node.start, np.uint32(node.start + node.length)):
        pool[end] = other = pool[p]
        end = np.uint32(end + ((other != old) & (other != new)))
    pool[end], node.length = new, end - node.start + 1


@kernel
def _eliminate(
    nodes: Nodes,
    pool: Indices,
    queue: Indices,
    twins: Indices,
    pivots: Indices,
    used: int,
    done: int,
) -> tuple[int, int]:
    """Take pivots until none is left or the pool is full. Returns how far both have come."""
    lowest = 0
    while lowest < len(queue) and used + len(nodes) <= len(pool):
        k = queue[lowest]
        if k == NONE:
            lowest += 1
            continue
        pivots[done] = k
        end = _form_clique(nodes, pool, queue, k, used)
        _measure_elements(nodes, pool, k, used, end)
        for p in range(used, end):
            _update_variable(nodes, pool, k, pool[p])
            _merge_twin(nodes, twins, k, pool[p])
        lowest = min(lowest, _requeue(nodes, pool, queue, k, used, end))
        used, done = used + nodes[k].length, done + 1
    return used, done


@inline
def _form_clique(nodes: Nodes, pool: Indices, queue: Indices, k: int, end: int) -> int:
    """Turn the pivot into an element that absorbs its own elements; list its variables at `end`."""
    pivot = nodes[k]
    _dequeue(nodes, queue, pivot)
    pivot.size, pivot.weight, pivot.degree = pivot.weight, 0, 0
    for position in range(pivot.elements + 1):
        first, last = pivot.start + pivot.elements, pivot.start + pivot.length
        if position < pivot.elements:
            element = nodes[pool[pivot.start + position]]
            first, last = element.start, element.start + element.length
            element.parent = k
        for p in range(first, last):
            node = nodes[pool[p]]
            if node.weight > 0 and node.stamp != k:
                node.stamp = k
                pivot.degree += node.weight
                _dequeue(nodes, queue, node)
                pool[end] = pool[p]
                end += 1
    return end


@inline
def _measure_elements(nodes: Nodes, pool: Indices, k: int, first: int, last: int) -> None:
    for p in range(first, last):
        node = nodes[pool[p]]
        for q in range(node.start, node.start + node.elements):
            element = nodes[pool[q]]
            element.outside = (
                element.outside if element.stamp == k else element.degree
            ) - node.weight
            element.stamp = k


@inline
def _update_variable(nodes: Nodes, pool: Indices, k: int, i: int) -> None:
    """Drop what the new element covers from a list, add the element, and count what is left."""
    node, degree, digest = nodes[i], 0, 0
    end = first = np.int64(node.start)
    for p in range(first, first + node.elements):
        element = nodes[pool[p]]
        if element.parent == NONE and element.outside > 0:
            degree, digest = degree + element.outside, digest + _scramble(pool[p])
            pool[end] = pool[p]
            end += 1
        elif element.parent == NONE:
            element.parent = k
    middle = end
    for p in range(first + node.elements, first + node.length):
        other = nodes[pool[p]]
        if other.weight > 0 and other.stamp != k:
            degree, digest = degree + other.weight, digest + _scramble(pool[p])
            pool[end] = pool[p]
            end += 1
    pool[end] = pool[middle]
    pool[middle] = k
    node.elements, node.length = middle - first + 1, end - first + 1
    node.degree, node.hash = min(node.degree, degree), digest


@inline
def _scramble(index: int) -> int:
    mixed = (np.int64(index) + 1) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) & 0xFFFFFFFFFF  # type: ignore[return-value]


@inline
def _merge_twin(nodes: Nodes, twins: Indices, k: int, i: int) -> None:
    """Variables with the same list are eliminated together.

    Hashes stand in for the lists: a collision could cost some fill, but no correctness.
    """
    node, pivot = nodes[i], nodes[k]
    slot = (node.hash & 0xFFFFFF) * len(twins) >> 24
    twin = nodes[i if twins[slot] == NONE else twins[slot]]
    alike = twin.stamp == k and twin.hash == node.hash and twin.weight > 0
    if node.length == 1:  # It has no neighbour outside the clique, like the pivot.
        pivot.size += node.weight
        pivot.degree -= node.weight
        node.weight, node.parent = 0, k
    elif alike and twins[slot] != i and twins[slot] != NONE:
        twin.weight += node.weight
        node.weight, node.parent = 0, twins[slot]
    else:
        twins[slot] = i


@inline
def _requeue(nodes: Nodes, pool: Indices, queue: Indices, k: int, first: int, last: int) -> int:
    """Score the clique's surviving variables, and return the lowest score."""
    pivot, lowest = nodes[k], len(queue)
    pivot.start, pivot.length = first, 0
    for p in range(first, last):
        node = nodes[pool[p]]
        if node.weight > 0:
            joined = np.int64(pivot.degree - node.weight)
            node.degree = min(node.degree + joined, len(nodes))
            lowest = min(lowest, _enqueue(nodes, queue, pool[p], joined))
            pool[first + pivot.length] = pool[p]
            pivot.length += 1
    return lowest


@kernel
def _postorder(nodes: Nodes, pivots: Indices, placed: int, ranks: Indices) -> None:
    """Number each element's subtree consecutively, which keeps the factorisation in cache."""
    for node in nodes:
        node.degree = node.size  # From here on, the variables in its subtree.
    for k in pivots:
        if nodes[k].parent != NONE:
            nodes[nodes[k].parent].degree += nodes[k].degree
    for position in range(len(pivots) - 1, -1, -1):
        node = nodes[pivots[position]]
        if node.parent == NONE:
            placed += node.degree
            node.next = placed
        else:
            node.next = nodes[node.parent].previous
            nodes[node.parent].previous -= node.degree
        node.previous = node.next - node.size  # Its children end here, and its variables at `next`.
    for i in range(len(nodes)):
        if ranks[i] != NONE:
            continue
        k = i
        while nodes[k].size == 0 and nodes[k].parent != NONE:
            k = nodes[k].parent
        if nodes[k].size == 0:  # A hub.
            ranks[i] = placed
            placed += 1
        else:
            nodes[k].next -= 1
            ranks[i] = nodes[k].next
