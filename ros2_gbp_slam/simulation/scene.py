"""Monocular bundle-adjustment problems: a hand-held camera moving along a cluttered scene."""

from dataclasses import replace

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.simulation.sightings import Sightings, mismatched, sight

WEBCAM = Camera(fx=520.0, fy=520.0, cx=320.0, cy=240.0)
REACH = 8  # A landmark may be matched this many keyframes before and after the one that found it.


def simulate_bundle(
    seed: int = 0,
    keyframes: int = 30,
    landmarks: int = 1500,
    scale: float = 1.0,
    camera: Camera = WEBCAM,
    pixel_noise: float = 1.0,
    pose_noise: float = 0.02,
    rotation_noise: float = 0.0,
    wrong_share: float = 0.0,
) -> tuple[Bundle, Bundle]:
    """A problem, and the same measurements with the true poses and points.

    Every landmark is seen at least twice, and starts on the ray of its first observation, at the
    depth `scale`. The first keyframe starts at its true pose.

    Args:
        seed: The same seed gives the same problem, in proportion to `scale`.
        keyframes: Their number. The path grows with it.
        landmarks: Their number. Each has about five observations.
        scale: The typical depth of a landmark, in metres.
        camera: Its image reaches as far beyond the principal point as before it.
        pixel_noise: Standard deviation of each image coordinate.
        pose_noise: Standard deviation of each starting coordinate, as a share of `scale`.
        rotation_noise: Standard deviation of each starting angle, in radians.
        wrong_share: The share of observations that measure some other landmark.
    """
    if keyframes < 2 or not min(landmarks, scale, camera.cx, camera.cy) > 0:
        raise InputError("a scene needs 2 keyframes, and a size and principal point above zero")
    random = np.random.default_rng(seed)
    poses = _hand_held(random, keyframes, camera, scale)
    points, sightings = _clutter(random, poses, landmarks, camera, scale)
    sightings = mismatched(random, sightings, wrong_share)
    pixels = random.normal(sightings.pixels, pixel_noise)
    truth = Bundle.monocular(
        camera, poses, points, sightings.keyframes, sightings.landmarks, pixels
    )

    errors = random.normal(0, np.repeat([pose_noise * scale, rotation_noise], 3), (keyframes, 6))
    errors[0] = 0
    start, first = se3.retract(poses, errors), sightings.firsts()
    guesses = se3.transform_points(
        start[sightings.keyframes[first]], camera.unproject(pixels[first], scale)
    )
    return replace(truth, poses=start, points=guesses), truth


def _hand_held(random: np.random.Generator, count: int, camera: Camera, scale: float) -> Floats:
    """A slide to the right, swaying on all six axes; a narrower lens moves less."""
    view = min(1.0, camera.cx / camera.fx, camera.cy / camera.fy)
    steps = np.arange(count)[:, None]
    sway = np.sin(steps * random.uniform(0.2, 0.5, 6) + random.uniform(0, 2 * np.pi, 6))
    poses: Floats = se3.exp(view * sway * [0, 0, 0, 0.2, 0.2, 0.3])
    poses[:, :3] = view * scale * (0.3 * sway[:, :3] + steps * [0.1, 0, 0])
    return poses


def _clutter(
    random: np.random.Generator, poses: Floats, count: int, camera: Camera, scale: float
) -> tuple[Floats, Sightings]:
    """`count` points, each seen by two or more keyframes."""
    tries = 4 * count + 100
    finders = np.arange(tries) % len(poses)
    pixels = random.uniform(0, [2 * camera.cx, 2 * camera.cy], (tries, 2))
    depths = scale * random.uniform(0.6, 1.6, tries)
    points = se3.transform_points(poses[finders], camera.unproject(pixels, depths))

    window = finders[:, None] + np.arange(-REACH, REACH + 1)
    matched = random.random(window.shape) < random.uniform(0.05, 0.65, (tries, 1))
    matched[:, REACH] = True
    matched &= (window >= 0) & (window < len(poses))
    seen = sight(camera, poses, points, window[matched], np.nonzero(matched)[0])

    kept = np.flatnonzero(np.bincount(seen.landmarks) >= 2)[:count]
    seen = seen[np.isin(seen.landmarks, kept)]
    return points[kept], replace(seen, landmarks=np.searchsorted(kept, seen.landmarks))
