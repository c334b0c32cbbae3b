"""One face for RGB-D and stereo cameras: each measures pixels and their inverse depths."""

from dataclasses import dataclass, replace

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.frontend.depth import fit_planes
from ros2_gbp_slam.frontend.frames import Depth, Frame, Image, Rig
from ros2_gbp_slam.frontend.grid import grid_over
from ros2_gbp_slam.frontend.pyramid import Pyramid, build_pyramid
from ros2_gbp_slam.frontend.rectifier import Rectifier, to_grey
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.stereo import match_stereo
from ros2_gbp_slam.frontend.tracked import KeyframeImages
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats

MOST_PIXELS = 1_000_000  # larger images are halved: a patch would hold too little of the scene


@dataclass(frozen=True, eq=False)
class Shot:
    """A frame, rectified and ready for tracking."""

    stamp: int
    pyramid: Pyramid
    depth: Depth | None
    depth_scale: float
    right: Pyramid | None


class Sensor:
    def __init__(self, rig: Rig, config: Config, tracking: TrackingConfig) -> None:
        self._rig, self._furthest = rig, float(tracking.greatest_depth)
        self.rectifier = Rectifier(rig, MOST_PIXELS)
        self.camera, self.size = self.rectifier.camera, self.rectifier.size
        self.grid = grid_over(self.size, tracking.features)
        self._disparity_at_1m = self.camera.fx * self.camera.baseline
        if rig.right is not None:
            # A disparity is an inverse depth. Unlike the right column, its error is its own.
            sigma = tracking.disparity_sigma * config.pixel_sigma / self._disparity_at_1m
            config = replace(config, depth_sigma=float(np.clip(sigma, 1e-5, 1.0)))
        self._adjoint = se3.adjoint(self.rectifier.camera_T_rectified)
        self.config = config
        self.depth_gain = config.pixel_sigma / config.depth_sigma  # pixels for one inverse metre

    def shot(self, frame: Frame, stamp: int) -> Shot:
        depth = right = None
        if self._rig.right is not None and frame.right is not None:
            right = build_pyramid(self.rectifier.image(to_grey(frame.right), 1), 1)
        elif frame.depth is not None:
            depth = self.rectifier.depth(frame.depth)
        pyramid = build_pyramid(self.rectifier.image(to_grey(frame.image)))
        return Shot(stamp, pyramid, depth, frame.depth_scale, right)

    def planes(self, shot: Shot, pixels: Floats, expected: Floats | None = None) -> Floats:
        """At each pixel: the inverse depth, and its slopes across and down. Zeros for none."""
        pixels = np.ascontiguousarray(pixels, np.float64)
        if shot.depth is not None:
            noise = self.config.depth_sigma
            return fit_planes(shot.depth, shot.depth_scale, pixels, noise, self._furthest)
        assert shot.right is not None
        guesses = np.zeros(len(pixels)) if expected is None else expected * self._disparity_at_1m
        return match_stereo(shot.pyramid, shot.right, pixels, guesses) / self._disparity_at_1m

    def physical_covariance(self, information: Floats) -> Floats:
        return np.asarray(self._adjoint @ np.linalg.inv(information) @ self._adjoint.T)

    def images(self, frame: Frame, shot: Shot) -> KeyframeImages:
        def colour() -> Image:
            return self.rectifier.image(frame.image if frame.colour is None else frame.colour())

        right = None if shot.right is None else shot.right.image()
        frames = self.rectifier.camera_T_rectified
        return KeyframeImages(self.camera, frames, colour, shot.depth, shot.depth_scale, right)
