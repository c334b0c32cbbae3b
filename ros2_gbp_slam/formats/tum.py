"""Folders in the layout of the TUM RGB-D benchmark."""

from pathlib import Path

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.calibration import read_ros_calibration
from ros2_gbp_slam.formats.image_files import ImageList, find, optional_truth, read_frames
from ros2_gbp_slam.formats.pairing import ImageSettings
from ros2_gbp_slam.formats.recording import ImageSequence, OnReject
from ros2_gbp_slam.formats.text import Lines, read_text
from ros2_gbp_slam.formats.trajectory import SECOND, read_ground_truth
from ros2_gbp_slam.frontend.frames import Calibration, Rig
from ros2_gbp_slam.geometry.camera import Camera

DEPTH_SCALE = 1 / 5000
# fx, fy, cx, cy of the benchmark's three colour cameras, as its authors give them.
_PUBLISHED = {
    "freiburg1": "517.3,516.5,318.6,255.3",
    "freiburg2": "520.9,521.0,325.1,249.7",
    "freiburg3": "535.4,539.2,320.1,247.6",
}


def is_tum(folder: Path) -> bool:
    return find(folder, "rgb.txt").is_file()


def read_tum(
    folder: Path, on_reject: OnReject, settings: ImageSettings, camera: Path | Camera | None
) -> ImageSequence:
    """`camera`, a ROS calibration file or plain intrinsics, replaces the folder's camera.yaml."""
    images, depths = (
        ImageList.parse(Lines.read(find(folder, name)), SECOND, folder)
        for name in ("rgb.txt", "depth.txt")
    )
    if isinstance(camera, Camera):
        calibration = Calibration.of(camera, *images.image_size())
    else:
        path = camera or _own_calibration(folder)
        calibration = read_ros_calibration(path)
        images.check_size(calibration, path)
    rig = Rig(calibration, rectified=settings.rectified == "true")
    scale = settings.depth_scale or DEPTH_SCALE
    return ImageSequence(
        rig,
        read_frames(rig, images, depths, settings.sync_interval, scale, on_reject),
        len(images.stamps),
        optional_truth(find(folder, "groundtruth.txt"), read_ground_truth, on_reject),
        images.stamps,
    )


def _own_calibration(folder: Path) -> Path:
    path = find(folder, "camera.yaml")
    if path.exists():
        return path
    clues = folder.resolve().name + read_text(find(folder, "rgb.txt"))[:200]
    advice = [f"; for {name} that is {each}" for name, each in _PUBLISHED.items() if name in clues]
    raise InputError(
        f"{folder} has no camera.yaml: add the colour camera's ROS calibration file, "
        f"or give --camera FX,FY,CX,CY{advice[0] if advice else ''}"
    )
