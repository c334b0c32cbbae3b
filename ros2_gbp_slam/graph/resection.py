"""A first estimate for a keyframe that has no odometry, and for its new landmarks.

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
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import Number

LEAST_SAMPLE, MOST_SAMPLE = 6, 64  # observations of known landmarks
MOST_STEPS, LEAST_GAIN = 8, 20.0  # the gain is in squared sigmas
SEEN_ONCE = 0.1  # the weight of a landmark whose depth is still a guess
DAMPING = 1e-4
SUMS = record(information="21f8", force="6f8", gain="f8")


@kernel
def locate(tables: tuple[Records, Records, Records], index: int, neighbour: int, room: int) -> None:
    """Fit the pose, from the neighbour's, to the landmarks that other keyframes have seen.

    The rest go on their rays, 1 m deep. The keyframe has the latest observations, `room` at most.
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
            _add(sums[0], keyframe, landmarks[seen.landmark], seen, float(seen.sensor), weight)
        _step(sums[0], keyframe)
        if not sums[0].gain > LEAST_GAIN:
            break
    for i in range(new, room):
        _place(landmarks[observations[links[i]].landmark], keyframe, observations[links[i]])


@kernel
def score(
    tables: tuple[Records, Records, Records], index: int, loss: tuple[float, float]
) -> tuple[float, float, float, float]:
    """Of a keyframe's observations: the cost, the inliers' errors, the inliers and the outliers."""
    keyframes, landmarks, observations = tables
    keyframe, totals = keyframes[index], np.zeros(4)
    link = keyframe.first_observation
    while link != NONE:
        seen = observations[link]
        _score(totals, keyframe, landmarks[seen.landmark], seen, float(seen.sensor), *loss)
        link = seen.next_of_keyframe
    return totals[0], totals[1], totals[2], totals[3]


@traced
def _score(
    totals: Memory,
    keyframe: Record,
    landmark: Record,
    seen: Record,
    sensor: Number,
    huber: Number,
    gate: Number,
) -> None:
    view = keyframe.calibration, sensor, keyframe.pose
    length = factors.observation(*view, landmark.position, seen.measurement)[1] * seen.weight
    scores = vector(robust_cost(length, huber, gate), *tally(length, gate, 1.0))
    totals.write(totals.read(4) + scores)


@traced
def _copy_pose(target: Record, source: Record) -> None:
    target.pose = source.pose


@traced
def _add(
    sums: Record, keyframe: Record, landmark: Record, seen: Record, sensor: Number, weight: Number
) -> None:
    view = keyframe.calibration, sensor, keyframe.pose
    error, length, jacobian, _ = factors.observation(*view, landmark.position, seen.measurement)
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
