"""Bundle adjustment keyframe by keyframe, against a batch solve from the truth."""

from dataclasses import replace

import numpy as np
import pytest
from live_graph import only

from ros2_gbp_slam import Camera, InputError, adjust_bundle, adjust_incrementally, solve_bundle
from ros2_gbp_slam.graph.restarts import other_starts, with_even_depths
from ros2_gbp_slam.simulation.scene import simulate_bundle


@pytest.mark.parametrize("seed", range(3))
def test_it_reaches_the_optimum_in_the_frame_of_its_input(seed):
    start, truth = simulate_bundle(seed, keyframes=15, landmarks=500, scale=10)
    result = adjust_incrementally(replace(start, points=np.zeros_like(start.points)))
    assert result.converged
    assert result.bundle.huber_cost() < 1.01 * solve_bundle(truth).cost
    assert abs(result.bundle.poses - truth.poses).max() < 0.5
    np.testing.assert_allclose(result.bundle.poses[0], start.poses[0], atol=1e-9)


def test_each_keyframe_takes_a_few_iterations_whatever_the_order_of_the_observations():
    start, _ = simulate_bundle(keyframes=15, landmarks=500)
    shuffled = only(start, np.random.default_rng(0).permutation(len(start.keyframes)))
    result = adjust_incrementally(shuffled, 1.5)
    assert max(stage.mean_error for stage in result.stages) < 1.5
    assert result.bundle.reprojection_errors().mean() < 1.5
    assert result.iterations == sum(stage.iterations for stage in result.stages) < 3 * 15


@pytest.mark.parametrize("stop_error", [1.5, 4.0])
def test_each_stage_reports_the_true_error_with_or_without_a_round(stop_error):
    start, _ = simulate_bundle(keyframes=12, landmarks=400)
    stages = adjust_incrementally(start, stop_error).stages
    assert stop_error < 2 or sum(stage.iterations == 0 for stage in stages) > 3
    for count in range(2, 13):
        result = adjust_incrementally(only(start, start.keyframes < count), stop_error)
        true = result.bundle.reprojection_errors().mean()
        assert stages[count - 1].mean_error == pytest.approx(true, 1e-3)


def test_wrong_associations_are_found():
    start, truth = simulate_bundle(keyframes=15, landmarks=600, wrong_share=0.05)
    result, wrong = adjust_incrementally(start, robust=True), truth.reprojection_errors() > 20
    assert result.outliers[wrong].mean() > 0.95 > 0.05 > result.outliers[~wrong].mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_loose_target_does_not_turn_good_observations_into_outliers(seed):
    start, truth = simulate_bundle(seed, 30, 900, wrong_share=0.05)
    result = adjust_incrementally(start, 3.0, robust=True)
    assert result.outliers[truth.reprojection_errors() < 20].mean() < 0.02


def test_keyframes_that_are_still_to_come_are_not_held_by_retirement(small_is_large):
    start, _ = simulate_bundle(keyframes=400, landmarks=18_000)
    expected = adjust_incrementally(start).stages
    small_is_large.setattr("ros2_gbp_slam.gbp.propagation.MOST_SLEEPING_BYTES", 0)
    small_is_large.setattr("ros2_gbp_slam.gbp.retired.LEAST_RECENT", 8)
    stages = adjust_incrementally(start).stages
    ours, theirs = ([stage.mean_error for stage in each[-50:]] for each in (stages, expected))
    assert ours != theirs and np.mean(ours) < 1.05 * np.mean(theirs)


@pytest.mark.parametrize("stop_error", [None, 1.5])
@pytest.mark.parametrize("blind", [[0, 1, 2, 3], [5], [9]])
def test_keyframes_that_see_nothing(blind, stop_error):
    start, _ = simulate_bundle(keyframes=10, landmarks=400)
    result = adjust_incrementally(only(start, ~np.isin(start.keyframes, blind)), stop_error)
    assert result.bundle.reprojection_errors().mean() < 1.5
    assert np.isfinite(result.bundle.poses).all()


def test_the_mirror_leads_out_of_a_map_that_is_inside_out():
    long_lens = Camera(3000, 3000, 320, 240)
    truth = simulate_bundle(keyframes=4, landmarks=300, camera=long_lens, pixel_noise=0.02)[1]
    optimum = solve_bundle(truth)
    stuck = solve_bundle(other_starts(optimum.bundle)[1])
    assert stuck.cost > 1.5 * optimum.cost
    assert adjust_bundle(other_starts(stuck.bundle)[1]).cost < 1.01 * optimum.cost


def test_even_depths_bring_back_landmarks_that_were_thrown_far_off():
    optimum = solve_bundle(simulate_bundle(keyframes=8, landmarks=300)[1])
    points = optimum.bundle.points.copy()
    points[::5] *= -1e4
    again = with_even_depths(replace(optimum.bundle, points=points))
    assert (again.poses == optimum.bundle.poses).all()
    assert adjust_bundle(again).cost < 1.01 * optimum.cost


def test_other_sensors_are_refused():
    start, _ = simulate_bundle(keyframes=3, landmarks=30)
    with pytest.raises(InputError, match="monocular"):
        adjust_incrementally(replace(start, sensors=start.sensors + 1))
