"""Bit operations that numba lacks."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic


def _define_count(_: Any, word: types.Integer) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), emit


count_ones: Callable[[Any], int] = intrinsic(_define_count)  # for kernels
