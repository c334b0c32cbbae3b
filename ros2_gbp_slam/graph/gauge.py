"""Put a map that was solved with a free gauge back where it started."""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.tables import NONE, Records, record
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Memory, Record, traced

SIMILARITY = record(centre="3f8", turn="7f8", scale="f8", before="f8", after="f8", metric="?")


@kernel
def restore_gauge(tables: tuple[Records, Records, Records], start: Floats, newest: int) -> None:
    """Move each component so that its first keyframe is at its `start` pose again.

    A monocular component also gets back its size: the RMS distance from its first keyframe of
    those up to the stamp `newest`. A component with a prior is left alone.
    """
    keyframes, landmarks, observations = tables
    moves: Records = np.zeros(len(keyframes), SIMILARITY)
    for index, keyframe in enumerate(keyframes):
        first = keyframe.component
        if keyframe.alive and first != WORLD:
            if keyframe.stamp <= newest:
                _measure(moves[first], keyframe, keyframes[first], start, index, first)
            if keyframe.metric:
                moves[first].metric = True
    for index, move in enumerate(moves):
        move.scale = 1.0
        if min(move.before, move.after) > 0 and not move.metric:
            move.scale = np.sqrt(move.before / move.after)
        _align(move, keyframes[index], start, index)
    for index, keyframe in enumerate(keyframes):
        if keyframe.component == index:
            _reset_pose(keyframe, start, index)
        elif keyframe.component != WORLD:
            _move_pose(keyframe, moves[keyframe.component])
    for landmark in landmarks:
        if landmark.first_observation != NONE:
            observer = keyframes[observations[landmark.first_observation].keyframe]
            if observer.component != WORLD:
                _move_point(landmark, moves[observer.component])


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
def _reset_pose(keyframe: Record, start: Memory, index: int) -> None:
    keyframe.pose = start.read(7, index)


@traced
def _move_pose(keyframe: Record, move: Record) -> None:
    scaled = np.array([*(keyframe.pose[:3] - move.centre) * move.scale, *keyframe.pose[3:]])
    keyframe.pose = se3.compose(move.turn, scaled)


@traced
def _move_point(landmark: Record, move: Record) -> None:
    scaled = (landmark.position - move.centre) * move.scale
    landmark.position = se3.transform_points(move.turn, scaled)
