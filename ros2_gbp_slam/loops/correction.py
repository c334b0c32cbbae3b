"""The solves of the whole map. They work on a copy of it, on any thread."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bridges import bridges
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.heap import release_heap
from ros2_gbp_slam.graph.priors import gauge_edges
from ros2_gbp_slam.loops.covisibility import covisibility_edges
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Memory, traced
from ros2_gbp_slam.solvers.bundle.batch import solve_bundle
from ros2_gbp_slam.solvers.pose_graph import PoseGraph, solve_pose_graph

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Correction:
    poses: Floats
    points: Floats
    rejected: Mask  # for each edge
    moved: bool = True


def refine(bundle: Bundle, config: Config) -> Correction:
    """Bundle adjustment by CGNR. It straightens the long, gentle bends that GBP is slow at."""
    solved = solve_bundle(bundle, config.loss, config.precision).bundle
    return Correction(solved.poses, solved.points, np.zeros(len(bundle.edges.pairs), bool))


def correct(bundle: Bundle, order: Ints, loops: Mask, live: Mask, config: Config) -> Correction:
    """Decide which loops to believe, bend the map to them, and refine it.

    `order` lists the keyframes by time. Of the bundle's edges, `loops` may be rejected, and `live`
    are those that the map already obeys: if that stays so, nothing moves.
    """
    edges = Edges.joined(bundle.edges, covisibility_edges(bundle, config.loss))
    rejectable = np.pad(loops, (0, len(edges.pairs) - len(loops)))
    edges = Edges.joined(edges, _bridges(bundle.poses, order, edges.pairs[~rejectable]))
    poses, rejected = _solve(bundle.poses, order[0], edges, loops, config.precision)
    if np.array_equal(~rejected, live):
        return Correction(bundle.poses, bundle.points, rejected, moved=False)
    del edges, rejectable
    release_heap()
    anchors = np.full(len(bundle.points), len(poses))
    anchors[bundle.landmarks] = bundle.keyframes
    moves = np.vstack([se3.compose(poses, se3.inverse(bundle.poses)), se3.IDENTITY])
    points = _carried(bundle.points, moves, anchors)
    bent = replace(bundle, poses=poses, points=points, edges=bundle.edges[~rejected])
    return replace(refine(bent, config), rejected=rejected)


@kernel
def _carried(points: Floats, moves: Floats, anchors: Ints) -> Floats:
    """Each point, after its anchor's move. NumPy would need ten times their memory."""
    result = np.empty_like(points)
    for i, anchor in enumerate(anchors):
        _carry(points, moves, i, anchor, result)
    return result


@traced
def _carry(points: Memory, moves: Memory, i: int, anchor: int, result: Memory) -> None:
    result.write(se3.transform_points(moves.read(7, anchor), points.read(3, i)), i)


def _bridges(poses: Floats, order: Ints, pairs: Ints) -> Edges:
    """Loose edges along the path where nothing else holds it together, to share out the drift."""
    from scipy.sparse import coo_matrix  # slow to import
    from scipy.sparse.csgraph import connected_components

    pairs, size = pairs[pairs[:, 0] != WORLD], len(poses)
    adjacency = coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), (size, size))
    labels = connected_components(adjacency, directed=False)[1]
    firsts = np.sort(np.unique(labels[order], return_index=True)[1])[1:]
    return bridges(poses, np.column_stack([order[firsts - 1], order[firsts]]))


def _solve(
    poses: Floats, first: int, edges: Edges, loops: Mask, precision: str
) -> tuple[Floats, Mask]:
    """The world is one more pose, fixed. It holds the gauge if there are priors."""
    size = len(poses) + 1
    edges = Edges.joined(edges, gauge_edges(poses, edges, np.full(len(poses), first)))
    fixed = np.arange(size) == size - 1
    fixed[first] = (edges.pairs >= 0).all()
    graph = PoseGraph(
        np.vstack([poses, se3.IDENTITY]),
        edges.pairs % size,
        edges.measurements,
        edges.information,
        fixed,
        np.pad(loops, (0, len(edges.pairs) - len(loops))),
    )
    solution = solve_pose_graph(graph, precision, robust=True)
    return solution.poses[:-1], solution.rejected[: len(loops)]
