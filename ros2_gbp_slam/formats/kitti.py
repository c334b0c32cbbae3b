"""One sequence of the KITTI odometry benchmark: rectified stereo pairs, grey or in colour."""

from pathlib import Path

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.image_files import ImageList, find, optional_truth, read_frames
from ros2_gbp_slam.formats.recording import ImageSequence, OnReject, Trajectory
from ros2_gbp_slam.formats.text import Lines
from ros2_gbp_slam.formats.trajectory import SECOND, read_ground_truth
from ros2_gbp_slam.frontend.frames import Calibration, Rig
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints

_LEFT_CAMERAS = 0, 2  # Grey, then colour. The right camera has the next number.


def is_kitti(folder: Path) -> bool:
    return _left_camera(folder) is not None


def read_kitti(folder: Path, on_reject: OnReject) -> ImageSequence:
    left = _left_camera(folder) or 0
    times = Lines.read(find(folder, "times.txt")).without_title()
    times.table(1, "one time in seconds")
    stamps = times.stamps(SECOND)
    times[1:].require(np.diff(stamps) > 0, "the time is not later than the one before")
    images, rights = (
        _images(find(folder, f"image_{n}"), stamps, on_reject) for n in (left, left + 1)
    )

    lines = Lines.read(find(folder, "calib.txt"))
    projections = [_projection(lines, f"P{number}") for number in (left, left + 1)]
    size = images.image_size()
    try:
        # Each P starts from camera 0, whichever pair is used.
        from_left = [each - projections[0] * [0, 0, 0, 1] for each in projections]
        camera, right = (Calibration(*size, each[:, :3], projection=each) for each in from_left)
        rig = Rig(camera, right, rectified=True)
    except InputError as error:
        raise InputError(f"{lines.path}: {error}") from error

    def read_truth(path: Path) -> Trajectory:
        truth = read_ground_truth(path, stamps)
        offset = -np.linalg.solve(np.triu(camera.matrix), projections[0][:, 3])
        return Trajectory(truth.stamps, se3.compose(truth.poses, np.append(offset, [0, 0, 0, 1])))

    frames = read_frames(rig, images, rights, 0.0, 0.0, on_reject)
    truth = optional_truth(_poses_file(folder), read_truth, on_reject)
    return ImageSequence(rig, frames, len(stamps), truth, stamps)


def _left_camera(folder: Path) -> int | None:
    return next((n for n in _LEFT_CAMERAS if find(folder, f"image_{n}").is_dir()), None)


def _images(folder: Path, stamps: Ints, on_reject: OnReject) -> ImageList:
    """Line i of times.txt is the time of the image numbered i."""
    if not folder.is_dir():
        raise InputError(f"{folder} is missing: a stereo sequence needs both cameras' images")
    files = sorted(folder.iterdir(), key=lambda path: path.suffix.lower() == ".png")
    numbered = {int(path.stem): path for path in files if path.stem.isdecimal()}
    if (last := max(numbered, default=0)) >= len(stamps):
        cause = f"times.txt has only {len(stamps):,} lines"
        on_reject(InputError(f"skipped the last images, up to {numbered[last]}: {cause}"))
    paths = [numbered.get(row) or folder / f"{row:06d}.png" for row in range(len(stamps))]
    return ImageList(stamps, paths)


def _projection(lines: Lines, name: str) -> Floats:
    for row, line in enumerate(lines.text):
        label, _, numbers = line.partition(":")
        if label.strip().upper() == name and numbers.strip():
            matrix = Lines(lines.path, [numbers], lines.numbers[row : row + 1])
            return matrix.table(12, "a row-major 3x4 projection").reshape(3, 4)
    raise InputError(f"{lines.path} has no line '{name}:' with a 3x4 projection")


def _poses_file(folder: Path) -> Path:
    """Beside the images, or where the download has it: poses/06.txt for sequences/06."""
    name = f"{folder.resolve().name}.txt"
    places = (
        find(folder, "poses.txt"),
        folder / name,
        folder.resolve().parent.parent / "poses" / name,
    )
    return next((path for path in places if path.exists()), places[0])
