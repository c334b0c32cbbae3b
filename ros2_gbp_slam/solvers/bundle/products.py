"""Products with the Jacobian and its transpose, with the landmarks eliminated on the way.

CGNR's vectors thus hold only the keyframes. All here is in the gains' unit (see `jacobians`).
"""

from __future__ import annotations

from typing import Any

from ros2_gbp_slam.simd.blocks import Blocks, traced_blocks, zero
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.value import Number
from ros2_gbp_slam.solvers.bundle.jacobians import lower_triangle, motion, stored_jacobian, wrench
from ros2_gbp_slam.solvers.pattern import Indices


@kernel
def respond(
    starts: Indices,
    viewers: Indices,
    views: Blocks,
    levers: Blocks,
    gains: Blocks,
    whiteners: Blocks,
    pulls: Blocks,
    shifts: Blocks,
    pull_scale: float,
    step: Blocks,
    out: Blocks,
) -> None:
    """Let the landmarks settle under the keyframes' `step` and their own scaled `pulls`.

    Their steps go to `shifts`, and `out` gets the keyframes' J^T J times both steps. Either of
    `step` and `out` may be empty. Motions are taken relative to the group's first keyframe's,
    or their rounding would resist a long map's swinging.
    """
    jacobians = views, levers, gains
    for keyframe in range(len(out)):
        out[keyframe] = zero(out)
    for group in range(len(shifts)):
        first, end = starts[group], starts[group + 1]
        shifts[group] = pulls[group] * pull_scale
        base = first, viewers[first]
        if len(step):
            for block in range(first + 1, end):
                _drag(group, (block, viewers[block]), base, jacobians, step, shifts)
        _settle(group, whiteners, shifts)
        if len(out) and len(step):
            for block in range(first, end):
                _push(group, (block, viewers[block]), base, jacobians, step, shifts, out)
        elif len(out):
            for block in range(first, end):
                _lean(group, (block, viewers[block]), jacobians, shifts, out)
        else:
            _carry(group, base, levers, step, shifts)


def _motion(at: Any, levers: Any, step: Any) -> Number:
    block, keyframe = at
    return motion(levers.like(step[keyframe]), levers.lanes(block))


def _force(at: Any, jacobians: Any, strain: Number) -> tuple[Number, Number]:
    (block, keyframe), (views, levers, gains) = at, jacobians
    jacobian, lever = stored_jacobian(views, keyframe, levers, gains, block)
    return jacobian.T @ (jacobian @ strain), lever


@traced_blocks
def _drag(group: int, at: Any, base: Any, jacobians: Any, step: Any, shifts: Any) -> None:
    relative = _motion(at, jacobians[1], step) - _motion(base, jacobians[1], step)
    shifts.set_lanes(group, shifts.lanes(group) + _force(at, jacobians, relative)[0])


@traced_blocks
def _settle(group: int, whiteners: Any, shifts: Any) -> None:
    whitener = lower_triangle(whiteners.lanes(group))
    shifts.set_lanes(group, whitener.T @ (whitener @ shifts.lanes(group)))


@traced_blocks
def _push(group: int, at: Any, base: Any, jacobians: Any, step: Any, shifts: Any, out: Any) -> None:
    relative = _motion(at, jacobians[1], step) - _motion(base, jacobians[1], step)
    out.add_lane_sums(at[1], wrench(*_force(at, jacobians, relative - shifts.lanes(group))))


@traced_blocks
def _lean(group: int, at: Any, jacobians: Any, shifts: Any, out: Any) -> None:
    out.add_lane_sums(at[1], wrench(*_force(at, jacobians, -shifts.lanes(group))))


@traced_blocks
def _carry(group: int, base: Any, levers: Any, step: Any, shifts: Any) -> None:
    shifts.set_lanes(group, shifts.lanes(group) + _motion(base, levers, step))
