"""The absolute trajectory error (ATE) of an estimate, as the TUM RGB-D benchmark defines it."""

from dataclasses import dataclass

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import Trajectory, nearest_stamps
from ros2_gbp_slam.geometry.matrices import Floats, Ints

MAX_GAP_NS = 20_000_000


@dataclass(frozen=True)
class Accuracy:
    """An estimate beside its ground truth, at the stamps that they share."""

    stamps: Ints
    positions: Floats
    true_positions: Floats  # In the estimate's frame.

    @property
    def errors(self) -> Floats:
        """The distance from the truth at each stamp, in metres."""
        return np.asarray(np.linalg.norm(self.positions - self.true_positions, axis=1))

    @property
    def ate(self) -> float:
        """The root mean square of the errors."""
        return float(np.sqrt(np.mean(self.errors**2)))


def measure_accuracy(estimate: Trajectory, truth: Trajectory, align: bool = True) -> Accuracy:
    """Pair each pose with the true one nearest in time, then fit a rigid motion if `align`."""
    nearest = nearest_stamps(estimate.stamps, truth.stamps)
    paired = abs(truth.stamps[nearest] - estimate.stamps) <= MAX_GAP_NS
    if not paired.any():
        raise InputError(
            f"no pose is within {MAX_GAP_NS / 1e6:g} ms of a ground-truth pose, "
            f"which span {truth.stamps[0] / 1e9:.3f} s to {truth.stamps[-1] / 1e9:.3f} s"
        )
    positions, true_positions = estimate.poses[paired, :3], truth.poses[nearest[paired], :3]
    if align:
        true_positions = _moved_onto(true_positions, positions)
    return Accuracy(estimate.stamps[paired], positions, true_positions)


def _moved_onto(points: Floats, target: Floats) -> Floats:
    """Kabsch's least-squares fit. Unlike SciPy's, it takes straight paths without a warning."""
    centred, centre = points - points.mean(axis=0), target.mean(axis=0)
    left, _, right = np.linalg.svd(centred.T @ (target - centre))
    left[:, 2] *= np.sign(np.linalg.det(left @ right))
    return np.asarray(centred @ left @ right + centre)
