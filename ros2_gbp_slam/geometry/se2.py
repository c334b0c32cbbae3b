"""Rigid motions in the plane, with the conventions of `geometry.se3`.

A pose is an array `(..., 3)`: x y angle. So is a tangent. A pose may carry the cosine and sine of
its angle as two more numbers (see `with_direction`); results then do too, without trigonometry.
"""

import numpy as np

from ros2_gbp_slam.geometry.matrices import components, matrix, vector
from ros2_gbp_slam.simd.value import Number

IDENTITY = np.zeros(3)
IDENTITY.flags.writeable = False


def with_direction(pose: Number) -> Number:
    return vector(*_parts(pose))


def compose(a_T_b: Number, b_T_c: Number) -> Number:
    x, y, angle, cos, sin = _parts(a_T_b)
    return _turned(b_T_c, (angle, cos, sin), before=(0, 0), after=(x, y))


def between(world_T_a: Number, world_T_b: Number) -> Number:
    """`a_T_b`. Positions are subtracted first, so a distant origin costs no precision."""
    x, y, angle, cos, sin = _parts(world_T_a)
    return _turned(world_T_b, (-angle, cos, -sin), before=(x, y), after=(0, 0))


def inverse(a_T_b: Number) -> Number:
    return between(a_T_b, IDENTITY)


def exp(tangent: Number) -> Number:
    """The pose comes with its direction."""
    u, v, angle = components(tangent)
    half = 0.5 * angle + 1e-30  # keeps zero rotation finite, without a branch
    cos, sin = np.cos(half), np.sin(half)
    sinc = sin / half
    x, y = sinc * (cos * u - sin * v), sinc * (sin * u + cos * v)
    return vector(x, y, angle, cos * cos - sin * sin, 2 * sin * cos)


def retract(pose: Number, tangent: Number) -> Number:
    """Move a pose by a tangent."""
    return compose(pose, exp(tangent))[..., : pose.shape[-1]]


def rotation_matrix(pose: Number) -> Number:
    cos, sin = _parts(pose)[3:]
    return matrix((cos, -sin), (sin, cos))


def _parts(pose: Number) -> tuple[Number, ...]:
    x, y, angle, *direction = components(pose)
    return x, y, angle, *(direction or (np.cos(angle), np.sin(angle)))


def _turned(pose: Number, turn: Number, before: Number, after: Number) -> Number:
    """Turn a pose about the point `before`, and move that point to `after`."""
    (x, y, angle, *direction), (by, cos, sin) = components(pose), turn
    x, y, angle = x - before[0], y - before[1], angle + by
    angle = angle - 2 * np.pi * np.rint(angle * (0.5 / np.pi))
    if direction:
        direction = [
            cos * direction[0] - sin * direction[1],
            sin * direction[0] + cos * direction[1],
        ]
    return vector(cos * x - sin * y + after[0], sin * x + cos * y + after[1], angle, *direction)
