"""Surfaces patterned by hashing: endless, never repeating, and filtered exactly to the pixel.

The pattern is several grids of random cells, each finer than the last and turned against it.
Every loop runs over a batch of rays in float32, without branches, so that LLVM vectorises it.
"""

from typing import Any

import numpy as np

from ros2_gbp_slam.simd.jit import inline

OCTAVES = 4
ZERO, HALF, ONE, TWO = (np.float32(each) for each in (0, 0.5, 1, 2))
_FINER, _FAINTER, _TURN = np.float32(2.8), np.float32(0.95), np.float32(0.6)
_BYTE, _MIDDLE = np.float32(1 / 127.5), np.float32(127.5)
_BLANK, _BOLDNESS = np.float32(0.7), np.float32(1.4)
_ODD = tuple(np.uint32(each) for each in (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F))
_LIGHT, _REDNESS, _BLUENESS = range(3)


@inline
def paint(rays: Any, count: int) -> None:
    """Scale each ray's tint by the pattern at its `u` and `v`."""
    for channel in range(3):
        for i in range(count):
            rays.pattern[channel, i] = ZERO
    scale, strength = ONE, _BOLDNESS
    for octave in range(OCTAVES):
        cos, sin = np.cos(_TURN * np.float32(octave)), np.sin(_TURN * np.float32(octave))
        for channel in range(3 if octave == 0 else 1):
            _add_grid(
                rays, count, channel, 3 * octave + channel, scale * cos, scale * sin, strength
            )
        scale, strength = scale * _FINER, strength * _FAINTER
    for i in range(count):
        light = ONE + rays.contrast[i] * rays.pattern[_LIGHT, i]
        red = rays.chroma[i] * rays.pattern[_REDNESS, i]
        blue = rays.chroma[i] * rays.pattern[_BLUENESS, i]
        rays.colour[0, i] *= light + blue
        rays.colour[1, i] *= light - HALF * (red + HALF * blue)
        rays.colour[2, i] *= light + red


@inline
def _add_grid(
    rays: Any, count: int, channel: int, salt: int, cos: Any, sin: Any, strength: Any
) -> None:
    """The mean of the four cells that a pixel can cover. Cells smaller than a pixel fade out."""
    for i in range(count):
        column, right, width = _straddle(rays, i, cos, sin)
        row, upper, height = _straddle(rays, i, -sin, cos)
        key = np.uint32(column * _ODD[0] + row * _ODD[1] + rays.seed[i] + np.uint32(salt) * _ODD[3])
        above = np.uint32(key + _ODD[1])
        low = _blend(_cell(key), _cell(np.uint32(key + _ODD[0])), right)
        high = _blend(_cell(above), _cell(np.uint32(above + _ODD[0])), right)
        fade = _clamped(TWO - TWO * max(width, height))
        rays.pattern[channel, i] += strength * fade * _blend(low, high, upper)


@inline
def _straddle(rays: Any, i: int, along_u: Any, along_v: Any) -> tuple[Any, Any, Any]:
    """On one axis of a grid: a cell, the pixel's share in the next, and its width in cells."""
    place = along_u * rays.u[i] + along_v * rays.v[i]
    by_x = along_u * rays.u_by_x[i] + along_v * rays.v_by_x[i]
    by_y = along_u * rays.u_by_y[i] + along_v * rays.v_by_y[i]
    cell, width = np.floor(place), abs(by_x) + abs(by_y)
    return np.uint32(np.int32(cell)), _clamped((place - cell - HALF) / width + HALF), width


@inline
def _cell(key: Any) -> Any:
    """From -1 to 1. Most cells are blank, which leaves the others with corners."""
    mixed = np.uint32(np.uint32(key ^ np.uint32(key >> np.uint32(15))) * _ODD[2])
    mixed = np.uint32(np.uint32(mixed ^ np.uint32(mixed >> np.uint32(13))) * _ODD[3])
    value = (np.float32(np.int32(mixed >> np.uint32(24))) - _MIDDLE) * _BYTE
    return value if abs(value) > _BLANK else ZERO


@inline
def _blend(first: Any, second: Any, share: Any) -> Any:
    return first + share * (second - first)


@inline
def _clamped(share: Any) -> Any:
    share = share if share > ZERO else ZERO
    return share if share < ONE else ONE
