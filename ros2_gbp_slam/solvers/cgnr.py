"""Preconditioned conjugate gradients on J^T W J, which is applied and never formed (CGNR)."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from ros2_gbp_slam.simd.blocks import Blocks, total, widen, zero
from ros2_gbp_slam.simd.jit import kernel

EXACT_STEP = 1e-3  # A first step this close to 1 shows that a new factor is as good as exact.


class LinearSystem(Protocol):
    """The normal equations of a least-squares problem, at its last linearisation."""

    descent: Blocks  # -J^T W r, half the downhill gradient. Vectors have its shape.

    def multiply(self, direction: Blocks, out: Blocks) -> None:
        """`out = J^T W J direction`, with the damping."""

    def precondition(self, residual: Blocks, out: Blocks) -> None:
        """Apply the approximate inverse."""


class Progress(NamedTuple):
    iterations: int
    gain: float  # By how much the step lowers the linearised sum of squares.
    solved: bool


class Cgnr:
    """Holds the vectors, in `dtype`, and the latest solution, `step`."""

    def __init__(self, system: LinearSystem, dtype: type) -> None:
        self.system = system
        count, columns, _ = system.descent.data.shape
        self.step, self._residual, self._preconditioned, self._direction, self._product = (
            Blocks.empty(count, system.descent.rows, columns, dtype) for _ in range(5)
        )

    def solve(self, forcing: float, floor: float, limit: int, stale: bool) -> Progress:
        """Iterate until the gain left is below `forcing` times the gain so far, plus `floor`.

        With a `stale` preconditioner, give up as soon as that is not on course within `limit`.
        """
        system, residual, direction = self.system, self._residual, self._direction
        _start(system.descent, residual, self.step, direction)
        gain, first, previous = 0.0, 0.0, 1.0
        for iteration in range(limit):
            system.precondition(residual, self._preconditioned)
            left = _dot(residual, self._preconditioned)
            first = first or left
            if abs(left) <= forcing * gain + floor:
                return Progress(iteration, gain + left, True)
            if stale and iteration > 1 and left > first * forcing ** (iteration / limit):
                return Progress(iteration, gain, False)
            _turn(direction, self._preconditioned, left / previous)
            system.multiply(direction, self._product)
            curvature = _dot(direction, self._product)
            length = left / curvature if curvature > 0 else 0.0
            if not length > 0 or (stale and iteration == 0 and length * limit**2 < 4):
                return Progress(iteration + 1, gain, False)
            _advance(self.step, residual, direction, self._product, length)
            gain, previous = gain + length * left, left
            if not stale and iteration == 0 and abs(length - 1) < EXACT_STEP:
                return Progress(1, gain, True)
        return Progress(limit, gain, False)


@kernel
def _start(descent: Blocks, residual: Blocks, step: Blocks, direction: Blocks) -> None:
    for i in range(len(descent)):
        residual[i] = descent[i]
        step[i] = direction[i] = zero(step)


@kernel
def _dot(x: Blocks, y: Blocks) -> float:
    products = widen(zero(x))
    for i in range(len(x)):
        products += widen(x[i]) * y[i]
    return total(products)  # type: ignore[no-any-return]


@kernel
def _turn(direction: Blocks, preconditioned: Blocks, memory: float) -> None:
    for i in range(len(direction)):
        direction[i] = preconditioned[i] + direction[i] * memory


@kernel
def _advance(
    step: Blocks, residual: Blocks, direction: Blocks, product: Blocks, length: float
) -> None:
    for i in range(len(step)):
        step[i] += direction[i] * length
        residual[i] -= product[i] * length
