"""Has the C allocator reuse a run's large arrays.

By default glibc returns each one to the system, and faulting its pages in again costs more than
computing on them.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Call before starting threads."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)  # only the main arena can grow without limit
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_memory() -> None:
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
