import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.simulation.accuracy import measure_accuracy

MS = 10**6


def trajectory(positions, stamps=None):
    stamps = 100 * MS * np.arange(len(positions)) if stamps is None else np.array(stamps)
    return Trajectory(stamps, np.hstack([positions, np.tile([0, 0, 0, 1.0], (len(stamps), 1))]))


@pytest.mark.parametrize("distortion", [(1, 1, 1), (1, 1, -1), (2, 2, 2)])
def test_ate_equals_scipys_rigid_fit_which_neither_mirrors_nor_scales(distortion):
    random = np.random.default_rng(0)
    truth = random.normal(size=(50, 3))
    estimate = Rotation.from_rotvec([1, 2, 0]).apply(random.normal(truth * distortion, 0.1)) + 1e6
    _, root_sum = Rotation.align_vectors(truth - truth.mean(0), estimate - estimate.mean(0))
    ate = measure_accuracy(trajectory(estimate), trajectory(truth)).ate
    assert ate == pytest.approx(root_sum / np.sqrt(50))


@pytest.mark.parametrize("count", [1, 2, 10])
def test_straight_and_short_paths(count):
    line = np.arange(count)[:, None]
    assert measure_accuracy(trajectory(line * [1, 0, 0]), trajectory(line * [0, 0, 1])).ate < 1e-12


def test_poses_pair_with_the_nearest_in_time_and_not_across_gaps():
    truth = trajectory(np.diag([1, 2, 3]), [0, 10 * MS, 500 * MS])
    estimate = trajectory(np.zeros((4, 3)), [4 * MS, 6 * MS, 250 * MS, 519 * MS])
    assert measure_accuracy(estimate, truth, align=False).errors.tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="no pose is within 20 ms"):
        measure_accuracy(trajectory(np.zeros((1, 3)), [521 * MS]), truth)
