"""GBP's fixed point, against a dense solve and whatever the tiles."""

from dataclasses import replace

import numpy as np
import pytest
import reference

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp.estimates import CERTAIN_FROM
from ros2_gbp_slam.gbp.propagation import BeliefPropagation, Damping
from ros2_gbp_slam.graph.bundle import Edges
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD, Sensor

UNDAMPED = Damping(first=1e-3, decay=0.5, least=1e-9)  # damping is part of a belief's precision
TREE = [(WORLD, 0), (0, 1), (1, 2), (3, 1), (0, 4)]
FAR = np.array([6e5, -8e5, 0])


def solved(bundle, rounds=40, tile_bytes=Config().tile_bytes, damping=Damping()):
    config = Config(sleep_threshold=0.0, outlier_gate=1e12, tile_bytes=tile_bytes)
    gbp = BeliefPropagation(FactorGraph.from_bundle(bundle), config, damping)
    for _ in range(rounds):
        gbp.run(20)
    return gbp


def observed_only(bundle, kept):
    columns = "keyframes", "landmarks", "measurements", "sensors", "weights"
    return replace(bundle, **{name: getattr(bundle, name)[kept] for name in columns})


def assert_same_map(ours, expected, tolerance):
    gaps = reference.pose_gap(ours.poses, expected.poses), abs(ours.points - expected.points).max()
    assert max(gaps) < tolerance


def assert_same_covariances(gbp, expected):
    for keyframe, covariance in enumerate(expected):
        sigmas = np.sqrt(covariance.diagonal())
        gap = abs((gbp.covariance(keyframe) - covariance) / np.outer(sigmas, sigmas)).max()
        assert gap < 1e-3


@pytest.mark.parametrize("sensors", [*Sensor, list(Sensor)], ids=[*Sensor.__members__, "all"])
def test_means_equal_a_dense_solve(sensors):
    start, truth = reference.problem(sensors)
    edges = reference.noisy_edges(truth.poses, [(0, 4), (2, 1)], 0.002)
    ours = solved(replace(start, edges=edges), 200).graph.to_bundle()
    assert_same_map(ours, reference.dense_solve(replace(truth, edges=edges))[0], 1e-4)


@pytest.mark.parametrize("sensors", [Sensor.MONOCULAR, list(Sensor)], ids=["MONOCULAR", "all"])
def test_means_equal_a_dense_solve_as_keyframes_become_certain_and_cease_to_be(sensors):
    start, truth = reference.problem(sensors, landmarks=120)
    edges = reference.noisy_edges(truth.poses, [(0, 4), (2, 1)], 0.002)
    gbp = solved(replace(start, edges=edges), 100)
    assert np.bincount(start.keyframes).min() >= CERTAIN_FROM
    expected = reference.dense_solve(replace(truth, edges=edges))[0]
    assert_same_map(gbp.graph.to_bundle(), expected, 1e-4)

    lost = np.flatnonzero(
        (start.keyframes == 2) & (np.bincount(start.landmarks) > 2)[start.landmarks]
    )
    lost = lost[: np.sum(start.keyframes == 2) - CERTAIN_FROM + 1]
    gbp.graph.remove_observations(lost)
    assert len(gbp.graph.observations_from([2])) < CERTAIN_FROM
    for _ in range(100):
        gbp.run(20)
    rest = observed_only(expected, np.setdiff1d(np.arange(len(start.keyframes)), lost))
    assert gbp.rollbacks == 0
    assert_same_map(gbp.graph.to_bundle(), reference.dense_solve(rest)[0], 1e-4)


def test_a_certain_keyframes_covariance_is_true_beside_a_pinned_one():
    start, truth = reference.problem(Sensor.STEREO, keyframes=2, landmarks=80)
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(WORLD, 0)], 1e-6))
    assert np.bincount(start.keyframes).min() >= CERTAIN_FROM
    ours, true = (
        solved(start, 10, damping=UNDAMPED).covariance(1),
        reference.dense_solve(start)[1][1],
    )
    assert np.sqrt(ours.diagonal()) == pytest.approx(np.sqrt(true.diagonal()), 0.05)


def test_means_equal_a_dense_solve_that_holds_the_retired_keyframes(small_is_large):
    start, truth = reference.problem(list(Sensor), keyframes=7, landmarks=100)
    edges = reference.noisy_edges(truth.poses, [(0, 6), (3, 4), (1, 2)], 0.002)
    start = replace(start, poses=np.vstack([truth.poses[:4], start.poses[4:]]), edges=edges)
    gbp = solved(start, 0)
    gbp.restart()
    for _ in range(40):
        gbp.run(20)
    ours = gbp.graph.to_bundle()
    assert (ours.poses[:4] == start.poses[:4]).all()
    held = reference.noisy_edges(truth.poses, [(WORLD, k) for k in range(4)], 1e-7)
    expected = reference.dense_solve(replace(truth, edges=Edges.joined(edges, held)))[0]
    in_view = np.unique(start.landmarks[start.keyframes >= 4])
    assert reference.pose_gap(ours.poses, expected.poses) < 1e-4
    assert abs(ours.points - expected.points)[in_view].max() < 1e-4


def test_retired_keyframes_that_lose_observations_or_gain_them_count_as_they_now_are(
    small_is_large,
):
    truth = reference.problem(Sensor.STEREO, keyframes=7, landmarks=100)[1]
    late = np.flatnonzero(truth.keyframes == 3)[:5]
    gbp = solved(observed_only(truth, np.setdiff1d(np.arange(len(truth.keyframes)), late)), 0)
    gbp.restart()
    gbp.run(100)
    graph = gbp.graph
    graph.remove_observations(graph.observations_from([2])[::2])
    gbp.run(100)
    graph.add_observations(*list(vars(observed_only(truth, late)).values())[3:8])
    for _ in range(40):
        gbp.run(20)
    ours, held = graph.to_bundle(), [(WORLD, k) for k in range(3)]
    start = replace(ours, edges=reference.noisy_edges(truth.poses, held, 1e-7), points=truth.points)
    assert reference.pose_gap(ours.poses, reference.dense_solve(start)[0].poses) < 1e-4


def test_means_equal_a_dense_solve_on_a_pose_graph_with_loops():
    start, truth = reference.problem(Sensor.STEREO)
    edges = reference.noisy_edges(truth.poses, [*TREE, (2, 3), (4, 2), (WORLD, 3)])
    start = replace(observed_only(start, slice(0)), edges=edges)
    assert_same_map(solved(start).graph.to_bundle(), reference.dense_solve(start)[0], 1e-6)


def test_covariances_equal_a_dense_solve_on_a_tree_of_poses():
    start, truth = reference.problem(Sensor.STEREO)
    start = replace(observed_only(start, slice(0)), edges=reference.noisy_edges(truth.poses, TREE))
    assert_same_covariances(solved(start, 5, damping=UNDAMPED), reference.dense_solve(start)[1])


def test_covariances_equal_a_dense_solve_on_a_tree_through_a_landmark():
    start, truth = reference.problem(Sensor.STEREO)
    shared = start.landmarks == np.bincount(start.landmarks).argmax()
    priors = reference.noisy_edges(truth.poses, [(WORLD, k) for k in range(5)], 0.002)
    start = replace(observed_only(start, shared), edges=priors)
    assert len(start.keyframes) > 2
    assert_same_covariances(solved(start, 5, damping=UNDAMPED), reference.dense_solve(start)[1])


@pytest.mark.parametrize("tile_bytes", [8192, 20_000])
@pytest.mark.parametrize("rounds", [1, 40])
def test_results_agree_across_tile_budgets(tile_bytes, rounds):
    start, truth = reference.problem(list(Sensor), 0, 12, 200)
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 11), (5, 4)]))
    one, many = solved(start, rounds, 2**20), solved(start, rounds, tile_bytes)
    assert len(one.arena) == 1 and len(many.arena) > 5
    assert_same_map(many.graph.to_bundle(), one.graph.to_bundle(), 1e-4)


def test_results_agree_with_the_world_moved_1000_km():
    def moved(bundle, way):
        return replace(bundle, poses=bundle.poses + np.pad(way, (0, 4)), points=bundle.points + way)

    start, truth = reference.problem(list(Sensor), 0, 12, 200)
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 11), (5, 4)]))
    near, far = (solved(b, tile_bytes=32_768).graph.to_bundle() for b in (start, moved(start, FAR)))
    assert_same_map(moved(far, -FAR), near, 1e-4)
