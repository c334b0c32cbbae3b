"""Rescue landmarks that descent cannot: behind a camera, or caught by a wrong association."""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import bearing
from ros2_gbp_slam.geometry.matrices import Ints, vector
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.losses import robust_cost
from ros2_gbp_slam.graph.tables import NONE, Records, Row, record
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import Number, maximum, select

SUSPECT_ERROR = 10.0  # in sigmas: a landmark with such an observation gets a second look
MOST_RAYS = 6  # the newest observations, which propose positions
MOST_VOTES = 64  # and those that judge them
LEAST_GAIN = 1.0  # in cost, so that a tie leaves the landmark where it is
RAY = record(origin="3f8", direction="3f8", depth="f8")  # the direction has unit depth
TRIAL = record(position="3f8", cost="f8", worst="f8")


@kernel
def retriangulate(
    tables: tuple[Records, Records, Records], indices: Ints, loss: tuple[float, float]
) -> int:
    """Move each suspect landmark to the best place that one or two of its rays propose.

    No move raises the robust cost, for which `loss` is (huber, gate). Returns how many moved.
    """
    keyframes, landmarks, observations = tables
    rays, trials, moved = np.empty(MOST_RAYS, RAY), np.empty(1, TRIAL), 0
    trial = trials[0]
    for index in indices:
        landmark = landmarks[index]
        _copy_position(trial, landmark)
        _judge(trial, landmark.first_observation, keyframes, observations, loss)
        if trial.worst <= SUSPECT_ERROR:
            continue
        to_beat = cost = trial.cost - LEAST_GAIN
        count, link = 0, landmark.first_observation
        while link != NONE and count < MOST_RAYS:
            seen = observations[link]
            _cast(rays[count], keyframes[seen.keyframe], seen, float(seen.sensor), landmark)
            count, link = count + 1, seen.next_of_landmark
        for a in range(count):
            for b in range(a, count):
                _propose(trial, rays[a], rays[b])
                _judge(trial, landmark.first_observation, keyframes, observations, loss)
                if trial.cost < cost:
                    cost = trial.cost
                    _copy_position(landmark, trial)
        moved += cost < to_beat
    return moved


@inline
def _judge(
    trial: Row, link: int, keyframes: Records, observations: Records, loss: tuple[float, float]
) -> None:
    trial.cost = trial.worst = votes = 0
    while link != NONE and votes < MOST_VOTES:
        seen = observations[link]
        _vote(trial, keyframes[seen.keyframe], seen, float(seen.sensor), loss[0], loss[1])
        votes, link = votes + 1, seen.next_of_landmark


@traced
def _vote(
    trial: Record, keyframe: Record, seen: Record, sensor: Number, huber: Number, gate: Number
) -> None:
    view = keyframe.calibration, sensor, keyframe.pose
    length = factors.observation(*view, trial.position, seen.measurement)[1] * seen.weight
    trial.cost = trial.cost + robust_cost(length, huber, gate)
    trial.worst = maximum(trial.worst, length)


@traced
def _cast(ray: Record, keyframe: Record, seen: Record, sensor: Number, landmark: Record) -> None:
    """Without a measured depth, the ray keeps the landmark's present range."""
    calibration, pose, (u, v, third) = keyframe.calibration, keyframe.pose, seen.measurement
    direction = se3.rotation_matrix(pose) @ vector(*bearing(calibration[:4], u, v), 1)
    offset = landmark.position - pose[:3]
    kept = np.sqrt((offset @ offset) / (direction @ direction))
    a, b = factors.third_row(calibration, sensor)
    inverse_depth = (third - a * u) / b  # NaN for a monocular observation
    ray.origin, ray.direction = pose[:3], direction
    ray.depth = select(inverse_depth > 0, 1 / inverse_depth, kept)


@traced
def _propose(trial: Record, a: Record, b: Record) -> None:
    """The point on ray a that is closest to ray b, or if there is none, at a's own depth."""
    along, other, gap = a.direction, b.direction, b.origin - a.origin
    normal = along - other * ((along @ other) / (other @ other))
    depth = (gap @ normal) / (normal @ normal + 1e-12)
    trial.position = a.origin + along * select(depth > 1e-3 * a.depth, depth, a.depth)


@traced
def _copy_position(target: Record, source: Record) -> None:
    target.position = source.position
