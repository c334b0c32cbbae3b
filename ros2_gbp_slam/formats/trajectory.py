"""Trajectories: read from TUM, KITTI and GTSAM pose files, written as TUM's."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import write_text
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.formats.text import Lines, format_rows
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import LARGEST
from ros2_gbp_slam.graph.events import LARGEST_ID, stamp_text

SECOND = 10**9
_ROUNDING = 0.01  # How far printed digits may leave a rotation from being one.


def stamps_from_ids(ids: Ints) -> Ints:
    """Stamps for numbered keyframes: 10 Hz, from 1 s because time zero means "unset" in ROS."""
    return SECOND + ids * (SECOND // 10)


def read_trajectory(path: Path | str) -> Trajectory:
    """Read poses in any of three layouts, which differ in their number of columns."""
    lines, (stamps, poses) = _read(Path(path), None)
    order = np.argsort(stamps, kind="stable")
    lines[order[1:]].require(np.diff(stamps[order]) > 0, "an earlier pose has this id or time")
    return Trajectory(stamps[order], poses[order])


def read_ground_truth(path: Path, frame_stamps: Ints | None = None) -> Trajectory:
    """As `read_trajectory`, but KITTI's poses take the `frame_stamps`, and times may repeat."""
    return in_time_order(*_read(path, frame_stamps)[1])


def in_time_order(stamps: Ints, poses: Floats) -> Trajectory:
    """Sorted, with the first pose for each stamp: motion capture rounds some to the same time."""
    unique, rows = np.unique(stamps, return_index=True)
    return Trajectory(unique, poses[rows])


def unit_poses(lines: Lines, poses: Floats) -> Floats:
    """A pose for each line, with its quaternion's rounding undone."""
    lengths = np.hypot.reduce(poses[:, 3:], axis=1, keepdims=True)
    lines.require(abs(lengths - 1) < _ROUNDING, "the quaternion is not of unit length")
    return np.hstack([poses[:, :3], poses[:, 3:] / lengths])


def is_rotation(matrices: Floats) -> NDArray[np.bool_]:
    """Whether each 3x3 matrix is one, but for rounding."""
    scales = np.linalg.svd(matrices, compute_uv=False)
    return np.asarray((abs(scales - 1) < _ROUNDING).all(axis=-1) & (np.linalg.det(matrices) > 0))


def write_trajectory(path: Path | str, trajectory: Trajectory) -> None:
    """Write TUM's `seconds x y z qx qy qz qw`, keeping every nanosecond of the stamps."""
    stamps, poses = trajectory
    seconds = np.array([stamp_text(stamp) for stamp in stamps.tolist()])
    write_text(Path(path), format_rows(seconds, poses))


def _read(path: Path, frame_stamps: Ints | None) -> tuple[Lines, Trajectory]:
    lines = Lines.read(path).without_title()
    columns = len(lines.text[0].split())
    if columns == 8:
        trajectory = _tum(lines)
    elif columns == 12:
        stamps = stamps_from_ids(np.arange(len(lines))) if frame_stamps is None else frame_stamps
        if not len(stamps):
            raise InputError(f"{path} has no times; a bag needs poses in TUM's layout")
        lines = lines[: len(stamps)]  # People often keep only the first images of a sequence.
        matrices = lines.table(12, "a row-major 3x4 pose").reshape(-1, 3, 4)
        trajectory = Trajectory(stamps[: len(lines)], _poses(lines, matrices))
    elif columns == 17:
        trajectory = _numbered(lines)
    else:
        raise lines.error(
            0,
            f"found {columns} values; expected 8 (TUM: seconds x y z qx qy qz qw), "
            "12 (KITTI: a 3x4 pose) or 17 (an id and a 4x4 pose), separated by spaces",
        )
    cause = f"the position is beyond the limit of {LARGEST:g} m"
    lines.require(abs(trajectory.poses) <= LARGEST, cause)
    return lines, trajectory


def _tum(lines: Lines) -> Trajectory:
    table = lines.table(8, "seconds x y z qx qy qz qw")
    return Trajectory(lines.stamps(SECOND), unit_poses(lines, table[:, 1:]))


def _numbered(lines: Lines) -> Trajectory:
    table = lines.table(17, "an id and a row-major 4x4 pose")
    matrices = table[:, 1:].reshape(-1, 4, 4)
    lines.require(
        np.isclose(matrices[:, 3], [0, 0, 0, 1], atol=1e-6),
        "a row-major 4x4 pose must end in 0 0 0 1",
    )
    ids = lines.ids(table[:, 0], "the keyframe id", LARGEST_ID + 1)
    return Trajectory(stamps_from_ids(ids), _poses(lines, matrices[:, :3]))


def _poses(lines: Lines, matrices: Floats) -> Floats:
    cause = "the pose's upper left 3x3 block is not a rotation"
    lines.require(is_rotation(matrices[:, :, :3]), cause)
    return se3.from_matrix(matrices)
