"""A slot that still holds much memory when it falls idle is replaced."""

import gc

import psutil

from app import processes

# One that has compiled the usual kernels holds about three quarters of this.
IDLE_KIB = 512 * 1024


def idle_kib() -> int:
    """Return the memory that this slot holds; if that is much, let go of what it can first."""
    process = psutil.Process()
    if process.memory_info().rss // 1024 > 3 * IDLE_KIB // 4:
        gc.collect()
        processes.trim()
    return int(process.memory_info().rss // 1024)
