"""Checks on numbers from outside. Each returns a private copy, or names the fault."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.matrices import Floats

LARGEST = 1e12  # far above any coordinate, far below overflow
Shape = tuple[int | None, ...]  # None admits any length


def checked_numbers(name: str, values: ArrayLike, shape: Shape, limit: float = LARGEST) -> Floats:
    try:
        array = np.array(values, np.float64, order="C")
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    if array.size == 0 and shape[:1] in ((None,), (0,)):
        array = array.reshape(0, *(size or 0 for size in shape[1:]))
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        wanted = str(shape).replace("None", "n")
        raise InputError(f"{name} has shape {array.shape}, not {wanted}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds {'NaN' if np.isnan(array).any() else 'infinity'}")
    if (largest := np.abs(array).max(initial=0)) > limit:
        raise InputError(f"{name} holds a number of size {largest:g}; the limit is {limit:g}")
    return array


def checked_stamp(stamp: object) -> int:
    if not isinstance(stamp, Integral) or not 0 <= int(stamp) < 2**63:
        raise InputError(f"a stamp is a whole, non-negative number of nanoseconds, not {stamp!r}")
    return int(stamp)


def checked_poses(name: str, values: ArrayLike, shape: Shape = (7,)) -> Floats:
    """Quaternions are normalised."""
    poses = checked_numbers(name, values, shape)
    lengths = np.linalg.norm(poses[..., 3:], axis=-1, keepdims=True)
    if (lengths < 1e-6).any():
        raise InputError(f"{name} has a zero quaternion")
    poses[..., 3:] /= lengths
    return poses


def checked_covariance(name: str, values: ArrayLike) -> Floats:
    covariance = checked_numbers(name, values, (6, 6))
    if (covariance.diagonal() < 1e-24).any():
        raise InputError(f"{name} is not positive definite: it has a variance of zero or less")
    sigmas = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(sigmas, sigmas)
    if np.abs(correlation - correlation.T).max() > 1e-3:
        raise InputError(f"{name} is not symmetric")
    if np.linalg.eigvalsh(correlation + correlation.T)[0] < 1e-12:
        raise InputError(f"{name} is not positive definite")
    return (covariance + covariance.T) / 2
