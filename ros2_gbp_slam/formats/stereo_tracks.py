"""Stereo feature tracks with visual odometry, as in GTSAM's example data."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import Recording, Trajectory
from ros2_gbp_slam.formats.text import Lines
from ros2_gbp_slam.formats.trajectory import read_ground_truth, read_trajectory, stamps_from_ids
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import (
    LARGEST_ID,
    LARGEST_MEASUREMENT,
    Event,
    Keyframe,
    Observations,
)

_FACTORS = "stereo_factors"


class TrackFiles(NamedTuple):
    """The files of one data set."""

    factors: Path
    calibration: Path
    poses: Path
    ground_truth: Path | None


def holds_tracks(path: Path) -> bool:
    """Whether `path` is a factors file, or a folder with one."""
    if path.is_dir():
        return bool(_named(path, _FACTORS))
    return _FACTORS in path.stem.lower() and path.suffix.lower() == ".txt"


def find_track_files(path: Path) -> TrackFiles:
    """The data set in a folder, or the one that a factors file belongs to."""
    if path.is_dir():
        found = _named(path, _FACTORS)
        if not found:
            raise InputError(f"{path} has no *{_FACTORS}*.txt")
        if len(found) > 1:
            names = ", ".join(file.name for file in found)
            raise InputError(f"{path} holds several data sets; give the path of one of {names}")
        path = found[0]
    elif not path.exists():
        raise InputError(f"{path} does not exist")
    elif _FACTORS not in path.stem.lower():
        raise InputError(f"{path} is no folder of stereo tracks or *{_FACTORS}*.txt file")
    truth = (f for f in _named(path.parent, "groundtruth") if f.stem.lower() == "groundtruth")
    calibration, poses = _sibling(path, "calibration"), _sibling(path, "camera_poses")
    return TrackFiles(path, calibration, poses, next(truth, None))


def read_stereo_tracks(path: Path | str) -> Recording:
    """Read a folder, or one factors file with its siblings. Keyframes come in the order of ids."""
    files = find_track_files(Path(path))
    events: list[Event] = [_read_camera(files.calibration)]
    odometry = read_trajectory(files.poses)
    observations = _read_observations(files, odometry)
    for stamp, pose in zip(odometry.stamps.tolist(), odometry.poses, strict=True):
        events.append(Keyframe(stamp, pose))
        if stamp in observations:
            events.append(observations[stamp])
    truth = read_ground_truth(files.ground_truth) if files.ground_truth else None
    return Recording(events, len(odometry.stamps), truth)


def _named(folder: Path, kind: str) -> list[Path]:
    texts = folder.glob("[!.]*.[tT][xX][tT]")
    return sorted(file for file in texts if kind in file.stem.lower())


def _sibling(factors: Path, kind: str) -> Path:
    """The file of that kind whose name ends like that of `factors`, else the shared or only one."""
    files = _named(factors.parent, kind)
    exact = factors.stem.lower().replace(_FACTORS, kind)
    shared = factors.stem.lower().partition(_FACTORS)[0] + kind
    for name in (exact, shared):
        for file in files:
            if file.stem.lower() == name:
                return file
    if len(files) > 1:
        raise InputError(
            f"several files beside {factors} could be its {kind}; name one {exact}.txt"
        )
    if not files:
        raise InputError(f"{factors} has no *{kind}*.txt beside it")
    return files[0]


def _read_camera(path: Path) -> Camera:
    words = Lines.read(path).without_title().words()
    layout = "fx fy skew cx cy baseline"
    numbers = words.table(1, layout).ravel().tolist()
    if len(numbers) != 6:
        raise words.error(-1, f"found {len(numbers)} values, not 6; expected {layout}")
    fx, fy, skew, cx, cy, baseline = numbers
    if skew or not baseline:
        raise words.error(0, "a rectified stereo pair has a baseline and no skew")
    with words.blame(0):
        return Camera(fx, fy, cx, cy, baseline)


def _read_observations(files: TrackFiles, odometry: Trajectory) -> dict[int, Observations]:
    lines = Lines.read(files.factors).without_title()
    table = lines.table(8, "keyframe landmark u_left u_right v x y z")
    stamps = stamps_from_ids(lines.ids(table[:, 0], "the keyframe id", LARGEST_ID + 1))
    ids = lines.ids(table[:, 1], "the landmark id", LARGEST_ID + 1)
    lines.require(np.isin(stamps, odometry.stamps), f"{files.poses.name} lacks this keyframe")
    lines.require(abs(table[:, 2:]) <= LARGEST_MEASUREMENT, "a pixel or a position is too large")

    order = np.lexsort((ids, stamps))
    same_keyframe = np.diff(stamps[order]) == 0
    repeats = order[1:][same_keyframe & (np.diff(ids[order]) == 0)]
    if len(repeats):
        raise lines.error(repeats.min(), "an earlier line has the same keyframe and landmark")
    observations = {}
    for rows in np.split(order, np.flatnonzero(~same_keyframe) + 1):
        stamp, seen = int(stamps[rows[0]]), table[rows]
        with lines.blame(rows[0]):
            observations[stamp] = Observations(
                stamp, ids[rows], seen[:, [2, 4]], right_u=seen[:, 3], points=seen[:, 5:]
            )
    return observations
