"""The LLVM code behind `simd.blocks`: arithmetic on a `Matrix` emits vector instructions.

Lanes past a matrix's last row are always zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir

FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}
LARGEST_FLOAT16 = 65504.0
_BITS = {str(kind): bits for bits, kind in FLOATS.items()}
_I32 = ir.IntType(32)
_FUSE = ("contract",)
# The positive and the negative terms of rotation x lever, as (result, rotation, lever) rows.
_CROSS_PRODUCT = {
    3: ([(1, 2, 0)], [(0, 2, 1)]),
    6: ([(0, 4, 2), (1, 5, 0), (2, 3, 1)], [(0, 5, 1), (1, 3, 2), (2, 4, 0)]),
}


def lanes_for(rows: int) -> int:
    return 1 << (rows - 1).bit_length()


def _shuffle(builder: Any, x: Any, picks: Iterable[int], y: Any = None) -> Any:
    """Pick lanes of x followed by y, which is zero by default."""
    picks = list(picks)
    mask = ir.Constant(ir.VectorType(_I32, len(picks)), picks)
    return builder.shuffle_vector(x, ir.Constant(x.type, None) if y is None else y, mask)


def _cast(builder: Any, vector: Any, bits: int) -> Any:
    had = _BITS[str(vector.type.element)]
    if bits == had:
        return vector
    if bits == 16:  # Saturate: an infinity would spoil everything that it touches.
        vector = _cast(builder, vector, 32)
        for beyond, bound in ((">", LARGEST_FLOAT16), ("<", -LARGEST_FLOAT16)):
            limit = ir.Constant(vector.type, [bound] * vector.type.count)
            vector = builder.select(builder.fcmp_ordered(beyond, vector, limit), limit, vector)
    cast = builder.fpext if bits > had else builder.fptrunc
    return cast(vector, ir.VectorType(FLOATS[bits], vector.type.count))


class Matrix:
    def __init__(self, builder: Any, columns: Iterable[Any], rows: int) -> None:
        self.builder, self.columns, self.rows = builder, list(columns), rows
        self.vector = self.columns[0].type
        self.lanes: int = self.vector.count
        self.bits = _BITS[str(self.vector.element)]

    @classmethod
    def zeros(cls, builder: Any, rows: int, columns: int) -> Matrix:
        column = ir.Constant(ir.VectorType(FLOATS[64], lanes_for(rows)), None)
        return cls(builder, [column] * columns, rows)

    @classmethod
    def gather(cls, builder: Any, columns: list[list[Any]]) -> Matrix:
        """From the numbers in each column."""
        rows, vectors = len(columns[0]), []
        for numbers in columns:
            vector = ir.Constant(ir.VectorType(numbers[0].type, lanes_for(rows)), None)
            for row, number in enumerate(numbers):
                vector = builder.insert_element(vector, number, _I32(row))
            vectors.append(vector)
        return cls(builder, vectors, rows)

    @classmethod
    def unpack(cls, builder: Any, value: Any, rows: int) -> Matrix:
        return cls(
            builder, (builder.extract_value(value, c) for c in range(value.type.count)), rows
        )

    def pack(self) -> Any:
        value = ir.Constant(ir.ArrayType(self.vector, len(self.columns)), None)
        for c, column in enumerate(self.columns):
            value = self.builder.insert_value(value, column, c)
        return value

    @classmethod
    def load(cls, builder: Any, address: Any, rows: int, columns: int, stride: int) -> Matrix:
        element, lanes = address.type.pointee, lanes_for(rows)

        def read(first: int, count: int) -> Any:
            kind = ir.VectorType(element, count).as_pointer()
            vector = builder.load(
                builder.bitcast(builder.gep(address, [_I32(first)]), kind), align=2
            )
            return _cast(builder, vector, max(32, _BITS[str(element)]))

        def column(c: int) -> Any:
            if stride == lanes:
                return read(c * stride, lanes)
            # Packed: read a whole register's worth, if the block has that much, and mask it.
            count = min(lanes, columns * stride)
            first = min(c * stride, columns * stride - count)
            picks = (c * stride - first + r if r < rows else count for r in range(lanes))
            return _shuffle(builder, read(first, count), picks)

        return cls(builder, map(column, range(columns)), rows)

    def store(self, address: Any, bits: int, stride: int) -> None:
        builder, size = self.builder, len(self.columns) * stride
        for c, column in enumerate(self.columns):
            vector = _cast(builder, column, bits)
            if c * stride + self.lanes > size:  # Before that, the next column covers the spill.
                vector = _shuffle(builder, vector, range(stride))
            at = builder.gep(address, [_I32(c * stride)])
            builder.store(vector, builder.bitcast(at, vector.type.as_pointer()), align=2)

    def _like(self, columns: Iterable[Any]) -> Matrix:
        return Matrix(self.builder, columns, self.rows)

    def _constant(self, value: float) -> Any:
        return ir.Constant(self.vector, [value] * self.lanes)

    def _spread(self, vector: Any, lane: int) -> Any:
        return _shuffle(self.builder, vector, [lane] * self.lanes)

    def multiply_add(self, x: Any, y: Any, to: Any) -> Any:
        product = self.builder.fmul(x, y, flags=_FUSE)
        return product if to is None else self.builder.fadd(to, product, flags=_FUSE)

    def _if_positive(self, vector: Any, value: Any) -> Any:
        zero = self._constant(0.0)
        return self.builder.select(self.builder.fcmp_ordered(">", vector, zero), value, zero)

    def _reciprocal(self, vector: Any) -> Any:
        return self._if_positive(vector, self.builder.fdiv(self._constant(1.0), vector))

    def _promoted(self, other: Matrix) -> tuple[Matrix, Matrix]:
        bits = max(self.bits, other.bits)
        return self.astype(bits), other.astype(bits)

    def _elementwise(self, instruction: Any, other: Matrix) -> Matrix:
        x, y = self._promoted(other)
        repeated = y.columns * (len(x.columns) // len(y.columns))
        return x._like(
            instruction(a, b, flags=_FUSE) for a, b in zip(x.columns, repeated, strict=True)
        )

    def astype(self, bits: int) -> Matrix:
        return self._like(_cast(self.builder, column, bits) for column in self.columns)

    def repeat(self, number: Any) -> Any:
        """A vector with `number` in every lane."""
        vector = Matrix.gather(self.builder, [[number]]).astype(self.bits).columns[0]
        return self._spread(vector, 0)

    def __add__(self, other: Matrix) -> Matrix:
        return self._elementwise(self.builder.fadd, other)

    def __sub__(self, other: Matrix) -> Matrix:
        return self._elementwise(self.builder.fsub, other)

    def __mul__(self, other: Matrix) -> Matrix:
        return self._elementwise(self.builder.fmul, other)

    def scaled(self, number: Any) -> Matrix:
        return self * self._like([self.repeat(number)])

    def combine(self, weight: Callable[[int, int], Any], count: int) -> Matrix:
        """`count` sums of this matrix's columns: column k has `weight(k, c)` in sum c."""
        sums = [None] * count
        for k, column in enumerate(self.columns):
            for c in range(count):
                sums[c] = self.multiply_add(column, weight(k, c), sums[c])
        return self._like(sums)

    def __matmul__(self, other: Matrix) -> Matrix:
        x, y = self._promoted(other)
        return x.combine(lambda k, c: x._spread(y.columns[c], k), len(y.columns))

    def transpose(self) -> Matrix:
        # Swap ever larger squares across the diagonal; LLVM drops what is zero or unused.
        size = max(self.lanes, lanes_for(len(self.columns)))
        picks = [min(k, self.lanes) for k in range(size)]
        vectors = [_shuffle(self.builder, column, picks) for column in self.columns]
        vectors += [ir.Constant(vectors[0].type, None)] * (size - len(vectors))
        for bit in (1 << k for k in range(size.bit_length() - 1)):
            low = [k - bit + size if k & bit else k for k in range(size)]
            high = [k + size if k & bit else k + bit for k in range(size)]
            for c in (c for c in range(size) if not c & bit):
                x, y = vectors[c], vectors[c + bit]
                vectors[c], vectors[c + bit] = (
                    _shuffle(self.builder, x, p, y) for p in (low, high)
                )
        kept = range(lanes_for(len(self.columns)))
        columns = (_shuffle(self.builder, vector, kept) for vector in vectors[: self.rows])
        return Matrix(self.builder, columns, len(self.columns))

    def terms(self, other: Matrix) -> Matrix:
        products = (self * other._like([column]) for column in other.columns)
        return self._like(column for product in products for column in product.columns)

    def sum_terms(self, other: Matrix) -> Matrix:
        rows = len(self.columns) // len(other.columns)
        groups = (self.columns[c : c + rows] for c in range(0, len(self.columns), rows))
        return Matrix(self.builder, map(self._sum_lanes, groups), rows)

    def column_sums(self) -> Matrix:
        """As one column. Halves are added first, which takes no shuffles."""
        builder, narrow = self.builder, self
        while narrow.lanes > lanes_for(len(self.columns)):
            half = narrow.lanes // 2
            low, high = (
                Matrix(builder, (_shuffle(builder, c, picks) for c in narrow.columns), half)
                for picks in (range(half), range(half, 2 * half))
            )
            narrow = low + high
        return Matrix(builder, [narrow._sum_lanes(narrow.columns)], len(self.columns))

    def _sum_lanes(self, vectors: list[Any]) -> Any:
        """Lane k of the result is the sum of vector k. There are no more vectors than lanes."""
        builder, kept = self.builder, range(lanes_for(len(vectors)))
        vectors = vectors + [self._constant(0.0)] * (self.lanes - len(vectors))
        even, odd = range(0, 2 * self.lanes, 2), range(1, 2 * self.lanes, 2)
        while len(vectors) > 1:
            vectors = [
                builder.fadd(_shuffle(builder, x, even, y), _shuffle(builder, x, odd, y))
                for x, y in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return _shuffle(builder, vectors[0], kept)

    def total(self) -> Any:
        first, *others = self.astype(64).columns
        for column in others:
            first = self.builder.fadd(first, column)
        while (half := first.type.count // 2) > 0:
            low, high = (_shuffle(self.builder, first, range(k, k + half)) for k in (0, half))
            first = self.builder.fadd(low, high)
        return self.builder.extract_element(first, _I32(0))

    def _with_lane(self, vector: Any, lane: int, source: Any) -> Any:
        picks = (k + self.lanes if k == lane else k for k in range(self.lanes))
        return _shuffle(self.builder, vector, picks, source)

    def diagonal(self) -> Matrix:
        vector = self._constant(0.0)
        for c, column in enumerate(self.columns):
            vector = self._with_lane(vector, c, column)
        return self._like([vector])

    def diagonal_matrix(self) -> Matrix:
        zero = self._constant(0.0)
        return self._like(self._with_lane(zero, c, self.columns[0]) for c in range(self.rows))

    def identity(self) -> Matrix:
        return self._like([self._constant(1.0)]).diagonal_matrix()

    def head(self, rows: int) -> Matrix:
        picks = [k if k < rows else self.lanes for k in range(lanes_for(rows))]
        return Matrix(self.builder, (_shuffle(self.builder, c, picks) for c in self.columns), rows)

    def scale_columns(self, scales: Matrix) -> Matrix:
        vector = scales.astype(self.bits).columns[0]
        return self * self._like(self._spread(vector, c) for c in range(len(self.columns)))

    def root(self) -> Matrix:
        name, module = f"llvm.sqrt.v{self.lanes}f{self.bits}", self.builder.module
        signature = ir.FunctionType(self.vector, [self.vector])
        sqrt = module.globals.get(name) or ir.Function(module, signature, name)
        return self._like(self._if_positive(c, self.builder.call(sqrt, [c])) for c in self.columns)

    def reciprocal(self) -> Matrix:
        return self._like(map(self._reciprocal, self.columns))

    def invert(self) -> Matrix:
        """Gauss-Jordan elimination on the columns."""
        builder, left = self.builder, list(self.columns)
        right = self.identity().columns
        for k in range(self.rows):
            scale = self._reciprocal(self._spread(left[k], k))
            left[k], right[k] = builder.fmul(left[k], scale), builder.fmul(right[k], scale)
            for c in (c for c in range(self.rows) if c != k):
                factor = builder.fneg(self._spread(left[c], k))
                left[c] = self.multiply_add(left[k], factor, left[c])
                right[c] = self.multiply_add(right[k], factor, right[c])
        return self._like(right)

    def carry(self, lever: Matrix, transposed: bool) -> Matrix:
        builder, result, arm = self.builder, self, lever.astype(self.bits).columns[0]
        for products, add in zip(
            _CROSS_PRODUCT[self.rows], (Matrix.__add__, Matrix.__sub__), strict=True
        ):
            sources, arms = [self.lanes] * self.lanes, [lever.lanes] * self.lanes
            for target, source, axis in products:
                target, source = (source, target) if transposed else (target, source)
                sources[target], arms[target] = source, axis
            picked = self._like(_shuffle(builder, column, sources) for column in self.columns)
            result = add(result, picked * self._like([_shuffle(builder, arm, arms)]))
        return result
