"""Scratch memory on the stack."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from ros2_gbp_slam.simd.trace import INT64, ROW_BYTES
from ros2_gbp_slam.simd.value import LANES


def stack_rows(count: int) -> Callable[[], NDArray[np.float32]]:
    """For kernels: a function that gives `count` uninitialised rows, each on a cache line.

    They last until the kernel returns. LLVM then aligns the vectors that it spills, too.
    """
    kind = types.Array(types.float32, 2, "C")

    def emit(context: Any, builder: ir.IRBuilder, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.FloatType(), count * LANES)
        data.align = ROW_BYTES
        rows = context.make_array(kind)(context, builder)
        shape, strides = [INT64(count), INT64(LANES)], [INT64(ROW_BYTES), INT64(4)]
        context.populate_array(
            rows, data=data, shape=shape, strides=strides, itemsize=4, meminfo=None
        )
        return rows._getvalue()

    allocate: Callable[[], NDArray[np.float32]] = intrinsic(lambda _: (kind(), emit))
    return allocate
