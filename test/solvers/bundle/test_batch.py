from dataclasses import replace

import numpy as np
import pytest
from live_graph import only
from reference import cost, dense_solve, moved, noisy_edges, pose_gap, problem

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.factors import WORLD, Sensor
from ros2_gbp_slam.simulation.scene import simulate_bundle
from ros2_gbp_slam.solvers.bundle.batch import solve_bundle

COLUMNS = "keyframes", "landmarks", "measurements", "sensors", "weights"


def side_by_side(a, b):
    b = replace(b, keyframes=b.keyframes + len(a.poses), landmarks=b.landmarks + len(a.points))
    names = "calibrations", "poses", "points", *COLUMNS
    return Bundle(*(np.concatenate([getattr(a, name), getattr(b, name)]) for name in names))


def size(poses):
    return np.linalg.norm(poses[:, :3] - poses[0, :3])


@pytest.mark.parametrize("precision", ["mixed", "float64"])
@pytest.mark.parametrize("sensors", [Sensor.STEREO, Sensor.RGBD, list(Sensor)])
def test_it_finds_the_optimum_of_a_dense_solver(sensors, precision):
    start, _ = problem(sensors, noise=1.2)
    optimum, _ = dense_solve(start)
    solution = solve_bundle(start, precision=precision, tolerance=1e-7)
    assert solution.converged
    assert solution.cost == pytest.approx(cost(optimum), rel=1e-4)
    assert pose_gap(solution.bundle.poses, optimum.poses) < 2e-5
    np.testing.assert_array_equal(solution.bundle.poses[0], start.poses[0])


def test_a_monocular_map_keeps_its_size():
    start, truth = problem(Sensor.MONOCULAR, noise=0.1)
    solved = solve_bundle(start).bundle
    assert cost(solved) == pytest.approx(cost(dense_solve(truth)[0]), rel=1e-4)
    assert size(solved.poses) == pytest.approx(size(start.poses))


@pytest.mark.parametrize("pairs", [[[0, 1], [4, 2], [1, 0]], [[WORLD, 3], [2, 3]]])
@pytest.mark.parametrize("sensor", [Sensor.MONOCULAR, Sensor.STEREO])
def test_edges_and_priors_count(sensor, pairs):
    start, truth = problem(sensor, noise=0.1)
    start = replace(start, edges=noisy_edges(truth.poses, pairs))
    optimum, solution = (
        dense_solve(replace(truth, edges=start.edges))[0],
        solve_bundle(start, tolerance=1e-7),
    )
    assert solution.cost == pytest.approx(cost(optimum), rel=1e-4)
    assert pose_gap(solution.bundle.poses, optimum.poses) < 1e-4


def test_edges_alone_are_a_pose_graph():
    start, truth = problem(Sensor.STEREO)
    edges = noisy_edges(truth.poses, [[0, 1], [1, 2], [2, 3], [3, 4], [4, 0]])
    start = replace(only(start, slice(0)), edges=edges)
    solved = solve_bundle(start).bundle
    assert pose_gap(solved.poses, dense_solve(start)[0].poses) < 1e-4
    np.testing.assert_array_equal(solved.points, start.points)


def test_each_component_keeps_its_own_gauge():
    parts = problem(Sensor.MONOCULAR, seed=1)[0], problem(Sensor.RGBD, seed=2)[0]
    together = solve_bundle(side_by_side(*parts), tolerance=1e-7).bundle
    apart = [solve_bundle(part, tolerance=1e-7).bundle.poses for part in parts]
    assert pose_gap(together.poses, np.vstack(apart)) < 1e-4


def test_the_gate_silences_gross_outliers():
    start, truth = problem(Sensor.STEREO, landmarks=150)
    often_seen = np.flatnonzero(np.bincount(start.landmarks) > 3)
    wrong = np.unique(start.landmarks, return_index=True)[1][often_seen]
    measurements = start.measurements.copy()
    measurements[wrong, 1] += 300
    clean = dense_solve(only(start, np.delete(np.arange(len(measurements)), wrong)))[0]
    gated, soft = (
        solve_bundle(replace(truth, measurements=measurements), (3.0, gate)).bundle
        for gate in (10.0, 1e12)
    )
    assert pose_gap(gated.poses, clean.poses) < 1e-4 < 1e-3 < pose_gap(soft.poses, clean.poses)


@pytest.mark.parametrize("scale", [0.1, 100.0])
def test_cold_starts_at_any_scale_and_far_from_the_origin(scale):
    start, truth = simulate_bundle(keyframes=15, landmarks=400, scale=scale)
    far = np.array([4e5, 5e6, 0, 0, 0, 0, 0])
    solution = solve_bundle(replace(start, poses=start.poses + far, points=start.points + far[:3]))
    assert solution.converged
    assert solution.cost == pytest.approx(solve_bundle(truth).cost, rel=1e-3)
    assert solution.cost < truth.huber_cost()


def test_landmarks_with_very_many_observers():
    start, _ = problem(Sensor.STEREO, landmarks=20)
    repeated = only(start, np.tile(np.arange(len(start.keyframes)), 40))
    assert np.bincount(repeated.landmarks).min() < 100 < np.bincount(repeated.landmarks).max()
    solved = solve_bundle(repeated, tolerance=1e-7).bundle
    assert pose_gap(solved.poses, dense_solve(start)[0].poses) < 1e-4


def test_a_long_map_takes_a_few_steps():
    _, truth = problem(Sensor.STEREO, keyframes=1200, landmarks=24_000)
    solution = solve_bundle(truth)
    assert solution.converged
    assert solution.iterations < 15
    again = solve_bundle(solution.bundle, precision="float64", tolerance=1e-8)
    assert pose_gap(again.bundle.poses, solution.bundle.poses) < 5e-3


@pytest.mark.parametrize("sensor", [Sensor.MONOCULAR, Sensor.STEREO])
@pytest.mark.parametrize(
    "fault", ["empty", "one sighting", "blind", "half blind", "behind", "at a camera", "no motion"]
)
def test_degenerate_input_does_no_harm(fault, sensor):
    start, _ = problem(sensor)
    last, points = start.keyframes == 4, start.points.copy()
    points[0] = moved(start.poses[2], [0, 0, -2.0 * (fault == "behind"), 0, 0, 0])[:3]
    start = {
        "empty": only(start, slice(0)),
        "one sighting": only(start, slice(1)),
        "blind": only(start, ~last),
        "half blind": only(start, ~last | (np.cumsum(last) == 1)),
        "no motion": replace(start, poses=start.poses[[0] * 5]),
    }.get(fault, replace(start, points=points))
    solved = solve_bundle(start).bundle
    assert solved.huber_cost() <= start.huber_cost()
    assert pose_gap(solved.poses, start.poses) < 2
    assert np.isfinite(solved.points).all()
    if fault in ("empty", "blind"):
        np.testing.assert_array_equal(solved.poses[4], start.poses[4])


def test_a_bundle_without_keyframes():
    start, _ = problem(Sensor.STEREO)
    nothing = {name: getattr(start, name)[:0] for name in ("calibrations", "poses", "points")}
    solution = solve_bundle(replace(only(start, slice(0)), **nothing, edges=Edges()))
    assert (solution.converged, solution.cost, len(solution.bundle.poses)) == (True, 0, 0)


def test_it_stops_at_the_error_asked_for_and_reports_progress():
    start, _ = simulate_bundle(keyframes=10, landmarks=300)
    errors = []
    early = solve_bundle(start, stop_error=4.0, progress=lambda _, error: errors.append(error))
    assert min(errors[:-1], default=4.0) >= 4.0 > errors[-1]
    assert early.bundle.reprojection_errors().mean() == pytest.approx(errors[-1], rel=1e-3)
    assert not early.converged


@pytest.mark.parametrize("option", [{"precision": "float8"}, {"tolerance": -1.0}])
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        solve_bundle(problem(Sensor.STEREO)[0], **option)
