import numpy as np
import pytest

from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.simulation.scene import simulate_bundle


@pytest.mark.parametrize("scale", [0.1, 100])
@pytest.mark.parametrize("camera", [Camera(3000, 3000, 640, 360), Camera(150, 170, 320, 240)])
def test_any_camera_and_scale_give_a_well_posed_problem(scale, camera):
    start, truth = simulate_bundle(3, 20, 800, scale, camera, pixel_noise=0.5)
    assert (len(truth.poses), len(truth.points)) == (20, 800)
    assert np.bincount(truth.landmarks, minlength=800).min() >= 2
    assert np.bincount(truth.keyframes, minlength=20).min() >= 50
    assert np.median(truth.points_in_cameras()[:, 2]) == pytest.approx(scale, rel=0.3)
    assert truth.reprojection_errors().mean() == pytest.approx(0.5 * np.sqrt(np.pi / 2), rel=0.05)
    assert start.reprojection_errors().mean() > 10
    assert np.std(start.poses[1:, :3] - truth.poses[1:, :3]) == pytest.approx(0.02 * scale, rel=0.3)


def test_wrong_associations():
    _, truth = simulate_bundle(wrong_share=0.1)
    assert (truth.reprojection_errors() > 6).mean() == pytest.approx(0.1, rel=0.03)
