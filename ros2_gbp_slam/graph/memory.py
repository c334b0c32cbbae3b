"""Hand memory back to the system, so that a large map is never resident twice."""

import ctypes
import mmap

import numpy as np
from numpy.typing import NDArray

CHUNK = 8 << 20  # bytes
_LIBC = ctypes.CDLL(None)


def move(old: NDArray[np.uint8], new: NDArray[np.uint8]) -> None:
    """Copy to the start of `new`. What `old` holds is lost, chunk by chunk."""
    for start in range(0, len(old), CHUNK):
        chunk = old[start : start + CHUNK]
        new[start : start + len(chunk)] = chunk
        if len(chunk) == CHUNK:
            first_page = chunk.ctypes.data + -chunk.ctypes.data % mmap.PAGESIZE
            whole_pages = ctypes.c_size_t(CHUNK - mmap.PAGESIZE)
            _LIBC.madvise(ctypes.c_void_p(first_page), whole_pages, mmap.MADV_DONTNEED)


def release_heap() -> None:
    """glibc keeps freed arrays of up to 32 MB for the thread that made them."""
    _LIBC.malloc_trim(0)
