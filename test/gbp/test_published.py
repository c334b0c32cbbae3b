"""The published schedule, against a dense solve with the same priors."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from scipy.optimize import least_squares

from ros2_gbp_slam import InputError, adjust_bundle
from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp import published
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.simulation.scene import simulate_bundle


def solved(bundle, iterations, tile_bytes=Config().tile_bytes):
    config = Config(huber=1e3, outlier_gate=1e12, tile_bytes=tile_bytes)  # no stale weights
    gbp = published.PublishedPropagation(bundle, config)
    assert gbp.run(iterations).accepted
    return gbp.graph.to_bundle()


def test_it_ends_at_the_optimum_of_the_factors_and_the_weakened_priors(monkeypatch):
    monkeypatch.setattr(published, "WEAKENING", 10.0)  # so that the priors show
    start, truth = reference.problem(list(Sensor), landmarks=20, noise=0.3)
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 4)]))
    for_poses, for_points = published._strengths(start)
    weights = np.sqrt(np.concatenate([for_poses.repeat(6), for_points.repeat(3)])) / 10

    def changed(change):
        return reference.changed(start, change[:30], change[30:])

    def residuals(change):
        return np.concatenate([reference.residuals(changed(change)), weights * change])

    expected, ours = changed(least_squares(residuals, 0 * weights).x), solved(start, 600)
    gap = reference.pose_gap(ours.poses, expected.poses)
    assert gap < 0.02 * reference.pose_gap(start.poses, expected.poses)
    assert reference.cost(ours) == pytest.approx(reference.cost(expected), 0.02)


def test_results_agree_across_tile_budgets():
    start = reference.problem(list(Sensor), 0, 12, 200)[0]
    one, many = solved(start, 9, 2**21), solved(start, 9, 8192)
    assert (
        reference.pose_gap(one.poses, many.poses)
        < 1e-5
        < reference.pose_gap(one.poses, start.poses)
    )


def test_it_reaches_the_error_in_several_times_our_iterations():
    start = simulate_bundle(keyframes=15, landmarks=500)[0]
    result = adjust_bundle(start, 1.5, schedule="published")
    assert result.bundle.reprojection_errors().mean() < 1.5
    assert 3 * adjust_bundle(start, 1.5).iterations < result.iterations < 300


@pytest.mark.parametrize(
    "options", [{"schedule": "x"}, {"schedule": "published", "solver": "cgnr"}]
)
def test_a_schedule_that_cannot_run_is_refused(options):
    with pytest.raises(InputError, match="schedule"):
        adjust_bundle(simulate_bundle(keyframes=3, landmarks=30)[0], **options)
