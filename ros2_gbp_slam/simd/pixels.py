"""Read 8-bit images into vectors, in traced code."""

from typing import Any

from llvmlite import ir

from ros2_gbp_slam.simd.rows import ROW
from ros2_gbp_slam.simd.trace import INT64, Memory
from ros2_gbp_slam.simd.value import INT32, LANES, Value, shuffle

INDICES = ir.VectorType(INT32, LANES)
PAIRS = ir.VectorType(ir.IntType(16), LANES)


def lane_numbers(memory: Memory) -> Value:
    """0 in the first lane, 1 in the next, and so on."""
    return Value(memory.builder, ROW([float(lane) for lane in range(LANES)]))


def shifted(vector: Value, by: int) -> Value:
    """Each lane takes the value of the lane `by` places later, or of the last that there is."""
    lanes = [min(max(lane + by, 0), LANES - 1) for lane in range(LANES)]
    return Value(vector.builder, shuffle(vector.builder, vector.code, vector.code, lanes))


def read_row(image: Memory, row: Any) -> Value:
    """A row of an image that is `LANES` pixels wide."""
    builder, kind = image.builder, ir.VectorType(ir.IntType(8), LANES)
    pointer = builder.bitcast(image.address(row, LANES), kind.as_pointer())
    return Value(builder, builder.uitofp(builder.load(pointer, align=1), ROW))


def interpolate(pixels: Memory, start: Any, width: Any, x: Value, y: Value) -> Value:
    """Bilinear samples of the image at `start`. All must be left of and above its last pixel."""
    builder = pixels.builder
    column, row = (builder.fptosi(each.code, INDICES) for each in (x, y))
    first = builder.insert_element(INDICES(ir.Undefined), builder.trunc(width, INT32), INT32(0))
    offsets = builder.add(builder.mul(row, shuffle(builder, first, first, [0] * LANES)), column)
    across = x - Value(builder, builder.sitofp(column, ROW))
    down = y - Value(builder, builder.sitofp(row, ROW))
    lines = (pixels.address(line, 1) for line in (start, builder.add(start, width)))
    upper, lower = (_between_neighbours(builder, line, offsets, across) for line in lines)
    blend: Value = upper + (lower - upper) * down
    return blend


def _between_neighbours(builder: Any, line: Any, offsets: Any, share: Value) -> Any:
    """Two neighbours come in one little-endian load."""
    pairs = PAIRS(ir.Undefined)
    for lane in map(INT32, range(LANES)):
        offset = builder.zext(builder.extract_element(offsets, lane), INT64)
        pointer = builder.bitcast(builder.gep(line, [offset]), PAIRS.element.as_pointer())
        pairs = builder.insert_element(pairs, builder.load(pointer, align=1), lane)
    left = Value(builder, builder.uitofp(builder.and_(pairs, PAIRS([255] * LANES)), ROW))
    right = Value(builder, builder.uitofp(builder.lshr(pairs, PAIRS([8] * LANES)), ROW))
    return left + (right - left) * share
