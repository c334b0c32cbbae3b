"""Hand freed memory back to the system."""

import ctypes


def release_heap() -> None:
    """glibc keeps freed arrays of up to 32 MB, apart for each thread that made some."""
    ctypes.CDLL(None).malloc_trim(0)
