"""Messages of reprojection factors, `LANES` at a time.

Such a message has the rank of the measurement, so it is kept in measurement space: J step =
target, with covariance `uncertainty`. Factors send to landmarks and to keyframes in turn, and
each message needs only the one before it, so one is stored.
"""

from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.geometry.matrices import invert, mirrored, pack, unpack, vector
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.losses import noise_inflation, robust_cost
from ros2_gbp_slam.simd.rows import Scattered
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import LANES, Number, maximum, select
from ros2_gbp_slam.tiles.layout import LANDMARK_COPY

LEAST_PIVOT = 0.01  # keeps a cavity positive after its Jacobian has moved
MOST_GAIN = 400.0  # and bounded, since floored pivots compound
KEYFRAME_TOTALS = 32  # vectors that `to_keyframe` adds to, in the order of `KEYFRAME_SUMS`
COST_TOTALS = 4  # and `measure`


class Linearised(NamedTuple):
    """Sixteen observations at the present estimates, in sigmas."""

    landmarks: Scattered
    seen: Number  # 1, or 0 in an empty lane and for a landmark behind the camera
    depth: Number
    error: Number
    length: Number
    for_keyframe: Number
    for_landmark: Number


def relay(
    error: Number, jacobian: Number, covariance: Number, step: Number, last: tuple[Number, Number]
) -> tuple[Number, Number]:
    """Target and uncertainty, but for noise, for one end of a factor from its other end's belief.

    The other end's belief is taken without `last`, the target and uncertainty that it was sent.
    """
    target, uncertainty = last
    spread = mirrored(jacobian @ covariance @ jacobian.T)
    inverse = invert(uncertainty - spread, uncertainty.diagonal() * LEAST_PIVOT)
    size = inverse.diagonal() @ uncertainty.diagonal()
    gain = spread @ mirrored(inverse * (MOST_GAIN / maximum(size, MOST_GAIN)))
    return gain @ (target - jacobian @ step) - error, mirrored(spread + gain @ spread)


@traced
def to_landmarks(memory: Memory, keyframe: Record, block: Record, huber: Number) -> None:
    at = _linearise(memory, keyframe, block)
    belief = at.for_keyframe, unpack(keyframe.covariance), keyframe.short_step
    information, force = _send(at, belief, at.for_landmark, block, (huber, keyframe.gate))
    damping = keyframe.damping * (at.for_keyframe[:, :3] ** 2).sum()
    nearness = keyframe.rotation[:, 2] * (at.seen / at.depth)
    at.landmarks.add(
        information=information, force=force, damping=damping, nearness=nearness, views=at.seen
    )


@traced
def to_keyframe(
    memory: Memory, keyframe: Record, block: Record, huber: Number, totals: Memory
) -> None:
    at = _linearise(memory, keyframe, block)
    belief = at.for_landmark, unpack(at.landmarks.covariance), at.landmarks.step
    information, force = _send(at, belief, at.for_keyframe, block, (huber, keyframe.gate))
    stiffness = [(half**2).sum() for half in np.hsplit(at.for_keyframe, 2)]
    inlier = select(at.length < keyframe.gate, at.seen, 0.0)
    errors = at.length * inlier, inlier, at.seen - inlier
    _accumulate(totals, [*information, *force, *stiffness, *errors])


@traced
def measure(
    memory: Memory, keyframe: Record, block: Record, huber: Number, gate: Number, totals: Memory
) -> None:
    """Add up the cost, the inliers' errors, the inliers and the outliers."""
    at = _linearise(memory, keyframe, block)
    present = select(block.weight > 0, 1.0, 0.0)
    length = at.length + (present - at.seen) * factors.UNSEEN_ERROR
    inlier = select(length < gate, present, 0.0)
    cost = robust_cost(length, huber, gate)
    _accumulate(totals, [cost, length * inlier, inlier, present - inlier])


def _linearise(memory: Memory, keyframe: Record, block: Record) -> Linearised:
    landmarks = Scattered(memory, block.landmarks, LANDMARK_COPY)
    rotation, calibration = keyframe.rotation, keyframe.calibration
    x, y, z = rotation.T @ (landmarks.position - keyframe.position)
    visible = factors.in_view(x, y, z)
    point, weight = vector(x, y, select(visible, z, 1e6)), select(visible, block.weight, 0.0)
    third = factors.third_row(calibration, block.sensor) if len(block.target) == 3 else None
    error, projection = factors.reprojection(
        calibration[:4], third, point, block.measurement, weight
    )
    jacobians = factors.reprojection_jacobians(projection, point, rotation)
    seen = select(weight > 0, 1.0, 0.0)
    return Linearised(landmarks, seen, point[2], error, np.sqrt(error @ error), *jacobians)


def _send(
    at: Linearised, sender: tuple[Number, ...], receiver: Number, block: Record, loss: Number
) -> tuple[Number, Number]:
    """Store the next message, and return it as the receiver's information and force."""
    jacobian, covariance, step = sender
    last = block.target, unpack(block.uncertainty)
    target, uncertainty = relay(at.error, jacobian, covariance, step, last)
    uncertainty = uncertainty + np.diag([noise_inflation(at.length, *loss)] * len(target))
    block.target, block.uncertainty = target, pack(uncertainty)
    weighted = receiver.T @ invert(uncertainty, [1.0] * len(target))
    return pack(weighted @ receiver), weighted @ target


def _accumulate(totals: Memory, vectors: list[Number]) -> None:
    for row, addend in enumerate(vectors):
        totals.write(totals.read(LANES, row) + addend, row, LANES)
