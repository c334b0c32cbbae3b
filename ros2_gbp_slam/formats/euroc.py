"""Folders in the ASL layout of the EuRoC MAV data set: unrectified stereo pairs."""

from pathlib import Path

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.calibration import read_euroc_camera, read_euroc_mounting
from ros2_gbp_slam.formats.image_files import ImageList, find, optional_truth, read_frames
from ros2_gbp_slam.formats.pairing import ImageSettings
from ros2_gbp_slam.formats.recording import ImageSequence, OnReject, Trajectory
from ros2_gbp_slam.formats.text import Lines
from ros2_gbp_slam.formats.trajectory import in_time_order, unit_poses
from ros2_gbp_slam.frontend.frames import Calibration, Rig
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats


def is_euroc(folder: Path) -> bool:
    return find(_sensors(folder), "cam0").is_dir()


def read_euroc(folder: Path, on_reject: OnReject, settings: ImageSettings) -> ImageSequence:
    """`folder` is mav0, or holds it. The ground truth is moved from the body to cam0."""
    sensors = _sensors(folder)
    images, left, body_T_left = _camera(find(sensors, "cam0"))
    rights, right, body_T_right = _camera(find(sensors, "cam1"))
    try:
        rig = Rig(left, right, se3.between(body_T_left, body_T_right))
    except InputError as error:
        raise InputError(f"{sensors}: T_BS of cam0 and cam1: {error}") from error
    states = find(find(sensors, "state_groundtruth_estimate0"), "data.csv")
    return ImageSequence(
        rig,
        read_frames(rig, images, rights, settings.stereo_sync_interval, 0.0, on_reject),
        len(images.stamps),
        optional_truth(states, lambda path: _truth(path, body_T_left), on_reject),
        images.stamps,
    )


def _sensors(folder: Path) -> Path:
    return inner if (inner := find(folder, "mav0")).is_dir() else folder


def _camera(folder: Path) -> tuple[ImageList, Calibration, Floats]:
    sensor = find(folder, "sensor.yaml")
    calibration = read_euroc_camera(sensor)
    lines = Lines.read(find(folder, "data.csv")).without_commas()
    images = ImageList.parse(lines, 1, find(folder, "data"))
    images.check_size(calibration, sensor)
    return images, calibration, read_euroc_mounting(sensor)


def _truth(path: Path, body_T_camera: Floats) -> Trajectory:
    lines = Lines.read(path).without_commas().without_title()
    columns = max(8, len(lines.text[0].split()))  # Velocities and biases may follow.
    table = lines.table(columns, "nanoseconds, x, y, z, qw, qx, qy, qz")
    world_T_sensor = unit_poses(lines, np.hstack([table[:, 1:4], table[:, 5:8], table[:, 4:5]]))
    sensor = find(path.parent, "sensor.yaml")
    body_T_sensor = read_euroc_mounting(sensor) if sensor.exists() else se3.IDENTITY
    poses = se3.compose(world_T_sensor, se3.between(body_T_sensor, body_T_camera))
    return in_time_order(lines.stamps(1), poses)
