"""What the keyframes that have left a window still say about those in it.

It is a dense Gaussian on poses *relative to the keyframe that left last*, which stays where it is.
An absolute one would grow ever weaker, and let the window drift away from the map behind it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ros2_gbp_slam.geometry.matrices import Floats, Ints, skew
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers.pattern import Indices

RIDGE = 1e-10  # Of the diagonal: above the rounding of what was subtracted from it.


@dataclass(frozen=True, eq=False)
class Prior:
    """Chi-squared is `x @ information @ x - 2 * descent @ x` and a constant.

    `x` holds the solver's twists that lead from `poses` to the keyframes' estimates.
    """

    keyframes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    poses: Floats = field(default_factory=lambda: np.empty((0, 7)))
    information: Floats = field(default_factory=lambda: np.empty((0, 0)))
    descent: Floats = field(default_factory=lambda: np.empty(0))

    def twists_to(self, poses: Floats) -> Floats:
        """To first order in the turns, which are tiny: the prior moves along with the window."""
        new, old = poses[:, 3:], self.poses[:, 3:]
        turns = new[:, :3] * old[:, 3:] - old[:, :3] * new[:, 3:]
        turns += old[:, [1, 2, 0]] * new[:, [2, 0, 1]] - old[:, [2, 0, 1]] * new[:, [1, 2, 0]]
        turns *= np.copysign(2, (new * old).sum(axis=1, keepdims=True))
        return np.hstack([poses[:, :3] - self.poses[:, :3], turns]).ravel()

    def relative_to(self, keyframe: int, poses: Floats) -> Prior:
        """Marginalise the keyframe that left last, and take one of ours in its place.

        `poses` are the estimates of our keyframes.
        """
        descent = self.descent - self.information @ self.twists_to(poses)
        rigid = np.tile(np.eye(6), (len(poses), 1, 1))
        rigid[:, :3, 3:] = skew(poses[0, :3] - poses[:, :3])
        motions = rigid.reshape(-1, 6)  # To us, its moving is the same as all of ours doing so.
        coupling = self.information @ motions
        gain = np.linalg.solve(_ridged(motions.T @ coupling), coupling.T).T
        information = self.information - gain @ coupling.T
        descent -= gain @ (motions.T @ descent)
        kept = self.keyframes != keyframe
        rows = kept.repeat(6)
        return Prior(self.keyframes[kept], poses[kept], information[rows][:, rows], descent[rows])

    def __add__(self, other: Prior) -> Prior:
        """Both must have the same poses for the keyframes that they share."""
        both = np.concatenate([self.keyframes, other.keyframes])
        keyframes, first, places = np.unique(both, return_index=True, return_inverse=True)
        information, descent = np.zeros((6 * len(keyframes),) * 2), np.zeros(6 * len(keyframes))
        for part, own in zip((self, other), np.split(places, [len(self.keyframes)]), strict=True):
            rows = _rows_of(own)
            information[rows[:, None], rows] += part.information
            descent[rows] += part.descent
        poses = np.vstack([self.poses, other.poses])[first]
        return Prior(keyframes, poses, (information + information.T) / 2, descent)

    def pairs(self) -> Ints:
        """Every two of the keyframes."""
        return self.keyframes[np.argwhere(np.tri(len(self.keyframes), k=-1, dtype=bool))]


NO_PRIOR = Prior()


class PriorTerm:
    """A prior as a part of a `BundleProblem`. Each method adds to what the other parts gave."""

    def __init__(self, prior: Prior, ranks: Indices, slots: Indices) -> None:
        """`ranks` are those of the prior's keyframes, and `slots` those of its pairs."""
        self._prior, self._ranks, self._slots = prior, ranks, slots
        self._information = _ridged(prior.information)
        self._mean = np.linalg.solve(self._information, prior.descent)

    def linearise(self, poses: Blocks, descent: Blocks) -> float:
        errors = self._prior.twists_to(poses.data[self._ranks, 0, :7]) - self._mean
        gradient = self._information @ errors
        descent.data[self._ranks, 0, :6] -= gradient.reshape(-1, 6)
        return max(float(errors @ gradient), 0.0)

    def multiply(self, direction: Blocks, out: Blocks) -> None:
        product = self._information @ direction.data[self._ranks, 0, :6].ravel()
        out.data[self._ranks, 0, :6] += product.reshape(-1, 6)

    def assemble(self, lower: Blocks, diagonal: Blocks) -> None:
        ranks, count = self._ranks, len(self._ranks)
        blocks = self._information.reshape(count, 6, count, 6)
        a, b = np.nonzero(np.tri(count, k=-1, dtype=bool))
        a, b = np.where(ranks[a] > ranks[b], (a, b), (b, a))
        lower[self._slots] += blocks[a, :, b]
        diagonal[ranks] += blocks[np.arange(count), :, np.arange(count)]


def _ridged(information: Floats) -> Floats:
    return information + np.diag(RIDGE * abs(information.diagonal()) + 1e-100)


def _rows_of(places: Ints) -> Ints:
    return (6 * places[:, None] + np.arange(6)).ravel()
