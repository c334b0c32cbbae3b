"""Summarise observations as pose-graph edges, between keyframes that share landmarks.

These edges never enter the live graph, where they would count the observations twice.
"""

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints, invert, mirrored
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.losses import robust_scale
from ros2_gbp_slam.graph.tables import NONE
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Memory, traced
from ros2_gbp_slam.simd.value import Number, select

Indices = NDArray[np.int32]

LEAST_SHARED = 6
DEPTH_PRIOR = 1e-6  # of a landmark's information: holds the scale of a monocular pair loosely
# Real front ends drift more than their pixel noise explains, and a true loop must not be refused
# for that. Each edge gets this much more noise: a share of its length, and radians.
DRIFT = 0.02, 0.002


def covisibility_edges(bundle: Bundle, loss: tuple[float, float]) -> Edges:
    """Each landmark ties every keyframe that sees it to the one before that saw it."""
    order = np.argsort(bundle.keyframes, kind="stable")
    sizes = len(bundle.poses), len(bundle.points)
    pairs, earlier, edges = _link(bundle.keyframes, bundle.landmarks, order, *sizes)
    sums = np.zeros((len(pairs), 7, 7))
    variables = bundle.calibrations, bundle.poses, bundle.points
    ends, measured = (bundle.keyframes, bundle.landmarks), (bundle.measurements, bundle.sensors)
    _add_two_view_systems(variables, (*ends, *measured, bundle.weights), earlier, edges, loss, sums)
    strong = sums[:, 6, 6] >= LEAST_SHARED
    pairs, sums = pairs[strong], sums[strong]
    stiffened = sums[:, :6, :6] * (1 + 1e-9 * np.eye(6))
    covariances = np.linalg.inv(stiffened)
    present = se3.between(*bundle.poses[pairs.T])
    # What the pair alone would say, so that a map bent by a false loop still testifies against it.
    measurements = se3.retract(present, -(covariances @ sums[:, :6, 6:])[..., 0])
    lengths = np.linalg.norm(present[:, :3], axis=1)
    drift = np.column_stack([DRIFT[0] * lengths, np.full(len(pairs), DRIFT[1])]).repeat(3, axis=1)
    return Edges(pairs, measurements, np.linalg.inv(covariances + drift[:, None] ** 2 * np.eye(6)))


@kernel
def _link(
    keyframes: Ints, landmarks: Ints, order: Ints, keyframe_count: int, landmark_count: int
) -> tuple[Ints, Indices, Indices]:
    """The pairs; and for each observation, its landmark's one before and their pair, or `NONE`."""
    earlier, edges = np.empty(len(order), np.int32), np.full(len(order), NONE, np.int32)
    latest, edge_from = np.full(landmark_count, NONE, np.int32), np.full(keyframe_count, NONE)
    ends = [0][:0]
    for i in order:
        earlier[i], latest[landmarks[i]] = latest[landmarks[i]], i
        first, second = keyframes[earlier[i]], keyframes[i]
        if earlier[i] != NONE and first != second:
            if edge_from[first] == NONE or ends[2 * edge_from[first] + 1] != second:
                edge_from[first] = len(ends) // 2
                ends.append(first)
                ends.append(second)
            edges[i] = edge_from[first]
    return np.array(ends).reshape(-1, 2), earlier, edges


@kernel
def _add_two_view_systems(
    variables: tuple[Floats, Floats, Floats],
    columns: tuple[Ints, Ints, Floats, Ints, Floats],
    earlier: Indices,
    edges: Indices,
    loss: tuple[float, float],
    sums: Floats,
) -> None:
    calibrations, poses, points = variables
    keyframes, landmarks, measurements, sensors, weights = columns
    rows = np.empty((2, 3, 10))
    for later, edge in enumerate(edges):
        if edge == NONE:
            continue
        for end in range(2):
            i = later if end else earlier[later]
            view = calibrations[keyframes[i]], float(sensors[i]), poses[keyframes[i]]
            seen = points[landmarks[i]], measurements[i], np.float64(weights[i])
            _linearise(rows[end], *view, *seen, *loss)
        _add_link(sums[edge], rows)


@traced
def _linearise(
    rows: Memory,
    calibration: Memory,
    sensor: Number,
    pose: Memory,
    point: Memory,
    measurement: Memory,
    weight: Number,
    huber: Number,
    gate: Number,
) -> None:
    """[keyframe's Jacobian | landmark's | error], robustly weighted; zero for an outlier."""
    view = calibration.read(6), sensor, pose.read(7)
    error, length, *jacobians = factors.observation(*view, point.read(3), measurement.read(3))
    scale = robust_scale(length, weight, huber)
    rows.write(np.column_stack([*jacobians, error]) * select(length * weight < gate, scale, 0.0))


@traced
def _add_link(sums: Memory, rows: Memory) -> None:
    """Add [information | gradient] on the second keyframe, with the first held, and a count."""
    first, second = rows.read((2, 3, 10))
    held, moving, for_keyframe = first[:, 6:9], second[:, 6:9], second[:, :6]
    information = held.T @ held
    prior = DEPTH_PRIOR * information.trace() + 1e-30
    gain = moving @ invert(information + np.diag([prior] * 3))
    error = second[:, 9] - gain @ held.T @ first[:, 9]
    shared = select(information.trace() * (moving**2).sum() > 0, 1.0, 0.0)
    weighted = for_keyframe.T @ invert(mirrored(gain @ moving.T) + np.eye(3, dtype=int)) * shared
    system = np.column_stack([mirrored(weighted @ for_keyframe), weighted @ error])
    sums.write(sums.read((7, 7)) + np.vstack([system, [0] * 6 + [shared]]))
