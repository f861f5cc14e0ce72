"""Records as a guess needs them: on even rows, with no gaps, and not too long."""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data, Experiment
from core.problem.selection import filled

# A view has about so many rows at most, and an excerpt begins this share of them before a move.
_MOST_ROWS, _LEAD_IN = 8192, 0.05


def views(data: Data) -> list[Data]:
    """Return the whole record; and if that had to be thinned, also an excerpt at the full rate."""
    step, parts = data.sample_time, data.experiments
    if not data.uneven and data.rows <= 2 * _MOST_ROWS:
        return [data if data.observations == data.y.size else thinned(data, step)]
    coarse = max(step, sum(e.row_times(step)[-1] for e in parts) / _MOST_ROWS)
    if coarse < 2 * step:
        return [thinned(data, coarse)]
    longest = max(parts, key=len)
    moved = (longest.u != longest.inputs_at_rest).any(axis=1).argmax()
    first = longest.row_times(step)[max(moved - int(_LEAD_IN * _MOST_ROWS), 0)]
    excerpt = _on_grid(longest, step, step, first, _MOST_ROWS)
    return [thinned(data, coarse), replace(data, experiments=(excerpt,))]


def thinned(data: Data, step: float) -> Data:
    """Return the record with rows `step` apart."""
    parts = (_on_grid(e, data.sample_time, step, 0.0, 4 * _MOST_ROWS) for e in data.experiments)
    return replace(data, experiments=tuple(parts), sample_time=step)


def _on_grid(one: Experiment, usual: float, step: float, first: float, most: int) -> Experiment:
    """An input is its mean over the row that follows, and an output its mean about the row."""
    times = one.row_times(usual)
    edges = first + step * np.arange(min(int((times[-1] - first) / step + 1e-9) + 1, most) + 1)
    y = np.column_stack(
        [np.zeros(len(y)) if np.isnan(y).all() else filled(y, times=times) for y in one.y.T]
    )
    if step < 2 * usual:
        y = np.column_stack([np.interp(edges[:-1], times, signal) for signal in y.T])
    else:
        y = _means(
            y, np.r_[-step, (times[1:] + times[:-1]) / 2, times[-1] + step], edges - step / 2
        )
    u = _means(one.u, np.r_[times, times[-1] + 2 * step], edges)
    return Experiment(u, y, before=one.inputs_at_rest)


def _means(signals: Matrix, changes: Vector, edges: Vector) -> Matrix:
    """Return the means between `edges` of signals that are held between `changes`."""
    areas = (np.r_[0.0, np.cumsum((x - x[0]) * np.diff(changes))] for x in signals.T)
    means = [np.diff(np.interp(edges, changes, area)) / np.diff(edges) for area in areas]
    return np.asarray(np.column_stack(means) + signals[0])
