"""The factors' errors and Jacobians, for float64 arrays and traced values alike.

An error is the prediction minus the measurement. Jacobians are with respect to a pose's tangent
(see `geometry.se3`) and to a landmark's position in the world.
"""

from enum import IntEnum

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera, pixel
from ros2_gbp_slam.geometry.matrices import components, matrix, skew, vector
from ros2_gbp_slam.simd.value import Number, maximum, select

WORLD = -1  # stands for a keyframe fixed at the identity: an edge from it is a prior
UNSEEN_ERROR = 1000.0  # in sigmas: what a landmark behind its camera counts as


class Sensor(IntEnum):
    """What the third number of an observation, after the pixel's u and v, measures."""

    MONOCULAR = 0  # nothing
    STEREO = 1  # the column in the right image
    RGBD = 2  # `depth_gain` over the depth, since depth noise grows with its square


def calibration(camera: Camera, depth_gain: float = 0.0) -> tuple[float, ...]:
    """What a keyframe keeps of its camera: fx, fy, cx, cy, fx times the baseline, depth gain."""
    return (*camera.intrinsics, camera.fx * camera.baseline, depth_gain)


def third_row(calibration: Number, sensor: Number) -> tuple[Number, Number]:
    """(a, b) such that the third number of an observation is a * u + b / depth."""
    stereo = select(sensor < 1.5, select(sensor > 0.5, 1.0, 0.0), 0.0)
    depth_gain = select(sensor > 1.5, calibration[5], 0.0)
    return stereo, depth_gain - stereo * calibration[4]


def in_view(x: Number, y: Number, z: Number) -> Number:
    """Whether a point in the camera's frame is far enough in front to be projected."""
    return z * maximum(z, 0.0) > 1e-4 * (x * x + y * y) + 1e-12


def reprojection(
    intrinsics: Number, third: Number, point: Number, measurement: Number, weight: Number = 1
) -> tuple[Number, Number]:
    """The error of an observation, and its Jacobian for `point`, which is in the camera's frame.

    Both are multiplied by `weight`. They have two rows if `third` is None, otherwise three.
    """
    x, y, z = components(point)
    inverse_depth = 1 / z
    x, y = x * inverse_depth, y * inverse_depth
    prediction = list(pixel(intrinsics, x, y))
    gain = weight * inverse_depth
    across, down = intrinsics[0] * gain, intrinsics[1] * gain
    rows = [(across, 0, -across * x), (0, down, -down * y)]
    if third is not None:
        a, b = third
        prediction.append(a * prediction[0] + b * inverse_depth)
        rows.append((a * across, 0, a * rows[0][2] - b * gain * inverse_depth))
    measured = components(measurement)
    error = vector(*((value - measured[i]) * weight for i, value in enumerate(prediction)))
    return error, matrix(*rows)


def reprojection_jacobians(
    projection: Number, point: Number, world_R_camera: Number
) -> tuple[Number, Number]:
    """From `reprojection`'s Jacobian, those for the keyframe and for the landmark."""
    for_keyframe = np.concatenate([-projection, projection @ skew(point)], axis=-1)
    return for_keyframe, projection @ np.swapaxes(world_R_camera, -1, -2)


def observation(
    calibration: Number, sensor: Number, pose: Number, position: Number, measurement: Number
) -> tuple[Number, ...]:
    """One observation in three rows, in pixels: its error, length, and both Jacobians."""
    rotation = se3.rotation_matrix(pose)
    x, y, z = rotation.T @ (position - pose[:3])
    visible = in_view(x, y, z)
    point = vector(x, y, select(visible, z, 1.0))
    third, weight = third_row(calibration, sensor), select(visible, 1.0, 0.0)
    error, projection = reprojection(calibration[:4], third, point, measurement, weight)
    length = select(visible, np.sqrt(error @ error), UNSEEN_ERROR)
    return error, length, *reprojection_jacobians(projection, point, rotation)


def relative_pose(world_T_a: Number, world_T_b: Number, a_T_b: Number) -> tuple[Number, ...]:
    """The error of a measured `a_T_b`, and its Jacobians for a and for b.

    The error is g2o's, but with the quaternion's vector part doubled, so that it is in radians.
    """
    estimate = se3.between(world_T_a, world_T_b)
    mismatch = se3.between(a_T_b, estimate)
    *position, qx, qy, qz, qw = components(mismatch)
    sign = select(qw < 0, -1.0, 1.0)
    x, y, z, w = sign * qx, sign * qy, sign * qz, sign * qw
    turn, rotation = matrix((w, -z, y), (z, w, -x), (-y, x, w)), se3.rotation_matrix(mismatch)
    zero = np.zeros_like(rotation)
    for_b = np.block([[rotation, zero], [zero, turn]])
    for_a = -for_b @ se3.adjoint(se3.inverse(estimate))
    return vector(*position, 2 * x, 2 * y, 2 * z), for_a, for_b
