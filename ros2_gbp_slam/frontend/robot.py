"""The body that carries the camera: where it starts, and the factors that its sensors add.

Poses of "the camera" are those of the rectified one.
"""

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL, Aids
from ros2_gbp_slam.frontend.atlas import Atlas
from ros2_gbp_slam.frontend.motion import tangent
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.frontend.wheels import Step, Wheels
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.checks import checked_poses
from ros2_gbp_slam.graph.sensors import Measurement, gravity, planar, wheel_odometry

GRAVITY_SIGMA = 0.1  # radians: an accelerometer also feels the robot's own motion
PLANAR_SIGMAS = 0.02, 0.02, 0.02  # metres and radians: no mounting is exact
SIGHT_SIGMA = 0.002  # metres and radians, of a pose from landmarks
FOLLOWED_SIGMA = 0.005  # likewise, of a step from one frame to the next
SLIP = 5.0  # sigmas between the wheels and the camera, beyond which the wheels are ignored


class Robot:
    """It adds up steps from one keyframe, the anchor, for a factor on the next."""

    def __init__(
        self,
        atlas: Atlas,
        settings: TrackingConfig,
        base_T_optical: Floats | None,
        optical_T_camera: Floats,
        notices: list[str],
    ) -> None:
        if settings.two_d_mode and base_T_optical is None:
            raise InputError("two_d_mode needs the camera's mounting on the robot's base")
        self._atlas, self._is_planar = atlas, settings.two_d_mode
        self._is_mounted, self._optical_T_camera = base_T_optical is not None, optical_T_camera
        mounting = BODY_T_OPTICAL if base_T_optical is None else base_T_optical
        mounting = checked_poses("base_T_camera", mounting)
        self._optical_T_base = se3.inverse(mounting)
        self._base_T_camera = se3.compose(mounting, optical_T_camera)
        self._camera_T_base = se3.inverse(self._base_T_camera)
        self.wheels = Wheels(settings.odometry_noise, notices)
        self._odom_T_base: Floats | None = None
        self._up: Floats | None = None
        self._step: Step | None = None  # from the frame before
        self._anchor = 0
        self._path: Step | None = None  # from the anchor; None if a step is missing

    def sense(self, stamp: int, aids: Aids) -> tuple[Floats | None, Floats | None]:
        """The camera's step by the wheels, and its turn rate by the gyro."""
        odometry = aids.odometry
        self._odom_T_base = (
            None if odometry is None else se3.compose(odometry, self._optical_T_base)
        )
        self._up, turn_rate = map(self._rectified, (aids.up, aids.turn_rate))
        self._step = step = self.wheels.step(stamp, self._odom_T_base, aids.odometry_covariance)
        if step is None:
            return None, turn_rate
        return se3.between(
            self._base_T_camera, se3.compose(step.pose, self._base_T_camera)
        ), turn_rate

    def first_pose(self) -> Floats:
        """The map starts as the odometry's frame, or else the base's, or else the camera's."""
        pose = self._optical_T_camera
        if self._odom_T_base is not None:
            pose = se3.compose(self._odom_T_base, self._base_T_camera)
        elif self._is_mounted or self._up is not None:
            pose = self._base_T_camera
        return self.levelled(pose)

    def levelled(self, pose: Floats) -> Floats:
        """By the least turn that obeys gravity."""
        if self._is_planar or self._up is None:
            return self.flattened(pose)
        x, y, z = se3.rotation_matrix(pose) @ self._up / np.linalg.norm(self._up)
        turn = se3.normalised(np.array([0, 0, 0, y + 1e-12, -x, 0, 1 + z]))
        return np.concatenate([pose[:3], se3.compose(turn, pose)[3:]])

    def flattened(self, poses: Floats) -> Floats:
        """In `two_d_mode`, with the base level on the floor."""
        if not self._is_planar:
            return poses
        bases = se3.compose(poses, self._camera_T_base)
        bases[..., 2:5] = 0
        return np.asarray(se3.compose(se3.normalised(bases), self._base_T_camera))

    def anchor(self, keyframe: int, keyframe_T_camera: Floats = se3.IDENTITY) -> None:
        self._anchor = keyframe
        self._path = Step.known(self._of_base(keyframe_T_camera), SIGHT_SIGMA)

    def advance(self, followed: Floats | None = None) -> None:
        """Add this frame's step: the wheels', unless one was `followed` from the image before."""
        step = self._step
        if followed is not None:
            step = Step.known(self._of_base(followed), FOLLOWED_SIGMA)
        self._path = self._path.then(step) if self._path and step else None

    def information(self) -> Floats:
        """Of the camera's pose, by the steps alone. Each turn's error swings the path after it."""
        assert self._path
        variances, length = self._path.variances.copy(), np.linalg.norm(self._path.pose[:3])
        variances[:3] += variances[3:].max() * length**2 / 3
        adjoint = se3.adjoint(self._base_T_camera)
        return np.asarray(adjoint.T / variances @ adjoint)

    def add_factors(self, keyframe: int, is_seen: bool) -> None:
        """On the newest keyframe. Unless it `is_seen` among landmarks, only the steps hold it."""
        atlas, path = self._atlas, self._path
        since, stamp = atlas.keyframes.rows["stamp"][[self._anchor, keyframe]].tolist()
        if path and self._anchor in atlas.links[keyframe] and self._counts(path, keyframe, is_seen):
            heir = atlas.back_end.heir(since)
            lead_in = self._of_base(se3.between(*atlas.back_end.poses([heir, since])))
            value = np.concatenate([se3.compose(lead_in, path.pose), self._camera_T_base])
            sigmas = np.sqrt(path.variances)
            atlas.back_end.add(Measurement(stamp, wheel_odometry, value, sigmas, heir))
        if self._is_planar:
            atlas.back_end.add(Measurement(stamp, planar, self._camera_T_base, PLANAR_SIGMAS))
        elif self._up is not None:
            atlas.back_end.add(Measurement(stamp, gravity, self._up, GRAVITY_SIGMA))
        self.anchor(keyframe)

    def _counts(self, path: Step, keyframe: int, is_seen: bool) -> bool:
        """Whether a path makes a factor. One that the camera confirms also teaches the wheels."""
        if not is_seen:
            return True
        seen = self._of_base(se3.between(*self._atlas.poses([self._anchor, keyframe])))
        error = tangent(se3.between(path.pose, seen))
        if agrees := path.is_measured and bool((error**2 / path.variances).sum() < SLIP**2):
            self.wheels.learn(path, error)
        return agrees

    def _of_base(self, step: Floats) -> Floats:
        return np.asarray(se3.between(self._camera_T_base, se3.compose(step, self._camera_T_base)))

    def _rectified(self, vector: Floats | None) -> Floats | None:
        return None if vector is None else vector @ se3.rotation_matrix(self._optical_T_camera)
