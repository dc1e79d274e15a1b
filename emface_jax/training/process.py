"""This process's signals and memory."""

import ctypes
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """Keep glibc from unmapping each step's scratch memory only to fault it in again.

    That costs a sixth of a step on a CPU. The setting is for the whole process, and must come
    before JAX starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1), (_M_ARENA_MAX, 1):
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, so that the run can save before it exits."""
    received: list[int] = []
    previous: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            previous[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
