"""Bundle adjustment from a cold start, against a float64 solve from the truth."""

import numpy as np
import pytest

from ros2_gbp_slam import Camera, InputError, adjust_bundle, solve_bundle
from ros2_gbp_slam.adjust import SOLVERS
from ros2_gbp_slam.simulation.scene import WEBCAM, simulate_bundle

TELEPHOTO = Camera(3000, 3000, 960, 540)
each_solver = pytest.mark.parametrize("solver", SOLVERS)


@each_solver
@pytest.mark.parametrize(("scale", "camera"), [(0.1, WEBCAM), (1, TELEPHOTO), (100, WEBCAM)])
def test_it_converges_at_any_scale_and_focal_length(scale, camera, solver):
    start, truth = simulate_bundle(keyframes=15, landmarks=500, scale=scale, camera=camera)
    result = adjust_bundle(start, solver=solver)
    assert result.converged
    assert result.bundle.huber_cost() < 1.01 * solve_bundle(truth, precision="float64").cost
    assert result.cost == pytest.approx(result.bundle.huber_cost(), rel=1e-3)
    np.testing.assert_allclose(result.bundle.poses[0], start.poses[0], atol=1e-12)
    assert not result.outliers.any()


@each_solver
def test_it_stops_at_the_error_that_was_asked_for(solver):
    start, _ = simulate_bundle(keyframes=15, landmarks=500)
    result = adjust_bundle(start, stop_error=1.5, solver=solver)
    assert result.bundle.reprojection_errors().mean() < 1.5 < start.reprojection_errors().mean()
    assert result.iterations < adjust_bundle(start, solver=solver).iterations


@each_solver
def test_robust_finds_wrong_associations(solver):
    start, truth = simulate_bundle(keyframes=15, landmarks=500, wrong_share=0.1)
    result = adjust_bundle(start, robust=True, solver=solver)
    wrong = truth.reprojection_errors() > 20
    assert result.bundle.reprojection_errors()[~result.outliers].mean() < 1.5
    assert result.outliers[wrong].mean() > 0.95
    assert result.outliers[~wrong].mean() < 0.05


@each_solver
def test_it_keeps_to_its_iterations_and_reports_them(solver):
    start, _ = simulate_bundle(keyframes=15, landmarks=500)
    told = []
    result = adjust_bundle(start, 1e-3, False, lambda *news: told.append(news), solver, 3)
    assert (result.iterations, result.converged) == (3, False)
    assert told[-1] == (3, result.mean_error)


@pytest.mark.parametrize("option", [{"solver": "ceres"}, {"max_iterations": 0}])
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        adjust_bundle(simulate_bundle(keyframes=3, landmarks=30)[0], **option)
