"""Keep a copy of the tiles on a GPU, and run rounds there."""

import weakref
from contextlib import ExitStack
from typing import Any

import numpy as np
from numba import cuda

from ros2_gbp_slam.gbp.gpu_supersteps import THREADS, Lists, iterate
from ros2_gbp_slam.gbp.work import Work
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.simd.warps import DeviceArray, device_kernel
from ros2_gbp_slam.tiles.layout import Rows
from ros2_gbp_slam.tiles.routes import Routes
from ros2_gbp_slam.tiles.traffic import Traffic, take_traffic

COPYING_THREADS = 128


class GpuExecutor:
    """The GPU reads and writes the host's tiles directly, in the spans that have to cross."""

    def __init__(self) -> None:
        self._host: Rows | None = None
        self._mapped: DeviceArray = None
        self._memory: DeviceArray = cuda.device_array((1, LANES), np.float32)
        self._mapping = ExitStack()
        weakref.finalize(self, self._mapping.close)

    def __call__(self, work: Work, count: int, stop_error: float) -> int:
        """Iterate `count` times, or until a mean error. Returns the count."""
        if not (count and len(work.routes.tiles)):
            return 0
        self._follow(work.memory)
        traffic = take_traffic(work.memory, work.keyframes, work.routes)
        beliefs = cuda.to_device(traffic.beliefs)
        for spans in cuda.to_device(traffic.edits), beliefs:
            _copy[len(spans), COPYING_THREADS](self._memory, self._mapped, spans)
        done = self.launch(*self.arguments(work, traffic, count), stop_error)
        _copy[len(beliefs), COPYING_THREADS](self._mapped, self._memory, beliefs)
        cuda.synchronize()
        return done

    def arguments(self, work: Work, traffic: Traffic, count: int) -> tuple[Work, Lists]:
        """For `launch`."""
        routes, keyframes = work.routes, work.keyframes[work.routes.keyframes]
        free = (keyframes["component"] != routes.keyframes) | ~work.settings["pin_firsts"]
        firsts = np.column_stack([keyframes["first_copy"], free])
        unused, send = np.empty(0, np.int64), cuda.to_device
        needed = routes._replace(keyframes=unused, landmarks=unused, borders=unused)
        rest = map(send, (work.stand_ins, work.settings, work.errors))
        lists = map(send, (traffic.blocks, traffic.block_starts, firsts, np.zeros(count)))
        doubles = self._memory.reshape(-1).view(np.float64)
        there = Work(self._memory, send(unused), Routes(*map(send, needed)), *rest)
        return there, Lists(doubles, *lists)

    @staticmethod
    def launch(work: Work, lists: Lists, stop_error: float) -> int:
        """Iterate on the tiles as the GPU has them."""
        kernel: Any = iterate
        if not kernel.overloads:
            kernel.compile(tuple(map(kernel.typeof_pyval, (work, lists, stop_error))))
        resident = next(iter(kernel.overloads.values())).max_cooperative_grid_blocks(THREADS)
        kernel[min(resident, len(work.routes.tiles)), THREADS](work, lists, stop_error)
        under = np.flatnonzero((lists.excess.copy_to_host() < 0) & (stop_error > 0))
        return int(under[0]) + 1 if len(under) else len(lists.excess)

    def _follow(self, host: Rows) -> None:
        """When the arena has grown, the GPU's copy grows too, without crossing the bus."""
        if host is self._host:
            return
        self._mapping.close()
        self._host, self._mapped = host, self._mapping.enter_context(cuda.mapped(host))
        old, self._memory = self._memory, cuda.device_array(host.shape, np.float32)
        kept = min(len(old), len(host))
        self._memory[:kept].copy_to_device(old[:kept])


@device_kernel()
def _copy(target: DeviceArray, source: DeviceArray, spans: DeviceArray) -> None:
    """A thread block takes a span."""
    span, (first, lane) = spans[cuda.blockIdx.x], divmod(cuda.threadIdx.x, LANES)
    if span[2] >> lane & 1:
        for row in range(span[0] + first, span[0] + span[1], COPYING_THREADS // LANES):
            target[row, lane] = source[row, lane]
