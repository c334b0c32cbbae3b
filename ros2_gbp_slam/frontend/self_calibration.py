"""Two things that calibration files leave out, learnt from pairs of keyframes without the map.

A rolling shutter exposes each row at its own time; poses are those of the middle row's. And a
stereo pair's cameras turn a little with heat and knocks, which adds a bias to every disparity. A
sixth of a pixel makes a street 1 % too long.
"""

from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.frontend.frames import LONGEST_READOUT
from ros2_gbp_slam.frontend.sensor import Sensor
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import bearing, pixel
from ros2_gbp_slam.geometry.matrices import Floats, Ints, cross, vector
from ros2_gbp_slam.graph.factors import reprojection, reprojection_jacobians
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Memory, traced
from ros2_gbp_slam.simd.value import Number

USUAL_READOUT = 0.025  # seconds, of an RGB-D camera: nearly all have a rolling shutter
READOUT_SIGMA, BIAS_SIGMA = 0.02, 0.5  # before any evidence: seconds, and pixels of disparity
SIGNIFICANT = 2.0  # sigmas: a stereo camera must prove that it has a rolling shutter, for few do
INDEPENDENT_POINTS = 20  # a pair of views is worth this many: errors of velocity hit all alike
LEAST_POINTS = 30
LEAST_ERROR = 0.2  # pixels
NUDGE = 1e-3  # sigmas, for derivatives


class Sighting(NamedTuple):
    """Landmarks as one frame saw them, uncorrected."""

    ids: Ints
    measurements: Floats


@traced
def _move(intrinsics: Memory, sweep: Memory, middle: Number, i: Any, measurements: Memory) -> None:
    u, v, inverse_depth = measurements.read(3, i)
    ray, twist = vector(*bearing(intrinsics.read(4), u, v), 1), sweep.read(6) * (v - middle)
    x, y, z = ray + twist[:3] * inverse_depth + vector(*cross(twist[3:], ray))
    measurements.write(vector(*pixel(intrinsics.read(4), x / z, y / z), inverse_depth / z), i)


@kernel
def _shift(
    measurements: Floats, intrinsics: Floats, sweep: Floats, middle: float, bias: float
) -> Floats:
    """As seen from the middle row's pose, if the camera moves by `sweep` with each row."""
    shifted = measurements.copy()
    for i in range(len(shifted)):
        if shifted[i, 2] > 0:
            shifted[i, 2] = max(shifted[i, 2] + bias, shifted[i, 2] / 10)
        if shifted[i, 2] >= 0:
            _move(intrinsics, sweep, middle, i, shifted)
    return shifted


class SelfCalibration:
    """Measurements are (n, 3): u, v, and the inverse depth or 0."""

    def __init__(self, sensor: Sensor, readout: float | None) -> None:
        """A `readout` time that is given stays."""
        self._camera, self._height, self._gain = sensor.camera, sensor.size[1], sensor.depth_gain
        self._intrinsics = np.array(sensor.camera.intrinsics, np.float64)
        self._given, at_1m = readout or 0.0, sensor.camera.fx * sensor.camera.baseline
        self._sigmas = np.array([READOUT_SIGMA * (readout is None), at_1m and BIAS_SIGMA / at_1m])
        self._information, self._evidence = np.eye(2), np.zeros(2)  # in those sigmas
        if readout is None and not at_1m:
            readout, self._evidence[0] = USUAL_READOUT, USUAL_READOUT / READOUT_SIGMA
        self.readout, self.bias = readout or 0.0, 0.0  # seconds; what every inverse depth lacks

    def correct(self, measurements: Floats, velocity: Floats) -> Floats:
        """What an ideal camera would have measured."""
        return self.shift(measurements, velocity * self.readout, self.bias)

    def unroll(self, measurements: Floats, velocity: Floats) -> Floats:
        """The shutter's part of `correct`. The opposite velocity undoes it, to first order."""
        return self.shift(measurements, velocity * self.readout) if self.readout else measurements

    def shift(self, measurements: Floats, sweep: Floats, bias: float = 0.0) -> Floats:
        """Correct for a camera that moves by `sweep` from the first row to the last."""
        middle = (self._height - 1) / 2
        return _shift(measurements, self._intrinsics, sweep / self._height, middle, bias)

    def shifts(self, sweeps: Floats, biases: Floats, depths: Floats) -> Floats:
        """About how many pixels `shift` moves the measurements of scenes at these depths."""
        moves, turns = np.linalg.norm(sweeps.reshape(-1, 2, 3), axis=2).T
        return np.asarray((moves / depths + turns) * self._camera.fx / 2 + abs(biases) * self._gain)

    def learn(self, views: list[Sighting], velocities: Floats, second_T_first: Floats) -> None:
        """Fit both unknowns, and two views' relative pose, to the landmarks that both saw."""
        first, second = views
        _, a, b = np.intersect1d(first.ids, second.ids, assume_unique=True, return_indices=True)
        measured = first.measurements[a, 2] > 0
        if not self._sigmas.any() or measured.sum() < LEAST_POINTS:
            return
        now = np.array([self.readout - self._given, self.bias]) / (self._sigmas + 1e-300)
        shared = first.measurements[a[measured]], second.measurements[b[measured]]
        system = _reweighted(self._linearise(shared, velocities, second_T_first))
        # What the pose cannot explain, of the unknowns' effects and of the errors.
        rest = np.asarray(np.linalg.qr(system.reshape(-1, 9), "r"))[6:, 6:]
        effects, errors = rest[:, :2], rest[:, 2]
        weight = INDEPENDENT_POINTS / max(errors[2] ** 2, len(system) * LEAST_ERROR**2)
        self._information += weight * effects.T @ effects
        self._evidence += weight * effects.T @ (effects @ now - errors)
        covariance = np.linalg.inv(self._information)
        estimate = covariance @ self._evidence
        if estimate[0] < (SIGNIFICANT * np.sqrt(covariance[0, 0]) if self._sigmas[1] else 0):
            estimate = np.array([0, self._evidence[1] / self._information[1, 1]])
        readout, self.bias = (estimate * self._sigmas).tolist()
        self.readout = min(self._given + readout, LONGEST_READOUT)

    def _linearise(
        self, views: tuple[Floats, Floats], velocities: Floats, second_T_first: Floats
    ) -> Floats:
        """(n, 3, 9): the errors' derivatives for the pose and the unknowns, then the errors."""
        trials = np.eye(3, 2, -1) * NUDGE * self._sigmas + np.array([self.readout, self.bias])
        before, after = (
            np.array([self.shift(view, velocity * readout, bias) for readout, bias in trials])
            for view, velocity in zip(views, velocities, strict=True)
        )
        before = np.concatenate([before, before[:1] + np.array([0, 0, NUDGE / self._gain])])
        after = np.concatenate([after, after[:1]]) * [1, 1, self._gain]
        points = self._camera.unproject(before[..., :2], 1 / before[..., 2])
        points = se3.transform_points(second_T_first, points)
        third = 0, self._gain * (after[0, :, 2] > 0)
        errors, projections = reprojection(self._intrinsics, third, points, after)
        *effects, deeper = (errors[1:] - errors[0]) / NUDGE
        for_pose = reprojection_jacobians(projections[0], points[0], np.eye(3))[0]
        system = np.dstack([for_pose, *effects, errors[0]])
        # The first view's depth is noisy too, so errors count less along its effect.
        spread = np.sqrt(1 + (deeper**2).sum(axis=1))[:, None, None]
        along = deeper[:, :, None] * (deeper[:, None] @ system)
        return np.asarray(system - along / (spread * (spread + 1)))


def _reweighted(system: Floats) -> Floats:
    """For Cauchy's loss, at its optimum. Its scale follows the errors, since they start large."""
    weighted = system
    for _ in range(4):
        rows = weighted.reshape(-1, 9)
        normal = rows.T @ rows
        step = np.linalg.solve(normal[:8, :8] + 1e-2 * np.eye(8), -normal[:8, 8])
        squared = ((system @ np.append(step, 1)) ** 2).sum(axis=1)
        scale = 2 * np.partition(squared, len(squared) // 2)[len(squared) // 2] + LEAST_ERROR**2
        weighted = system / np.sqrt(1 + squared / scale)[:, None, None]
    return weighted
