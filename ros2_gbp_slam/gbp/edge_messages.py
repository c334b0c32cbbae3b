"""Messages of relative-pose factors and priors, in float64 and in information form."""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import invert, mirrored, pack, unpack, vector
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import Number, select

LEAST_CAVITY = 1e-12  # of the belief's own precision


@traced
def to_both_ends(edge: Record, a: Record, b: Record) -> None:
    error, *jacobians = _linearise(edge, a, b)
    jacobians[0] = jacobians[0] * (1 - edge.is_prior)
    informations, forces = edge.message_information, edge.message_force
    cavities = [
        _cavity(keyframe, jacobians[end], unpack(informations[end]), forces[end])
        for end, keyframe in enumerate((a, b))
    ]
    for end, keyframe in enumerate((a, b)):
        (offset, spread), jacobian = cavities[1 - end], jacobians[end]
        weighted = jacobian.T @ invert(unpack(edge.covariance) + spread)
        informations[end], forces[end] = pack(weighted @ jacobian), -weighted @ (error + offset)
        keyframe.information = keyframe.information + informations[end]
        keyframe.force = keyframe.force + forces[end]
        stiffness = unpack(edge.information).diagonal().reshape(2, 3).sum(axis=1)
        keyframe.stiffness = keyframe.stiffness + stiffness
    edge.message_information, edge.message_force = informations, forces


@traced
def measure(edge: Record, a: Record, b: Record, cost: Memory) -> None:
    error = _linearise(edge, a, b)[0]
    cost.write(cost.read(()) + 0.5 * (error @ unpack(edge.information) @ error))


def _linearise(edge: Record, a: Record, b: Record) -> tuple[Number, ...]:
    either = zip(se3.IDENTITY.tolist(), a.pose, strict=True)
    start = vector(*(select(edge.is_prior > 0, world, own) for world, own in either))
    return factors.relative_pose(start, b.pose, edge.measurement)


def _cavity(
    keyframe: Record, jacobian: Number, information: Number, force: Number
) -> tuple[Number, Number]:
    """Mean and covariance of J step, by the keyframe's belief without this edge's last message."""
    precision = unpack(keyframe.precision)
    floors = precision.diagonal() * LEAST_CAVITY + np.finfo(np.float32).tiny
    gain = jacobian @ (invert(precision - information, floors) * keyframe.freedom)
    return gain @ (information @ keyframe.step - force), mirrored(gain @ jacobian.T)
