"""What the service's processes share: how they start, and that they end with their parent."""

import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PARENT = "SYSID_PARENT_PID"
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def out_of_space(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def trim() -> None:
    """glibc keeps freed arrays of up to 32 MB until it is asked to return them."""
    import ctypes

    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


class StartError(Exception):
    """Why a process cannot start, and what the operator can do about it."""


@contextmanager
def starting() -> Iterator[None]:
    """End the process with a message, and no traceback, if it cannot start."""
    try:
        yield
    except StartError as error:
        raise SystemExit(f"sysid: {error}") from None


def command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def environment() -> dict[str, str]:
    """Return the environment of a process that computes.

    A job uses one BLAS thread, so no pool of them is started. A safe path keeps a user's own
    `app.py` or `worker.py` in the working directory from shadowing ours.
    """
    return {**os.environ, **dict.fromkeys(_THREADS, "1"), "PYTHONSAFEPATH": "1"}


def when_orphaned(action: Callable[[], object]) -> None:
    """Call `action` from a thread once the process named in `PARENT`, if any, has gone."""
    if PARENT not in os.environ:
        return
    parent = int(os.environ[PARENT])

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        action()

    threading.Thread(target=watch, name="orphan", daemon=True).start()
