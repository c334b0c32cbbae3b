"""Bundle adjustment by GBP from a cold start, against CGNR in float64."""

import numpy as np
import pytest

from ros2_gbp_slam import Camera, adjust_bundle, solve_bundle
from ros2_gbp_slam.simulation.scene import WEBCAM, simulate_bundle

TELEPHOTO = Camera(3000, 3000, 960, 540)


@pytest.mark.parametrize(("scale", "camera"), [(0.1, WEBCAM), (1, TELEPHOTO), (100, WEBCAM)])
def test_it_converges_at_any_scale_and_focal_length(scale, camera):
    start, truth = simulate_bundle(keyframes=15, landmarks=500, scale=scale, camera=camera)
    result = adjust_bundle(start)
    assert result.converged
    assert result.bundle.huber_cost() < 1.01 * solve_bundle(truth, precision="float64").cost
    assert result.cost == pytest.approx(result.bundle.huber_cost(), rel=1e-3)
    np.testing.assert_allclose(result.bundle.poses[0], start.poses[0], atol=1e-12)
    assert not result.outliers.any()


def test_it_stops_at_the_error_that_was_asked_for():
    start, _ = simulate_bundle(keyframes=15, landmarks=500)
    result = adjust_bundle(start, stop_error=1.5)
    assert result.bundle.reprojection_errors().mean() < 1.5 < start.reprojection_errors().mean()
    assert result.iterations < adjust_bundle(start).iterations / 2


def test_robust_finds_wrong_associations():
    start, truth = simulate_bundle(keyframes=15, landmarks=500, wrong_share=0.1)
    result, wrong = adjust_bundle(start, robust=True), truth.reprojection_errors() > 20
    assert result.bundle.reprojection_errors()[~result.outliers].mean() < 1.5
    assert result.outliers[wrong].mean() > 0.95
    assert result.outliers[~wrong].mean() < 0.05
