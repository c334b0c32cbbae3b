from dataclasses import replace

import numpy as np
import pytest
from reference import dense_solve, noisy_edges, problem, relative

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.graph.bundle import Edges
from ros2_gbp_slam.graph.factors import WORLD, Sensor
from ros2_gbp_slam.solvers.bundle.batch import solve_bundle
from ros2_gbp_slam.solvers.bundle.marginals import bundle_marginals, joint_covariance


def assert_alike(actual, expected, share=2e-3):
    sigmas = np.sqrt(np.einsum("...ii->...i", expected))
    assert (
        abs(actual - expected) <= share * sigmas[..., None] * sigmas[..., None, :] + 1e-15
    ).all()


@pytest.mark.parametrize("pairs", [[], [[1, 3]], [[WORLD, 2]]])
def test_they_match_a_dense_inverse(pairs):
    start, truth = problem(list(Sensor))
    start = replace(start, edges=noisy_edges(truth.poses, pairs) if pairs else Edges())
    optimum, covariances = dense_solve(start)
    assert_alike(bundle_marginals(optimum), covariances)
    assert_alike(bundle_marginals(optimum, keyframes=[4, 1]), covariances[[4, 1]])
    joint = joint_covariance(optimum, (3.0, 1e12), np.array([4, 1]), "mixed", Edges())
    assert_alike(np.array([joint[:6, :6], joint[6:, 6:]]), covariances[[4, 1]])


def test_landmarks_with_very_many_observers_stay_uncertain():
    optimum, covariances = dense_solve(problem(Sensor.STEREO, landmarks=20)[0])
    names = "keyframes", "landmarks", "measurements", "sensors", "weights"
    repeated = replace(optimum, **{name: getattr(optimum, name).repeat(40, 0) for name in names})
    assert_alike(40 * bundle_marginals(repeated), covariances)


@pytest.mark.parametrize("sensor", [Sensor.MONOCULAR, Sensor.RGBD])
def test_they_describe_the_errors_of_many_runs(sensor):
    scores = []
    for seed in range(60):
        truth = problem(sensor, seed, landmarks=100, noise=0)[1]
        noise = np.random.default_rng(seed).normal(size=truth.measurements.shape)
        noise *= [1, 1, sensor != Sensor.MONOCULAR] / truth.weights[:, None]
        solved = solve_bundle(replace(truth, measurements=truth.measurements + noise)).bundle
        error = relative(truth.poses[2:3], solved.poses[2:3])[0, :6] * [1, 1, 1, 2, 2, 2]
        scores.append(error @ np.linalg.solve(bundle_marginals(solved, keyframes=2)[0], error))
    assert 4.5 < np.mean(scores) < 7.5


def test_an_unknown_keyframe_is_named():
    with pytest.raises(InputError, match="keyframes holds 5"):
        bundle_marginals(problem(Sensor.STEREO)[0], keyframes=[5])
