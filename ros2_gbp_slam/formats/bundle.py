"""Monocular bundle-adjustment problems: those of Ortiz et al. (CVPR 2020), and BAL's.

Both have counts, observations, poses and points. The first has one camera, on its second line.
BAL has a lens after each pose, and its cameras look along -z with y up.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import write_text
from ros2_gbp_slam.formats.text import Lines, format_rows
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import LARGEST as LARGEST_FOCAL_LENGTH
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.checks import LARGEST
from ros2_gbp_slam.graph.events import LARGEST_ID, LARGEST_MEASUREMENT
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.graph.radial import RadialBundle, undistort

HALF_TURN_ABOUT_X = np.array([0, 0, 0, 1.0, 0, 0, 0])  # between BAL's camera frame and ours


class _Counts(NamedTuple):
    keyframes: int
    landmarks: int
    observations: int

    def numbers(self, for_a_keyframe: int) -> int:
        return for_a_keyframe * self.keyframes + 3 * self.landmarks


def read_bundle(path: Path | str) -> Bundle:
    """Read either format. A BAL file gives a `RadialBundle`."""
    if Path(path).suffix.lower() == ".bz2":
        raise InputError(f"{path} is compressed; unpack it with bunzip2")
    lines = Lines.read(Path(path)).without_title()
    header = lines[:1].table(3, "the numbers of keyframes, landmarks and observations")
    counts = _Counts(*lines.ids(header, "a count", LARGEST_ID)[0].tolist())
    if not all(counts):
        raise lines.error(0, "a problem needs keyframes, landmarks and observations")
    end = 1 + counts.observations
    if len(lines) <= end:
        raise lines.error(-1, f"the file ends early; {end - 1} observations were announced")
    second, rest = lines[1:2].table(4, "fx fy cx cy, or an observation")[0], lines[end:].words()
    if _is_bal(counts, second, len(rest)):
        return _read_bal(counts, lines[1:end], rest)
    with lines.blame(1):
        camera = Camera(*second.tolist())
    observations = _observations(counts, lines[2 : end + 1])
    if not len(rest := rest[4:]):
        raise lines.error(-1, "the file ends early; poses and points should follow")
    motions, points = _variables(counts, rest, 6)
    poses = se3.inverse(_poses(motions[:, :3], motions[:, 3:]))
    return Bundle.monocular(camera, poses, points, *observations)


def write_bundle(path: Path | str, bundle: Bundle) -> None:
    """Write what `read_bundle` reads, with every digit. A `RadialBundle` is written as BAL."""
    camera_T_world, camera = se3.inverse(bundle.poses), ""
    if isinstance(bundle, RadialBundle):
        flipped, pixels = se3.compose(HALF_TURN_ABOUT_X, camera_T_world), bundle.pixels * [1, -1]
        lenses = bundle.calibrations[:, :1], bundle.distortions
        keyframes = np.hstack([_rotation_vectors(flipped[:, 3:]), flipped[:, :3], *lenses])
    else:
        intrinsics = np.unique(bundle.calibrations[:, :4], axis=0)
        plain = (bundle.sensors == Sensor.MONOCULAR).all() and (bundle.weights == 1).all()
        if len(intrinsics) != 1 or not plain or len(bundle.edges.pairs):
            raise InputError("this format holds only one camera's monocular observations, of 1 px")
        camera, pixels = format_rows(intrinsics), bundle.measurements[:, :2]
        keyframes = np.hstack([camera_T_world[:, :3], _rotation_vectors(camera_T_world[:, 3:])])
    write_text(
        Path(path),
        f"{len(bundle.poses)} {len(bundle.points)} {len(bundle.keyframes)}\n{camera}"
        + format_rows(bundle.keyframes, bundle.landmarks, pixels)
        + format_rows(keyframes.ravel())
        + format_rows(bundle.points.ravel()),
    )


def _is_bal(counts: _Counts, second_line: Floats, words_left: int) -> bool:
    """No file has the length of both formats. One that has neither's is judged by its start."""
    if words_left == 4 + counts.numbers(6):
        return False
    ids = second_line[:2]
    observes = ((ids % 1 == 0) & (ids < counts[:2])).all()
    return words_left == counts.numbers(9) or bool(observes)


def _read_bal(counts: _Counts, seen: Lines, words: Lines) -> RadialBundle:
    keyframes, landmarks, pixels = _observations(counts, seen)
    cameras, points = _variables(counts, words, 9)
    focal_lengths, distortions, pixels = cameras[:, 6], cameras[:, 7:], pixels * [1, -1]
    plausible = (focal_lengths > 0) & (focal_lengths <= LARGEST_FOCAL_LENGTH)
    words[6::9].require(plausible, f"a focal length is above 0, up to {LARGEST_FOCAL_LENGTH:g}")
    ideal, weights = undistort(pixels, focal_lengths[keyframes], distortions[keyframes])
    seen.require(weights > 0, "the camera's distortion puts nothing at this pixel")
    poses = se3.inverse(se3.compose(HALF_TURN_ABOUT_X, _poses(cameras[:, 3:6], cameras[:, :3])))
    unit = Bundle.monocular(Camera(1, 1, 0, 0), poses, points, keyframes, landmarks, ideal)
    pinhole = replace(
        unit, calibrations=unit.calibrations * focal_lengths[:, None], weights=weights
    )
    return RadialBundle(**vars(pinhole), distortions=distortions, pixels=pixels)


def _observations(counts: _Counts, lines: Lines) -> tuple[Ints, Ints, Floats]:
    table = lines.table(4, f"{counts.observations} lines of keyframe landmark u v")
    lines.require(abs(table[:, 2:]) <= LARGEST_MEASUREMENT, "the pixel is far outside any image")
    keyframes = lines.ids(table[:, 0], "the keyframe", counts.keyframes)
    return keyframes, lines.ids(table[:, 1], "the landmark", counts.landmarks), table[:, 2:]


def _variables(counts: _Counts, words: Lines, width: int) -> tuple[Floats, Floats]:
    """A row of `width` numbers for each keyframe, and the points."""
    numbers = words.table(1, "the numbers of a pose or a point").ravel()
    expected, cut = counts.numbers(width), width * counts.keyframes
    if len(numbers) != expected:
        raise words.error(
            min(expected, len(numbers) - 1),
            f"{len(numbers)} numbers follow the observations, but {counts.keyframes} keyframes "
            f"and {counts.landmarks} landmarks need {expected}",
        )
    words.require(abs(numbers) <= LARGEST, f"the number is beyond the limit of {LARGEST:g}")
    return numbers[:cut].reshape(-1, width), numbers[cut:].reshape(-1, 3)


def _poses(translations: Floats, rotation_vectors: Floats) -> Floats:
    poses: Floats = se3.exp(np.hstack([np.zeros_like(translations), rotation_vectors]))
    poses[:, :3] = translations
    return poses


def _rotation_vectors(quaternions: Floats) -> Floats:
    """SciPy has this too, but takes longer to import than `gbp-slam ba` takes to solve."""
    axes, cosines = quaternions[:, :3], quaternions[:, 3:]
    halves = np.arctan2(np.linalg.norm(axes, axis=1, keepdims=True), abs(cosines))
    return np.asarray(axes * np.copysign(2, cosines) / np.sinc(halves / np.pi))
