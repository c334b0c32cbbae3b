"""Pose graphs with a known truth: a robot wanders about, and closes a loop where it has been."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.solvers.pose_graph import PoseGraph
from ros2_gbp_slam.solvers.spanning_tree import complete_poses

AREA_PER_POSE = 6.0  # Square metres, for steps of a metre: about a third of the poses close a loop.


def simulate_pose_graph(
    count: int,
    planar: bool = False,
    seed: int = 0,
    position_noise: float = 0.02,
    rotation_noise: float = 0.005,
) -> tuple[PoseGraph, Floats]:
    """A graph whose poses are dead-reckoned and whose information is honest, and the true poses."""
    random, space = np.random.default_rng(seed), se2 if planar else se3
    headings = np.cumsum(random.normal(0, 0.15, count))
    side = np.sqrt(AREA_PER_POSE * count)
    walk = np.cumsum(np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
    places = np.abs((walk + side / 2) % (2 * side) - side)  # Bouncing off the walls.
    truth = np.column_stack([places, np.angle(np.exp(1j * headings))])
    if not planar:
        turns = np.column_stack([np.zeros((count, 3)), 0.1 * np.sin(places), truth[:, 2]])
        truth = np.column_stack([places, np.sin(places.sum(axis=1) / 7), se3.exp(turns)[:, 3:]])

    near = KDTree(places).query_pairs(1.2, output_type="ndarray")
    near = near[near[:, 1] - near[:, 0] > 10]
    loops = near[np.unique(near[:, 1], return_index=True)[1]]
    edges = np.vstack([np.arange(count - 1)[:, None] + [0, 1], loops])
    sigmas = np.repeat([position_noise, rotation_noise], (2, 1) if planar else 3)
    noise = random.normal(size=(len(edges), len(sigmas))) * sigmas
    measurements = space.retract(space.between(truth[edges[:, 0]], truth[edges[:, 1]]), noise)
    poses = complete_poses(truth, np.arange(count) == 0, edges, measurements)
    information = np.tile(np.diag(np.maximum(sigmas, 1e-3) ** -2), (len(edges), 1, 1))
    return PoseGraph(poses, edges, measurements, information), truth


def with_false_loops(graph: PoseGraph, share: float, seed: int = 0, run: int = 1) -> PoseGraph:
    """Append `share` times as many loops, each claiming that two random poses are close.

    They come in runs along the trajectory that agree with each other, as look-alike places cause.
    """
    random, planar = np.random.default_rng(seed), graph.poses.shape[1] == 3
    space, loops, places = (
        se2 if planar else se3,
        np.flatnonzero(np.asarray(graph.loops)),
        len(graph.poses) - run,
    )
    count = round(share * len(loops) / run)
    first = random.integers(0, places, count)
    firsts = np.column_stack([first, (first + random.integers(2, places - 1, count)) % places])
    firsts = firsts.repeat(run, axis=0)
    edges = firsts + np.tile(np.arange(run), count)[:, None]
    sigmas = np.repeat([0.3, 0.17], (2, 1) if planar else 3)
    claims = space.retract(space.IDENTITY, random.normal(size=(count, len(sigmas))) * sigmas)
    near, far = (space.between(graph.poses[firsts[:, k]], graph.poses[edges[:, k]]) for k in (0, 1))
    measurements = space.between(near, space.compose(claims.repeat(run, axis=0), far))
    return replace(
        graph,
        edges=np.vstack([graph.edges, edges]),
        measurements=np.vstack([graph.measurements, measurements]),
        information=np.vstack(
            [graph.information, graph.information[random.choice(loops, len(edges))]]
        ),
        loops=np.append(np.asarray(graph.loops), np.ones(len(edges), bool)),
    )
