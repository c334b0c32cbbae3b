"""Data sets of images, recognised by their layout."""

from pathlib import Path

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.euroc import is_euroc, read_euroc
from ros2_gbp_slam.formats.kitti import is_kitti, read_kitti
from ros2_gbp_slam.formats.pairing import ImageSettings
from ros2_gbp_slam.formats.recording import ImageSequence, OnReject, refuse
from ros2_gbp_slam.formats.tum import is_tum, read_tum
from ros2_gbp_slam.geometry.camera import Camera

LAYOUTS = "TUM RGB-D (rgb.txt), KITTI odometry (image_0 or image_2) or EuRoC (mav0)"


def is_image_folder(path: Path) -> bool:
    return path.is_dir() and (is_tum(path) or is_kitti(path) or is_euroc(path))


def read_folder(
    path: Path | str,
    on_reject: OnReject | None = None,
    settings: ImageSettings = ImageSettings(),
    camera: Path | Camera | None = None,
) -> ImageSequence:
    """Read the lists and the calibration now, and each image when its frame is reached.

    A bad frame goes to `on_reject` and is skipped; without `on_reject` it raises InputError.
    `camera` is the calibration for a TUM folder.
    """
    path, on_reject = Path(path), on_reject or refuse
    if not is_image_folder(path):
        raise InputError(f"{path} is no folder in the layout of {LAYOUTS}")
    if is_tum(path):
        return read_tum(path, on_reject, settings, camera)
    if camera is not None:
        raise InputError(f"--camera is for TUM RGB-D folders; {path} has its own calibration")
    return read_kitti(path, on_reject) if is_kitti(path) else read_euroc(path, on_reject, settings)
