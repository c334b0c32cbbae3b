"""Kernels that linearise the observations, damp them, and move the landmarks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import cross, pack, vector
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.losses import noise_inflation, robust_cost, tally
from ros2_gbp_slam.simd.blocks import Blocks, traced_blocks, zero
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.value import Number, maximum, minimum, select
from ros2_gbp_slam.solvers.bundle.jacobians import (
    Dials,
    View,
    gains_of,
    motion,
    stored_jacobian,
    whitener,
    wrench,
)
from ros2_gbp_slam.solvers.pattern import Indices

LEAST_GAIN = 1e-3  # Keeps an outlier's gains normal in float16, and its depth gain above zero.
LEAST_DEPTH_GAIN = 1e-7
RECEDING = 0.75  # In one step, inverse depth loses at most this share ...
APPROACHING = 3.0  # ... and gains at most this one.
CAUTION = 1.0


@kernel
def linearise(
    starts: Indices,
    viewers: Indices,
    poses: Blocks,
    points: Blocks,
    measured: Blocks,
    dials: Blocks,
    views: Blocks,
    levers: Blocks,
    gains: Blocks,
    pulls: Blocks,
    rays: Blocks,
    forces: Blocks,
    totals: Blocks,
) -> None:
    """Add the descent of each keyframe to `forces`, and set that of each landmark in `pulls`.

    `rays` get the lever from a landmark's last observer, and its number of observers.
    `totals` get the robust cost, the inliers' errors and the inliers.
    """
    for keyframe in range(len(views)):
        _look(poses, views, keyframe)
    totals[0] = zero(totals)
    for group in range(len(points)):
        pulls[group], rays[group] = zero(pulls), zero(rays)
        for block in range(starts[group], starts[group + 1]):
            at, known = (group, block, viewers[block]), (poses, views, points, measured, dials)
            _observe(at, known, (levers, gains, pulls, rays, forces, totals))


@traced_blocks
def _look(poses: Any, views: Any, keyframe: int) -> None:
    calibration = View.of(views[keyframe]).calibration
    views[keyframe] = np.append(se3.rotation_matrix(poses[keyframe]), calibration)


@traced_blocks
def _observe(at: Any, known: Any, out: Any) -> None:
    (group, block, keyframe), (poses, views, points, measured, dials) = at, known
    levers, gains, pulls, rays, forces, totals = out
    view, dial = View.of(levers.like(views[keyframe])), Dials(*levers.like(dials[0]))
    exact_lever = points.lanes(group) - poses[keyframe][:3]
    lever = levers.like(exact_lever)
    force, gain, seen, scores = _residual(view, dial, lever, measured.lanes(block))
    levers.set_lanes(block, lever)
    gains.set_lanes(block, gain)
    *ray, count = rays.lanes(group)
    rays.set_lanes(group, [*_choose(seen, lever, ray), count + select(seen, 1.0, 0.0)])
    # Both ends get the same force, in float64: the least imbalance would bend a long map.
    force = pulls.like(force)
    pulls.set_lanes(group, pulls.lanes(group) - force)
    forces.add_lane_sums(keyframe, wrench(force, exact_lever))
    totals.set_lanes(0, totals.lanes(0) + scores)


def _residual(view: View, dial: Dials, lever: Number, measured: Number) -> tuple[Number, ...]:
    """The gradient for the landmark, the gains, whether it is seen, and the totals' terms."""
    (rotation, calibration), (sensor, given_weight) = view, measured[3:]
    x, y, z = rotation.T @ lever
    weight = select(factors.in_view(x, y, z), given_weight, 0.0)
    seen, present = weight > 0, select(given_weight > 0, 1.0, 0.0)
    z, lens = select(seen, z, 1.0), (calibration[:4], factors.third_row(calibration, sensor))
    error, slope = factors.reprojection(*lens, vector(x, y, z), measured, weight)
    length = select(seen, np.sqrt(error @ error), present * factors.UNSEEN_ERROR)
    trust = 1 / noise_inflation(length, dial.huber, dial.gate)
    scale = weight * np.sqrt(trust) * z / dial.unit
    a, b, c, d = gains_of(factors.reprojection(*lens, vector(0, 0, z), measured, scale)[1])
    a, c = (select(seen, maximum(gain, LEAST_GAIN), 0.0) for gain in (a, c))
    scores = robust_cost(length, dial.huber, dial.gate), *tally(length, dial.gate, present)[:2]
    return rotation @ (slope.T @ (error * trust)), vector(a, b, c, d), seen, vector(*scores)


@kernel
def damp(
    starts: Indices,
    viewers: Indices,
    dials: Blocks,
    views: Blocks,
    levers: Blocks,
    gains: Blocks,
    pulls: Blocks,
    rays: Blocks,
    floors: Blocks,
    stiffness: Blocks,
    whiteners: Blocks,
    gain: Blocks,
) -> None:
    """Make each observation resist changes of depth, and invert each landmark's stiffness.

    Damping a landmark's position in the world would tie the map down. `gain` gets what the
    landmarks would gain if no keyframe moved.
    """
    gain[0] = zero(gain)
    for group in range(len(pulls)):
        stiffness[0] = zero(stiffness)
        for block in range(starts[group], starts[group + 1]):
            _resist(group, block, dials, pulls, rays, floors, gains)
            _stiffen(viewers[block], block, views, levers, gains, stiffness)
        _invert(group, stiffness, pulls, whiteners, gain)


@traced_blocks
def _resist(
    group: int, block: int, dials: Any, pulls: Any, rays: Any, floors: Any, gains: Any
) -> None:
    dial, (*ray, count) = Dials(*rays.like(dials[0])), rays.lanes(group)
    # Stiff enough that the pull along the ray cannot throw the landmark past infinity.
    outward = rays.like(pulls.lanes(group)) @ vector(*ray)
    brake = maximum(outward, 0.0) * CAUTION / (maximum(count, 1.0) * dial.unit**2)
    a, b, c, d = gains.lanes(block)
    squared = d * d + c * c * (dial.depth_damping + floors.lanes(group)[0]) + brake
    gains.set_lanes(block, [a, b, c, select(a > 0, np.sqrt(squared) + LEAST_DEPTH_GAIN, 0.0)])


@traced_blocks
def _stiffen(keyframe: int, block: int, views: Any, levers: Any, gains: Any, sums: Any) -> None:
    jacobian = sums.like(stored_jacobian(views, keyframe, levers, gains, block)[0])
    sums.set_lanes(0, sums.lanes(0) + pack(jacobian.T @ jacobian))


@traced_blocks
def _invert(group: int, stiffness: Any, pulls: Any, whiteners: Any, gain: Any) -> None:
    inverse = whitener(stiffness.lanes(0))
    whitened = inverse @ pulls.lanes(group)
    whiteners.set_lanes(group, inverse[np.tril_indices(3)])
    gain.set_lanes(0, gain.lanes(0) + whitened @ whitened)


@kernel
def retract(
    starts: Indices,
    viewers: Indices,
    dials: Blocks,
    gains: Blocks,
    rays: Blocks,
    step: Blocks,
    shifts: Blocks,
    twists: Blocks,
    points: Blocks,
) -> None:
    """A landmark moves rigidly with its last observer, and in inverse depth relative to it."""
    for group in range(len(points)):
        twists[0] = zero(twists)
        for block in range(starts[group], starts[group + 1]):
            _follow(viewers[block], block, gains, step, twists)
        _move(group, dials, rays, shifts, twists, points)


@traced_blocks
def _follow(keyframe: int, block: int, gains: Any, step: Any, twists: Any) -> None:
    seen = gains.lanes(block)[0] > 0
    twists.set_lanes(0, _choose(seen, twists.like(step[keyframe]), twists.lanes(0)))


@traced_blocks
def _move(group: int, dials: Any, rays: Any, shifts: Any, twists: Any, points: Any) -> None:
    dial, twist, (*ray, count) = Dials(*rays.like(dials[0])), twists.lanes(0), rays.lanes(group)
    ray = vector(*ray)
    strain, squared = shifts.lanes(group) - motion(twist, ray), ray @ ray + 1e-30
    stretch = strain @ ray / squared
    room = maximum(1 - np.sqrt(squared) / dial.farthest, 0.0)
    allowed = maximum(minimum(stretch, minimum(room, RECEDING)), -APPROACHING)
    change = (strain + ray * (allowed - stretch)) / (1 - allowed)
    term = motion(twist, ray + change)
    for order in range(2, 6):  # The exponential's series.
        change, term = change + term, vector(*cross(twist[3:], term)) * (1 / order)
    points.set_lanes(group, points.lanes(group) + _choose(count > 0, change, np.zeros(3)))


def _choose(condition: Number, chosen: Number, otherwise: Number) -> Number:
    return vector(*(select(condition, a, b) for a, b in zip(chosen, otherwise, strict=True)))
