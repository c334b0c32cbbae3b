"""Which keyframe sees which landmark, and where, before any noise."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints


@dataclass(frozen=True)
class Sightings:
    """A row for each time that a landmark is in view, in keyframe order."""

    keyframes: Ints
    landmarks: Ints
    pixels: Floats
    depths: Floats

    def __getitem__(self, rows: NDArray[np.bool_] | Ints) -> "Sightings":
        return Sightings(*(column[rows] for column in vars(self).values()))

    def firsts(self) -> Ints:
        """The row of each landmark's first sighting, in landmark order."""
        return np.unique(self.landmarks, return_index=True)[1]


def sight(
    camera: Camera,
    poses: Floats,
    points: Floats,
    keyframes: Ints,
    landmarks: Ints,
) -> Sightings:
    """Those pairs of `keyframes` and `landmarks` in which the landmark falls inside the image."""
    local = se3.transform_points(se3.inverse(poses)[keyframes], points[landmarks])
    pixels, centre = camera.project(local), np.array([camera.cx, camera.cy])
    rows = np.flatnonzero((local[:, 2] > 0) & (abs(pixels - centre) < centre).all(axis=1))
    rows = rows[np.argsort(keyframes[rows], kind="stable")]
    return Sightings(keyframes, landmarks, pixels, local[:, 2])[rows]


def mismatched(random: np.random.Generator, sightings: Sightings, share: float) -> Sightings:
    """Give that share of the sightings the measurement of another, as a wrong match does."""
    if not 0 <= share <= 0.5:
        raise InputError(f"the share of wrong associations must be from 0 to 0.5, not {share}")
    if not share:
        return sightings
    source = np.arange(len(sightings.depths))
    later = np.delete(source, sightings.firsts())  # A first sighting is what defines a landmark.
    wrong = random.permutation(later)[: round(share * len(source))]
    source[wrong] = random.integers(len(source), size=len(wrong))
    return replace(sightings, pixels=sightings.pixels[source], depths=sightings.depths[source])
