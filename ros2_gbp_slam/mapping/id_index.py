"""Landmarks' indices by their ids. A Python dict would take as much memory as the landmarks."""

from typing import Any

import numpy as np
from numba import types
from numba.typed import Dict

from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.simd.jit import kernel

UNKNOWN = -1


class IdIndex:
    def __init__(self) -> None:
        self._indices: Any = None  # Made on first use, since that loads a kernel.

    def find(self, ids: Ints) -> Ints:
        """`UNKNOWN` for those that are."""
        keys, found = np.array(ids, np.int64), np.full(len(ids), UNKNOWN)
        if self._indices is not None:
            _find(self._indices, keys, found)
        return np.where(keys == ids, found, UNKNOWN)

    def assign(self, ids: Ints, indices: Ints) -> None:
        """An index of `UNKNOWN` forgets its id."""
        if self._indices is None:
            self._indices = _empty()
        _assign(self._indices, np.array(ids, np.int64), indices)


@kernel
def _empty() -> Any:
    return Dict.empty(types.int64, types.int64)


@kernel
def _find(known: Any, ids: Ints, found: Ints) -> None:
    for i in range(len(ids)):
        found[i] = known.get(ids[i], UNKNOWN)


@kernel
def _assign(known: Any, ids: Ints, indices: Ints) -> None:
    for i in range(len(ids)):
        if indices[i] == UNKNOWN:
            known.pop(ids[i], UNKNOWN)
        else:
            known[ids[i]] = indices[i]
