"""Summarise observations as pose-graph edges, between keyframes that share landmarks.

These edges never enter the live graph, where they would count the observations twice.
"""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints, invert, mirrored
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.bundle import Bundle, Edges
from ros2_gbp_slam.graph.losses import noise_inflation
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Memory, traced
from ros2_gbp_slam.simd.value import Number, select

LEAST_SHARED = 6
DEPTH_PRIOR = 1e-6  # of a landmark's information: holds the scale of a monocular pair loosely
# Real front ends drift more than their pixel noise explains, and a true loop must not be refused
# for that. Each edge gets this much more noise: a share of its length, and radians.
DRIFT = 0.02, 0.002


def covisibility_edges(bundle: Bundle, loss: tuple[float, float]) -> Edges:
    """Each landmark ties every keyframe that sees it to the one before that saw it."""
    order = np.lexsort((bundle.keyframes, bundle.landmarks))
    links = np.column_stack([order[:-1], order[1:]])
    (first, second), landmarks = bundle.keyframes[links].T, bundle.landmarks[links]
    kept = (landmarks[:, 0] == landmarks[:, 1]) & (first != second)
    keys, edge_of_link = np.unique((first * len(bundle.poses) + second)[kept], return_inverse=True)
    sums = np.zeros((len(keys), 7, 7))
    variables = bundle.calibrations, bundle.poses, bundle.points
    columns = (
        bundle.keyframes,
        bundle.landmarks,
        bundle.measurements,
        bundle.sensors,
        bundle.weights,
    )
    _add_two_view_systems(variables, columns, links[kept], edge_of_link, loss, sums)
    strong = sums[:, 6, 6] >= LEAST_SHARED
    pairs, sums = np.column_stack(np.divmod(keys[strong], len(bundle.poses))), sums[strong]
    stiffened = sums[:, :6, :6] * (1 + 1e-9 * np.eye(6))
    covariances = np.linalg.inv(stiffened)
    present = se3.between(*bundle.poses[pairs.T])
    # What the pair alone would say, so that a map bent by a false loop still testifies against it.
    measurements = se3.retract(present, -(covariances @ sums[:, :6, 6:])[..., 0])
    lengths = np.linalg.norm(present[:, :3], axis=1)
    drift = np.column_stack([DRIFT[0] * lengths, np.full(len(pairs), DRIFT[1])]).repeat(3, axis=1)
    return Edges(pairs, measurements, np.linalg.inv(covariances + drift[:, None] ** 2 * np.eye(6)))


@kernel
def _add_two_view_systems(
    variables: tuple[Floats, Floats, Floats],
    columns: tuple[Ints, Ints, Floats, Ints, Floats],
    links: Ints,
    edge_of_link: Ints,
    loss: tuple[float, float],
    sums: Floats,
) -> None:
    calibrations, poses, points = variables
    keyframes, landmarks, measurements, sensors, weights = columns
    rows = np.empty((2, 3, 10))
    for link, edge in enumerate(edge_of_link):
        for end in range(2):
            i = links[link, end]
            view = calibrations[keyframes[i]], float(sensors[i]), poses[keyframes[i]]
            seen = points[landmarks[i]], measurements[i], weights[i]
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
    scale = weight / np.sqrt(noise_inflation(length * weight, huber))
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
