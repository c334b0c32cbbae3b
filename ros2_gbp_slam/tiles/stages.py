"""Run formulas over a keyframe's blocks, a batch at a time."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ros2_gbp_slam.graph.tables import record
from ros2_gbp_slam.simd.jit import inline, register_lanes
from ros2_gbp_slam.simd.rows import Scattered
from ros2_gbp_slam.simd.stack import stack_rows
from ros2_gbp_slam.simd.trace import Memory, Part, Record, record_view, traced
from ros2_gbp_slam.simd.value import LANES, Number
from ros2_gbp_slam.tiles.layout import BLOCK2, BLOCK3, LANDMARK_COPY, Item, Rows, rows_of

WIDTH = register_lanes()
BATCH = 16  # blocks, whose drafts stay in the L1 cache
TOTALS = 32  # vectors at the start of the scratch memory, before the drafts


def _draft(size: int) -> np.dtype[np.void]:
    """What one stage leaves of a block for the next."""
    vector, packed = f"({size},{LANES})f4", f"({size * (size + 1) // 2},{LANES})f4"
    return record(
        point=f"(3,{LANES})f4",
        weight=f"{LANES}f4",
        length=f"{LANES}f4",
        error=vector,
        shift=vector,
        pull=vector,
        spread=packed,
        certainty=packed,
    )


draft2_at, draft3_at = record_view(_draft(2)), record_view(_draft(3))
DRAFT_ROWS = rows_of(_draft(3))
SCRATCH_ROWS = TOTALS + BATCH * DRAFT_ROWS
new_scratch = stack_rows(SCRATCH_ROWS)


class Lanes:
    """What a stage's formula sees of a part of one block."""

    def __init__(self, memory: Memory, scratch: Memory, part: Part, *records: Any) -> None:
        self._memory, self._scratch, self._rows = memory, scratch, iter(range(TOTALS))
        self.settings, self.keyframe, block, self.draft = records
        self._part, self.block = part, block.narrowed(part)

    @cached_property
    def landmarks(self) -> Scattered:
        return Scattered(self._memory, self.block.landmarks, LANDMARK_COPY)

    def add_to_totals(self, vectors: Iterable[Number]) -> None:
        """Each call goes on where the last one stopped."""
        for addend, row in zip(vectors, self._rows, strict=False):
            total = self._scratch.read(LANES, row, self._part) + addend
            self._scratch.write(total, row, LANES, self._part)


def stage(
    formula: Callable[[Lanes], None],
    kinds: Iterable[np.dtype[np.void]] = (BLOCK2, BLOCK3),
    registers: int = 1,
) -> Callable[[Rows, Rows, Item, Item, Any], Any]:
    """For kernels: run it on the batch that starts at a block, and return the next batch's.

    A formula that is one long chain with few live numbers runs faster on two `registers` at once.
    """
    width = min(registers * WIDTH, LANES)
    block2_at, block3_at = map(record_view, kinds)

    @traced
    def call(memory: Memory, scratch: Memory, lane: int, *records: Record) -> None:
        part = Part(lane, width)
        formula(Lanes(memory, scratch, part, *records[:-1], records[-1].narrowed(part)))

    def run(memory: Rows, scratch: Rows, settings: Item, of: Item, block: Any) -> Any:
        row = TOTALS
        while block and row < SCRATCH_ROWS:
            two, three = block2_at(memory, block), block3_at(memory, block)
            lane = 0
            while lane < LANES:
                if two.sensor:
                    call(memory, scratch, lane, settings, of, three, draft3_at(scratch, row))
                else:
                    call(memory, scratch, lane, settings, of, two, draft2_at(scratch, row))
                lane += width
            block, row = two.next, row + DRAFT_ROWS
        return block

    run.__qualname__ = formula.__name__
    return inline(run)
