"""Small matrices in SIMD registers, one vector for each column.

Python makes a `Blocks` array and hands it to a kernel. There `blocks[i]` loads a matrix,
`blocks[i] = matrix` stores one and `blocks[i, row, column]` is one number. Matrices support `+`,
`-`, `*` (element by element; a column or a scalar is repeated), `@` and the functions below.
Shape and precision are part of the type, so one kernel serves all of them, and each version is
cached on disk. Float16 is a storage format: it is loaded as float32.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)
from numpy.typing import DTypeLike, NDArray

from ros2_gbp_slam.simd import value
from ros2_gbp_slam.simd.jit import cpu_has
from ros2_gbp_slam.simd.registers import FLOATS, Matrix, lanes_for

CACHE_LINE = 64
_I64 = ir.IntType(64)


@functools.cache
def has_float16() -> bool:
    """Without F16C, LLVM converts through a routine that numba does not link, and crashes."""
    return cpu_has("f16c") or platform.machine() in ("aarch64", "arm64")


class Blocks:
    """An array of matrices. `data[i, column]` holds a column, followed by any padding."""

    def __init__(self, data: NDArray[Any], rows: int | None = None, address: int = 0) -> None:
        """Share a C-ordered array. It holds matrices transposed, unless they are symmetric."""
        if not data.flags.c_contiguous:
            raise ValueError("blocks need a contiguous array")
        self.count, columns, stride = data.shape
        self.data, self.rows = data, rows or stride
        self.address = address or data.ctypes.data
        self._numba_type_ = _blocks_type(8 * data.itemsize, self.rows, columns, stride)

    @classmethod
    def empty(
        cls, count: int, rows: int, columns: int, dtype: DTypeLike = float, packed: bool = False
    ) -> Blocks:
        """Columns are padded to whole registers, which is quicker, unless `packed`."""
        stride = rows if packed else lanes_for(rows)
        raw = np.empty(count * columns * stride + CACHE_LINE, dtype)
        address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # `raw.ctypes` is slow.
        offset = -address % CACHE_LINE
        return cls(np.ndarray((count, columns, stride), dtype, raw, offset), rows, address + offset)

    @classmethod
    def zeros(cls, count: int, rows: int, columns: int, dtype: DTypeLike = float) -> Blocks:
        blocks = cls.empty(count, rows, columns, dtype)
        blocks.data.fill(0)
        return blocks

    @property
    def matrices(self) -> NDArray[Any]:
        """A writable view, (count, rows, columns)."""
        return self.data[:, :, : self.rows].transpose(0, 2, 1)

    def __len__(self) -> int:
        return int(self.count)

    def __getitem__(self, index: Any) -> Any:
        return self.matrices[index]

    def __setitem__(self, index: Any, matrices: Any) -> None:
        self.matrices[index] = matrices


class MatrixType(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int, rows: int, columns: int) -> None:
        self.bits, self.rows, self.columns = bits, rows, columns
        super().__init__(f"matrix{rows}x{columns}f{bits}")


class BlocksType(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int, rows: int, columns: int, stride: int) -> None:
        self.bits, self.rows, self.columns, self.stride = bits, rows, columns, stride
        self.matrix = MatrixType(max(bits, 32), rows, columns)
        super().__init__(f"blocks{rows}x{columns}f{bits}s{stride}")


_blocks_type = functools.cache(BlocksType)


@register_model(MatrixType)
class _MatrixModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: MatrixType) -> None:
        column = ir.VectorType(FLOATS[kind.bits], lanes_for(kind.rows))
        super().__init__(manager, kind, ir.ArrayType(column, kind.columns))


@register_model(BlocksType)
class _BlocksModel(models.PrimitiveModel):  # type: ignore[misc]
    """An address and a count. Python keeps the memory alive, so kernels count no references."""

    def __init__(self, manager: Any, kind: BlocksType) -> None:
        super().__init__(manager, kind, ir.ArrayType(_I64, 2))


@unbox(BlocksType)  # type: ignore[untyped-decorator]
def _unbox_blocks(kind: BlocksType, blocks: Any, c: Any) -> Any:
    pair = ir.Constant(ir.ArrayType(_I64, 2), None)
    for k, name in enumerate(("address", "count")):
        attribute = c.pyapi.object_getattr_string(blocks, name)
        pair = c.builder.insert_value(pair, c.pyapi.long_as_longlong(attribute), k)
        c.pyapi.decref(attribute)
    return NativeValue(pair)


class _Memory:
    """Generates the loads and stores of a `Blocks` argument."""

    def __init__(self, builder: Any, kind: BlocksType, pair: Any) -> None:
        self.builder, self.kind, self.rows = builder, kind, kind.rows
        address, self.count = (builder.extract_value(pair, k) for k in range(2))
        self.start = builder.inttoptr(address, FLOATS[kind.bits].as_pointer())

    def __getitem__(self, index: Any) -> Any:
        """For formulas: a block as an array of float64 `Value`. A single column is a vector."""
        numbers = np.empty((self.rows, self.kind.columns), object)
        for at in np.ndindex(numbers.shape):
            number = self.builder.fpext(self.builder.load(self.address(index, *at)), FLOATS[64])
            numbers[at] = value.Value(self.builder, number)
        return numbers[:, 0] if self.kind.columns == 1 else numbers

    def __setitem__(self, index: Any, numbers: Any) -> None:
        columns = np.reshape(numbers, (self.rows, self.kind.columns)).T
        codes = [[value.convert(self.builder, x, FLOATS[64]) for x in column] for column in columns]
        self.store(index, Matrix.gather(self.builder, codes))

    def lanes(self, index: Any) -> Any:
        """For formulas: a block of `LANES` rows, as one vector `Value` for each column."""
        return np.array([value.Value(self.builder, code) for code in self.load(index).columns])

    def set_lanes(self, index: Any, numbers: Any) -> None:
        self.store(index, self._side_by_side(numbers))

    def add_lane_sums(self, index: Any, numbers: Any) -> None:
        """Add up the lanes of each of `numbers`, which are shaped like a block, onto that block."""
        columns = np.reshape(numbers, (self.rows, self.kind.columns)).T
        sums = [self._side_by_side(column).column_sums().columns[0] for column in columns]
        self.store(index, self.load(index) + Matrix(self.builder, sums, self.rows))

    def like(self, numbers: Any) -> Any:
        """`numbers` as vectors, in the precision in which these blocks are loaded."""
        vectors = [value.Value(self.builder, code) for code in self._side_by_side(numbers).columns]
        return np.array(vectors).reshape(np.shape(numbers))[()]

    def _side_by_side(self, numbers: Any) -> Matrix:
        vector = ir.VectorType(FLOATS[self.kind.matrix.bits], value.LANES)
        columns = (value.convert(self.builder, number, vector) for number in np.ravel(numbers))
        return Matrix(self.builder, columns, value.LANES)

    def address(self, index: Any, row: Any = 0, column: Any = 0) -> Any:
        build, kind = self.builder, self.kind
        index, row, column = (_I64(k) if isinstance(k, int) else k for k in (index, row, column))
        block = build.gep(self.start, [build.mul(index, _I64(kind.columns * kind.stride))])
        return build.gep(block, [build.add(build.mul(column, _I64(kind.stride)), row)])

    def load(self, index: Any) -> Matrix:
        kind = self.kind
        return Matrix.load(self.builder, self.address(index), kind.rows, kind.columns, kind.stride)

    def store(self, index: Any, matrix: Matrix) -> None:
        matrix.store(self.address(index), self.kind.bits, self.kind.stride)

    def times(self, x: Matrix, index: Any, transposed: bool) -> Matrix:
        """Numbers are spread across lanes as they are loaded, which takes no shuffles."""

        def entry(row: int, column: int) -> Any:
            at = (column, row) if transposed else (row, column)
            return x.repeat(self.builder.load(self.address(index, *at)))

        return x.combine(entry, self.kind.rows if transposed else self.kind.columns)

    def accumulate(
        self, sums: list[Matrix], first: Any, other: _Memory, index: Any
    ) -> list[Matrix]:
        """Add block `first + n` times `other[index]`, transposed, to sum n.

        Each number of `other` is loaded once, and few registers are live beside the sums.
        """
        build = self.builder
        for k in range(self.kind.columns):
            column = (self.address(build.add(first, _I64(n)), 0, k) for n in range(len(sums)))
            lefts = [Matrix.load(build, at, self.rows, 1, self.kind.stride) for at in column]
            for c in range(other.rows):
                weight = lefts[0].repeat(build.load(other.address(index, c, k)))
                for left, total in zip(lefts, sums, strict=True):
                    total.columns[c] = left.multiply_add(left.columns[0], weight, total.columns[c])
        return sums


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Let `emit` work on `Matrix` and `_Memory` objects, where numba passes raw LLVM values."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def wrap(kind: Any, code: Any) -> Any:
            if isinstance(kind, MatrixType):
                return Matrix.unpack(builder, code, kind.rows)
            if isinstance(kind, BlocksType):
                return _Memory(builder, kind, code)
            if isinstance(kind, types.BaseTuple):
                return [wrap(k, builder.extract_value(code, i)) for i, k in enumerate(kind)]
            wide = types.int64 if isinstance(kind, types.Integer) else types.float64
            return context.cast(builder, code, kind, wide)

        result = emit(*map(wrap, signature.args, values))
        if isinstance(result, Matrix):
            return result.astype(signature.return_type.bits).pack()
        if isinstance(result, list):
            return context.make_tuple(builder, signature.return_type, [x.pack() for x in result])
        return context.get_dummy_value() if result is None else result

    return lower


def _operator(
    function: Any, kinds: tuple[Any, ...], result: Callable[..., Any], emit: Callable[..., Any]
) -> None:
    def typer(*arguments: Any) -> Any:
        return result(*arguments) if all(map(isinstance, arguments, kinds)) else None

    by_count = (lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c))
    type_callable(function)(lambda _: by_count[len(kinds) - 1])
    lower_builtin(function, *kinds)(_lowering(emit))


def _function(result: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """A function for kernels: `result` gives its type from its arguments', `emit` its code."""

    def typer(*kinds: Any) -> Any:
        return result(*kinds)(*kinds), _lowering(emit)

    by_count = (
        lambda _, a: typer(a),
        lambda _, a, b: typer(a, b),
        lambda _, a, b, c: typer(a, b, c),
        lambda _, a, b, c, d: typer(a, b, c, d),
        lambda _, a, b, c, d, e: typer(a, b, c, d, e),
    )
    return intrinsic(by_count[result.__code__.co_argcount - 1])


def traced_blocks(formula: Callable[..., None]) -> Callable[..., None]:
    """Like `simd.trace.traced`, for a NumPy formula whose arguments are `Blocks` and indices.

    It reads `blocks[i]` as an array and assigns its results likewise. It may branch on
    `blocks.rows`, which is known when it is compiled.
    """

    def typer(_: Any, *kinds: Any) -> Any:
        signature = types.void(types.StarArgTuple.from_types(kinds))
        return signature, _lowering(lambda arguments: formula(*arguments))

    call: Callable[..., None] = intrinsic(typer)
    return call


def _get_number(blocks: _Memory, at: list[Any]) -> Any:
    return blocks.builder.load(blocks.address(*at))


def _set_number(blocks: _Memory, at: list[Any], number: Any) -> None:
    builder = blocks.builder
    builder.store(builder.fptrunc(number, FLOATS[blocks.kind.bits]), blocks.address(*at))


def _elementwise(x: MatrixType, y: MatrixType) -> MatrixType | None:
    fits = x.rows == y.rows and y.columns in (1, x.columns)
    return MatrixType(max(x.bits, y.bits), x.rows, x.columns) if fits else None


def _product(x: MatrixType, y: MatrixType) -> MatrixType | None:
    return MatrixType(max(x.bits, y.bits), x.rows, y.columns) if x.columns == y.rows else None


def _storable(blocks: BlocksType, _: Any, x: MatrixType) -> Any:
    return types.void if (x.rows, x.columns) == (blocks.rows, blocks.columns) else None


_M, _B, _INDEX, _TUPLE = MatrixType, BlocksType, types.Integer, types.BaseTuple
_operator(len, (_B,), lambda _: types.int64, lambda blocks: blocks.count)
_operator(operator.getitem, (_B, _INDEX), lambda blocks, _: blocks.matrix, _Memory.load)
_operator(operator.setitem, (_B, _INDEX, _M), _storable, _Memory.store)
_operator(operator.getitem, (_B, _TUPLE), lambda b, _: types.Float(f"float{b.bits}"), _get_number)
_operator(operator.setitem, (_B, _TUPLE, types.Number), lambda *_: types.void, _set_number)
_operator(operator.matmul, (_M, _M), _product, operator.matmul)
_operator(operator.mul, (_M, types.Float), lambda x, _: x, Matrix.scaled)
for _plain, _in_place in ((operator.add, operator.iadd), (operator.sub, operator.isub)):
    _operator(_plain, (_M, _M), _elementwise, _plain)
    _operator(_in_place, (_M, _M), _elementwise, _plain)
_operator(operator.mul, (_M, _M), _elementwise, operator.mul)

#: `rows(blocks)`: a constant of the compiled kernel.
rows = _function(lambda blocks: types.int64, lambda blocks: _I64(blocks.rows))
#: `zero(blocks)`: the zero matrix of their shape.
zero = _function(
    lambda blocks: blocks.matrix,
    lambda blocks: Matrix.zeros(blocks.builder, blocks.rows, blocks.kind.columns),
)
#: `identity(blocks)`: likewise.
identity = _function(
    lambda blocks: blocks.matrix,
    lambda blocks: Matrix.zeros(blocks.builder, blocks.rows, 1).identity(),
)
#: `head(x, blocks)`: as many of the first rows of x as `blocks` have.
head = _function(
    lambda x, blocks: _M(x.bits, blocks.rows, x.columns), lambda x, blocks: x.head(blocks.rows)
)
#: `convert(x, blocks)`: x in the precision in which `blocks` are loaded.
convert = _function(lambda x, blocks: _M(blocks.matrix.bits, x.rows, x.columns), lambda x, _: x)
#: `as_stored(x, blocks)`: what would be loaded after storing x there.
as_stored = _function(
    lambda x, blocks: _M(blocks.matrix.bits, x.rows, x.columns),
    lambda x, blocks: x.astype(blocks.kind.bits),
)
#: `widen(x)`: x in float64.
widen = _function(lambda x: _M(64, x.rows, x.columns), lambda x: x)
transpose = _function(lambda x: _M(x.bits, x.columns, x.rows), Matrix.transpose)
#: `times(x, blocks, i)`: `x @ blocks[i]`, but quicker. Their precisions must be the same.
times = _function(
    lambda x, blocks, i: _M(x.bits, x.rows, blocks.columns),
    lambda x, blocks, i: blocks.times(x, i, transposed=False),
)
#: `times_transposed(x, blocks, i)`: `x @ transpose(blocks[i])`, likewise.
times_transposed = _function(
    lambda x, blocks, i: _M(x.bits, x.rows, blocks.rows),
    lambda x, blocks, i: blocks.times(x, i, transposed=True),
)
#: `accumulate(sums, left, i, right, j)`: a tuple of `sums[n] + left[i + n] @ transpose(right[j])`.
accumulate = _function(
    lambda sums, left, i, right, j: sums,
    lambda sums, left, i, right, j: left.accumulate(sums, i, right, j),
)
#: `sum_terms(terms(x, y), y)` is `transpose(x) @ y`. Summing across lanes is slow, so a sum of
#: such products adds their terms first.
terms = _function(lambda x, y: _M(max(x.bits, y.bits), x.rows, x.columns * y.columns), Matrix.terms)
sum_terms = _function(lambda x, y: _M(x.bits, x.columns // y.columns, y.columns), Matrix.sum_terms)
#: `total(x)`: the sum of all entries, as float64.
total = _function(lambda x: types.float64, Matrix.total)
#: `diagonal(x)` is a column; `diagonal_matrix(column)` is square.
diagonal = _function(lambda x: _M(x.bits, x.rows, 1), Matrix.diagonal)
diagonal_matrix = _function(lambda x: _M(x.bits, x.rows, x.rows), Matrix.diagonal_matrix)
#: `scale_columns(x, column)`: `x @ diagonal_matrix(column)`.
scale_columns = _function(lambda x, column: x, Matrix.scale_columns)
#: `root(x)`, `reciprocal(x)`: of each entry; zero where it is not positive.
root = _function(lambda x: x, Matrix.root)
reciprocal = _function(lambda x: x, Matrix.reciprocal)
#: `invert(x)`: for a positive definite x. A pivot that is not positive freezes its variable.
invert = _function(lambda x: x, Matrix.invert)
#: `carry(twists, lever)`: the same rigid motions, seen from a point `lever` away.
carry = _function(lambda x, lever: x, lambda x, lever: x.carry(lever, transposed=False))
#: `carry_back(wrenches, lever)`: its transpose, which brings forces back along the lever.
carry_back = _function(lambda x, lever: x, lambda x, lever: x.carry(lever, transposed=True))
