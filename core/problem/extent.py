"""How much `select` would read and make, known before it does."""

import math
from collections.abc import Sequence

from core.problem.selection import most_rows
from core.problem.source import Source, Table
from core.schema.data import DataSpec
from core.schema.results import Channels


def values_read(parts: Sequence[DataSpec], source: Source) -> int:
    """Return the number of values in the whole columns that the experiments come from."""
    rows: dict[tuple[str, str], int] = {}
    for part in parts:
        if table := source.table(part.dataset):
            names = part.columns + ([table.clock.column] if table.clock else [])
            rows |= {(part.dataset, name): table.rows for name in names}
    return sum(rows.values())


def rows_made(parts: Sequence[DataSpec], source: Source, like: Channels | None) -> int:
    """Return the experiments' rows in all: each one's before or after resampling, if more.

    This reads the time column of any that is resampled.
    """
    count, step = 0, like.sample_time if like else None
    for part in parts:
        if table := source.table(part.dataset):
            asked = None if isinstance(part.resample, bool) else part.resample
            step = step or asked or table.sample_time or 1.0
            count += _rows(part, table, step)
    return count


def line_values(parts: Sequence[DataSpec], source: Source) -> int:
    """Return the number of values in all lines: a frequency, two parts and a `std` for each."""
    tables = ((part, source.table(part.dataset)) for part in parts if part.responses)
    return sum(4 * len(part.responses) * _rows(part, table, 1.0) for part, table in tables if table)


def _rows(part: DataSpec, table: Table, step: float) -> int:
    start, stop = part.rows or (0, table.rows)
    chosen = max(min(stop, table.rows) - start, 0)
    if not (part.resample and chosen):
        return chosen
    span = (table.sample_time or 1.0) * (chosen - 1)
    if table.clock:
        times = table.column(table.clock.column)
        span = table.clock.scale * (float(times[start + chosen - 1]) - float(times[start]))
    # `select` refuses times that are missing, and a grid that is any longer, before it makes one.
    return chosen if math.isnan(span) else int(min(max(span / step + 1, chosen), most_rows(chosen)))
