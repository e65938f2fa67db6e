"""Lets glibc keep freed memory for the next step, as torch's CUDA allocator does."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Otherwise each large map is a fresh mapping, whose page faults can outlast the arithmetic.

    A user's own MALLOC_ variables stay in force.
    """
    if platform.libc_ver()[0] == "glibc" and not any(n.startswith("MALLOC_") for n in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
