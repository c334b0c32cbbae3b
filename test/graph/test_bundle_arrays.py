from dataclasses import replace

import numpy as np
import pytest
import reference

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.factors import UNSEEN_ERROR, WORLD, Sensor

GOOD = {
    "camera": reference.CAMERA,
    "poses": [reference.IDENTITY],
    "points": [[0, 0, 2], [1, 1, 0], [0, 0, 0]],
    "keyframes": [0, 0, 0],
    "landmarks": [0, 1, 2],
    "pixels": [[323, 244]] * 3,
}


@pytest.mark.filterwarnings("error")
def test_a_landmark_level_with_its_camera_counts_as_unseen():
    bundle = Bundle.monocular(**GOOD)
    assert list(bundle.reprojection_errors()) == [5, UNSEEN_ERROR, UNSEEN_ERROR]
    assert list(bundle.linearise()[1].any(axis=(1, 2))) == [True, False, False]


def test_edge_chi2_matches_the_reference():
    start, truth = reference.problem(Sensor.STEREO)
    edges = reference.noisy_edges(truth.poses, [(0, 1), (3, 1), (WORLD, 2)])
    joined = replace(start, edges=edges)
    assert joined.edge_chi2() == pytest.approx(2 * (reference.cost(joined) - reference.cost(start)))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"poses": np.zeros((1, 7))}, "poses has a zero quaternion"),
        ({"points": [[0, 0]]}, r"points has shape \(1, 2\), not \(n, 3\)"),
        ({"pixels": [[np.inf, 0]] * 3}, "pixels holds infinity"),
        ({"keyframes": [0, 0]}, "keyframes has shape"),
        ({"keyframes": [0, -1, 0]}, "keyframes holds -1"),
        ({"landmarks": [0, 1, 3]}, "landmarks holds 3, but there are 3"),
        ({"landmarks": [0, 1, 0.5]}, "landmarks holds 0.5"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(fault, cause):
    with pytest.raises(InputError, match=cause):
        Bundle.monocular(**GOOD | fault)
