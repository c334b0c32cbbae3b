"""`products.respond` on a GPU, from the same formulas: a thread takes a landmark."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numba import cuda

from ros2_gbp_slam.graph.tables import record
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.simd.trace import Memory, Part, traced
from ros2_gbp_slam.simd.value import LANES, Number
from ros2_gbp_slam.simd.warps import DeviceArray, device_kernel, sum_over_lanes, widen_float16
from ros2_gbp_slam.solvers.bundle import products
from ros2_gbp_slam.solvers.pattern import Indices

THREADS = 128


class GpuProducts:
    """The Jacobian crosses the bus once for each linearisation, and a vector for each product."""

    def __init__(self, starts: Indices, viewers: Indices, *matrices: Blocks) -> None:
        """The `matrices` are views, levers, gains and whiteners, which the caller fills."""
        self._layout = cuda.to_device(starts), cuda.to_device(viewers)
        self._host = [_records(each) for each in matrices]
        self._matrices = [cuda.device_array_like(each) for each in self._host]
        self._vectors: list[DeviceArray] = []
        self.is_stale = True

    def multiply(self, step: Blocks, out: Blocks) -> None:
        if self.is_stale:
            for host, device in zip(self._host, self._matrices, strict=True):
                device.copy_to_device(host)
            self.is_stale = False
        out.data.fill(0)
        vectors = _records(step), out.data[:, 0]
        self._vectors = self._vectors or [cuda.device_array_like(each) for each in vectors]
        for host, device in zip(vectors, self._vectors, strict=True):
            device.copy_to_device(host)
        self.launch()
        self._vectors[1].copy_to_host(vectors[1])

    def launch(self) -> None:
        """Add the product of the last step again, on the GPU."""
        thread_blocks = (len(self._layout[0]) - 1) * LANES // THREADS + 1
        _respond[thread_blocks, THREADS](*self._layout, *self._matrices, *self._vectors)


def _records(blocks: Blocks) -> Any:
    """With their shape in their type. Float16 goes as bits."""
    kind = np.uint16 if blocks.data.dtype == np.float16 else blocks.data.dtype
    count, columns, stride = blocks.data.shape
    shape = (columns, stride) if columns > 1 else (stride, 1)
    return np.ndarray(count, record(numbers=(kind, shape)), blocks.data)


class _Lane:
    """One thread's view of `Blocks`, with the methods that the formulas call."""

    def __init__(self, lane: int, memory: Memory) -> None:
        self._memory, self._part = memory, Part(lane, 1)

    def __getitem__(self, index: Any) -> Number:
        return self._memory.record(index).numbers.ravel()

    def lanes(self, index: Any) -> Number:
        numbers = self._memory.record(index).narrowed(self._part).numbers.ravel()
        if self._memory.dtype["numbers"].base == np.uint16:
            return np.array([widen_float16(self._memory, bits) for bits in numbers])
        return numbers

    def like(self, numbers: Number) -> Number:
        return numbers


class _Own:
    """Likewise for what a thread keeps in registers, whatever the index."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def lanes(self, _: Any) -> Number:
        return self._memory.read(3)

    def set_lanes(self, _: Any, numbers: Number) -> None:
        self._memory.write(numbers)

    add_lane_sums = set_lanes  # The kernel does the adding.


def _on_a_lane(formula: Any, lane: int, *arguments: Any) -> None:
    def wrap(argument: Any) -> Any:
        if isinstance(argument, Memory):
            return _Lane(lane, argument) if argument.dtype.fields else _Own(argument)
        return list(map(wrap, argument)) if isinstance(argument, list) else argument

    formula(*map(wrap, arguments))


_drag, _settle, _push = (
    traced(partial(_on_a_lane, formula))
    for formula in (products.drag, products.settle, products.push)
)


@device_kernel()
def _respond(
    starts: DeviceArray,
    viewers: DeviceArray,
    views: DeviceArray,
    levers: DeviceArray,
    gains: DeviceArray,
    whiteners: DeviceArray,
    step: DeviceArray,
    out: DeviceArray,
) -> None:
    group, lane = divmod(cuda.grid(1), LANES)
    if group >= len(whiteners):
        return
    first, end, jacobians = (
        np.int64(starts[group]),
        np.int64(starts[group + 1]),
        (views, levers, gains),
    )
    shift, wrench = cuda.local.array(3, out.dtype), cuda.local.array(6, out.dtype)
    shift[0] = shift[1] = shift[2] = 0
    base = first, viewers[first]
    for block in range(first + 1, end):
        _drag(lane, group, (block, viewers[block]), base, jacobians, step, shift)
    _settle(lane, group, whiteners, shift)
    for block in range(first, end):
        _push(lane, group, (block, viewers[block]), base, jacobians, step, shift, wrench)
        own = wrench[0]
        for k in range(6):
            total = sum_over_lanes(wrench[k])
            own = total if k == lane else own
        if lane < 6:
            cuda.atomic.add(out, (viewers[block], lane), own)
