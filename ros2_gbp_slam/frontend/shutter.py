"""A rolling shutter exposes each row at its own time. Poses are those of the middle row's."""

from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.frontend.frames import LONGEST_READOUT
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera, bearing, pixel
from ros2_gbp_slam.geometry.matrices import Floats, Ints, cross, vector
from ros2_gbp_slam.graph.factors import reprojection, reprojection_jacobians
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Memory, traced
from ros2_gbp_slam.simd.value import Number

PRIOR_SIGMA = 0.02  # seconds
SETTLED_SIGMA = 0.001
INDEPENDENT_POINTS = 10  # a pair of views is worth this many: errors of velocity hit all alike
LEAST_POINTS = 30


class Sighting(NamedTuple):
    """Landmarks as one frame saw them, uncorrected."""

    ids: Ints
    measurements: Floats
    pose: Floats
    velocity: Floats


@traced
def _move(intrinsics: Memory, sweep: Memory, middle: Number, i: Any, measurements: Memory) -> None:
    u, v, inverse_depth = measurements.read(3, i)
    ray, twist = vector(*bearing(intrinsics.read(4), u, v), 1), sweep.read(6) * (v - middle)
    x, y, z = ray + twist[:3] * inverse_depth + vector(*cross(twist[3:], ray))
    measurements.write(vector(*pixel(intrinsics.read(4), x / z, y / z), inverse_depth / z), i)


@kernel
def _shift(measurements: Floats, intrinsics: Floats, sweep: Floats, middle: float) -> Floats:
    """As seen from the middle row's pose, if the camera moves by `sweep` with each row."""
    shifted = measurements.copy()
    for i in range(len(shifted)):
        if shifted[i, 2] >= 0:
            _move(intrinsics, sweep, middle, i, shifted)
    return shifted


class Shutter:
    """With no readout time given, it estimates one from pairs of views, without the map."""

    def __init__(self, camera: Camera, height: int, readout: float | None) -> None:
        self._camera, self._intrinsics, self._height = camera, np.array(camera.intrinsics), height
        self.readout, self.is_given = readout or 0.0, readout is not None
        self._information, self._evidence = PRIOR_SIGMA**-2, 0.0

    @property
    def is_settled(self) -> bool:
        return self.is_given or self._information > SETTLED_SIGMA**-2

    def undo(self, measurements: Floats, velocity: Floats, readout: float | None = None) -> Floats:
        """What a global shutter would have measured."""
        sweep = velocity * ((self.readout if readout is None else readout) / self._height)
        return _shift(measurements, self._intrinsics, sweep, (self._height - 1) / 2)

    def apply(self, measurements: Floats, velocity: Floats) -> Floats:
        """The inverse of `undo`, to first order."""
        return self.undo(measurements, -velocity)

    def learn(self, first: Sighting, second: Sighting) -> None:
        """Fit the readout time and the views' relative pose to the landmarks that both saw."""
        _, a, b = np.intersect1d(first.ids, second.ids, assume_unique=True, return_indices=True)
        measured = first.measurements[a, 2] > 0
        a, b, nudge = a[measured], b[measured], 1e-3
        if self.is_given or len(a) < LEAST_POINTS:
            return
        readouts = self.readout, self.readout + nudge
        before = np.array([self.undo(first.measurements[a], first.velocity, t) for t in readouts])
        after = np.array([self.undo(second.measurements[b], second.velocity, t) for t in readouts])
        points = self._camera.unproject(before[..., :2], 1 / before[..., 2])
        points = se3.transform_points(se3.between(second.pose, first.pose), points)
        errors, projections = reprojection(self._intrinsics, None, points, after)
        for_pose = reprojection_jacobians(projections[0], points[0], np.eye(3))[0]
        system = np.dstack([for_pose, (errors[1] - errors[0]) / nudge, errors[0]])
        system /= np.sqrt(1 + (errors[0] ** 2).sum(axis=1) / 4)[:, None, None]
        # What the pose cannot explain, of the readout time's effect and of the errors.
        (effect, shared), (_, left) = np.asarray(np.linalg.qr(system.reshape(-1, 8), "r"))[6:, 6:]
        weight = INDEPENDENT_POINTS / max(left**2, 0.1 * len(a))
        self._information += weight * effect**2
        self._evidence += weight * effect * (effect * self.readout - shared)
        self.readout = float(np.clip(self._evidence / self._information, 0, LONGEST_READOUT))
