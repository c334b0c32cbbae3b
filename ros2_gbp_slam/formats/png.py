"""The PNG files that cameras write, decoded several times faster than libpng does it.

Decoding is the largest part of a frame's cost. ISA-L inflates, and a kernel undoes the filters.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.simd.jit import inline, kernel

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY = 0
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)

Bytes = NDArray[np.uint8]


class Header(NamedTuple):
    width: int
    height: int
    bits: int
    colour_type: int
    interlaced: bool

    @property
    def is_plain_grey(self) -> bool:
        """Whether `decode_grey` takes it."""
        return self.colour_type == _GREY and self.bits in (8, 16) and not self.interlaced


def read_header(data: bytes) -> Header:
    kind, body = next(_chunks(data))
    if kind != b"IHDR" or len(body) != 13:
        raise InputError("the PNG header is damaged")
    return Header(*struct.unpack(">IIBBxx?", body))


def decode_grey(data: bytes, header: Header) -> NDArray[Any]:
    """The pixels, as uint8 or uint16."""
    pixel_bytes = header.bits // 8
    size = header.height * (1 + header.width * pixel_bytes)
    stream = b"".join(body for kind, body in _chunks(data) if kind == b"IDAT")
    try:
        inflater = isal_zlib.decompressobj()
        filtered = inflater.decompress(stream, size + 1)
    except isal_zlib.error as error:  # type: ignore[misc]  # Its stub has the wrong type.
        raise InputError("the PNG data is damaged") from error
    if len(filtered) != size or not inflater.eof:  # Only the end has the pixels' checksum.
        raise InputError(f"the PNG data does not hold {header.width}x{header.height} pixels")
    rows = np.frombuffer(filtered, np.uint8).reshape(header.height, -1)
    if rows[:, 0].max() > _PAETH:
        raise InputError("the PNG data has an unknown filter")
    pixels = np.zeros((1 + header.height, header.width * pixel_bytes), np.uint8)
    _unfilter(rows, pixel_bytes, pixels)
    return pixels[1:] if pixel_bytes == 1 else pixels[1:].view(">u2").astype(np.uint16)


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start, kind = len(SIGNATURE), b""
    while kind != b"IEND":
        length = int.from_bytes(data[start : start + 4], "big")
        kind, end = data[start + 4 : start + 8], start + 8 + length
        if end + 4 > len(data):
            raise InputError("the PNG file ends early")
        yield kind, memoryview(data)[start + 8 : end]
        start = end + 4


@kernel
def _unfilter(rows: Bytes, step: int, pixels: Bytes) -> None:
    """Each row starts with its filter's number. `pixels` starts with a row of zeros."""
    for y in range(len(rows)):
        kind, given, above, row = rows[y, 0], rows[y, 1:], pixels[y], pixels[y + 1]
        if kind == _NONE:
            for x in range(len(row)):
                row[x] = given[x]
        elif kind == _UP:
            for x in range(len(row)):
                row[x] = given[x] + above[x]
        elif step == 1:
            left = corner = 0
            for x in range(len(row)):
                left = row[x] = _restored(kind, given[x], left, above[x], corner)
                corner = above[x]
        else:  # Two chains of bytes, which the CPU runs side by side.
            high = low = high_corner = low_corner = 0
            for pixel in range(len(row) // 2):
                x = 2 * pixel
                high = row[x] = _restored(kind, given[x], high, above[x], high_corner)
                low = row[x + 1] = _restored(kind, given[x + 1], low, above[x + 1], low_corner)
                high_corner, low_corner = above[x], above[x + 1]


@inline
def _restored(kind: int, given: int, left: int, above: int, corner: int) -> int:
    a, b, c = np.int64(left), np.int64(above), np.int64(corner)
    if kind == _SUB:
        guess = a
    elif kind == _AVERAGE:
        guess = (a + b) >> 1
    else:  # The neighbour nearest to a + b - c, chosen by masks: branches would be mispredicted.
        low, high, split = min(a, b), max(a, b), 3 * c - a - b
        guess = low ^ ((low ^ c) & ((split - high) >> 63))
        guess = high ^ ((high ^ guess) & ((low - split) >> 63))
    return (given + guess) & 255  # type: ignore[return-value]
