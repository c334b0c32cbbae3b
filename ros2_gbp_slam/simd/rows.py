"""Move between records scattered in memory and vectors of their fields.

A row is `LANES` float32s. Transposing rows in registers beats hardware gathers.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from llvmlite import ir

from ros2_gbp_slam.simd.trace import ROW_BYTES, Memory, locate_field
from ros2_gbp_slam.simd.value import INT32, LANES, Number, Value, convert, lanes_of, shuffle

ROW = ir.VectorType(ir.FloatType(), LANES)
QUAD = 4  # float32s among which every CPU shuffles cheaply


class Scattered:
    """One record for each lane, starting at the given rows of `memory`. Fields are float32.

    A record is read in quads, and written in chunks of as many numbers as there are lanes.
    """

    def __init__(self, memory: Memory, rows: Sequence[Any], dtype: np.dtype[np.void]) -> None:
        self._builder, self._dtype, self._width = memory.builder, dtype, len(rows)
        self._kind = lanes_of(ir.FloatType(), len(rows))
        starts = (memory.address(row, ROW_BYTES) for row in rows)
        self._starts = [self._builder.bitcast(start, self._kind.as_pointer()) for start in starts]
        self._transposed: dict[int, list[ir.Value]] = {}

    def __getattr__(self, name: str) -> Any:
        columns = []
        for quad, lane in self._locate(name, QUAD):
            if quad not in self._transposed:
                self._transposed[quad] = self._read(quad)
            columns.append(Value(self._builder, self._transposed[quad][lane]))
        return np.array(columns).reshape(self._dtype[name].shape)[()]

    def store(self, **fields: Number) -> None:
        for pointer, new, lanes in self._chunks_of(fields):
            if len(lanes) < self._width:
                mask = [lane + self._width * (lane not in lanes) for lane in range(self._width)]
                new = shuffle(self._builder, new, self._builder.load(pointer), mask)
            self._builder.store(new, pointer)

    def add(self, **fields: Number) -> None:
        """Add to fields in a row of floats. Lanes may name the same record."""
        for pointer, new, _ in self._chunks_of(fields):
            self._builder.store(self._builder.fadd(self._builder.load(pointer), new), pointer)

    def _read(self, quad: int) -> list[ir.Value]:
        """Loads put each record's quad in its place, so no shuffle has to leave a quad."""
        builder, kind = self._builder, lanes_of(ir.FloatType(), QUAD).as_pointer()
        starts = (builder.bitcast(start, kind) for start in self._starts)
        quads = [builder.load(builder.gep(start, [INT32(quad)])) for start in starts]
        return _transpose_quads(builder, [_join(builder, quads[k::QUAD]) for k in range(QUAD)])

    def _chunks_of(self, fields: dict[str, Number]) -> Iterator[tuple[Any, Any, Collection[int]]]:
        """Where a record's chunk is, its numbers, and which of those the fields gave."""
        chunks: dict[int, dict[int, ir.Value]] = defaultdict(dict)
        for name, numbers in fields.items():
            places = self._locate(name, self._width)
            for (chunk, lane), number in zip(places, np.ravel(numbers), strict=True):
                chunks[chunk][lane] = convert(self._builder, number, self._kind)
        for chunk, given in chunks.items():
            columns = [given.get(lane, self._kind(None)) for lane in range(self._width)]
            rows = _transpose(self._builder, columns)
            yield from zip(self._pointers(chunk), rows, repeat(given.keys()))

    def _locate(self, name: str, chunk_size: int) -> list[tuple[int, int]]:
        """The chunk and the lane of each of its numbers."""
        dtype, offset = locate_field(self._dtype, name)
        return [divmod(offset // 4 + k, chunk_size) for k in range(dtype.itemsize // 4)]

    def _pointers(self, chunk: int) -> list[ir.Value]:
        return [self._builder.gep(start, [INT32(chunk)]) for start in self._starts]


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


def _join(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    if len(parts) == 1:
        return parts[0]
    low, high = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return shuffle(builder, low, high, list(range(2 * low.type.count)))


def _transpose_quads(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Transpose each 4x4 square that lies across four vectors."""
    size = rows[0].type.count

    def mix(a: ir.Value, b: ir.Value, *picks: int) -> ir.Value:
        return shuffle(builder, a, b, [k + pick for k in range(0, size, QUAD) for pick in picks])

    columns = []
    for k in 0, 2:
        low, high = (mix(*rows[i : i + 2], k, size + k, k + 1, size + k + 1) for i in (0, 2))
        columns += [mix(low, high, j, j + 1, size + j, size + j + 1) for j in (0, 2)]
    return columns


def _transpose(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    size = len(rows)
    rows = [row for i in range(0, size, QUAD) for row in _transpose_quads(builder, rows[i:][:QUAD])]
    for bit in (bit for bit in (8, QUAD) if bit < size):
        low = [k - bit + size if k & bit else k for k in range(size)]
        high = [k + size if k & bit else k + bit for k in range(size)]
        for i in (i for i in range(size) if not i & bit):
            a, b = rows[i], rows[i + bit]
            rows[i], rows[i + bit] = shuffle(builder, a, b, low), shuffle(builder, a, b, high)
    return rows
