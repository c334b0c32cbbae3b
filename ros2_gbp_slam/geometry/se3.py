"""Rigid motions in space.

Conventions, for the whole package:

- A pose is an array `(..., 7)`: x y z qx qy qz qw. `a_T_b` takes points from frame b to frame a.
- A tangent `(..., 6)` is a translation, then a rotation vector. It acts on the right, in the
  body's own frame: `pose * exp(tangent)`. Covariances of poses are covariances of that tangent.

Leading axes broadcast. All but `from_matrix` and `to_matrix` can also be traced.
"""

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, components, cross, matrix, skew, vector
from ros2_gbp_slam.simd.value import Number

IDENTITY = np.array([0.0, 0, 0, 0, 0, 0, 1])
IDENTITY.flags.writeable = False


def compose(a_T_b: Number, b_T_c: Number) -> Number:
    a, b = components(a_T_b), components(b_T_c)
    return vector(*_transform(a, b[:3]), *_multiply(a[3:], b[3:]))


def inverse(a_T_b: Number) -> Number:
    x, y, z, qx, qy, qz, qw = components(a_T_b)
    back = (-qx, -qy, -qz, qw)
    return vector(*_rotate(back, (-x, -y, -z)), *back)


def between(world_T_a: Number, world_T_b: Number) -> Number:
    """`a_T_b`. Positions are subtracted first, so a distant origin costs no precision."""
    a, b = components(world_T_a), components(world_T_b)
    back = (-a[3], -a[4], -a[5], a[6])
    offset = (b[0] - a[0], b[1] - a[1], b[2] - a[2])
    return vector(*_rotate(back, offset), *_multiply(back, b[3:]))


def transform_points(a_T_b: Number, points_in_b: Number) -> Number:
    return vector(*_transform(components(a_T_b), components(points_in_b)))


def exp(tangent: Number) -> Number:
    u, v, w, *turn = components(tangent)
    a, b, c = (0.5 * part for part in turn)
    squared = a * a + b * b + c * c + 1e-30  # keeps zero rotation finite, without a branch
    half_angle = np.sqrt(squared)
    cos, sinc = np.cos(half_angle), np.sin(half_angle) / half_angle
    along = (a * u + b * v + c * w) * (1 - sinc * cos) / squared
    parts = zip((u, v, w), cross((a, b, c), (u, v, w)), (a, b, c), strict=True)
    position = [sinc * (cos * move + sinc * swing) + axis * along for move, swing, axis in parts]
    return vector(*position, sinc * a, sinc * b, sinc * c, cos)


def retract(pose: Number, tangent: Number) -> Number:
    """Move a pose by a tangent."""
    return normalised(compose(pose, exp(tangent)))


def normalised(pose: Number) -> Number:
    x, y, z, *quaternion = components(pose)
    scale = 1 / np.sqrt(sum(part * part for part in quaternion))
    return vector(x, y, z, *(part * scale for part in quaternion))


def rotation_matrix(pose: Number) -> Number:
    x, y, z, w = components(pose)[3:]
    return matrix(
        (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )


def adjoint(a_T_b: Number) -> Number:
    """The matrix that takes tangents from frame b to frame a."""
    rotation = rotation_matrix(a_T_b)
    lever = skew(a_T_b[..., :3]) @ rotation
    return np.block([[rotation, lever], [np.zeros_like(rotation), rotation]])


def from_matrix(transform: Floats) -> Floats:
    """Poses from `(..., 3 or 4, 4)` matrices, taking the nearest rotation."""
    rotation = transform[..., :3, :3]
    transposed, trace = np.swapaxes(rotation, -1, -2), np.trace(rotation, 0, -2, -1)
    # trace(rotation^T R(q)) is this quadratic form in q, so its top eigenvector is the nearest.
    form = np.empty((*trace.shape, 4, 4))
    form[..., :3, :3] = rotation + transposed - trace[..., None, None] * np.eye(3)
    form[..., 3, :3], form[..., 3, 3] = (rotation - transposed)[..., [2, 0, 1], [1, 2, 0]], trace
    quaternions = np.linalg.eigh(form, "L")[1][..., -1]
    quaternions *= np.copysign(1, quaternions[..., 3:])
    return np.concatenate([transform[..., :3, 3], quaternions], axis=-1)


def to_matrix(pose: Floats) -> Floats:
    transform = np.zeros((*pose.shape[:-1], 4, 4))
    transform[..., :3, :3], transform[..., :3, 3] = rotation_matrix(pose), pose[..., :3]
    transform[..., 3, 3] = 1
    return transform


def _transform(pose: Number, point: Number) -> list[Number]:
    return [turned + pose[i] for i, turned in enumerate(_rotate(pose[3:], point))]


def _rotate(quaternion: Number, point: Number) -> list[Number]:
    once = [2 * part for part in cross(quaternion, point)]
    twice = cross(quaternion, once)
    return [point[i] + quaternion[3] * once[i] + twice[i] for i in range(3)]


def _multiply(p: Number, q: Number) -> list[Number]:
    swing = cross(p, q)
    axis = [p[3] * q[i] + q[3] * p[i] + swing[i] for i in range(3)]
    return [*axis, p[3] * q[3] - p[0] * q[0] - p[1] * q[1] - p[2] * q[2]]
