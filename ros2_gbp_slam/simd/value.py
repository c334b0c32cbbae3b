"""Numbers whose arithmetic emits LLVM instructions.

A formula written for floats and NumPy arrays runs unchanged on object arrays of `Value`, and
leaves straight-line code behind. Exact zeros and ones fold away, so sparse matrices cost nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

LANES = 16
INT32 = ir.IntType(32)
FLAGS = ("contract", "nsz")

Number = Any  # a float, a `Value`, or a NumPy array of either


class Value:
    """One float32 or float64, or a vector of up to `LANES` of them."""

    def __init__(self, builder: ir.IRBuilder, code: ir.Value) -> None:
        self.builder, self.code = builder, code

    def __add__(self, other: Number) -> Number:
        return self if _is_constant(other, 0) else self._arithmetic("fadd", self, other)

    def __sub__(self, other: Number) -> Number:
        return self if _is_constant(other, 0) else self._arithmetic("fsub", self, other)

    def __mul__(self, other: Number) -> Number:
        if _is_constant(other, 0):
            return 0
        if _is_constant(other, -1):
            return -self
        return self if _is_constant(other, 1) else self._arithmetic("fmul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Number) -> Number:
        return -self if _is_constant(other, 0) else self._arithmetic("fsub", other, self)

    def __truediv__(self, other: Number) -> Number:
        return self._arithmetic("fdiv", self, other)

    def __rtruediv__(self, other: Number) -> Number:
        return self._arithmetic("fdiv", other, self)

    def __pow__(self, exponent: int) -> Number:
        return self * self ** (exponent - 1) if exponent else 1

    def __neg__(self) -> Value:
        return Value(self.builder, self.builder.fneg(self.code, flags=FLAGS))

    def __gt__(self, other: Number) -> Value:
        return Value(self.builder, self.builder.fcmp_ordered(">", *self.unify(self, other)))

    def __lt__(self, other: Number) -> Value:
        return Value(self.builder, self.builder.fcmp_ordered("<", *self.unify(self, other)))

    def __bool__(self) -> bool:
        raise TypeError("traced code cannot branch on a value: use select()")

    # NumPy's functions of the same names call these.
    def sqrt(self) -> Value:
        return self._intrinsic("sqrt")

    def sin(self) -> Value:
        return self._intrinsic("sin")

    def cos(self) -> Value:
        return self._intrinsic("cos")

    def rint(self) -> Value:
        return self._intrinsic("rint")

    def unify(self, *numbers: Number) -> list[ir.Value]:
        """Bring numbers to one type, with as many lanes as this value if that is more."""
        kinds = [x.code.type for x in numbers if isinstance(x, Value)]
        double = not kinds or any(_element(kind) == ir.DoubleType() for kind in kinds)
        kind = ir.DoubleType() if double else ir.FloatType()
        kind = lanes_of(kind, max(getattr(each, "count", 1) for each in [*kinds, self.code.type]))
        return [convert(self.builder, x, kind) for x in numbers]

    def _arithmetic(self, operation: str, a: Number, b: Number) -> Number:
        if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
            return NotImplemented
        emit: Callable[..., ir.Value] = getattr(self.builder, operation)
        return Value(self.builder, emit(*self.unify(a, b), flags=FLAGS))

    def _intrinsic(self, name: str) -> Value:
        kind, module = self.code.type, self.builder.module
        lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
        name = f"llvm.{name}.{lanes}{_element(kind).intrinsic_name}"
        signature = ir.FunctionType(kind, [kind])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return Value(self.builder, self.builder.call(function, [self.code]))


def select(condition: Any, chosen: Number, otherwise: Number) -> Number:
    """`np.where` for plain and traced numbers."""
    if not isinstance(condition, Value):
        return np.asarray(np.where(condition, chosen, otherwise))[()]
    builder = condition.builder
    if not isinstance(chosen, Value) and not isinstance(otherwise, Value):
        compared = condition.code.operands[0].type  # constants take the precision around them
        chosen = Value(builder, convert(builder, chosen, compared))
    return Value(builder, builder.select(condition.code, *condition.unify(chosen, otherwise)))


def maximum(a: Number, b: Number) -> Number:
    """The larger number, or `b` if either is NaN."""
    return select(a > b, a, b)


def minimum(a: Number, b: Number) -> Number:
    """The smaller number, or `b` if either is NaN."""
    return select(a < b, a, b)


def convert(builder: ir.IRBuilder, number: Number, kind: ir.Type) -> ir.Value:
    """Code for `number` in another precision, or copied to every lane."""
    vector, element = isinstance(kind, ir.VectorType), _element(kind)
    if not isinstance(number, Value):
        return kind([float(number)] * kind.count if vector else float(number))
    code = number.code
    spread = vector and not isinstance(code.type, ir.VectorType)
    if _element(code.type) != element:
        resize = builder.fpext if element == ir.DoubleType() else builder.fptrunc
        code = resize(code, element if spread else kind)
    if spread:
        first = builder.insert_element(kind(ir.Undefined), code, INT32(0))
        code = shuffle(builder, first, first, [0] * kind.count)
    return code


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    """Pick lanes from two vectors laid end to end."""
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(lanes))(lanes))


def lanes_of(element: ir.Type, count: int) -> ir.Type:
    """A vector's type, or for one lane the number's own."""
    return ir.VectorType(element, count) if count > 1 else element


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _is_constant(number: Number, constant: float) -> bool:
    return isinstance(number, int | float) and number == constant
