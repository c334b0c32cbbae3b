"""Steps of the robot's base, from its odometry: screened for resets, and calibrated by sight."""

from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.frontend.motion import LONGEST_COAST, tangent
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.events import stamp_text

JOLT = np.array([0.1, 0.2])  # metres and radians by which any step may differ from the last
ACCELERATION, CHANGE_OF_SPEED = 10.0, 2.0  # on top: in a second, and in all
MOST_DOUBTED = 3  # steps in a row, since interpolation smears a reset
MOST_CLAIM = 10.0  # times our own variance: drivers mark the axes that they ignore with 1e6
CALIBRATION_SIGMAS = np.array([0.03, 0.05, 0.02])  # shares of distance and turn; radians a metre


class Step(NamedTuple):
    pose: Floats  # earlier_base_T_base
    variances: Floats
    is_measured: bool  # rather than guessed, across a reset or a gap
    slopes: Floats  # (6, 3): how its tangent changes with the wheels' calibration

    @classmethod
    def known(cls, pose: Floats, sigma: float, is_measured: bool = True) -> "Step":
        return cls(pose, np.full(6, sigma**2), is_measured, np.zeros((6, 3)))

    def then(self, step: "Step") -> "Step":
        return Step(
            se3.normalised(se3.compose(self.pose, step.pose)),
            self.variances + step.variances,
            self.is_measured and step.is_measured,
            self.slopes + step.slopes,
        )


class Wheels:
    def __init__(self, noise: float, notices: list[str]) -> None:
        self._noise, self._notices = noise, notices
        self._pose: Floats | None = None  # odom_T_base at the frame before
        self._stamp = self._heard = 0  # of that frame, and of the last with odometry
        self._velocity: Floats = np.zeros(6)
        self._doubted, self._warned = MOST_DOUBTED, False
        self._calibration: Floats = np.zeros(3)  # too little distance, too little turn, veer
        self._information: Floats = np.diag(CALIBRATION_SIGMAS**-2.0)

    def forget(self) -> None:
        """The next pose does not follow from the last."""
        self._pose, self._doubted = None, MOST_DOUBTED

    def step(self, stamp: int, pose: Floats | None, covariance: Floats | None) -> Step | None:
        """From the frame before, to one with this odom_T_base."""
        before, seconds, self._stamp = self._pose, (stamp - self._stamp) / 1e9, stamp
        if pose is not None:
            self._pose, self._heard = pose, stamp
        if before is None or (stamp - self._heard) / 1e9 > LONGEST_COAST:
            self._doubted = MOST_DOUBTED
            self._pose = pose
            return None
        guess = self._velocity * seconds
        if pose is None:
            self._pose = se3.retract(before, guess)
        elif self._follows(move := tangent(se3.between(before, pose)), guess, seconds):
            self._velocity = move / seconds
            return self._measured(move, self._claimed(covariance) * seconds**2)
        return Step.known(se3.exp(guess), 0.01 + float(np.abs(guess).max()) / 2, False)

    def learn(self, step: Step, error: Floats) -> None:
        """`error` is the tangent from where some steps led to where the camera saw itself."""
        weighted = step.slopes.T / step.variances
        self._information += weighted @ step.slopes
        self._calibration += np.linalg.solve(self._information, weighted @ error)

    def _follows(self, move: Floats, guess: Floats, seconds: float) -> bool:
        allowed = JOLT + seconds * min(ACCELERATION * seconds / 2, CHANGE_OF_SPEED)
        changes = np.linalg.norm((move - guess).reshape(2, 3), axis=1)
        if self._doubted >= MOST_DOUBTED or (changes < allowed).all():
            self._doubted = 0
            return True
        if not self._doubted:
            self._notices.append(f"the odometry jumped at {stamp_text(self._stamp)}: ignored")
        self._doubted += 1
        return False

    def _measured(self, move: Floats, claimed: Floats) -> Step:
        """Variance grows with the path, so it does not matter how often keyframes come."""
        slopes = np.zeros((6, 3))
        slopes[:2, 0], slopes[5, 1:] = move[:2], move[[5, 0]]
        distance, turn = np.linalg.norm(move.reshape(2, 3), axis=1)
        own = np.repeat([distance + turn / 10, distance / 10 + turn], 3) * self._noise**2
        variances = np.clip(claimed, own, MOST_CLAIM * own)
        return Step(se3.exp(move + slopes @ self._calibration), variances, True, slopes)

    def _claimed(self, covariance: Floats | None) -> Floats:
        if covariance is None:
            return np.zeros(6)
        matrix = np.reshape(np.asarray(covariance, np.float64), (6, 6))
        if matrix.any() and np.isfinite(matrix).all():
            least, *_, most = np.linalg.eigvalsh(matrix)
            if least >= -1e-12 * abs(most):
                return matrix.diagonal()
        if not self._warned:
            self._notices.append(
                "the odometry's covariance is zero or indefinite: using odometry_noise instead"
            )
        self._warned = True
        return np.zeros(6)
