from dataclasses import replace

import numpy as np
import pytest
from live_graph import add_keyframe, add_observations, empty_graph, only, with_short_tracks
from reference import dense_solve, moved, noisy_edges, pose_gap, problem, relative

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD, Sensor
from ros2_gbp_slam.solvers.bundle.batch import solve_bundle
from ros2_gbp_slam.solvers.bundle.window import SlidingWindow

LOSS = 3.0, 10.0


def settle(window):
    for _ in range(20):
        latest = window.run(20)
        if not window.busy:
            return latest
    raise AssertionError("the window never came to rest")


def slide(bundle, size, precision="mixed", after_each=lambda window, k: None):
    window = SlidingWindow(empty_graph(bundle), size, LOSS, precision)
    for k in range(len(bundle.poses)):
        add_keyframe(window.graph, bundle, k)
        settle(window)
        after_each(window, k)
    return window


def poses_of(window):
    return window.graph.keyframes.rows["pose"]


def excess_cost(window):
    """Over the optimum of what the graph now holds, as a share."""
    bundle = window.graph.to_bundle()
    cost = bundle.huber_cost() + bundle.edge_chi2() / 2
    return cost / solve_bundle(bundle).cost - 1


def test_the_prior_knows_what_the_whole_map_knows(monkeypatch):
    monkeypatch.setattr("ros2_gbp_slam.solvers.bundle.window.TOLERANCE", 1e-8)
    start, truth = problem(Sensor.STEREO, keyframes=16, landmarks=500, noise=0.05)
    # An edge that strains the last few keyframes shows how stiff the window takes them to be.
    edges = noisy_edges(truth.poses, [[k, k + 2] for k in range(14)], 0.003)
    edge = noisy_edges(truth.poses, [[10, 15]], 1e-4)
    edge = replace(edge, measurements=moved(edge.measurements, [0.002, 0, 0, 0, 0, 0]))
    start = replace(with_short_tracks(start, 5), edges=edges.joined(edges, edge))
    optimum = solve_bundle(start, tolerance=1e-7).bundle.poses

    def error(window):
        return pose_gap(*(relative(each[9:-1], each[10:]) for each in (poses_of(window), optimum)))

    held = error(slide(start, 6, after_each=lambda window, _: window.restart()))
    assert error(slide(start, 6)) < held / 50


@pytest.mark.parametrize("sensor", list(Sensor))
def test_long_tracks_and_old_landmarks_keep_it_near_the_optimum(sensor):
    start, _ = problem(sensor, keyframes=30, landmarks=900)
    window = slide(start, 12)
    assert excess_cost(window) < 0.01
    np.testing.assert_array_equal(poses_of(window)[0], start.poses[0])


def test_mixed_precision_is_as_accurate_as_float64():
    start, truth = problem(Sensor.STEREO, keyframes=25, landmarks=600)
    start = with_short_tracks(start, 6)
    errors = [
        poses_of(slide(start, 8, each))[:, :3] - truth.poses[:, :3] for each in ("mixed", "float64")
    ]
    assert np.linalg.norm(errors[0]) == pytest.approx(np.linalg.norm(errors[1]), rel=0.01)


def test_only_the_window_moves_and_an_idle_one_does_nothing():
    start = with_short_tracks(problem(Sensor.RGBD, keyframes=20, landmarks=500)[0], 4)
    window = slide(replace(start, poses=start.poses[:19]), 5)
    before = window.graph.to_bundle()
    add_keyframe(window.graph, start, 19)
    latest, after = window.run(20), window.graph.to_bundle()
    assert latest.keyframes.tolist() == [15, 16, 17, 18, 19]
    np.testing.assert_array_equal(after.poses[:15], before.poses[:15])
    assert set(np.flatnonzero((after.points != before.points).any(axis=1))) <= set(latest.landmarks)
    assert set(latest.landmarks) <= set(start.landmarks[start.keyframes >= 15])
    settle(window)
    assert not any(map(len, window.run(20)))


def test_a_pure_pose_graph_with_a_prior_and_a_loop_out_of_the_window():
    start, truth = problem(Sensor.STEREO, keyframes=12)
    pairs = [[WORLD, 0], *([k, k + 1] for k in range(11)), [1, 11]]
    start = replace(only(start, slice(0)), edges=noisy_edges(truth.poses, pairs))
    window = slide(start, 4)
    assert excess_cost(window) > 0.1
    optimum = poses_of(window)[:] = dense_solve(start)[0].poses
    window.restart()
    settle(window)
    assert pose_gap(poses_of(window), optimum) < 1e-5


def test_a_restart_follows_a_map_that_was_moved():
    start = with_short_tracks(problem(Sensor.STEREO, keyframes=14, landmarks=400)[0], 3)
    window, shift = slide(start, 6), se3.exp(np.array([5, -2, 1, 0.3, 0.2, -1]))
    assert window.statistics()["prior_keyframes"] == 2
    positions = window.graph.landmarks.rows["position"]
    positions[:] = se3.transform_points(shift, positions)
    expected = poses_of(window)[:] = se3.compose(shift, poses_of(window))
    window.restart()
    settle(window)
    assert pose_gap(poses_of(window), expected) < 2e-4


def test_removed_factors_leave_the_prior_too():
    start, truth = problem(Sensor.STEREO, keyframes=10, landmarks=300)
    edge = noisy_edges(truth.poses, [[5, 7]], 1e-4)
    edge = replace(edge, measurements=moved(edge.measurements, [0.01, 0, 0, 0, 0, 0]))
    window = slide(replace(with_short_tracks(start, 3), edges=edge), 5)
    strained = poses_of(window).copy()
    window.graph.remove_edges([0])
    settle(window)
    assert window.statistics()["prior_keyframes"] == 0
    assert pose_gap(poses_of(window)[7:8], strained[7:8]) > 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_removals_at_random(seed):
    start, truth = problem(Sensor.STEREO, seed, keyframes=24, landmarks=900)
    start, random = with_short_tracks(start, 7), np.random.default_rng(seed)
    graph, indices = empty_graph(start), np.full(24, -1)
    window = SlidingWindow(graph, 8, LOSS)
    for k in range(24):
        indices[k] = graph.add_keyframes([k], start.poses[[k]], start.calibrations[[k]])[0]
        seen = only(start, (start.keyframes == k) & graph.landmarks.rows["alive"][start.landmarks])
        columns = seen.landmarks, seen.measurements, seen.sensors, seen.weights
        graph.add_observations(indices[seen.keyframes], *columns)
        graph.remove_landmarks(random.choice(graph.landmarks.alive(), 3))
        graph.remove_observations(random.choice(graph.observations.alive(), 2))
        if k % 4 == 3:
            graph.remove_keyframes([indices[k - random.integers(4)]])
        settle(window)
    rows = graph.keyframes.rows[graph.keyframes.alive()]
    assert excess_cost(window) < 0.02
    assert pose_gap(rows["pose"], truth.poses[rows["stamp"]]) < 0.1


def test_observations_that_come_after_their_keyframe_has_left():
    start, truth = problem(Sensor.RGBD, keyframes=10, landmarks=300)
    start = replace(start, poses=truth.poses)
    alone = np.flatnonzero(start.landmarks == start.landmarks[start.keyframes == 1][0])
    window = slide(only(start, np.delete(np.arange(len(start.keyframes)), alone)), 4)
    add_observations(window.graph, only(start, alone), 1)
    assert start.landmarks[alone[0]] in settle(window).landmarks
    assert window.graph.to_bundle().reprojection_errors()[-1] < 0.1


def test_a_keyframe_that_starts_far_off_is_found():
    start, truth = problem(Sensor.STEREO, keyframes=10, landmarks=600)
    start.poses[8] = moved(start.poses[8], [0.3, 0.1, 0, 0, 0.4, 0.2])
    assert pose_gap(poses_of(slide(start, 20)), truth.poses) < 0.01


def test_a_backlog_is_solved_before_it_leaves_and_time_cuts_a_run_short():
    start, _ = problem(Sensor.STEREO, keyframes=20, landmarks=400)
    window = SlidingWindow(FactorGraph.from_bundle(start), 4, LOSS)
    assert len(window.run(20).keyframes) == 20
    assert excess_cost(window) < 1e-3
    hurried = SlidingWindow(FactorGraph.from_bundle(start), 50, (3.0, 1e12))
    hurried.run(20, seconds=0.0)
    assert (hurried.statistics()["iterations"], hurried.busy) == (1, True)


def test_a_window_needs_two_keyframes():
    with pytest.raises(InputError, match="at least 2"):
        SlidingWindow(FactorGraph(), 1, LOSS)
