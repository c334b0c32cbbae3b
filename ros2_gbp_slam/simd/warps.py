"""Lanes on a GPU: each is a thread, and `LANES` neighbours are half a warp."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda

from ros2_gbp_slam.simd.jit import cached_by_source
from ros2_gbp_slam.simd.trace import Memory
from ros2_gbp_slam.simd.value import LANES, Value

DeviceArray = Any


def device_kernel(most_registers: int | None = None) -> Callable[[Callable[..., None]], Any]:
    """Compile a function that Python launches on the GPU. It is cached on disk."""

    def compile_for_gpu(function: Callable[..., None]) -> Any:
        with cached_by_source(function, cuda.config):
            return cuda.jit(cache=True, max_registers=most_registers)(function)

    cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # A small map is no mistake.
    return compile_for_gpu


def on_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only GPU kernels call."""
    compiled: Callable[..., Any] = cuda.jit(device=True, forceinline=True)(function)
    return compiled


@on_device
def sum_over_lanes(number: float) -> float:
    """Every thread of the half-warp calls it, and gets the sum."""
    neighbours = 0xFFFF << (cuda.laneid & LANES)
    for distance in (8, 4, 2, 1):
        number += cuda.shfl_xor_sync(neighbours, number, distance)
    return number


def widen_float16(memory: Memory, bits: ir.Value) -> Value:
    """The float32 for a float16 that was loaded as an integer."""
    signature = ir.FunctionType(ir.FloatType(), [bits.type])
    convert = ir.InlineAsm(signature, "cvt.f32.f16 $0, $1;", "=f,h")
    return Value(memory.builder, memory.builder.call(convert, [bits]))
