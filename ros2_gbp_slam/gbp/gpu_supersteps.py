"""The schedule of `supersteps` as one persistent GPU kernel, from the same formulas.

A thread block takes a tile, and a thread an observation. The sums of the tile's landmarks are added
up in shared memory. The whole grid waits at the end of each superstep.
"""

import os
from collections.abc import Iterable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numba import cuda

from ros2_gbp_slam.gbp import observation_messages as messages
from ros2_gbp_slam.gbp.beliefs import KEYFRAME_BELIEF, clear_sums, update_keyframe, update_landmarks
from ros2_gbp_slam.gbp.sleep import add_sleeping_sums
from ros2_gbp_slam.gbp.supersteps import finish_messages
from ros2_gbp_slam.gbp.work import Work
from ros2_gbp_slam.simd.rows import Scattered
from ros2_gbp_slam.simd.trace import ROW_BYTES, Memory, Part, Record, locate_field, traced
from ros2_gbp_slam.simd.value import LANES, Number
from ros2_gbp_slam.simd.warps import DeviceArray, device_kernel, on_device, sum_over_lanes
from ros2_gbp_slam.tiles.layout import (
    COPY_ROWS,
    KEYFRAME_COPY,
    LANDMARK_COPY,
    arena_at,
    block2_at,
    block3_at,
    keyframe_at,
    landmark_at,
    tile_at,
)
from ros2_gbp_slam.tiles.routes import return_beliefs
from ros2_gbp_slam.tiles.stages import TOTALS, Lanes, Stage

THREADS, MOST_REGISTERS = int(os.environ.get("GT", 256)), int(os.environ.get("GR", 128))
MOST_TILE_BYTES = (
    int(os.environ.get("GB", 96)) << 10
)  # Its sums then fit the 48 KiB of shared memory that every GPU has.
SUMS = locate_field(LANDMARK_COPY, "strain")[1] // 4 - LANES  # of a landmark
COPY_WORDS = COPY_ROWS * LANES
STRIDE = SUMS | 1  # An odd one spreads the landmarks over the banks.
SHARED_SUMS = MOST_TILE_BYTES // (COPY_ROWS * ROW_BYTES) * STRIDE
KEYFRAME_SUMS_AT = locate_field(KEYFRAME_COPY, "information")[1] // 8


class Lists(NamedTuple):
    """What the CPU finds by following chains, which threads cannot share."""

    doubles: DeviceArray  # the tiles' memory as float64
    blocks: DeviceArray
    block_starts: DeviceArray
    keyframes: DeviceArray  # for each, its first copy and whether it is free
    excess: DeviceArray  # for each iteration, of the errors over `stop_error`. Zero at first


class _Thread(Lanes):
    """One lane. Its draft stays in registers, and it leaves what it has to add in `scratch`."""

    def add_to_landmarks(self, **sums: Number) -> None:
        Scattered(self._scratch, [0], LANDMARK_COPY).store(**sums)

    def add_to_totals(self, vectors: Iterable[Number]) -> None:
        for addend, place in zip(vectors, self._rows, strict=False):
            self._scratch.write(addend, place)


def _send(stages: list[Stage], memory: Memory, out: Memory, lane: int, *records: Record) -> None:
    thread = _Thread(memory, out, Part(lane, 1), *records, SimpleNamespace())
    for stage in stages:
        stage.formula(thread)


_to_landmark, _to_keyframe = (
    traced(partial(_send, [hear, messages.relay_messages, tell]))
    for hear, tell in (
        (messages.hear_keyframe, messages.tell_landmarks),
        (messages.hear_landmarks, messages.tell_keyframe),
    )
)
_update_landmark = traced(partial(update_landmarks, 1))


@on_device
def _send_to_landmarks(work: Work, lists: Lists, t: int, sums: DeviceArray) -> None:
    memory, thread, tile = work.memory, cuda.threadIdx.x, work.routes.tiles[t]
    back, settings, lane = tile_at(memory, tile).back, work.settings[0], thread % LANES
    copies = (tile + arena_at(memory, 0).tile_rows - back) // COPY_ROWS
    for i in range(thread, copies * STRIDE, THREADS):
        sums[i] = 0
    cuda.syncthreads()
    out = cuda.local.array(COPY_WORDS, np.float32)
    first, end = lists.block_starts[t], lists.block_starts[t + 1]
    for b in range(first + thread // LANES, end, THREADS // LANES):
        two, three = block2_at(memory, lists.blocks[b]), block3_at(memory, lists.blocks[b])
        keyframe, place = keyframe_at(memory, two.keyframe), two.landmarks[lane] - back
        if two.sensor:
            _to_landmark(memory, out, lane, settings, keyframe, three)
        else:
            _to_landmark(memory, out, lane, settings, keyframe, two)
        if place >= 0:  # An empty lane has the spare landmark.
            for k in range(SUMS):
                cuda.atomic.add(sums, place // COPY_ROWS * STRIDE + k, out[LANES + k])
    address = tile_at(memory, tile).first_keyframe if thread == THREADS - 1 else 0
    while address:
        clear_sums(keyframe_at(memory, address))
        address = keyframe_at(memory, address).next_in_tile
    cuda.syncthreads()
    for copy in range(thread // LANES, copies, THREADS // LANES):
        memory[back + copy * COPY_ROWS + 1, lane] = sums[copy * STRIDE + lane] if lane < SUMS else 0
    cuda.syncthreads()


@on_device
def _exchange_landmarks(work: Work, t: int) -> None:
    memory, routes, thread = work.memory, work.routes, cuda.threadIdx.x
    start, end = routes.starts[t], routes.starts[t + 1]
    for i in range(start.link + thread, end.link, THREADS):
        link, sums = routes.links[i], cuda.local.array(SUMS, np.float32)
        copy, home = link.copy + 1, link.home + 1
        for k in range(SUMS):  # All are on their way before the first is needed.
            sums[k] = memory[copy, k]
        for k in range(SUMS):
            cuda.atomic.add(memory, (home, k), sums[k])
    cuda.syncthreads()
    for i in range(start.border + thread, end.border, THREADS):
        add_sleeping_sums(memory, work.stand_ins[i : i + 1], 1.0)
    cuda.syncthreads()
    for i in range(start.group * LANES + thread, end.group * LANES, THREADS):
        if landmark_at(memory, routes.homes[i]).users:
            _update_landmark(memory, routes.homes, i, work.settings[0].overshoot)
    cuda.syncthreads()
    for i in range(start.link + thread, end.link, THREADS):
        return_beliefs(memory, routes.links[i : i + 1])


@on_device
def _send_to_keyframes(work: Work, lists: Lists, t: int) -> None:
    memory, thread, settings = work.memory, cuda.threadIdx.x, work.settings[0]
    out, lane = cuda.local.array(TOTALS, np.float32), thread % LANES
    first, end = lists.block_starts[t], lists.block_starts[t + 1]
    for b in range(first + thread // LANES, end, THREADS // LANES):
        two, three = block2_at(memory, lists.blocks[b]), block3_at(memory, lists.blocks[b])
        keyframe = keyframe_at(memory, two.keyframe)
        if two.sensor:
            _to_keyframe(memory, out, lane, settings, keyframe, three)
        else:
            _to_keyframe(memory, out, lane, settings, keyframe, two)
        place = two.keyframe * (ROW_BYTES // 8) + KEYFRAME_SUMS_AT + lane
        for half in range(TOTALS // LANES):
            own = np.float32(0)
            for k in range(LANES):
                total = sum_over_lanes(out[half * LANES + k])
                own = total if k == lane else own
            cuda.atomic.add(lists.doubles, place + half * LANES, np.float64(own))


@device_kernel(MOST_REGISTERS)
def iterate(work: Work, lists: Lists, stop_error: float) -> None:
    """Run once for each `excess`, or until one is negative. Keyframes then stay where they are."""
    grid, sums = cuda.cg.this_grid(), cuda.shared.array(SHARED_SUMS, np.float32)
    first, stride, tiles = cuda.blockIdx.x, cuda.gridDim.x, len(work.routes.tiles)
    beliefs = cuda.local.array(1, KEYFRAME_BELIEF)
    for done in range(len(lists.excess)):
        for t in range(first, tiles, stride):
            _send_to_landmarks(work, lists, t, sums)
        grid.sync()
        for t in range(first, tiles, stride):
            _exchange_landmarks(work, t)
        grid.sync()
        for t in range(first, tiles, stride):
            _send_to_keyframes(work, lists, t)
        cuda.syncthreads()
        for t in range(first + stride * cuda.threadIdx.x, tiles, stride * THREADS):
            finish_messages(work, t)
            cuda.atomic.add(lists.excess, done, work.errors[t, 0] - stop_error * work.errors[t, 1])
        grid.sync()
        reached = stop_error > 0 and lists.excess[done] < 0
        for i in range(first + stride * cuda.threadIdx.x, len(lists.keyframes), stride * THREADS):
            copy, free = lists.keyframes[i, 0], lists.keyframes[i, 1] > 0
            update_keyframe(work.memory, copy, free, not reached, work.settings[0], beliefs[0])
        if reached:
            break
        grid.sync()
