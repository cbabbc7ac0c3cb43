"""Giving freed memory back to the system. Left to itself, a process stays about as large as it has ever been."""

import ctypes
import gc
import platform
import threading
import time

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGE = 1024 * 1024
"""In bytes. A larger block gets pages of its own, which go when it is freed."""
_LOOK_EVERY = 2.0
_QUIET, _WORTH_IT, _OVERDUE = 0.1, 0.5, 30.0
"""In seconds of CPU: between two looks, and since memory was last given back."""


def keep_small() -> None:
    """For a process of memfold's own. It starts a thread, so call it after any fork. Only glibc has these calls."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)  # Else each of a shard's threads keeps what it has freed to itself.
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGE)  # Else it rises to the largest block that was ever freed.
    libc.mallopt(_M_TRIM_THRESHOLD, 8 * _LARGE)
    threading.Thread(target=_give_back_after_work, args=(libc,), name="allocator", daemon=True).start()


def _give_back_after_work(libc: ctypes.CDLL) -> None:
    given = looked = time.process_time()
    while True:
        time.sleep(_LOOK_EVERY)
        now = time.process_time()
        if now - given > (_WORTH_IT if now - looked < _QUIET else _OVERDUE):
            gc.collect()
            libc.malloc_trim(0)
            given = time.process_time()
        looked = now
