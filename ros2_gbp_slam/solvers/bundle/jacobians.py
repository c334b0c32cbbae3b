"""How an observation's Jacobian is stored, so that float16 neither overflows nor loses rank.

A keyframe's step is a twist along world axes about its own position, as in `solvers.edges`. An
observation sees only the *strain*: its landmark's step, less the motion that the twist gives to the
end of the *lever* from the keyframe to the landmark. Its Jacobian for the strain is

    [[a, 0, b],         [[1, 0, -x],
     [0, c, 0],    @     [0, 1, -y],    @    camera_R_world / z
     [0, 0, d]]          [0, 0,  1]]

The four *gains* are in float16, in a unit chosen for the problem, and do not depend on the map's
size. The rest follows from the lever, in float32. So however the gains are rounded, a rigid motion
strains nothing, and a monocular observation says nothing about depth.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.geometry.matrices import cross, matrix, mirrored, unpack, vector
from ros2_gbp_slam.simd.value import Number, maximum, select

LEAST_PIVOT = 1e-14  # Of a landmark's stiffness, as a share of its trace.


class Dials(NamedTuple):
    """Numbers that all observations share. They reach the formulas as one block."""

    huber: Number
    gate: Number
    unit: Number  # Of the gains.
    depth_damping: Number = 0.0
    farthest: Number = np.inf  # No landmark is moved further than this from a keyframe.


class View(NamedTuple):
    """A keyframe, as the formulas read it from one block."""

    world_R_camera: Number
    calibration: Number

    @classmethod
    def of(cls, numbers: Number) -> View:
        return cls(numbers[:9].reshape(3, 3), numbers[9:])


def gains_of(on_axis: Number) -> Number:
    """From the Jacobian for a point on the optical axis, with its third row turned into depth."""
    (across, _, _), (_, down, _), (again, _, depth) = on_axis
    a = np.sqrt(across * across + again * again)
    share = depth / maximum(a, 1e-30)
    return vector(a, again * share, down, across * share)


def strain_jacobian(world_R_camera: Number, lever: Number, gains: Number) -> Number:
    right, down, ahead = world_R_camera.T
    inverse_depth = 1 / select(gains[0] > 0, ahead @ lever, 1.0)
    across, downward = (axis - ahead * (axis @ lever * inverse_depth) for axis in (right, down))
    a, b, c, d = gains * inverse_depth
    return np.array([across * a + ahead * b, downward * c, ahead * d])


def stored_jacobian(views: Any, keyframe: int, levers: Any, gains: Any, block: int) -> Number:
    """A block's `strain_jacobian` in the gains' unit, and its levers."""
    rotation, lever = View.of(levers.like(views[keyframe])).world_R_camera, levers.lanes(block)
    return strain_jacobian(rotation, lever, gains.lanes(block)), lever


def motion(twist: Number, lever: Number) -> Number:
    return twist[:3] + vector(*cross(twist[3:], lever))


def wrench(force: Number, lever: Number) -> Number:
    return vector(*force, *cross(lever, force))


def whitener(packed_stiffness: Number) -> Number:
    """The inverse of a landmark's Cholesky factor: W with W.T @ W = inverse(stiffness)."""
    rest, inverse = unpack(packed_stiffness), np.eye(3, dtype=int).astype(object)
    least = rest.trace() * LEAST_PIVOT + 1e-50
    for k in range(3):
        scale = 1 / np.sqrt(maximum(rest[k, k], least))
        column, inverse[k] = rest[k] * scale, inverse[k] * scale
        inverse[k + 1 :] -= np.outer(column[k + 1 :], inverse[k])
        rest = mirrored(rest - np.outer(column, column))
    return inverse


def lower_triangle(numbers: Number) -> Number:
    a, b, c, d, e, f = numbers
    return matrix((a, 0, 0), (b, c, 0), (d, e, f))
