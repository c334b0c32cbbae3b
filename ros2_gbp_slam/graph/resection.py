"""A first estimate for a monocular keyframe that has no odometry, and for its new landmarks.

If GBP began with the keyframe at its neighbour's pose, it would drag the landmarks whose depths are
still uncertain. That takes it five times as many iterations, and often to a worse minimum.
"""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import bearing
from ros2_gbp_slam.geometry.matrices import invert, pack, unpack, vector
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.losses import noise_inflation, robust_cost, tally
from ros2_gbp_slam.graph.tables import NONE, Records, record
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import Number

LEAST_SAMPLE, MOST_SAMPLE = 6, 64  # observations of known landmarks
MOST_STEPS, LEAST_GAIN = 8, 20.0  # the gain is in squared sigmas
SEEN_ONCE = 0.1  # the weight of a landmark whose depth is still a guess
DAMPING = 1e-4
SUMS = record(information="21f8", force="6f8", gain="f8", scores="4f8")


@kernel
def locate(
    tables: tuple[Records, Records, Records],
    index: int,
    neighbour: int,
    room: int,
    loss: tuple[float, float],
) -> tuple[float, float, float, float]:
    """Fit the pose, from the neighbour's, to the landmarks that other keyframes have seen.

    The rest go on their rays, 1 m deep. The keyframe has the latest observations, `room` at most.
    Returns their cost, their inliers' errors, the inliers and the outliers.
    """
    keyframes, landmarks, observations = tables
    keyframe, links, sums = keyframes[index], np.empty(room, np.int64), np.zeros(1, SUMS)
    known, new, link = 0, room, keyframe.first_observation
    while link != NONE:
        if observations[link].next_of_landmark == NONE:
            new -= 1
            links[new] = link
        else:
            links[known] = link
            known += 1
        link = observations[link].next_of_keyframe
    _copy_pose(keyframe, keyframes[neighbour])
    for _ in range(MOST_STEPS if known >= LEAST_SAMPLE else 0):
        for i in range(0, known, known // MOST_SAMPLE + 1):
            seen = observations[links[i]]
            once = observations[seen.next_of_landmark].next_of_landmark == NONE
            weight = SEEN_ONCE if once else 1.0
            _add(sums[0], keyframe, landmarks[seen.landmark], seen, weight)
        _step(sums[0], keyframe)
        if not sums[0].gain > LEAST_GAIN:
            break
    for i in range(new, room):
        _place(landmarks[observations[links[i]].landmark], keyframe, observations[links[i]])
    for link in links[:known]:
        _score(sums[0], keyframe, landmarks[observations[link].landmark], observations[link], *loss)
    cost, error, inliers, outliers = sums[0].scores
    return cost, error, inliers + room - new, outliers


@traced
def _score(
    sums: Record, keyframe: Record, landmark: Record, seen: Record, huber: Number, gate: Number
) -> None:
    length = _observe(keyframe, landmark, seen)[1] * seen.weight
    sums.scores = sums.scores + vector(robust_cost(length, huber, gate), *tally(length, gate, 1.0))


def _observe(keyframe: Record, landmark: Record, seen: Record) -> tuple[Number, ...]:
    view = keyframe.calibration, factors.Sensor.MONOCULAR, keyframe.pose
    return factors.observation(*view, landmark.position, np.append(seen.measurement[:2], 0))


@traced
def _copy_pose(target: Record, source: Record) -> None:
    target.pose = source.pose


@traced
def _add(sums: Record, keyframe: Record, landmark: Record, seen: Record, weight: Number) -> None:
    error, length, jacobian, _ = _observe(keyframe, landmark, seen)
    weighted = jacobian.T * (weight * seen.weight**2 / noise_inflation(length * seen.weight))
    sums.information = sums.information + pack(weighted @ jacobian)
    sums.force = sums.force - weighted @ error


@traced
def _step(sums: Record, keyframe: Record) -> None:
    information = unpack(sums.information)
    step = invert(information + np.diag(information.diagonal() * DAMPING + 1e-12)) @ sums.force
    keyframe.pose, sums.gain = se3.normalised(se3.retract(keyframe.pose, step)), step @ sums.force
    sums.information = sums.force = 0.0


@traced
def _place(landmark: Record, keyframe: Record, seen: Record) -> None:
    ray = vector(*bearing(keyframe.calibration[:4], *seen.measurement[:2]), 1)
    landmark.position = se3.transform_points(keyframe.pose, ray)
