"""A clock that ticks more slowly than the rows come, as when a spreadsheet drops the seconds."""

from collections.abc import Iterable

import numpy as np

from core.arrays import Vector
from core.data.clocks import JITTER

# A coarse clock stands still in at least this share of the steps. Fewer are repeated rows.
_STILL = 0.1
# A tick is steady if its number of rows is within one, or this share, of the usual number.
_SLACK = 0.2
_LEAST_STEADY = 0.8


def refined(times: Vector, tick: float, others: Iterable[Vector]) -> Vector | None:
    """Return a time for each row, or None unless a steady number of rows share each tick.

    Rows are evenly spaced within each run of steady ticks, and the runs keep their places.
    """
    steps = np.diff(times)
    still = steps == 0
    if still.mean() < _STILL or np.isnan(times).any():
        return None
    firsts = np.flatnonzero(np.append(True, ~still))
    counts = np.diff(firsts, append=len(times))
    follows = np.abs(np.diff(times[firsts]) / tick - 1) < JITTER
    # A tick at either end of the log, or beside a gap, may have been logged only in part.
    whole = np.append(False, follows) & np.append(follows, False)
    if not whole.any():
        return None
    usual = np.median(counts[whole])
    steady = np.abs(counts - usual) <= max(1, _SLACK * usual)
    if steady[whole].mean() < _LEAST_STEADY or not _are_samples(others, still, firsts):
        return None
    step = tick / counts[whole & steady].mean()
    odd = whole & ~steady
    joined = np.append(False, follows & ~odd[1:] & ~odd[:-1])
    runs = np.cumsum(~joined) - 1
    # A run is placed by the rows at which the clock is seen to tick, if it has any.
    weights = np.where(joined, 1.0, 1e-9)
    offsets = times[firsts] - times[0] - step * firsts
    starts = np.bincount(runs, weights * offsets) / np.bincount(runs, weights)
    shifts = np.repeat((starts - starts[0])[runs], counts)
    return np.asarray(times[0] + shifts + step * np.arange(len(times)))


def _are_samples(others: Iterable[Vector], still: np.ndarray, firsts: np.ndarray) -> bool:
    """Whether rows that share a time follow each other, and are not copies, or several subjects."""
    varied = False
    for values in others:
        changes = (values[1:] != values[:-1])[still].mean()
        if changes > 0.9 and (values[firsts] == values[firsts[1]]).mean() > 0.9:
            return False
        varied |= bool(changes > _STILL)
    return varied
