import numpy as np
import pytest
from numpy.testing import assert_allclose

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.camera import Camera


def test_projection_and_its_inverse():
    camera, points = Camera(500, np.float32(400), 320, 240), np.array([[1.0, -1, 2], [0, 0, 5]])
    assert_allclose(camera.project(points), [[570, 40], [320, 240]])
    assert_allclose(camera.unproject(camera.project(points), points[:, 2]), points)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"fx": 0}, "must be positive"),
        ({"cy": np.nan}, "cy is nan"),
        ({"fy": 1e30}, "fy is 1e.30"),
        ({"cx": None}, "cx is None"),
        ({"baseline": -0.1}, "swapped"),
    ],
)
def test_a_bad_camera_is_refused_with_its_cause(fault, cause):
    with pytest.raises(InputError, match=cause):
        Camera(**{"fx": 500, "fy": 500, "cx": 320, "cy": 240} | fault)
