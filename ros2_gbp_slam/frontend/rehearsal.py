"""A few frames of each kind, which take the front end through every kernel that it has."""

from collections.abc import Iterator

import cv2
import numpy as np

from ros2_gbp_slam.frontend.frames import Calibration, Depth, Frame, Image, Rig
from ros2_gbp_slam.geometry.camera import Camera

WIDTH, HEIGHT, FOCAL_LENGTH = 320, 240, 240.0
DISPARITY = 12
# Pixels along a wall: two keyframes, then a jump that only place recognition can follow.
SHIFTS = 0, 6, 14, 24, 36, 50, 66, 84, 104, 126, 150, 0


def rehearsals() -> Iterator[tuple[str, Rig, list[Frame]]]:
    """A name, a rig and its frames."""
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT // 4, WIDTH // 2), np.uint8)
    wall = np.asarray(cv2.resize(noise, None, None, 4, 4, cv2.INTER_CUBIC), np.uint8)
    left, right = (
        Calibration.of(Camera(FOCAL_LENGTH, FOCAL_LENGTH, WIDTH / 2, HEIGHT / 2, x), WIDTH, HEIGHT)
        for x in (0.0, DISPARITY / FOCAL_LENGTH)
    )

    def view(shift: int) -> Image:
        return wall[:, shift : shift + WIDTH].copy()

    def frames(depth: Depth | None) -> list[Frame]:
        return [
            Frame(i * 10**8, view(x), depth, right=view(x + DISPARITY) if depth is None else None)
            for i, x in enumerate(SHIFTS)
        ]

    yield "tracking", Rig(left), frames(np.full((HEIGHT, WIDTH), 1000, np.uint16))
    yield "depth in metres", Rig(left), frames(np.ones((HEIGHT, WIDTH), np.float32))
    yield "stereo", Rig(left, right, rectified=True), frames(None)
