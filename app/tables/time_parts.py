"""A time that is written in several columns: a date and a time of day, or seconds and their ms."""

import numpy as np

from app.tables import time_names
from app.tables.record import Draft, distinct
from app.tables.time_names import DAY

# The seconds in the unit of a part, and in that of the whole which it divides.
_WHOLES = {1e-9: 1.0, 1e-6: 1.0, 1e-3: 1.0, 1.0: 60.0, 60.0: 3600.0}


def join(draft: Draft) -> None:
    _join_date(draft)
    _join_fractions(draft)


def _join_date(draft: Draft) -> None:
    """Add a column of dates to the times of day beside it, which then stand for both."""
    kinds = {draft.units.get(name): name for name in draft.stamps[::-1] if name in draft.columns}
    time = kinds.get("time of day") or kinds.get("hours:minutes")
    if time and "date" in kinds:
        dates, seconds = draft.columns[kinds["date"]], draft.columns[time] % DAY
        # A day's last row may be written as 24:00, under the date of the day that it ends.
        ends = (seconds == 0) & (np.diff(dates, prepend=np.nan) == 0)
        ends &= np.diff(seconds, prepend=0) < -DAY / 2
        ends &= np.append(np.diff(dates) > 0, True)
        draft.columns[time] = dates + seconds + DAY * ends
        draft.units[time] = "s"
        draft.stamps.insert(0, time)


def _join_fractions(draft: Draft) -> None:
    """Add to a clock the columns that are named only by a smaller unit, and start again as it
    ticks. A timestamp takes them in; for a clock of numbers, the sum is a new column."""
    named = [name for name in draft.columns if len(name) > 1 and time_names.is_unit(name)]
    units = {name: time_names.seconds_in(name) or 0.0 for name in named}
    if not units:
        return
    wholes = {name: 1.0 for name in draft.stamps if draft.units.get(name) != "date"} | units
    wholes = {name: unit for name, unit in wholes.items() if name in draft.columns}
    sums = {name: unit * draft.columns[name] for name, unit in wholes.items()}
    top = None
    for part in sorted(units, key=units.__getitem__):
        size = _WHOLES.get(units[part])
        whole = next((name for name, unit in wholes.items() if unit == size), None)
        if not (whole and size) or (sums[part] >= size).any() or (sums[part] < 0).any():
            continue
        falls, ticks = np.diff(draft.columns[part]) < 0, np.diff(draft.columns[whole])
        if falls.any() and (ticks[falls] != 0).mean() > 0.8 and not np.nansum(ticks % 1):
            sums[top := whole] = sums[whole] + sums[part]
    if top:
        name = top if top in draft.stamps else distinct([*draft.columns, "time"], Draft())[-1]
        draft.columns[name], draft.units[name], draft.clock = sums[top], "s", name
