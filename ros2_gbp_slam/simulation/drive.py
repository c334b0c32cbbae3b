"""A camera driven round a hilly circuit, as a feature-tracking front end would report it."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import Recording, Trajectory
from ros2_gbp_slam.formats.trajectory import stamps_from_ids
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Event, Keyframe, Loop, Observations
from ros2_gbp_slam.simulation.sightings import Sightings, mismatched, sight

Sensor = Literal["stereo", "rgbd", "monocular"]

STEREO_CAMERA = Camera(fx=300.0, fy=300.0, cx=320.0, cy=240.0, baseline=0.3)
UP = np.array([0.0, 0.0, 1.0])
LEAST_DISPARITY = 0.5  # Pixels. A stereo matcher reports no match below this.
LONG_AGO = 100  # Keyframes. A return to a later one is no loop.
MOST_DEPTH = 100.0  # Metres. A depth camera reports nothing beyond this.


def simulate_drive(
    keyframes: int = 300,
    seed: int = 0,
    *,
    sensor: Sensor = "stereo",
    camera: Camera = STEREO_CAMERA,
    laps: float = 1.1,
    spacing: float = 1.0,
    features: int = 100,
    track_length: int = 5,
    pixel_noise: float = 1.0,
    wrong_share: float = 0.0,
    odometry_noise: tuple[float, float] = (0.02, 0.003),
    step_covariance: bool = False,
    loop_noise: tuple[float, float] = (0.02, 0.002),
    loop_interval: int = 50,
    route: Floats | None = None,
) -> Recording:
    """Drive `laps` times round a circuit, in a world with z up. Odometry starts at the truth.

    Args:
        keyframes: Their number in the whole drive, which with `spacing` sets the circuit's size.
        seed: The same seed gives the same drive.
        sensor: RGB-D depths have the noise that `Config` assumes, times `pixel_noise`.
        camera: Its image reaches as far beyond the principal point as before it.
        laps: Above 1 the drive returns and closes a loop; landmarks get fresh ids on the revisit.
        spacing: Metres between keyframes.
        features: About how many observations a keyframe has.
        track_length: The most keyframes for which a landmark is tracked.
        pixel_noise: Standard deviation of each image coordinate.
        wrong_share: The share of observations that measure some other landmark.
        odometry_noise: Standard deviation of each step, on each axis, in metres and radians.
        step_covariance: Whether keyframes carry that noise, which makes their steps factors.
        loop_noise: As `odometry_noise`, for a loop. Its covariance states it.
        loop_interval: Keyframes between loop events, from the first return on.
        route: Camera poses to follow in place of the circuit. Where they end, the drive repeats
            them from there. A loop may close wherever it passes an earlier keyframe.
    """
    if sensor not in get_args(Sensor):
        raise InputError(f"sensor must be one of {', '.join(get_args(Sensor))}, not {sensor!r}")
    if min(keyframes, track_length) < 2 or not min(laps, spacing, features, loop_interval) > 0:
        raise InputError("a drive needs sizes above zero, and at least 2 keyframes in a track")
    if sensor == "stereo" and not camera.baseline:
        raise InputError("a stereo camera needs a baseline")
    # Separate streams, so that changing the sensor leaves the world and the odometry as they were.
    world, optics, wheels, places = np.random.default_rng(seed).spawn(4)
    circuit = _Circuit(max(2, round(keyframes / laps)), spacing)
    if route is None:
        poses = circuit.poses(np.arange(keyframes, dtype=float))
        returns = {k: k % circuit.lap for k in range(circuit.lap, keyframes, loop_interval)}
    else:
        poses = _lengthened(route, keyframes)
        returns = _revisits(poses, spacing, loop_interval)
    truth = Trajectory(stamps_from_ids(np.arange(keyframes)), poses)

    sightings = _track(world, spacing, truth.poses, camera, features, track_length)
    sightings = mismatched(optics, sightings, wrong_share)
    observations = _measure(optics, sightings, truth.stamps, camera, sensor, pixel_noise)
    odometry = _odometry(wheels, truth, odometry_noise, step_covariance)
    loops = {new: _loop(places, truth, old, new, loop_noise) for new, old in returns.items()}

    events: list[Event] = [camera if sensor == "stereo" else Camera(*camera.intrinsics)]
    for k, keyframe in enumerate(odometry):
        events += [e for e in (keyframe, observations.get(k), loops.get(k)) if e is not None]
    return Recording(events, keyframes, truth)


@dataclass(frozen=True)
class _Circuit:
    """A closed road. Places on it are counted in keyframes from the start."""

    lap: int
    spacing: float

    def positions(self, places: Floats) -> Floats:
        angles = np.linspace(0, 2 * np.pi, 4096)
        travelled = np.cumsum(abs(np.diff(self._outline(angles), prepend=self._outline(0.0))))
        angle = np.interp(places % self.lap, self.lap * travelled / travelled[-1], angles)
        radius = self.lap * self.spacing / travelled[-1]
        # Each lap keeps to a slightly different lane, so that a revisit is not the same pose.
        lane = 0.25 * self.spacing * np.cos(np.pi * places / self.lap) * np.exp(1j * angle)
        ground = radius * (self._outline(angle) - self._outline(0.0)) + lane
        height = 0.1 * radius * np.sin(angle / 2) ** 4
        return np.stack([ground.real, ground.imag, height], axis=-1)

    def poses(self, places: Floats) -> Floats:
        """world_T_camera of a level optical frame that looks along the road."""
        forward = self.positions(places + 0.5) - self.positions(places - 0.5)
        right = np.cross(forward, UP)
        axes = np.stack([right, np.cross(forward, right), forward], axis=-1)
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        return se3.from_matrix(np.dstack([axes, self.positions(places)]))

    @staticmethod
    def _outline(angle: Floats | float) -> NDArray[np.complex128]:
        radius = 1 + 0.25 * np.cos(2 * angle) + 0.12 * np.sin(3 * angle + 0.9)
        return np.asarray(radius * np.exp(1j * angle))


def _lengthened(route: Floats, count: int) -> Floats:
    parts, onward = [route], se3.between(route[0], route[1:])
    for _ in range(count // len(onward)):
        parts.append(se3.normalised(se3.compose(parts[-1][-1], onward)))
    return np.concatenate(parts)[:count]


def _revisits(poses: Floats, spacing: float, interval: int) -> dict[int, int]:
    """From a keyframe to one long before that was near it and faced the same way."""
    found, new = {}, LONG_AGO
    positions, headings = poses[:, :3], se3.rotation_matrix(poses)[..., 2]
    while new < len(poses):
        early = slice(new - LONG_AGO + 1)
        gaps = np.linalg.norm(positions[early] - positions[new], axis=1)
        gaps[headings[early] @ headings[new] < 0.9] = np.inf
        if gaps.min() < 3 * spacing:
            found[new] = int(gaps.argmin())
        new += interval if new in found else 1
    return found


def _track(
    random: np.random.Generator,
    spacing: float,
    poses: Floats,
    camera: Camera,
    features: int,
    track_length: int,
) -> Sightings:
    """Each keyframe finds new landmarks by the road ahead, and follows them for a while."""
    mean_life = (2 + track_length) / 2
    births = np.arange(1 - track_length, len(poses)).repeat(max(1, round(features / mean_life)))
    count = len(births)
    deaths = np.minimum(births + random.integers(2, track_length + 1, count), len(poses))
    ahead = random.uniform(6, 20, count)
    beside = random.choice([-1, 1], count) * random.uniform(1.5, 8, count)
    offsets = np.stack([beside, random.uniform(-4, 1.5, count), ahead], axis=1)
    last_view = poses[np.clip(deaths - 1, 0, None)]
    points = se3.transform_points(last_view, offsets * spacing)

    landmarks, ages = np.nonzero(np.arange(track_length) < (deaths - births)[:, None])
    keyframes = births[landmarks] + ages
    started = keyframes >= 0
    return sight(camera, poses, points, keyframes[started], landmarks[started])


def _measure(
    random: np.random.Generator,
    sightings: Sightings,
    stamps: Ints,
    camera: Camera,
    sensor: Sensor,
    noise: float,
) -> dict[int, Observations]:
    """The noisy observations of each keyframe that has any."""
    pixels = random.normal(sightings.pixels, noise)
    columns: dict[str, NDArray[Any]] = {"ids": sightings.landmarks, "pixels": pixels}
    if noise:
        columns["sigma"] = np.full(len(pixels), noise)
    if sensor == "stereo":
        disparity = camera.fx * camera.baseline / sightings.depths
        right_u = random.normal(sightings.pixels[:, 0] - disparity, noise)
        columns["right_u"] = np.where(pixels[:, 0] - right_u > LEAST_DISPARITY, right_u, -1.0)
    elif sensor == "rgbd":
        inverse_depth = random.normal(1 / sightings.depths, noise * Config().depth_sigma)
        columns["depth"] = 1 / np.where(inverse_depth > 1 / MOST_DEPTH, inverse_depth, np.inf)
    bounds = np.searchsorted(sightings.keyframes, np.arange(len(stamps) + 1)).tolist()
    return {
        k: Observations(int(stamps[k]), **{name: v[start:stop] for name, v in columns.items()})
        for k, (start, stop) in enumerate(pairwise(bounds))
        if stop > start
    }


def _odometry(
    random: np.random.Generator, truth: Trajectory, noise: tuple[float, float], stated: bool
) -> list[Keyframe]:
    sigmas = np.repeat(noise, 3)
    steps = se3.between(truth.poses[:-1], truth.poses[1:])
    steps = se3.retract(steps, random.normal(0, sigmas, (len(steps), 6)))
    poses = accumulate(steps, se3.compose, initial=truth.poses[0])
    covariance = np.diag(sigmas**2) if stated else None
    return [
        Keyframe(stamp, pose, covariance if k else None)
        for k, (stamp, pose) in enumerate(zip(truth.stamps.tolist(), poses, strict=True))
    ]


def _loop(
    random: np.random.Generator, truth: Trajectory, old: int, new: int, noise: tuple[float, float]
) -> Loop:
    sigmas = np.repeat(noise, 3)
    old_T_new = se3.retract(
        se3.between(truth.poses[old], truth.poses[new]), random.normal(0, sigmas)
    )
    return Loop(int(truth.stamps[old]), int(truth.stamps[new]), old_T_new, np.diag(sigmas**2))
