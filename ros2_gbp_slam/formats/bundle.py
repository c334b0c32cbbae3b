"""Monocular bundle-adjustment problems, in the text format of Ortiz et al. (CVPR 2020)."""

from pathlib import Path

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import write_text
from ros2_gbp_slam.formats.text import Lines, format_rows
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.checks import LARGEST
from ros2_gbp_slam.graph.events import LARGEST_ID, LARGEST_MEASUREMENT
from ros2_gbp_slam.graph.factors import Sensor


def read_bundle(path: Path | str) -> Bundle:
    """Read the counts, the camera, the observations, then the poses and points."""
    lines = Lines.read(Path(path)).without_title()
    counts = lines[:1].table(3, "the numbers of keyframes, landmarks and observations")
    keyframes, landmarks, observations = lines.ids(counts, "a count", LARGEST_ID)[0].tolist()
    if not keyframes * landmarks * observations:
        raise lines.error(0, "a problem needs keyframes, landmarks and observations")
    if len(lines) <= 2 + observations:
        raise lines.error(-1, f"the file ends early; {observations} observations were announced")
    intrinsics = lines[1:2].table(4, "fx fy cx cy")[0]
    with lines.blame(1):
        camera = Camera(*intrinsics.tolist())

    seen = lines[2 : 2 + observations]
    table = seen.table(4, f"{observations} lines of keyframe landmark u v")
    seen.require(abs(table[:, 2:]) <= LARGEST_MEASUREMENT, "the pixel is far outside any image")
    return Bundle.monocular(
        camera,
        *_poses_and_points(lines[2 + observations :].words(), keyframes, landmarks),
        seen.ids(table[:, 0], "the keyframe", keyframes),
        seen.ids(table[:, 1], "the landmark", landmarks),
        table[:, 2:],
    )


def write_bundle(path: Path | str, bundle: Bundle) -> None:
    """Write what `read_bundle` reads, with every digit."""
    intrinsics = np.unique(bundle.calibrations[:, :4], axis=0)
    plain = (bundle.sensors == Sensor.MONOCULAR).all() and (bundle.weights == 1).all()
    if len(intrinsics) != 1 or not plain or len(bundle.edges.pairs):
        raise InputError("this format holds only one camera's monocular observations, of 1 px")
    camera_T_world = se3.inverse(bundle.poses)
    turns = _rotation_vectors(camera_T_world[:, 3:])
    write_text(
        Path(path),
        f"{len(bundle.poses)} {len(bundle.points)} {len(bundle.keyframes)}\n"
        + format_rows(intrinsics)
        + format_rows(bundle.keyframes, bundle.landmarks, bundle.measurements[:, :2])
        + format_rows(np.hstack([camera_T_world[:, :3], turns]).ravel())
        + format_rows(bundle.points.ravel()),
    )


def _poses_and_points(words: Lines, keyframes: int, landmarks: int) -> tuple[Floats, Floats]:
    numbers = words.table(1, "the numbers of a pose or a point").ravel()
    expected = 6 * keyframes + 3 * landmarks
    if len(numbers) != expected:
        raise words.error(
            min(expected, len(numbers) - 1),
            f"{len(numbers)} numbers follow the observations, but {keyframes} keyframes "
            f"and {landmarks} landmarks need {expected}",
        )
    words.require(abs(numbers) <= LARGEST, f"the number is beyond the limit of {LARGEST:g}")
    motions = numbers[: 6 * keyframes].reshape(-1, 6)
    camera_T_world = se3.exp(motions * [0, 0, 0, 1, 1, 1])
    camera_T_world[:, :3] = motions[:, :3]
    return se3.inverse(camera_T_world), numbers[6 * keyframes :].reshape(-1, 3)


def _rotation_vectors(quaternions: Floats) -> Floats:
    """SciPy has this too, but takes longer to import than `gbp-slam ba` takes to solve."""
    axes, cosines = quaternions[:, :3], quaternions[:, 3:]
    halves = np.arctan2(np.linalg.norm(axes, axis=1, keepdims=True), abs(cosines))
    return np.asarray(axes * np.copysign(2, cosines) / np.sinc(halves / np.pi))
