"""From sums of messages to beliefs.

Each variable has a prior at its present mean. It damps the step and does not move the optimum,
and it is a share of what the variable's own Jacobians say, so it suits any camera and scene.
"""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import invert, pack, unpack
from ros2_gbp_slam.graph.losses import NO_GATE
from ros2_gbp_slam.graph.tables import record
from ros2_gbp_slam.simd.jit import inline
from ros2_gbp_slam.simd.rows import Scattered, lane_sums
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import LANES, Number, maximum
from ros2_gbp_slam.tiles.layout import (
    KEYFRAME_SUMS,
    LANDMARK_COPY,
    Item,
    Rows,
    keyframe_at,
    tile_at,
)

KEYFRAME_DAMPING = np.array([5.5, 40.0])  # translation's and rotation's, against a landmark's
LONGEST_STEP = 0.3  # of a keyframe: the angle by which its view may shift, in radians
LEAST_PRIOR = 1e-12  # for a variable that nothing can see
GATE_SPREAD = 3.0  # a keyframe's gate stays this many mean errors wide, so it closes gradually
KEYFRAME_BELIEF = record(
    pose="7f8", step="6f8", precision="21f8", covariance="21f8", **KEYFRAME_SUMS
)


def update_landmarks(width: int, memory: Memory, homes: Memory, run: int) -> None:
    """A formula for the landmarks of one run of `width` homes.

    Pixels are linear in inverse depth, not in depth, so a landmark follows its step projectively.
    It then gets there sooner, and cannot run into its cameras. Messages are told the plain step:
    a cavity would magnify the difference.
    """
    landmarks = Scattered(memory, homes.read((width,), run), LANDMARK_COPY)
    prior = maximum(landmarks.damping, LEAST_PRIOR)
    covariance = invert(unpack(landmarks.information) + np.diag([prior] * 3), [prior] * 3)
    step = covariance @ landmarks.force
    recession = step @ landmarks.nearness / maximum(landmarks.views, 1.0)
    shortening = maximum(maximum(1 - recession, recession), -2 * recession)  # depth: x0.5 to x2
    position = landmarks.position + step * (1 / shortening)
    landmarks.store(position=position, step=step, covariance=pack(covariance))


@inline
def update_keyframe(
    memory: Rows, first_copy: int, free: bool, move: bool, settings: Item, belief: Item
) -> None:
    """Gather one keyframe's sums from all its copies, and give them the new belief."""
    clear_sums(belief)
    damping, address = 0.0, first_copy
    while address:
        copy = keyframe_at(memory, address)
        _add_sums(belief, copy)
        if tile_at(memory, copy.tile).awake:
            damping = max(damping, copy.damping)
        address = copy.next
    if not (belief.information[0] or belief.stiffness[1]):  # Nothing has been sent to it.
        return
    _solve(belief, keyframe_at(memory, first_copy), settings, damping, 1.0 * free, 1.0 * move)
    gated_error = belief.error + belief.outliers * keyframe_at(memory, first_copy).gate
    gate = GATE_SPREAD * gated_error / max(belief.inliers + belief.outliers, 1.0)
    gate = min(max(gate, settings.gate), NO_GATE)
    address = first_copy
    while address:
        copy = keyframe_at(memory, address)
        tile = tile_at(memory, copy.tile)
        _receive(copy, belief, 0.0 if tile.awake else 1.0)
        localise(copy, tile)
        copy.freedom, copy.gate = free, gate
        copy.damping = max(damping * settings.decay, settings.least_damping)
        address = copy.next


@traced
def localise(keyframe: Record, tile: Record) -> None:
    """Refresh the float32 pose that blocks read."""
    keyframe.rotation = se3.rotation_matrix(keyframe.pose)
    keyframe.position = keyframe.pose[:3] - tile.origin


@traced
def take_totals(keyframe: Record, totals: Memory) -> None:
    """Set a copy's sums to what its blocks have added up, lane by lane, and zero the totals."""
    shapes = {name: np.dtype(kind).shape for name, kind in KEYFRAME_SUMS.items()}
    count = sum(int(np.prod(shape)) for shape in shapes.values())
    sums = lane_sums(totals.read((count, LANES)))
    totals.write(0.0, shape=(count, LANES))
    for name, shape in shapes.items():
        own, sums = np.split(sums, [int(np.prod(shape))])
        setattr(keyframe, name, own.reshape(shape))


@traced
def clear_sums(keyframe: Record) -> None:
    for name in KEYFRAME_SUMS:
        setattr(keyframe, name, 0.0)


@traced
def _add_sums(belief: Record, copy: Record) -> None:
    for name in KEYFRAME_SUMS:
        setattr(belief, name, getattr(belief, name) + getattr(copy, name))


@traced
def _solve(
    belief: Record, copy: Record, settings: Record, damping: Number, free: Number, move: Number
) -> None:
    stiffness = belief.stiffness * KEYFRAME_DAMPING * damping
    prior = np.repeat([maximum(part, LEAST_PRIOR) for part in stiffness], 3)
    precision = unpack(belief.information) + np.diag(prior)
    covariance = invert(precision, prior) * free
    step = covariance @ belief.force * move
    step = _extrapolated(step, copy.step, precision, settings.strides)
    squared_angle = step**2 @ np.repeat(belief.stiffness, 3) / (belief.stiffness[1] + LEAST_PRIOR)
    step = step / maximum(np.sqrt(squared_angle) / LONGEST_STEP, 1.0)
    belief.pose, belief.step = se3.retract(copy.pose, step), step
    belief.precision, belief.covariance = pack(precision), pack(covariance)


def _extrapolated(step: Number, last: Number, precision: Number, strides: Number) -> Number:
    """Aitken's method: what repeats a share of the last step is taken for a geometric series.

    Neighbours each correct an error that they share, so on short tracks they could swing apart.
    """
    weighted = precision @ last
    share = (step @ weighted) / (last @ weighted + 1e-30)
    stride = maximum(1 / maximum(1 - share, 1 / strides[1]), strides[0])
    return step + last * (share * (stride - 1))


@traced
def _receive(copy: Record, belief: Record, asleep: Number) -> None:
    """A sleeping copy's messages stay as they were, so its steps add up and its force follows."""
    copy.force = copy.force - unpack(copy.information) @ belief.step
    copy.short_step = copy.step = belief.step + copy.step * asleep
    copy.pose, copy.precision, copy.covariance = belief.pose, belief.precision, belief.covariance
