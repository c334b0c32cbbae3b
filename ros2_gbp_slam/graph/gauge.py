"""Put a map that was solved with a free gauge back where it started."""

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.tables import NONE, Records, record
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Memory, Record, traced

SIMILARITY = record(centre="3f8", turn="7f8", scale="f8", before="f8", after="f8", metric="?")


@kernel
def regauged(
    tables: tuple[Records, Records, Records], start: Floats, metric: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Poses and points, with each component's first keyframe at its `start` pose.

    A component without a `metric` keyframe, one that measures length, also gets back its size:
    its keyframes' RMS distance from the first. One with a prior is left alone.
    """
    keyframes, landmarks, observations = tables
    moves = np.zeros(len(keyframes) + 1, SIMILARITY)  # the last is WORLD's
    moves[WORLD].turn[6] = moves[WORLD].scale = 1.0
    for index, keyframe in enumerate(keyframes):
        if (first := keyframe.component) != WORLD:
            _measure(moves[first], keyframe, keyframes[first], start, index, first)
            if metric[index]:
                moves[first].metric = True
    poses, points = np.empty((len(keyframes), 7)), np.empty((len(landmarks), 3))
    for index, keyframe in enumerate(keyframes):
        if keyframe.component == index:
            move = moves[index]
            scalable = not move.metric and move.before > 0 and move.after > 0
            move.scale = np.sqrt(move.before / move.after) if scalable else 1.0
            _align(move, keyframe, start, index)
    for index, keyframe in enumerate(keyframes):
        _move_pose(poses, index, keyframe, moves[keyframe.component])
    for index, landmark in enumerate(landmarks):
        link = landmark.first_observation
        first = WORLD if link == NONE else keyframes[observations[link].keyframe].component
        _move_point(points, index, landmark, moves[first])
    return poses, points


@traced
def _measure(
    move: Record, keyframe: Record, first: Record, start: Memory, index: int, first_index: int
) -> None:
    before = start.read(7, index)[:3] - start.read(7, first_index)[:3]
    after = keyframe.pose[:3] - first.pose[:3]
    move.before, move.after = move.before + before @ before, move.after + after @ after


@traced
def _align(move: Record, first: Record, start: Memory, index: int) -> None:
    centred = np.array([0, 0, 0, *first.pose[3:]])
    move.centre = first.pose[:3]
    move.turn = se3.compose(start.read(7, index), se3.inverse(centred))


@traced
def _move_pose(poses: Memory, index: int, keyframe: Record, move: Record) -> None:
    scaled = np.array([*(keyframe.pose[:3] - move.centre) * move.scale, *keyframe.pose[3:]])
    poses.write(se3.compose(move.turn, scaled), index)


@traced
def _move_point(points: Memory, index: int, landmark: Record, move: Record) -> None:
    scaled = (landmark.position - move.centre) * move.scale
    points.write(se3.transform_points(move.turn, scaled), index)
