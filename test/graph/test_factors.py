from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.graph.losses import NO_GATE, noise_inflation, robust_cost

CALIBRATION = np.array(factors.calibration(reference.CAMERA, reference.DEPTH_GAIN))


def check_jacobians(factor, *variables):
    """`factor` takes poses and points, and gives an error and then a Jacobian for each."""
    error, *jacobians = factor(*variables)
    assert np.linalg.norm(error) > 0.1
    for i, (variable, jacobian) in enumerate(zip(variables, jacobians, strict=True)):
        move = reference.moved if len(variable) == 7 else np.add

        def changed(change, i=i, move=move):
            return factor(*variables[:i], move(variables[i], change), *variables[i + 1 :])[0]

        expected = reference.central_differences(changed, jacobian.shape[1])
        assert_allclose(jacobian, expected, atol=1e-8 * np.abs(expected).max())


@pytest.mark.parametrize("sensor", Sensor)
def test_an_observations_error_and_jacobians(sensor):
    start = reference.problem(sensor, noise=5)[0]
    errors = reference.predictions(start) - start.measurements
    for i in range(0, len(errors), 20):

        def factor(pose, point, i=i):
            error, _, *jacobians = factors.observation(
                CALIBRATION, sensor, pose, point, start.measurements[i]
            )
            return error, *jacobians

        variables = start.poses[start.keyframes[i]], start.points[start.landmarks[i]]
        assert_allclose(factor(*variables)[0], errors[i], atol=1e-10)
        check_jacobians(factor, *variables)


@pytest.mark.parametrize("seed", range(8))
def test_the_jacobians_of_relative_poses_and_priors(seed):
    a, b, measured = reference.random_poses(np.random.default_rng(seed), 3)
    check_jacobians(lambda a, b: factors.relative_pose(a, b, measured), a, b)
    check_jacobians(lambda b: factors.relative_pose(reference.IDENTITY, b, measured)[::2], b)


def test_the_sign_of_a_quaternion_does_not_matter():
    a, b, measured = reference.random_poses(np.random.default_rng(0), 3)
    flipped = factors.relative_pose(a, b, measured * [1, 1, 1, -1, -1, -1, -1])
    for ours, expected in zip(flipped, factors.relative_pose(a, b, measured), strict=True):
        assert_allclose(ours, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("point", [(0, 0, 0), (1, 2, 0), (1, 2, 1e-200), (0, 0, -3)])
def test_a_landmark_out_of_view_pulls_nothing(point):
    view = CALIBRATION, Sensor.STEREO, reference.IDENTITY
    error, length, *jacobians = factors.observation(*view, np.array(point, float), np.ones(3))
    assert length == factors.UNSEEN_ERROR
    assert not any(part.any() for part in (error, *jacobians))


@pytest.mark.parametrize(("huber", "gate"), [(3, NO_GATE), (3, 10), (1000, 10)])
def test_least_squares_with_inflated_noise_follows_the_loss(huber, gate):
    lengths = np.geomspace(0.01, 200, 50)
    slopes = reference.central_differences(lambda d: robust_cost(lengths + d, huber, gate), 1, 1e-4)
    assert_allclose(lengths / noise_inflation(lengths, huber, gate), slopes[:, 0], 1e-4)
    assert robust_cost(0.0, huber, gate) == 0


def test_the_cost_without_a_gate_is_hubers():
    start = reference.problem(list(Sensor))[0]
    assert start.huber_cost() == pytest.approx(reference.cost(start))
    truth = replace(start, measurements=reference.predictions(start))
    assert truth.huber_cost() < 1e-18
