"""The robust loss of an observation, as a function of its error's length in sigmas.

It is Huber's up to `gate`. Beyond the gate an observation's pull falls with the fourth power of
its error: a gross outlier has no say, yet returns if the map comes to agree with it.
"""

import numpy as np

from ros2_gbp_slam.simd.value import Number, maximum, minimum, select

HUBER = 3.0
NO_GATE = 1e12


def robust_cost(length: Number, huber: Number = HUBER, gate: Number = NO_GATE) -> Number:
    gated = minimum(gate, length)
    quadratic = minimum(huber, gated)
    share = gated / maximum(1e-12, length)
    tail = (length - gated) * share * (1 + share + share * share) * (1 / 3)
    return quadratic * (gated - 0.5 * quadratic) + quadratic * tail


def noise_inflation(length: Number, huber: Number = HUBER, gate: Number = NO_GATE) -> Number:
    """The factor on an observation's variance that makes least squares follow the loss."""
    excess = minimum(maximum(length * (1 / gate), 1.0), 100.0)  # bounded for float32's sake
    squared = excess * excess
    return maximum(length * (1 / minimum(huber, gate)), 1.0) * squared * squared


def robust_scale(pixels: Number, weight: Number, huber: Number, gate: Number = NO_GATE) -> Number:
    """The factor on the error and Jacobians of an observation that is this many pixels off."""
    return weight / np.sqrt(noise_inflation(pixels * weight, huber, gate))


def tally(length: Number, gate: Number, counted: Number) -> tuple[Number, Number, Number]:
    """The inliers' errors, the inliers and the outliers."""
    inlier = select(length < gate, counted, 0.0)
    return length * inlier, inlier, counted - inlier
