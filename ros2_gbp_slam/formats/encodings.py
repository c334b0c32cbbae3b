"""The pixels of an `Image` or a `CompressedImage`, in the encodings that drivers send."""

import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats import png
from ros2_gbp_slam.formats.codecs import (
    Picture,
    check_size,
    decode_picture,
    decode_pixels,
    eight_bit,
)
from ros2_gbp_slam.formats.rvl import decode_rvl
from ros2_gbp_slam.frontend.frames import Depth

Convert = Callable[[NDArray[Any]], Any]
QUANTISATION = struct.Struct("<4xff")  # Starts a compressedDepth message: depth = a / (pixel - b).


class _Layout(NamedTuple):
    dtype: str
    channels: int = 1
    to_grey: Convert = np.array
    to_colour: Convert | None = None


def _opencv(code: str) -> Convert:
    return lambda pixels: cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{code}"))


_PICTURES = {"8uc1": _Layout("u1"), "16uc1": _Layout("u2")}
for _bits, _type in (8, "u1"), (16, "u2"):
    _PICTURES[f"mono{_bits}"] = _Layout(_type)
    _PICTURES[f"bgr{_bits}"] = _Layout(_type, 3, _opencv("BGR2GRAY"), np.array)
    for _order in "RGB", "RGBA", "BGRA":
        _conversions = _opencv(f"{_order}2GRAY"), _opencv(f"{_order}2BGR")
        _PICTURES[f"{_order.lower()}{_bits}"] = _Layout(_type, len(_order), *_conversions)
    # OpenCV names a mosaic after its second row's second and third pixels.
    for _mosaic, _code in {"rggb": "BG", "bggr": "RG", "gbrg": "GR", "grbg": "GB"}.items():
        _conversions = _opencv(f"Bayer{_code}2GRAY"), _opencv(f"Bayer{_code}2BGR")
        _PICTURES[f"bayer_{_mosaic}{_bits}"] = _Layout(_type, 1, *_conversions)
for _code in "UYVY", "YUYV":
    _conversions = _opencv(f"YUV2GRAY_{_code}"), _opencv(f"YUV2BGR_{_code}")
    _PICTURES[_code.lower()] = _Layout("u1", 2, *_conversions)
for _code in "NV12", "NV21":
    _conversions = _opencv(f"YUV2GRAY_{_code}"), _opencv(f"YUV2BGR_{_code}")
    _PICTURES[_code.lower()] = _Layout("u1", 1, *_conversions)
_ALIASES = {"8uc3": "bgr8", "8uc4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
_DEPTHS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}


def read_picture(message: Any) -> Picture:
    """A colour or grey image. Its colours are only worked out if they are asked for."""
    if hasattr(message, "format"):
        return _compressed_picture(message)
    name = message.encoding.lower()
    name = _ALIASES.get(name, name)
    if name not in _PICTURES:
        raise InputError(
            f"the encoding {message.encoding[:40]!r} is none of mono, rgb, bgr, rgba, bgra or "
            "bayer in 8 or 16 bits, yuv422, yuv422_yuy2, nv12 and nv21"
        )
    layout, rows = _PICTURES[name], message.height
    if name.startswith("nv"):  # Half as many rows of colour follow those of brightness.
        rows += rows // 2
    return _picture(_rows(message, layout.dtype, layout.channels, rows), layout)


def read_depth(message: Any) -> Depth:
    """16-bit, or float32. Whatever is no distance, such as NaN or an infinity, becomes 0."""
    if hasattr(message, "format"):
        return _compressed_depth(message)
    if (dtype := _DEPTHS.get(message.encoding.lower())) is None:
        raise InputError(f"the encoding is {message.encoding[:40]!r}; depth is 16UC1 or 32FC1")
    depth = _rows(message, dtype, 1, message.height)
    return np.array(depth) if dtype == "u2" else _distances(depth)


def _rows(message: Any, dtype: str, channels: int, rows: int) -> NDArray[Any]:
    """A view of the message's pixels without the padding of its rows."""
    check_size(message.width, message.height)
    stored = np.dtype((">" if message.is_bigendian else "<") + dtype)
    data, packed = np.frombuffer(message.data, np.uint8), message.width * channels * stored.itemsize
    if (step := message.step or packed) < packed:
        raise InputError(
            f"step is {step}, but a row of {message.width} {message.encoding} pixels "
            f"takes {packed} bytes"
        )
    if len(data) < (needed := (rows - 1) * step + packed):
        raise InputError(
            f"the buffer is too short: it has {len(data):,} bytes, but {message.width}x"
            f"{message.height} {message.encoding} pixels with a step of {step} take {needed:,}"
        )
    strides = step, channels * stored.itemsize, stored.itemsize
    pixels = np.ndarray((rows, message.width, channels), stored, data, strides=strides)
    return np.require(pixels[..., 0] if channels == 1 else pixels, dtype, "A")


def _picture(pixels: NDArray[Any], layout: _Layout) -> Picture:
    pixels, to_colour = eight_bit(pixels), layout.to_colour
    try:
        grey = layout.to_grey(pixels)
    except cv2.error as error:
        raise InputError("its encoding needs an even width and height") from error
    return Picture(grey, to_colour and (lambda: to_colour(pixels)))


def _compressed_picture(message: Any) -> Picture:
    """`format` is "jpeg", say, or from image_transport "rgb8; jpeg compressed bgr8"."""
    data = bytes(message.data)
    source, _, codec = message.format.lower().partition(";")
    stored = codec.partition("compressed")[2].strip() or source.strip()
    if stored.startswith("bayer") and stored in _PICTURES:
        return _picture(decode_pixels(data, grey=True), _PICTURES[stored])
    if re.search("compressed +rgb", codec) and (pixels := decode_pixels(data)).ndim == 3:
        return _picture(pixels, _PICTURES["rgb8"])
    return decode_picture(data)


def _compressed_depth(message: Any) -> Depth:
    data, described = bytes(message.data), message.format.lower()
    a = b = 0.0
    if "compresseddepth" in described and not data.startswith(png.SIGNATURE):
        if len(data) < QUANTISATION.size:
            raise InputError(f"it has only {len(data)} bytes")
        (a, b), data = QUANTISATION.unpack_from(data), data[QUANTISATION.size :]
    pixels = decode_rvl(data) if described.endswith("rvl") else decode_pixels(data)
    if pixels.dtype != np.uint16 or pixels.ndim != 2:
        raise InputError(
            f"{message.format[:60]!r} does not hold 16-bit depths: use the compressedDepth topic"
        )
    if not described.startswith("32fc1"):
        return pixels
    if not (0 < a < np.inf and np.isfinite(b)):
        raise InputError("the header that says how 32FC1 depths were quantised is damaged")
    with np.errstate(divide="ignore", over="ignore"):
        return _distances(np.float32(a) / (pixels - np.float32(b)) * (pixels > 0))


def _distances(metres: NDArray[Any]) -> NDArray[np.float32]:
    depth = np.zeros(metres.shape, np.float32)
    with np.errstate(invalid="ignore"):
        np.copyto(depth, metres, "same_kind", (metres > 0) & (metres < 1e30))
    return depth


def compile_decoders() -> None:
    """Compile or load the kernels that compressed images need."""
    decode_pixels(cv2.imencode(".png", np.zeros((2, 2), np.uint16))[1].tobytes())
    decode_rvl(struct.pack("<III", 1, 1, 1 << 28))
