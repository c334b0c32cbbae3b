"""Kernels that fill the graph's records and keep its chains and components true."""

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.tables import NONE, Records
from ros2_gbp_slam.simd.jit import inline, kernel


@kernel
def fill_keyframes(
    keyframes: Records, indices: Ints, stamps: Ints, poses: Floats, calibrations: Floats
) -> None:
    for i, index in enumerate(indices):
        keyframe = keyframes[index]
        for k in range(7):
            keyframe.pose[k] = poses[i, k]
        for k in range(6):
            keyframe.calibration[k] = calibrations[i, k]
        keyframe.stamp, keyframe.component = stamps[i], index
        keyframe.first_observation, keyframe.first_copy = NONE, 0
        keyframe.alone = keyframe.alive = True
        keyframe.metric = keyframe.unplaced = False


@kernel
def fill_landmarks(landmarks: Records, indices: Ints, ids: Ints, points: Floats) -> None:
    for i, index in enumerate(indices):
        landmark = landmarks[index]
        for k in range(3):
            landmark.position[k] = points[i, k]
        landmark.id, landmark.first_observation = ids[i], NONE
        landmark.first_copy, landmark.alive = 0, True


@kernel
def link_observations(
    tables: tuple[Records, Records, Records],
    indices: Ints,
    columns: tuple[Ints, Ints, Floats, Ints, Floats],
) -> Ints:
    """Put observations at the heads of their chains. Returns the keyframes newly `unplaced`."""
    keyframes, landmarks, observations = tables
    seen_from, seen, measurements, sensors, weights = columns
    touched, count = np.empty(min(len(indices), len(keyframes)), np.int64), 0
    for i, index in enumerate(indices):
        new, keyframe, landmark = observations[index], keyframes[seen_from[i]], landmarks[seen[i]]
        new.keyframe, new.landmark = seen_from[i], seen[i]
        for k in range(3):
            new.measurement[k] = measurements[i, k]
        new.weight, new.sensor, new.slot, new.alive = weights[i], sensors[i], 0, True
        new.next_of_keyframe = keyframe.first_observation
        new.next_of_landmark = landmark.first_observation
        keyframe.first_observation = landmark.first_observation = index
        _join_observers(keyframes, observations, new)
        if sensors[i]:
            keyframe.metric = True
        if not keyframe.unplaced:
            keyframe.unplaced, touched[count] = True, seen_from[i]
            count += 1
    return touched[:count]


@kernel
def observations_of(owners: Records, indices: Ints, following: Ints) -> Ints:
    """The observations in these keyframes' or landmarks' chains, which `following` links."""
    found = []
    for owner in indices:
        index = owners[owner].first_observation
        while index != NONE:
            found.append(np.int64(index))
            index = following[index]
    return np.array(found)


@kernel
def drop_dead_links(owners: Records, indices: Ints, following: Ints, observations: Records) -> None:
    for owner in indices:
        last, index = NONE, owners[owner].first_observation
        while index != NONE:
            if observations[index].alive:
                last = index
            elif last == NONE:
                owners[owner].first_observation = following[index]
            else:
                following[last] = following[index]
            index = following[index]


@kernel
def join_pairs(keyframes: Records, pairs: Ints) -> None:
    for i in range(len(pairs)):
        _join(keyframes, pairs[i, 0], pairs[i, 1])
        keyframes[pairs[i, 1]].metric = True


@kernel
def find_components(keyframes: Records, observations: Records) -> None:
    """Start again from the observations alone."""
    for index, keyframe in enumerate(keyframes):
        keyframe.component, keyframe.alone = index, True
    for observation in observations:
        if observation.alive:
            _join_observers(keyframes, observations, observation)


@inline
def _join_observers(keyframes: Records, observations: Records, observation: np.void) -> None:
    if observation.next_of_landmark != NONE:
        other = observations[observation.next_of_landmark].keyframe
        if keyframes[other].component != keyframes[observation.keyframe].component:
            _join(keyframes, np.int64(other), np.int64(observation.keyframe))


@inline
def _join(keyframes: Records, a: int, b: int) -> None:
    """Merge two components. A new keyframe joins in constant time; other merges are rare."""
    kept = WORLD if a == WORLD else keyframes[a].component
    lost = keyframes[b].component
    if kept == lost:
        return
    if lost == WORLD or (kept != WORLD and keyframes[lost].stamp < keyframes[kept].stamp):
        kept, lost = lost, kept
    if kept != WORLD:
        keyframes[kept].alone = False
    if keyframes[lost].alone:
        keyframes[lost].component = kept
        return
    for keyframe in keyframes:
        if keyframe.component == lost:
            keyframe.component = kept
