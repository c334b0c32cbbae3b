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
        self._before: Sighting | None = None

    def add_keyframe(self, fix: Fix, local: LocalMap | None) -> None:
        """The atlas's newest. The back end takes its pose as a step from the one before."""
        atlas, keyframe, pose = self._atlas, len(self._atlas.keyframes) - 1, fix.pose
        ids = atlas.landmarks.rows["id"][fix.rows]
        sighting = Sighting(  # the inliers alone would confirm whatever calibration chose them
            np.concatenate([ids, atlas.landmarks.rows["id"][fix.rejected]]),
            np.concatenate([fix.measurements, fix.rejected_measurements]),
            fix.pose,
            fix.velocity,
        )
        if keyframe:
            last_pose = atlas.poses([keyframe - 1])[0]
            pose = se3.compose(self.told, se3.between(last_pose, pose))
            if self._before and local:
                velocity = atlas.keyframes.rows["velocity"][keyframe - 1]
                before = self._before._replace(pose=last_pose, velocity=velocity)
                self._calibration.learn(before, sighting)
                self._revise(local.keyframes, STALE)
        self._before, self.told = sighting, se3.normalised(pose)

        row = atlas.keyframes.rows[keyframe]
        row["sweep"], row["bias"] = fix.velocity * self._calibration.readout, self._calibration.bias
        stamp, ideal = int(row["stamp"]), self._calibration.correct(fix.measurements, fix.velocity)
        depth = np.divide(1, ideal[:, 2], out=np.zeros(len(ideal)), where=ideal[:, 2] > 0)
        atlas.back_end.add(Keyframe(stamp, self.told))
        if len(ids):
            atlas.back_end.add(Observations(stamp, ids, ideal[:, :2], depth, sigma=fix.sigmas))

    def revise_all(self) -> None:
        self._revise(np.arange(len(self._atlas.keyframes)), STALE_AT_THE_END)

    def _revise(self, keyframes: Ints, tolerance: float) -> None:
        calibration, rows = self._calibration, self._atlas.keyframes.rows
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
