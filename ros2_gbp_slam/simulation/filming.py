"""A stage as an RGB-D or stereo camera would record it, with the faults of a real one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import ImageSequence, Trajectory
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.frontend.frames import Calibration, Frame, Image, Rig
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera, bearing
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simulation.panels import moved
from ros2_gbp_slam.simulation.people import Walker
from ros2_gbp_slam.simulation.raycast import Sensor, Singles
from ros2_gbp_slam.simulation.stages import Stage

FOCAL_LENGTH = 0.75  # In image widths: a view of 67 degrees.
BARREL = np.array([-0.25, 0.07, 0.001, -0.0005, 0.0])  # As a cheap wide lens has.
BLUR = 0.6  # pixels
GREY_NOISE = 2.0  # levels
DEPTH_NOISE = 0.0015  # Metres at 1 m, growing with the depth squared, as a Kinect's does.
DEPTH_RANGE = 0.3, 10.0  # metres
_TOE_IN = np.array([0, 0.002, -0.003, 0.012, -0.02, 0.015])  # Of an unrectified right camera.
_MOMENT = 1e-3  # seconds


def film(
    stage: Stage,
    sensor: Literal["rgbd", "stereo"] = "rgbd",
    size: tuple[int, int] = (640, 480),
    *,
    rate: float | None = None,
    noise: float = 1.0,
    people: int = 0,
    distortion: bool = False,
    unrectified: bool = False,
    readout: float = 0.0,
    focal_error: float = 0.0,
    seed: int = 0,
) -> ImageSequence:
    """Frames that are rendered on demand, by index or in order, and the true pose of each.

    Args:
        stage: The world and the camera's path.
        sensor: Depth is in 16-bit millimetres; a right image is grey.
        size: Width and height. The field of view does not depend on them.
        rate: Frames in a second, if not the stage's own.
        noise: Times a typical camera's, in the images and in the depth.
        people: How many walk across the view, at even intervals.
        distortion: A lens with barrel distortion, which the calibration states.
        unrectified: A stereo pair whose cameras differ and are not parallel, as it states.
        readout: Seconds from the first row to the last. The pose is that of the middle row.
        focal_error: The share by which the calibration overstates the focal length.
        seed: Picks the noise and the people.
    """
    if sensor not in ("rgbd", "stereo"):
        raise InputError(f"sensor must be rgbd or stereo, not {sensor!r}")
    width, height = size
    focal = FOCAL_LENGTH * width
    camera = Camera(focal, focal, (width - 1) / 2, (height - 1) / 2)
    stated = replace(camera, fx=focal * (1 + focal_error), fy=focal * (1 + focal_error))
    baseline = stage.baseline if sensor == "stereo" else 0.0
    true_rig, rig = (
        _rig(each, size, baseline, distortion, unrectified) for each in (camera, stated)
    )

    seconds = np.arange(0, stage.seconds, 1 / (rate or stage.rate))
    truth = Trajectory(SECOND + np.round(seconds * SECOND).astype(np.int64), stage.poses(seconds))
    frames = Film(stage, true_rig, truth, readout, noise, people, seed)
    return ImageSequence(rig, frames, len(seconds), truth, truth.stamps)


class Film(Sequence[Frame]):
    """The same index always gives the same frame."""

    def __init__(
        self,
        stage: Stage,
        rig: Rig,
        truth: Trajectory,
        readout: float,
        noise: float,
        people: int,
        seed: int,
    ) -> None:
        self._stage, self._truth, self._seed = stage, truth, seed
        self._sensors = [
            Sensor(_bearings(each), readout) for each in (rig.camera, rig.right) if each
        ]
        parallel = np.array([rig.baseline, 0, 0, 0, 0, 0, 1])
        self._left_T_right = parallel if rig.left_T_right is None else rig.left_T_right
        self._seconds = (truth.stamps - truth.stamps[0]) / SECOND
        steps = se3.between(*(stage.poses(self._seconds + way * _MOMENT / 2) for way in (-1, 1)))
        self._twists = (
            np.hstack([steps[:, :3], 2 * steps[:, 3:6] * np.sign(steps[:, 6:])]) / _MOMENT
        )

        random = np.random.default_rng(seed)
        crossings = (np.arange(people) + 0.5) * stage.seconds / max(people, 1)
        self._walkers = [Walker(random, stage, crossing) for crossing in crossings]
        # Drawing fresh noise would take longer than rendering: each frame cuts its own from these.
        height, width = 2 * rig.camera.height, 2 * rig.camera.width
        grain = random.standard_normal((height, width, 1), np.float32) * noise * GREY_NOISE
        self._brighter, self._darker = (
            np.clip(way * grain + 0.5, 0, 255).astype(np.uint8).repeat(3, axis=2) for way in (1, -1)
        )
        ripple = cv2.GaussianBlur(random.standard_normal((height, width), np.float32), (0, 0), 1.5)
        self._ripple = (ripple * (noise * DEPTH_NOISE / ripple.std())).astype(np.float32)

    def __len__(self) -> int:
        return len(self._seconds)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        rows = range(len(self))[index]
        return self._frame(rows) if isinstance(rows, int) else list(map(self._frame, rows))

    def _frame(self, index: int) -> Frame:
        stamp, twist = int(self._truth.stamps[index]), self._twists[index]
        random = np.random.default_rng([self._seed, index])
        people = [walker.at(self._seconds[index]) for walker in self._walkers]
        world = np.concatenate([self._stage.panels, *people])
        seen = moved(se3.inverse(self._truth.poses[index]), world)
        image, depth = self._sensors[0].expose(seen, twist)
        if len(self._sensors) == 1:
            return Frame(stamp, self._developed(random, image), self._measured(random, depth))
        right_T_left = se3.inverse(self._left_T_right)
        right, _ = self._sensors[1].expose(
            moved(right_T_left, seen), se3.adjoint(right_T_left) @ twist
        )
        grey = cv2.cvtColor(self._developed(random, right), cv2.COLOR_BGR2GRAY)
        return Frame(stamp, self._developed(random, image), right=np.asarray(grey, np.uint8))

    def _developed(self, random: np.random.Generator, image: Image) -> Image:
        blurred, window = cv2.GaussianBlur(image, (3, 3), BLUR), self._window(random)
        cv2.add(blurred, self._brighter[window], blurred)
        cv2.subtract(blurred, self._darker[window], blurred)
        return np.asarray(blurred, np.uint8)

    def _measured(self, random: np.random.Generator, depth: Singles) -> NDArray[np.uint16]:
        millimetres, (rows, columns) = np.zeros(depth.shape, np.uint16), self._window(random)
        _measure_depth(depth, self._ripple[rows], columns.start, millimetres)
        return millimetres

    def _window(self, random: np.random.Generator) -> tuple[slice, slice]:
        height, width = (side // 2 for side in self._ripple.shape)
        top, left = random.integers([height, width])
        return slice(top, top + height), slice(left, left + width)


@kernel
def _measure_depth(depth: Singles, ripple: Singles, shift: int, millimetres: Any) -> None:
    """Noisy, and missing out of range and at the edges of objects."""
    for y in range(1, len(depth) - 1):
        above, row, below, errors = depth[y - 1], depth[y], depth[y + 1], ripple[y, shift:]
        for x in range(len(row) - 2):
            z = row[x + 1]
            step = max(abs(row[x + 2] - row[x]), abs(below[x + 1] - above[x + 1]))
            valid = (z > DEPTH_RANGE[0]) & (z < DEPTH_RANGE[1]) & (step < 0.1 * z)
            millimetres[y, x + 1] = np.int32(1000 * z * (1 + z * errors[x]) + 0.5) if valid else 0


def _rig(
    camera: Camera, size: tuple[int, int], baseline: float, distortion: bool, unrectified: bool
) -> Rig:
    def calibration(pinhole: Camera) -> Calibration:
        ideal = Calibration.of(pinhole, *size)
        return replace(ideal, distortion=BARREL) if distortion else ideal

    if not baseline:
        return Rig(calibration(camera))
    if not (distortion or unrectified):
        right = calibration(replace(camera, baseline=baseline))
        return Rig(calibration(camera), right, rectified=True)
    other = Camera(camera.fx * 1.01, camera.fy * 1.01, camera.cx + 4, camera.cy - 3)
    left_T_right = se3.exp(np.array([baseline, 0, 0, 0, 0, 0]) + unrectified * _TOE_IN)
    return Rig(calibration(camera), calibration(other if unrectified else camera), left_T_right)


def _bearings(calibration: Calibration) -> Floats:
    """Each pixel's x / z and y / z."""
    rows, columns = np.indices((calibration.height, calibration.width), np.float32)
    x, y = bent = bearing(calibration.pinhole(False).intrinsics, columns, rows)
    if calibration.distortion is None:
        return np.array([x, y])
    k1, k2, p1, p2, k3 = calibration.distortion.tolist()
    for _ in range(12):  # OpenCV's own inverse stops after five, too soon for the corners.
        squared = x * x + y * y
        radial = 1 + squared * (k1 + squared * (k2 + squared * k3))
        x, y = (
            (bent[0] - 2 * p1 * x * y - p2 * (squared + 2 * x * x)) / radial,
            (bent[1] - 2 * p2 * x * y - p1 * (squared + 2 * y * y)) / radial,
        )
    return np.array([x, y])
