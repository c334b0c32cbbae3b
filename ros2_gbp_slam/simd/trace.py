"""Turn a NumPy formula into a function that kernels can call.

`@traced` runs the formula once, at compile time, on stand-ins for its arguments:

| Argument in the kernel | The formula sees |
|---|---|
| float | a `Value` |
| integer | an opaque index, for `Memory` |
| NumPy record | a `Record` |
| C-contiguous array | a `Memory` |

The formula returns nothing: it stores its results.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype
from numpy.typing import NDArray

from ros2_gbp_slam.simd.value import LANES, Number, Value, convert, lanes_of

ROW_BYTES = 4 * LANES
INT64 = ir.IntType(64)
BYTE_POINTER = ir.IntType(8).as_pointer()
Shape = int | tuple[int, ...]


class Part(NamedTuple):
    """The lanes that a formula works on: as many as fill a register."""

    first: Any = 0
    width: int = LANES


WHOLE = Part()


class Record:
    """The fields of a NumPy record. A float field whose last axis is `LANES` long holds vectors."""

    _builder: ir.IRBuilder
    _pointer: ir.Value
    _dtype: np.dtype[np.void]
    _part: Part

    def __init__(
        self, builder: ir.IRBuilder, pointer: ir.Value, dtype: np.dtype[np.void], part: Part = WHOLE
    ) -> None:
        vars(self).update(_builder=builder, _pointer=pointer, _dtype=dtype, _part=part)

    def __getattr__(self, name: str) -> Any:
        return _load(self._builder, self._field(name))

    def __setattr__(self, name: str, numbers: Number) -> None:
        _store(self._builder, self._field(name), numbers)

    def narrowed(self, part: Part) -> "Record":
        return Record(self._builder, self._pointer, self._dtype, part)

    def _field(self, name: str) -> NDArray[Any]:
        dtype, offset = locate_field(self._dtype, name)
        start = self._builder.gep(self._pointer, [INT64(offset)])
        return _slots(self._builder, start, dtype, self._part)


class Memory:
    """An array's elements, in C order."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, dtype: np.dtype[Any]) -> None:
        self.builder, self.pointer, self.dtype = builder, pointer, dtype

    def read(self, shape: Shape, index: Any = 0, part: Part = WHOLE) -> Any:
        """Item `index`, taking the array as a run of items of this shape."""
        return _load(self.builder, self._item(shape, index, part))

    def write(
        self, numbers: Number, index: Any = 0, shape: Shape | None = None, part: Part = WHOLE
    ) -> None:
        """Store item `index`. Items are shaped like `numbers` unless `shape` says otherwise."""
        shape = np.shape(numbers) if shape is None else shape
        _store(self.builder, self._item(shape, index, part), numbers)

    def address(self, index: Any, stride: int) -> ir.Value:
        index = INT64(index) if isinstance(index, int) else self.builder.sext(index, INT64)
        return self.builder.gep(self.pointer, [self.builder.mul(index, INT64(stride))])

    def _item(self, shape: Shape, index: Any, part: Part) -> NDArray[Any]:
        item = np.dtype((self.dtype, shape))
        return _slots(self.builder, self.address(index, item.itemsize), item, part)


def traced(formula: Callable[..., None]) -> Callable[..., None]:
    """Make `formula` callable from kernels. Each call site gets its own copy of the code."""

    def define(_: Any, *kinds: types.Type) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, arguments: list[ir.Value]) -> Any:
            codes = cgutils.unpack_tuple(builder, arguments[0], len(kinds))
            formula(*(_stand_in(context, builder, *x) for x in zip(kinds, codes, strict=True)))
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(kinds)), emit

    call: Callable[..., None] = intrinsic(define)
    return call


def record_view(dtype: np.dtype[np.void]) -> Callable[[NDArray[np.float32], int], Any]:
    """For kernels: `view(memory, row)` is the record that starts at that row of `memory`."""

    def define(_: Any, memory: types.Array, row: types.Integer) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            start = _stand_in(context, builder, memory, arguments[0]).address(
                arguments[1], ROW_BYTES
            )
            return builder.bitcast(start, context.get_value_type(signature.return_type))

        return from_dtype(dtype)(memory, types.int64), emit

    view: Callable[[NDArray[np.float32], int], Any] = intrinsic(define)
    return view


def locate_field(record: np.dtype[np.void], name: str) -> tuple[np.dtype[Any], int]:
    """Its type, and its offset in bytes."""
    assert record.fields
    return record.fields[name][:2]


def _stand_in(context: Any, builder: ir.IRBuilder, kind: types.Type, code: ir.Value) -> Any:
    if isinstance(kind, types.Record):
        return Record(builder, builder.bitcast(code, BYTE_POINTER), as_dtype(kind))
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("traced code takes only C-contiguous arrays")
        data = context.make_array(kind)(context, builder, code).data
        return Memory(builder, builder.bitcast(data, BYTE_POINTER), as_dtype(kind.dtype))
    return Value(builder, code) if isinstance(kind, types.Float) else code


def _slots(
    builder: ir.IRBuilder, pointer: ir.Value, dtype: np.dtype[Any], part: Part
) -> NDArray[Any]:
    """A typed pointer to each number or vector in a field."""
    bits, is_float = 8 * dtype.base.itemsize, dtype.base.kind == "f"
    kind = (ir.DoubleType() if bits == 64 else ir.FloatType()) if is_float else ir.IntType(bits)
    first = builder.bitcast(pointer, kind.as_pointer())
    places = np.arange(dtype.itemsize // dtype.base.itemsize).reshape(dtype.shape)
    if dtype.shape[-1:] == (LANES,):
        lane = INT64(part.first) if isinstance(part.first, int) else part.first
        first = builder.gep(first, [lane])
        places = places[..., 0] if is_float else places[..., : part.width]
        kind = lanes_of(kind, part.width if is_float else 1)
    slots = np.empty(places.shape, object)
    for index, place in np.ndenumerate(places):
        slots[index] = builder.bitcast(builder.gep(first, [INT64(int(place))]), kind.as_pointer())
    return slots


def _alignment(slot: ir.Value) -> int:
    kind = getattr(slot.type.pointee, "element", slot.type.pointee)
    return int(getattr(kind, "width", 64 if kind == ir.DoubleType() else 32)) // 8


def _load(builder: ir.IRBuilder, slots: NDArray[Any]) -> Any:
    for index, slot in np.ndenumerate(slots):
        code = builder.load(slot, align=_alignment(slot))
        slots[index] = code if isinstance(code.type, ir.IntType) else Value(builder, code)
    return slots[()]


def _store(builder: ir.IRBuilder, slots: NDArray[Any], numbers: Number) -> None:
    for slot, number in zip(slots.flat, np.broadcast_to(numbers, slots.shape).flat, strict=True):
        builder.store(convert(builder, number, slot.type.pointee), slot, align=_alignment(slot))
