"""A clock that ticks more slowly than the rows come, as when a spreadsheet drops the seconds."""

from collections.abc import Iterable

import numpy as np

from core.arrays import Mask, Vector
from core.data.clocks import JITTER

# A coarse clock stands still in at least this share of the steps. Fewer are repeated rows.
STILL = 0.1
# A tick is steady if its number of rows is within one, or this share, of the usual number.
_SLACK = 0.2
_LEAST_STEADY = 0.8


def refined(times: Vector, tick: float, others: Iterable[Vector]) -> Vector | None:
    """Return a time for each row, or None unless a steady number of rows share each tick.

    Rows are evenly spaced within each run of steady ticks, and the runs keep their places.
    """
    still = times[1:] == times[:-1]
    if still.mean() < STILL:
        return None
    if (lost := np.isnan(times)).any():
        # A row with no time is counted with its neighbours, and still has none.
        rows = np.flatnonzero(~lost)
        before = rows[np.maximum(np.cumsum(~lost) - 1, 0)]
        found = refined(times[before], tick, others)
        return None if found is None else np.where(lost, np.nan, found)
    firsts = np.flatnonzero(np.append(True, ~still))
    counts = np.diff(firsts, append=len(times))
    follows = np.abs(np.diff(times[firsts]) / tick - 1) < JITTER
    # A tick at either end of the log, or beside a gap, may have been logged only in part.
    whole = np.append(False, follows) & np.append(follows, False)
    if not whole.any():
        return None
    near = np.abs(counts - np.median(counts[whole])) <= 2
    usual = counts[whole & near].mean() if (whole & near).any() else np.median(counts[whole])
    steady = np.abs(counts - usual) <= max(1.1, _SLACK * usual)
    if steady[whole].mean() < _LEAST_STEADY or not _are_samples(others, still, round(usual)):
        return None
    odd = whole & ~steady
    joined = np.append(False, follows & ~odd[1:] & ~odd[:-1])
    runs, ticks = np.cumsum(~joined) - 1, times[firsts] - times[0]
    # Lines of one slope are fitted to the rows at which the clock is seen to tick, one to each run.
    weights = np.where(joined, 1.0, 1e-18)

    def mean(values: np.ndarray) -> Vector:
        return np.bincount(runs, weights * values) / np.bincount(runs, weights)

    rows, seconds = ((x - mean(x)[runs])[joined] for x in (firsts, ticks))
    if not rows @ rows > 0.1:
        return None
    step = (rows @ seconds) / (rows @ rows)
    starts = mean(ticks - step * firsts)
    shifts = np.repeat((starts - starts[0])[runs], counts)
    return np.asarray(times[0] + shifts + step * np.arange(len(times)))


def _are_samples(others: Iterable[Vector], still: Mask, period: int) -> bool:
    """Whether rows that share a time follow each other. Those of subjects in turn are nearer to
    the row a `period` before, and replicates move far less between them than at a tick."""
    moving = False
    for values in others:
        moves = np.nan_to_num(np.abs(np.diff(values)))
        if np.nan_to_num(np.abs(values[period:] - values[:-period])).mean() < moves.mean() / 2:
            return False
        moving |= bool(moves[still].mean() > moves[~still].mean() / 2)
    return moving
