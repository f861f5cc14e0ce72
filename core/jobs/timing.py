"""Processor time, with what Numba spends compiling or loading set apart."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from core.numerics.numba_internals import around_lock


@dataclass
class Spent:
    """Seconds of this thread's processor time, which a busy machine does not lengthen."""

    working: float = 0.0
    compiling: float = 0.0


@contextmanager
def stopwatch() -> Iterator[Spent]:
    """Yield what the block spends, which is known once it has ended."""
    spent, began = Spent(), time.thread_time()
    compiling = _Compiling(spent)
    with around_lock(compiling.taken, compiling.freed):
        yield spent
    spent.working = time.thread_time() - began - spent.compiling


class _Compiling:
    """Sums the time that is spent under Numba's compiler lock, which is re-entrant."""

    def __init__(self, spent: Spent) -> None:
        self._spent, self._depth = spent, 0

    def taken(self) -> None:
        self._spent.compiling -= 0.0 if self._depth else time.thread_time()
        self._depth += 1

    def freed(self) -> None:
        self._depth -= 1
        self._spent.compiling += 0.0 if self._depth else time.thread_time()
