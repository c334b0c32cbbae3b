import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph, with_false_loops
from ros2_gbp_slam.solvers.absorption import Absorption
from ros2_gbp_slam.solvers.false_loops import _flukes_expected
from ros2_gbp_slam.solvers.pose_graph import PoseGraph, solve_pose_graph
from ros2_gbp_slam.solvers.pose_problem import Method, fit

both_spaces = pytest.mark.parametrize("planar", [True, False])


@both_spaces
@pytest.mark.parametrize("stated", [0.01, 1, 30], ids=["cautious", "honest", "overconfident"])
@pytest.mark.parametrize("run", [1, 6])
def test_rejects_30_percent_false_loops_and_keeps_the_true_ones(planar, stated, run):
    clean, _ = simulate_pose_graph(1500, planar)
    clean = replace(clean, information=clean.information * stated)
    optimum, true = solve_pose_graph(clean).chi2, len(clean.edges)
    assert solve_pose_graph(clean, robust=True).chi2 == pytest.approx(optimum, rel=1e-3)
    solution = solve_pose_graph(with_false_loops(clean, 0.3, run=run), robust=True)
    assert solution.converged
    assert solution.rejected[true:].mean() >= 0.99
    assert clean.edge_chi2(solution.poses).sum() < 1.05 * optimum


@both_spaces
def test_the_cost_of_absorbing_a_loop_is_what_solving_again_finds(planar):
    graph, _ = simulate_pose_graph(200, planar, position_noise=2e-3, rotation_noise=1e-3)
    constraints, loops = graph._constraints, np.flatnonzero(graph.loops)[::7]

    def without(edge):
        used = np.arange(len(graph.edges)) != edge
        return fit(constraints, used, graph._start, Method(tolerance=1e-10), True)

    whole, others = without(-1), [without(loop) for loop in loops]
    expected = [whole.outcome.cost - other.outcome.cost for other in others]
    np.testing.assert_allclose(
        Absorption(whole.problem).of_groups(loops, loops), expected, rtol=0.02
    )
    outside = [
        Absorption(o.problem).of_newcomers(loops[k : k + 1]).costs[0] for k, o in enumerate(others)
    ]
    np.testing.assert_allclose(outside, expected, rtol=0.02)


def laps(loops, bias=0.0):
    """Over a lap of a circle in 200 steps of a metre. Loops are (from, to, error along x)."""
    step = np.array([1, 0, 0, 0, 0, 2 * np.pi / 200])
    counts = np.arange(230)[:, None]
    truth, odometry = se3.exp(counts * step), se3.exp(counts * (step + np.eye(6)[5] * bias))
    edges = np.vstack([counts[:-1] + np.array([0, 1]), [loop[:2] for loop in loops]])
    measured = se3.between(odometry[edges[:, 0]], odometry[edges[:, 1]])
    measured[229:] = se3.between(truth[edges[229:, 0]], truth[edges[229:, 1]])
    measured[229:, 0] += [loop[2] for loop in loops]
    information = np.tile(np.diag([1e3] * 3 + [1e3] * 3), (len(edges), 1, 1))
    return PoseGraph(odometry, edges, measured, information), truth


@pytest.mark.parametrize("others", [[], [(50, 55, 30.0)]], ids=["alone", "beside a false one"])
def test_a_true_loop_is_accepted_after_a_large_drift(others):
    graph, truth = laps([(0, 200, 0.0), *others], bias=-0.009)  # 100 degrees and 70 m
    solution = solve_pose_graph(graph, robust=True)
    assert graph.edge_chi2()[229] > 1e6
    assert solution.rejected[229:].tolist() == [False] + [True] * len(others)
    assert np.abs(solution.poses[:201, :3] - truth[:201, :3]).max() < 1


def test_a_rejected_loop_leaves_the_poses_alone():
    graph, _ = laps([(0, 200, 0.0), (20, 25, 5.0)])
    solution = solve_pose_graph(graph, robust=True)
    assert np.flatnonzero(solution.rejected).tolist() == [230]
    np.testing.assert_allclose(solution.poses[:, :3], graph.poses[:, :3], atol=1e-6)


def test_later_loops_overturn_one_that_drift_had_excused():
    loops, poses, verdicts = [(0, 200, 8.0), (8, 208, 0.0), (12, 212, 0.0)], None, []
    for count in 1, 2, 3:
        graph, truth = laps(loops[:count])
        solution = solve_pose_graph(
            graph if poses is None else replace(graph, poses=poses), robust=True
        )
        poses = solution.poses
        verdicts.append(solution.rejected[229:].tolist())
    assert verdicts == [[False], [False, True], [True, False, False]]
    np.testing.assert_allclose(poses[:, :3], truth[:, :3], atol=1e-4)


def test_only_edges_marked_as_loops_are_rejected():
    graph, _ = laps([(20, 25, 5.0)])
    assert not solve_pose_graph(
        replace(graph, loops=np.zeros(230, bool)), robust=True
    ).rejected.any()


def test_sessions_that_only_loops_connect_are_joined():
    clean, _ = simulate_pose_graph(1000, planar=True)
    kept = np.arange(len(clean.edges)) != 499
    poses = np.vstack([clean.poses[:500], se2.between(clean.poses[500], clean.poses[500:])])
    clean = PoseGraph(poses, clean.edges[kept], clean.measurements[kept], clean.information[kept])
    solution = solve_pose_graph(with_false_loops(clean, 0.3), robust=True)
    np.testing.assert_array_equal(
        solution.rejected, np.arange(len(solution.rejected)) >= kept.sum()
    )


def test_runs_of_false_loops_do_not_move_a_solved_map():
    clean, _ = simulate_pose_graph(600, seed=2)
    live = replace(clean, poses=solve_pose_graph(clean).poses)
    graph = with_false_loops(live, 24 / clean.loops.sum(), run=12)
    solution = solve_pose_graph(graph, robust=True)
    np.testing.assert_array_equal(solution.rejected, np.arange(len(graph.edges)) >= len(live.edges))
    np.testing.assert_allclose(solution.poses[:, :3], live.poses[:, :3], atol=0.02)


def test_a_run_of_false_loops_does_not_bridge_a_gap_in_the_odometry():
    clean, truth = simulate_pose_graph(400, planar=True)
    edges = np.array(clean.edges)
    edges[199] = 198, 201  # Poses 200 and up now hang on this loop alone.
    measurements = np.array(clean.measurements)
    measurements[199] = se2.between(truth[198], truth[201])
    kept = (edges < 200).all(axis=1) | (edges >= 200).all(axis=1) | (np.arange(len(edges)) == 199)
    false = np.arange(6)[:, None] + [20, 300]
    moved = se2.compose(se2.between(truth[300], truth[20]), truth[false[:, 1]])
    graph = PoseGraph(
        np.zeros_like(truth),
        np.vstack([edges[kept], false]),
        np.vstack([measurements[kept], se2.between(truth[false[:, 0]], moved)]),
        clean.information[: kept.sum() + 6],
    )
    assert np.flatnonzero(solve_pose_graph(graph, robust=True).rejected).min() == kept.sum()


def test_expected_flukes_are_what_random_misses_give():
    random = np.random.default_rng(0)
    misses = np.column_stack([50 * np.sqrt(random.random(20_000)), np.pi * random.random(20_000)])
    misses[:2], sizes = [20, 1], np.append([1, 2], np.ones(19_998, int))
    expected = _flukes_expected(misses, sizes, np.arange(20_000) > 1)
    assert expected[0] == pytest.approx((misses <= misses[0]).all(axis=1).sum(), rel=0.1)
    assert expected[1] == 0  # No false group is that large.


READINESS = """
from numba.core import event
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph, with_false_loops
from ros2_gbp_slam.solvers.pose_graph import compile_robust_solve, solve_pose_graph

compile_robust_solve()
with event.install_recorder("numba:compiler_lock") as loads:
    solve_pose_graph(with_false_loops(simulate_pose_graph(400)[0], 0.3), robust=True)
print(len(loads.buffer))
"""


def test_no_kernel_is_left_to_load_after_compiling_a_robust_solve():
    assert subprocess.check_output([sys.executable, "-c", READINESS], text=True).strip() == "0"
