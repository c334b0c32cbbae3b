"""Keyframes to the back end, as an ideal camera would have seen them, by all that is known."""

from functools import partial

import numpy as np

from ros2_gbp_slam.frontend.atlas import Atlas, LocalMap
from ros2_gbp_slam.frontend.self_calibration import SelfCalibration, Sighting
from ros2_gbp_slam.frontend.tracker import Fix
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Keyframe, Observations

STALE, STALE_AT_THE_END = 0.5, 0.03  # pixels by which a keyframe's observations may be out of date


class Feed:
    def __init__(self, atlas: Atlas, calibration: SelfCalibration) -> None:
        self._atlas, self._calibration = atlas, calibration
        self.told: Floats = se3.IDENTITY  # the pose in the last keyframe's event
        self._sightings: list[Sighting] = []  # of the last two keyframes
        self._loaded = 0  # keyframes of earlier sessions, whose corrections are final

    def resume(self, told: Floats) -> None:
        self.told, self._loaded = told, len(self._atlas.keyframes)

    def add_keyframe(self, fix: Fix, local: LocalMap | None) -> None:
        """The atlas's newest. The back end takes its pose as a step from the one before."""
        atlas, keyframe, pose = self._atlas, len(self._atlas.keyframes) - 1, fix.pose
        if keyframe:
            pose = se3.compose(self.told, se3.between(atlas.poses([keyframe - 1])[0], pose))
        self.told = se3.normalised(pose)
        if local:
            self._revise(local.keyframes, STALE)
        row, ids = atlas.keyframes.rows[keyframe], atlas.landmarks.rows["id"]
        row["sweep"], row["bias"] = fix.velocity * self._calibration.readout, self._calibration.bias
        stamp, ideal = int(row["stamp"]), self._calibration.correct(fix.measurements, fix.velocity)
        depth = np.divide(1, ideal[:, 2], out=np.zeros(len(ideal)), where=ideal[:, 2] > 0)
        atlas.back_end.add(Keyframe(stamp, self.told))
        if len(fix.rows):
            atlas.back_end.add(
                Observations(stamp, ids[fix.rows], ideal[:, :2], depth, sigma=fix.sigmas)
            )
        # The inliers alone would confirm whatever calibration chose them.
        found = np.concatenate([fix.rows, fix.rejected])
        measurements = np.concatenate([fix.measurements, fix.rejected_measurements])
        self._sightings = [*self._sightings[-1:], Sighting(ids[found], measurements)]

    def add_motion(self, since: int, velocity: Floats) -> None:
        """From the frame at `since` to the next. A keyframe's velocity needs both its sides."""
        atlas, rows = self._atlas, self._atlas.keyframes.rows
        if since != rows["stamp"][-1]:
            return
        before = rows["velocity"][-1]
        rows["velocity"][-1] = (before + velocity) / 2 if before.any() else velocity
        if len(self._sightings) == 2:
            second_T_first = se3.between(*atlas.poses([-1, -2]))
            self._calibration.learn(self._sightings, rows["velocity"][-2:], second_T_first)

    def revise_all(self) -> None:
        self._revise(np.arange(len(self._atlas.keyframes)), STALE_AT_THE_END)

    def _revise(self, keyframes: Ints, tolerance: float) -> None:
        calibration, rows = self._calibration, self._atlas.keyframes.rows
        keyframes = keyframes[keyframes >= self._loaded]
        old = rows[keyframes]
        sweeps = old["velocity"] * calibration.readout - old["sweep"]
        biases = calibration.bias - old["bias"]
        stale = (calibration.shifts(sweeps, biases, old["depth"]) > tolerance) & ~old["blind"]
        for keyframe, sweep, bias in zip(
            keyframes[stale], sweeps[stale], biases[stale], strict=True
        ):
            shift = partial(calibration.shift, sweep=sweep, bias=float(bias))
            self._atlas.back_end.revise_observations(int(rows["stamp"][keyframe]), shift)
            rows["sweep"][keyframe] += sweep
            rows["bias"][keyframe] += bias
