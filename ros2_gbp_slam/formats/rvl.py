"""Depth in the RVL code of Wilson, "Fast Lossless Depth Image Compression" (ISS 2017).

Runs of zeros alternate with runs of differences. Each number is a chain of nibbles: three bits of
it, least significant first, under a bit that says whether more follow.
"""

import struct

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.codecs import check_size
from ros2_gbp_slam.simd.jit import inline, kernel

_SIZE = struct.Struct("<II")


def decode_rvl(data: bytes) -> NDArray[np.uint16]:
    """`data` starts with the width and the height, as `compressed_depth_image_transport` has it."""
    if len(data) < _SIZE.size:
        raise InputError("the RVL data ends early")
    width, height = _SIZE.unpack_from(data)
    check_size(width, height)
    words = np.frombuffer(data, "<u4", (len(data) - _SIZE.size) // 4, _SIZE.size)
    depth = np.zeros((height, width), np.uint16)
    if not _expand(words.astype(np.uint32), depth.ravel()):
        raise InputError(f"the RVL data does not hold {width}x{height} pixels")
    return depth


@kernel
def _expand(words: NDArray[np.uint32], depth: NDArray[np.uint16]) -> bool:
    nibble = done = value = 0
    while done < len(depth):
        zeros, nibble = _number(words, nibble)
        count, nibble = _number(words, nibble)
        if min(zeros, count) < 0 or done + zeros + count > len(depth):
            return False
        for pixel in range(done + zeros, done + zeros + count):
            zigzag, nibble = _number(words, nibble)
            if zigzag < 0:
                return False
            value += (zigzag >> 1) ^ -(zigzag & 1)
            depth[pixel] = value
        done += zeros + count
    return True


@inline
def _number(words: NDArray[np.uint32], nibble: int) -> tuple[int, int]:
    """The number that starts at `nibble`, or -1 if it never ends, and where the next starts."""
    value = shift = 0
    while nibble < 8 * len(words) and shift < 33:
        bits = int(np.int64(words[nibble >> 3])) >> (28 - 4 * (nibble & 7))
        value, shift, nibble = value | (bits & 7) << shift, shift + 3, nibble + 1
        if not bits & 8:
            return value, nibble
    return -1, nibble
