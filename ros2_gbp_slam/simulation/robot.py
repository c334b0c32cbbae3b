"""A wheeled robot that carries a camera, with odometry that drifts."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.formats.recording import ImageSequence, Trajectory
from ros2_gbp_slam.frontend.aids import Aids
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.mapping.grid import Grid
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.panels import distances_to
from ros2_gbp_slam.simulation.stages import BASE_T_CAMERA, Stage

VEER = 0.1  # Radians for each metre, times the drift: one wheel is a little larger.
SLIP = 0.1  # The random error after one metre or radian, times the drift.


@dataclass(frozen=True, kw_only=True)
class RobotSequence(ImageSequence):
    odometry: Trajectory  # The wheels' odom_T_base at each frame.


def film_robot(stage: Stage, drift: float = 0.02, seed: int = 0, **camera: Any) -> RobotSequence:
    """`film` on a stage made for a robot, with its mounting and each frame's wheel odometry.

    The wheels overstate every distance and turn by the share `drift`, and also veer and slip.
    """
    filmed = film(stage, seed=seed, **camera)
    assert filmed.ground_truth is not None
    stamps, cameras = filmed.ground_truth
    bases = se3.compose(cameras, se3.inverse(BASE_T_CAMERA))
    steps = se3.between(bases[:-1], bases[1:])
    moves = np.column_stack([steps[:, :2], 2 * np.arctan(steps[:, 5] / steps[:, 6])])
    slips = np.random.default_rng(seed).normal(0, SLIP * np.sqrt(abs(moves)))
    moves += drift * (moves + slips + np.outer(moves[:, 0], [0, 0, VEER]))
    steps[:, :2], steps[:, 5], steps[:, 6] = (
        moves[:, :2],
        np.sin(moves[:, 2] / 2),
        np.cos(moves[:, 2] / 2),
    )
    poses = np.array(list(accumulate(steps, se3.compose, initial=se3.IDENTITY)))
    carried = dict(zip(stamps.tolist(), se3.compose(poses, BASE_T_CAMERA), strict=True))
    added: dict[str, Any] = {
        "base_T_camera": BASE_T_CAMERA,
        "aids": lambda stamp: Aids(carried[stamp]),
    }
    return RobotSequence(**vars(filmed) | added, odometry=Trajectory(stamps, poses))


class GridErrors(NamedTuple):
    occupied_cells: int
    stray_cells: int  # Occupied, yet neither they nor a neighbour hold a part of an obstacle.
    blocked_path_cells: int
    free_path_share: float


def grid_errors(grid: Grid, stage: Stage) -> GridErrors:
    """Compare a grid, in the stage's own frame, with the stage and the robot's true path."""
    footprints = stage.panels[stage.panels["corner"][:, 2] < 2]  # Without the ceiling.
    footprints = footprints[footprints["corner"][:, 2] + footprints["sides"][:, 1, 2] > 0]
    footprints["corner"][:, 2] = 0
    rows, columns = np.nonzero(grid.cells == 100)
    centres = (np.column_stack([columns, rows]) + 0.5) * grid.resolution + grid.origin
    distances = distances_to(footprints, np.pad(centres, [(0, 0), (0, 1)]))

    cameras = stage.poses(np.arange(0, stage.seconds - 1, grid.resolution))
    path = se3.compose(cameras, se3.inverse(BASE_T_CAMERA))[:, :2]
    columns, rows = np.unique(((path - grid.origin) // grid.resolution).astype(int), axis=0).T
    driven = grid.cells[rows, columns]
    strays = int((distances > 1.5 * grid.resolution + 1e-6).sum())
    return GridErrors(len(centres), strays, int((driven == 100).sum()), float((driven == 0).mean()))
