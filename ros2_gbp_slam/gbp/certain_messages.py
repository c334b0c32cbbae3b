"""Messages of the observations of a *certain* keyframe, at about half the cost of the others.

A keyframe's six degrees of freedom are shared among its observations. If those are many, its
uncertainty is next to nothing beside each one's noise. Without it, the landmark gets the plain
linearised factor, and the message back needs no inverse. The fixed point is the same optimum.
"""

from functools import partial

import numpy as np

from ros2_gbp_slam.gbp.observation_messages import add_to_landmarks, linearise, look
from ros2_gbp_slam.geometry.matrices import pack, unpack
from ros2_gbp_slam.graph.losses import noise_inflation
from ros2_gbp_slam.tiles.layout import CERTAIN_BLOCKS
from ros2_gbp_slam.tiles.stages import Lanes, stage

LEAST_CERTAINTY = 0.005  # of the factor's own: more than rounding can take away


@partial(stage, kinds=CERTAIN_BLOCKS, registers=2)
def weigh(at: Lanes) -> None:
    view = look(at)
    trust = view.seen / noise_inflation(view.length, at.settings.huber, at.keyframe.gate)
    at.block.point, at.block.trust, at.draft.pull = view.point, trust, -trust * view.error


@partial(stage, kinds=CERTAIN_BLOCKS)
def tell_landmarks(at: Lanes) -> None:
    view = look(at)
    add_to_landmarks(at, view, at.draft.pull, np.diag([at.block.trust] * len(view.error)))


@partial(stage, kinds=CERTAIN_BLOCKS, registers=2)
def hear_landmarks(at: Lanes) -> None:
    """The keyframe is sent what the landmark did not absorb of the factor that it was sent."""
    sent, trust = linearise(at, at.block.point, at.block.weight).for_landmark, at.block.trust
    absorbed = sent @ unpack(at.landmarks.covariance) @ sent.T * (trust * trust)
    at.draft.certainty = pack(np.diag([trust * (1 + LEAST_CERTAINTY)] * len(sent)) - absorbed)


@partial(stage, kinds=CERTAIN_BLOCKS, registers=2)
def compare(at: Lanes) -> None:
    view = look(at)
    at.draft.length, at.draft.pull = view.length, -at.block.trust * view.error
