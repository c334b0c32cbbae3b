"""Trajectories: read from TUM, KITTI and GTSAM pose files, written as TUM's."""

from pathlib import Path

import numpy as np

from ros2_gbp_slam.formats.atomic import write_text
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.formats.text import Lines, format_rows
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import LARGEST
from ros2_gbp_slam.graph.events import LARGEST_ID, stamp_text

SECOND = 10**9
_LAST_SECOND = 2**31 - 1  # Of a ROS stamp.
_ROUNDING = 0.01  # How far printed digits may leave a rotation from being one.


def stamps_from_ids(ids: Ints) -> Ints:
    """Stamps for numbered keyframes: 10 Hz, from 1 s because time zero means "unset" in ROS."""
    return SECOND + ids * (SECOND // 10)


def read_trajectory(path: Path | str) -> Trajectory:
    """Read poses in any of three layouts, which differ in their number of columns."""
    lines = Lines.read(Path(path)).without_title()
    columns = len(lines.text[0].split())
    if columns == 8:
        stamps, poses = _tum(lines)
    elif columns == 12:
        stamps, poses = _kitti(lines)
    elif columns == 17:
        stamps, poses = _numbered(lines)
    else:
        raise lines.error(
            0,
            f"found {columns} values; expected 8 (TUM: seconds x y z qx qy qz qw), "
            "12 (KITTI: a 3x4 pose) or 17 (an id and a 4x4 pose), separated by spaces",
        )
    lines.require(abs(poses) <= LARGEST, f"the position is beyond the limit of {LARGEST:g} m")
    order = np.argsort(stamps, kind="stable")
    lines[order[1:]].require(np.diff(stamps[order]) > 0, "an earlier pose has this id or time")
    return Trajectory(stamps[order], poses[order])


def write_trajectory(path: Path | str, trajectory: Trajectory) -> None:
    """Write TUM's `seconds x y z qx qy qz qw`, keeping every nanosecond of the stamps."""
    stamps, poses = trajectory
    seconds = np.array([stamp_text(stamp) for stamp in stamps.tolist()])
    write_text(Path(path), format_rows(seconds, poses))


def _tum(lines: Lines) -> Trajectory:
    table = lines.table(8, "seconds x y z qx qy qz qw")
    seconds, poses = table[:, 0], table[:, 1:]
    lines.require((seconds >= 0) & (seconds <= _LAST_SECOND), "the time is not in seconds")
    lengths = np.hypot.reduce(poses[:, 3:], axis=1, keepdims=True)
    lines.require(abs(lengths - 1) < _ROUNDING, "the quaternion is not of unit length")
    poses[:, 3:] /= lengths
    return Trajectory(np.round(seconds * SECOND).astype(np.int64), poses)


def _kitti(lines: Lines) -> Trajectory:
    matrices = lines.table(12, "a row-major 3x4 pose").reshape(-1, 3, 4)
    return Trajectory(stamps_from_ids(np.arange(len(lines))), _poses(lines, matrices))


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
    rotations = matrices[:, :, :3]
    scales = np.linalg.svd(rotations, compute_uv=False)
    cause = "the pose's upper left 3x3 block is not a rotation"
    lines.require(abs(scales - 1) < _ROUNDING, cause)
    lines.require(np.linalg.det(rotations) > 0, cause)
    return se3.from_matrix(matrices)
