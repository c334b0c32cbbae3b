"""PNG and JPEG bytes as arrays. A damaged file is an error, never half a picture."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats import png
from ros2_gbp_slam.frontend.frames import LARGEST_SIDE, Image

_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Picture(NamedTuple):
    """Tracking needs only the grey image, so the colours wait until a keyframe asks for them."""

    grey: Image
    colour: Callable[[], Image] | None  # BGR


def decode_picture(data: bytes) -> Picture:
    if _is_jpeg(data):
        return Picture(decode_pixels(data, grey=True), lambda: decode_pixels(data))
    pixels = eight_bit(decode_pixels(data))
    if pixels.ndim == 2:
        return Picture(pixels, None)
    return Picture(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)), lambda: pixels)


def eight_bit(pixels: NDArray[Any]) -> Image:
    """Many cameras fill only the low 10, 12 or 14 of 16 bits."""
    if pixels.dtype == np.uint8:
        return pixels
    bits = max(int(pixels.max()).bit_length(), 8)
    return np.asarray(pixels >> (bits + bits % 2 - 8), np.uint8)


def decode_pixels(data: bytes, grey: bool = False) -> NDArray[Any]:
    """Grey `(h, w)` or BGR `(h, w, 3)`, of 8 or 16 bits. `grey` saves a JPEG's colour work."""
    if data.startswith(png.SIGNATURE):
        header = png.read_header(data)
        check_size(header.width, header.height)
        if header.is_plain_grey:
            return png.decode_grey(data, header)
    elif _is_jpeg(data):
        check_size(*_jpeg_size(data))
    else:
        raise InputError("it is neither PNG nor JPEG" if data else "it is empty")
    # Turning the picture as its EXIF tag asks would part it from its calibration.
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | (not grey) * cv2.IMREAD_ANYCOLOR)
    if pixels is None:
        raise InputError(f"the {'JPEG' if _is_jpeg(data) else 'PNG'} data is damaged")
    return pixels


def check_size(width: int, height: int) -> None:
    if not (0 < width <= LARGEST_SIDE and 0 < height <= LARGEST_SIDE):
        raise InputError(f"it has {width}x{height} pixels; a side must be from 1 to {LARGEST_SIDE}")


def _is_jpeg(data: bytes) -> bool:
    return data.startswith(_JPEG_START)


def _jpeg_size(data: bytes) -> tuple[int, int]:
    """Some versions of OpenCV fill a truncated file with grey, so its end is checked too."""
    start = 2
    while start + 9 <= len(data) and data[start] == 0xFF:
        marker, length, height, width = struct.unpack_from(">xBHxHH", data, start)
        if marker in _JPEG_FRAME_MARKERS:
            if data.rfind(_JPEG_END) < start:
                raise InputError("the JPEG file ends early")
            return width, height
        start += 1 if marker == 0xFF else 2 + length
    raise InputError("the JPEG header is damaged")
