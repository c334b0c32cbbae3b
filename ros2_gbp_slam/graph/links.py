"""Kernels that fill and copy the graph's records, and keep its chains of observations true."""

from typing import Any

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.components import join
from ros2_gbp_slam.graph.tables import NONE, Records
from ros2_gbp_slam.simd.jit import kernel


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
        keyframe.metric = keyframe.unplaced = keyframe.retired = False


@kernel
def fill_landmarks(landmarks: Records, indices: Ints, ids: Ints, points: Floats) -> None:
    for i, index in enumerate(indices):
        landmark = landmarks[index]
        for k in range(3):
            landmark.position[k] = points[i, k]
        landmark.id, landmark.first_observation = ids[i], NONE
        landmark.first_copy, landmark.alive = 0, True
        landmark.retired = landmark.folded = False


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
        # Unsigned indices spare numba's test for negative ones.
        new, keyframe = observations[np.uint64(index)], keyframes[np.uint64(seen_from[i])]
        landmark = landmarks[np.uint64(seen[i])]
        new.keyframe, new.landmark = seen_from[i], seen[i]
        for k in range(3):
            new.measurement[k] = measurements[i, k]
        new.weight, new.sensor, new.slot, new.alive = weights[i], sensors[i], 0, True
        new.next_of_keyframe, keyframe.first_observation = keyframe.first_observation, index
        earlier = new.next_of_landmark = landmark.first_observation
        landmark.first_observation = index
        other = observations[np.uint64(index if earlier == NONE else earlier)].keyframe
        if keyframes[np.uint64(other)].component != keyframe.component:
            join(keyframes, np.int64(other), seen_from[i])
        if sensors[i]:
            keyframe.metric = True
        if not keyframe.unplaced:
            keyframe.unplaced, touched[count] = True, seen_from[i]
            count += 1
    return touched[:count]


@kernel
def copy_positions(landmarks: Records, indices: Ints) -> Floats:
    points = np.empty((len(indices), 3))
    for i, index in enumerate(indices):
        for k in range(3):
            points[i, k] = landmarks[index].position[k]
    return points


@kernel
def copy_observations(
    observations: Records, indices: Ints, keyframe_ranks: Ints, landmark_ranks: Ints, out: Any
) -> None:
    """Into `Bundle`'s columns, with the variables renumbered."""
    keyframes, landmarks, measurements, sensors, weights = out
    for i, index in enumerate(indices):
        seen = observations[index]
        keyframes[i], landmarks[i] = keyframe_ranks[seen.keyframe], landmark_ranks[seen.landmark]
        for k in range(3):
            measurements[i, k] = seen.measurement[k]
        sensors[i], weights[i] = seen.sensor, seen.weight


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
