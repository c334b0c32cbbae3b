"""Messages of reprojection factors, `LANES` at a time.

Such a message has the rank of the measurement, so it is kept in measurement space: its force is
J^T pull, and its information J^T uncertainty^-1 J. Factors send to landmarks and to keyframes in
turn, and each message needs only the one before it, so one is stored.

A message is made in three stages: hear one end, relay, and tell the other end. In one piece it is
so long a chain of dependent instructions that the CPU could not start on the next block meanwhile.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.geometry.matrices import invert, mirrored, pack, unpack, vector
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.losses import noise_inflation, robust_cost, tally
from ros2_gbp_slam.simd.trace import Record
from ros2_gbp_slam.simd.value import Number, maximum, select
from ros2_gbp_slam.tiles.stages import Lanes, stage

LEAST_PIVOT = 0.01  # keeps a cavity positive after its Jacobian has moved
MOST_GAIN = 400.0  # and bounded, since floored pivots compound
COST_TOTALS = 4  # vectors that `measure` adds to


class Linearised(NamedTuple):
    """An observation in each lane, in sigmas."""

    point: Number  # in the camera's frame
    weight: Number  # 0 in an empty lane and for a landmark behind the camera
    error: Number
    for_point: Number  # Jacobians
    for_keyframe: Number
    for_landmark: Number

    @property
    def seen(self) -> Number:
        return select(self.weight > 0, 1.0, 0.0)

    @property
    def stiffness(self) -> Number:
        return (self.for_point**2).sum()

    @property
    def length(self) -> Number:
        return np.sqrt(self.error @ self.error)


def relay(
    error: Number, noise: Number, spread: Number, shift: Number, pull: Number, uncertainty: Number
) -> tuple[Number, Number, Number]:
    """The pull, the uncertainty and its inverse, for one end of a factor.

    `spread` and `shift` are the covariance and the last step of the other end's belief, seen
    through its Jacobian. `pull` and `uncertainty` are the message that this belief holds, and must
    be taken without.
    """
    inverse, limit = cavity_gain(spread, uncertainty)
    # Without floors both forms of `release` are equal. With them, only the first leaves the
    # optimum where it is, and only the second forgets a message that its Jacobian has outgrown.
    holds = (inverse * (uncertainty - spread)).sum() > -0.5
    held = mirrored(choose(holds, spread, uncertainty))
    release = choose(holds, pull, 0.0) + inverse @ (held @ pull - shift) * limit
    cavity = spread + spread @ inverse @ spread * limit
    uncertainty = mirrored(cavity + np.diag([noise] * len(error)))
    certainty = invert(uncertainty, [1.0] * len(error))
    return certainty @ (spread @ release - error), uncertainty, certainty


def cavity_gain(spread: Number, uncertainty: Number) -> tuple[Number, Number]:
    """The inverse of `uncertainty - spread`, and a factor up to 1 that keeps it in bounds."""
    inverse = mirrored(invert(uncertainty - spread, uncertainty.diagonal() * LEAST_PIVOT))
    return inverse, MOST_GAIN / maximum(inverse.diagonal() @ uncertainty.diagonal(), MOST_GAIN)


@partial(stage, registers=2)
def find_points(at: Lanes) -> None:
    """The stage before all others."""
    at.draft.point, at.draft.weight = in_camera(at)


@stage
def hear_keyframe(at: Lanes) -> None:
    view, keyframe = look(at), at.keyframe
    _hear(at.draft, view, view.for_keyframe, keyframe.covariance, keyframe.short_step)


@stage
def hear_landmarks(at: Lanes) -> None:
    view, landmarks = look(at), at.landmarks
    _hear(at.draft, view, view.for_landmark, landmarks.covariance, landmarks.step)


@stage
def relay_messages(at: Lanes) -> None:
    block, draft = at.block, at.draft
    noise = noise_inflation(draft.length, at.settings.huber, at.keyframe.gate)
    heard = unpack(draft.spread), draft.shift, block.pull, unpack(block.uncertainty)
    pull, uncertainty, certainty = relay(draft.error, noise, *heard)
    block.pull, block.uncertainty = pull, pack(uncertainty)
    draft.pull, draft.certainty = pull, pack(certainty)


@stage
def tell_landmarks(at: Lanes) -> None:
    add_to_landmarks(at, look(at), at.draft.pull, unpack(at.draft.certainty))


@stage
def tell_keyframe(at: Lanes) -> None:
    """Add up `KEYFRAME_SUMS`, lane by lane."""
    view, length = look(at), at.draft.length
    # By way of the point in the camera's frame, whose Jacobian is mostly zeros and ones.
    lever = factors.reprojection_jacobians(np.eye(3), view.point, np.eye(3))[0]
    on_point = unpack(np.array([*information(view.for_point, unpack(at.draft.certainty))]))
    at.add_to_totals(information(lever, on_point))
    at.add_to_totals(at.draft.pull @ view.for_point @ lever)
    at.add_to_totals([view.stiffness, view.stiffness * (view.point @ view.point)])
    at.add_to_totals(tally(length, at.keyframe.gate, view.seen))


@partial(stage, registers=2)
def measure(at: Lanes) -> None:
    """Add up the cost, the inliers' errors, the inliers and the outliers."""
    view, settings = look(at), at.settings
    present = select(at.block.weight > 0, 1.0, 0.0)
    length = view.length + (present - view.seen) * factors.UNSEEN_ERROR
    cost = robust_cost(length, settings.huber, settings.gate)
    at.add_to_totals([cost, *tally(length, settings.gate, present)])


def add_to_landmarks(at: Lanes, view: Linearised, pull: Number, certainty: Number) -> None:
    at.landmarks.add(
        information=[*information(view.for_landmark, certainty)],
        force=pull @ view.for_landmark,
        damping=at.keyframe.damping * view.stiffness,
        nearness=at.keyframe.rotation[:, 2] * (view.seen * (1 / view.point[2])),
        views=view.seen,
    )


def look(at: Lanes) -> Linearised:
    return linearise(at, at.draft.point, at.draft.weight)


def in_camera(at: Lanes) -> tuple[Number, Number]:
    """The `point` and `weight` of a linearisation at the present estimates."""
    x, y, z = at.keyframe.rotation.T @ (at.landmarks.position - at.keyframe.position)
    visible = factors.in_view(x, y, z)
    return vector(x, y, select(visible, z, 1e6)), select(visible, at.block.weight, 0.0)


def linearise(at: Lanes, point: Number, weight: Number) -> Linearised:
    calibration, measurement = at.keyframe.calibration, at.block.measurement
    third = factors.third_row(calibration, at.block.sensor) if len(measurement) == 3 else None
    error, projection = factors.reprojection(calibration[:4], third, point, measurement, weight)
    jacobians = factors.reprojection_jacobians(projection, point, at.keyframe.rotation)
    return Linearised(point, weight, error, projection, *jacobians)


def _hear(
    draft: Record, view: Linearised, jacobian: Number, covariance: Number, step: Number
) -> None:
    draft.spread = pack(jacobian @ unpack(covariance) @ jacobian.T)
    draft.error, draft.length, draft.shift = view.error, view.length, jacobian @ step


def information(jacobian: Number, certainty: Number) -> Iterator[Number]:
    """A message's, packed. It is made entry by entry, as it is used, to stay in registers."""
    for i, column in enumerate(jacobian.T):
        weighted = certainty @ column
        yield from (weighted @ other for other in jacobian.T[i:])


def choose(condition: Number, chosen: Number, otherwise: Number) -> Number:
    """`select` for arrays of numbers."""
    return np.frompyfunc(partial(select, condition), 2, 1)(chosen, otherwise)
