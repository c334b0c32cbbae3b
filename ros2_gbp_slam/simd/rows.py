"""Move between records scattered in memory and vectors of their fields.

A row is `LANES` float32s. Transposing sixteen rows in registers beats hardware gathers.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ros2_gbp_slam.simd.trace import ROW_BYTES, Memory, locate_field
from ros2_gbp_slam.simd.value import INT32, LANES, Number, Value, convert, shuffle

ROW = ir.VectorType(ir.FloatType(), LANES)


class Scattered:
    """One record for each lane, starting at the given rows of `memory`. Fields are float32."""

    def __init__(self, memory: Memory, rows: Sequence[Any], dtype: np.dtype[np.void]) -> None:
        self._builder, self._dtype = memory.builder, dtype
        starts = (memory.address(row, ROW_BYTES) for row in rows)
        self._starts = [self._builder.bitcast(start, ROW.as_pointer()) for start in starts]
        self._transposed: dict[int, list[ir.Value]] = {}

    def __getattr__(self, name: str) -> Any:
        row, lanes = self._locate(name)
        if row not in self._transposed:
            loaded = [self._builder.load(pointer) for pointer in self._pointers(row)]
            self._transposed[row] = _transpose(self._builder, loaded)
        columns = [Value(self._builder, self._transposed[row][lane]) for lane in lanes]
        return np.array(columns).reshape(self._dtype[name].shape)[()]

    def store(self, **fields: Number) -> None:
        """Overwrite fields that share a row."""
        written = {lane for name in fields for lane in self._locate(name)[1]}
        mask = [lane if lane in written else lane + LANES for lane in range(LANES)]
        for pointer, new in self._rows_of(fields):
            old = self._builder.load(pointer)
            self._builder.store(shuffle(self._builder, new, old, mask), pointer)

    def add(self, **fields: Number) -> None:
        """Add to fields that share a row of floats. Lanes may name the same record."""
        for pointer, new in self._rows_of(fields):
            self._builder.store(self._builder.fadd(self._builder.load(pointer), new), pointer)

    def _rows_of(self, fields: dict[str, Number]) -> Iterator[tuple[ir.Value, ir.Value]]:
        (row,) = {self._locate(name)[0] for name in fields}
        columns = [ROW(None)] * LANES
        for name, numbers in fields.items():
            for lane, number in zip(self._locate(name)[1], np.ravel(numbers), strict=True):
                columns[lane] = convert(self._builder, number, ROW)
        return zip(self._pointers(row), _transpose(self._builder, columns), strict=True)

    def _locate(self, name: str) -> tuple[int, range]:
        dtype, offset = locate_field(self._dtype, name)
        row, lane = divmod(offset // 4, LANES)
        return row, range(lane, lane + dtype.itemsize // 4)

    def _pointers(self, row: int) -> list[ir.Value]:
        return [self._builder.gep(start, [INT32(row)]) for start in self._starts]


def splice(head: Value, tail: Value, length: int) -> Value:
    """The first `length` lanes of `head`, and the rest of `tail`."""
    mask = [lane if lane < length else lane + LANES for lane in range(LANES)]
    return Value(head.builder, shuffle(head.builder, head.code, tail.code, mask))


def lane_sums(vectors: Number) -> Number:
    """The sum over the lanes of each vector."""
    builder, sums = vectors[0].builder, []
    even, odd = (list(range(first, 2 * LANES, 2)) for first in (0, 1))
    for start in range(0, len(vectors), LANES):
        level = [vector.code for vector in vectors[start : start + LANES]]
        level += [ROW(None)] * (LANES - len(level))
        while len(level) > 1:
            level = [
                builder.fadd(shuffle(builder, a, b, even), shuffle(builder, a, b, odd))
                for a, b in zip(level[::2], level[1::2], strict=True)
            ]
        sums += [Value(builder, builder.extract_element(level[0], INT32(i))) for i in range(LANES)]
    return np.array(sums[: len(vectors)])


def _transpose(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    rows = list(rows)
    for bit in (8, 4, 2, 1):
        low = [k - bit + LANES if k & bit else k for k in range(LANES)]
        high = [k + LANES if k & bit else k + bit for k in range(LANES)]
        for i in (i for i in range(LANES) if not i & bit):
            a, b = rows[i], rows[i + bit]
            rows[i], rows[i + bit] = shuffle(builder, a, b, low), shuffle(builder, a, b, high)
    return rows
