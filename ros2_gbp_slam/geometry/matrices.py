"""Small vectors and matrices, for float arrays and traced values alike."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.simd.value import Number, maximum

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def components(vector: Number) -> Number:
    """The last axis first, ready to unpack."""
    vector = np.asarray(vector)
    return vector if vector.ndim == 1 else np.moveaxis(vector, -1, 0)


def vector(*parts: Number) -> Number:
    """The inverse of `components`. Parts broadcast against each other."""
    if any(isinstance(part, np.ndarray) for part in parts):
        return np.stack(np.broadcast_arrays(*parts), axis=-1)
    return np.array(parts)


def matrix(*rows: Sequence[Number]) -> Number:
    flat = vector(*(entry for row in rows for entry in row))
    return flat.reshape(*flat.shape[:-1], len(rows), len(rows[0]))


def cross(a: Sequence[Number], b: Sequence[Number]) -> tuple[Number, Number, Number]:
    """The cross product of two triples of components."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def skew(v: Number) -> Number:
    x, y, z = components(v)
    return matrix((0, -z, y), (z, 0, -x), (-y, x, 0))


def pack(symmetric: Number) -> Number:
    """The upper triangle of one matrix, row by row."""
    return symmetric[np.triu_indices(len(symmetric))]


def unpack(packed: Number) -> Number:
    """The symmetric matrices with these upper triangles."""
    size = int((2 * packed.shape[-1]) ** 0.5)
    rows, columns = np.triu_indices(size)
    full = np.empty((*packed.shape[:-1], size, size), packed.dtype)
    full[..., rows, columns] = full[..., columns, rows] = packed
    return full


def mirrored(square: Number) -> Number:
    """Exactly symmetric, from the upper triangle. Traced code then never computes the lower."""
    return unpack(pack(square))


def invert(symmetric: Number, least_pivots: Number = None) -> Number:
    """Invert one positive definite matrix by sweeping, with an optional floor under each pivot."""
    swept = symmetric.copy()
    for p in range(len(swept)):
        pivot = swept[p, p] if least_pivots is None else maximum(swept[p, p], least_pivots[p])
        reciprocal = 1 / pivot
        column = swept[p] * reciprocal
        swept = mirrored(swept - np.outer(column, swept[p]))
        swept[p] = swept[:, p] = column
        swept[p, p] = -reciprocal
    return -swept
