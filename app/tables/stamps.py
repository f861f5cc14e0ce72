"""A column of dates and times of day as seconds: from its first row, or from midnight."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables import spelling
from app.tables.numbers import Parsed, Strings, doubles, flags
from app.tables.record import Options
from app.tables.time_names import DAY
from core.arrays import Vector
from core.data.clocks import first_break
from core.errors import SpecError

_LEAP_DAY = r"(?i)^(?:(?:0?2|feb[a-z]*)[-/ ]+29|29[-/. ](?:0?2|feb))"


def _elapsed(instants: Strings) -> Parsed:
    """Return timestamps in nanoseconds as seconds from the first, without losing digits."""
    ticks = instants.cast(pa.int64())
    first = ticks.drop_null()[0]
    seconds = doubles(pc.subtract(ticks, first)) / 1e9
    return Parsed(seconds, np.zeros(len(ticks), bool), origin=first.as_py() / 1e9)


def parse(cells: Strings, name: str, options: Options) -> Parsed:
    """Read trimmed cells. Half a stamp's unit is `date`, `time of day` or `hours:minutes`."""
    known = cells.drop_null()
    if len(known[0].as_py()) > len("2024-01-31"):
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:100].cast(kind := pa.timestamp("ns", zone))
                return _elapsed(cells.cast(kind))
    year = None
    if re.match(spelling.YEARLESS, known[len(known) // 2].as_py()):
        cells, year = _with_year(cells)
    parts = pc.extract_regex(cells, spelling.STAMP)
    dated, timed = (flags(pc.not_equal(pc.struct_field(parts, key), "")) for key in "ah")
    seconds, fraction = _clock(parts)
    unit = "date" if not timed.any() else None if dated.any() else "time of day"
    if dated.any():
        seconds += _midnights(parts, seconds + fraction, name, options)
        seconds -= (origin := float(seconds[np.isnan(seconds).argmin()]))
        _unwrap(seconds, year)
    else:
        seconds = np.where(timed, seconds + DAY * np.nan_to_num(_field(parts, "d")), np.nan)
        origin = 0.0
        _unwrap(seconds, DAY)
        if np.isnan(_field(parts, "s")).all() and not fraction.any():
            unit = "hours:minutes"
    values = seconds + fraction
    return Parsed(values, np.isnan(values) & flags(cells.is_valid()), unit, origin)


def _with_year(cells: Strings) -> tuple[Strings, float]:
    """Give dates a year, which is a leap year if they need one. Return its length too."""
    leap = pc.any(pc.match_substring_regex(cells, _LEAP_DAY)).as_py()
    dated = pc.replace_substring_regex(cells, spelling.YEARLESS, rf"\1 {2000 if leap else 2001} \2")
    return pc.replace_substring_regex(dated, r"\.? +", " "), (365 + leap) * DAY


def _unwrap(seconds: Vector, period: float | None) -> None:
    """Count on past midnight, or past the new year. A single stray row begins no new period."""
    if period:
        known = ~np.isnan(seconds)
        steps = np.diff(seconds[known], prepend=seconds[known][:1])
        wraps = steps < -period / 2
        leaps = np.pad(steps > period / 2, 1)
        # Unless such leaps are the rule, one beside a fall leads to or from a stray row.
        if leaps.mean() < 0.1:
            wraps &= ~(leaps[:-2] | leaps[2:])
        seconds[known] += period * np.cumsum(wraps)


def _field(parts: Strings, key: str, prefix: str = "") -> Vector:
    """Return a part as a number, with a month's for its name and NaN if it is absent."""
    text = pc.struct_field(parts, key)
    named = pc.utf8_is_alpha(text)
    digits = pc.if_else(pc.or_(named, pc.equal(text, "")), None, pc.utf8_ltrim(text, "+"))
    values = doubles(pc.binary_join_element_wise(prefix, digits, "") if prefix else digits)
    if pc.any(named).as_py():
        short = pc.ascii_lower(pc.utf8_slice_codeunits(text, 0, 3))
        values = np.fmax(values, doubles(pc.index_in(short, pa.array(spelling.MONTHS))) + 1)
    return values


def _clock(parts: Strings) -> tuple[Vector, Vector]:
    """Return whole seconds from midnight in UTC, and the fractions."""
    h, m, s, zh, zm = (_field(parts, key) for key in ("h", "m", "s", "zh", "zm"))
    fraction = _field(parts, "f", "0.")
    # A spreadsheet shortens times to 12:30.5, which is minutes and seconds.
    short = np.isnan(s) & ~np.isnan(fraction)
    h, m, s = np.where(short, 0, h), np.where(short, h, m), np.where(short, m, s)
    h, m, s, zh, zm, fraction = map(np.nan_to_num, (h, m, s, zh, zm, fraction))
    half = pc.ascii_lower(pc.struct_field(parts, "half"))
    h = np.where(flags(pc.not_equal(half, "")), h % 12 + 12 * flags(pc.equal(half, "pm")), h)
    seconds = 3600 * (h - zh) + 60 * (m - np.copysign(zm, zh)) + s
    return np.where(((m < 60) | short) & (s <= 60), seconds, np.nan), fraction


def _midnights(parts: Strings, clock: Vector, name: str, options: Options) -> Vector:
    """Return the start of each row's day, in the one order of day and month that makes sense."""
    a, b, c = (_field(parts, key) for key in "abc")
    if np.nanmedian(a) > 31:
        return _days(a, b, c) * DAY
    day_first, month_first = _days(c, b, a) * DAY, _days(c, a, b) * DAY
    for key, reading in (("b", day_first), ("a", month_first)):
        if pc.any(pc.utf8_is_alpha(pc.struct_field(parts, key))).as_py():
            return reading
    if options.day_first is not None:
        return day_first if options.day_first else month_first
    if (flaws := np.isnan(day_first).sum() - np.isnan(month_first).sum()) != 0:
        return day_first if flaws < 0 else month_first
    if np.array_equal(np.diff(day_first), np.diff(month_first), equal_nan=True):
        return day_first
    even = [days for days in (day_first, month_first) if first_break(days + clock) is None]
    if len(even) == 1:
        return even[0]
    k = np.flatnonzero(np.abs(a - b) > 0)[0]
    raise SpecError(
        "day_first",
        f"In {name!r}, {a[k]:02.0f}/{b[k]:02.0f}/{c[k]:02.0f} may begin with the day or the month.",
        "Set `day_first` to true or false.",
    )


def _days(year: Vector, month: Vector, day: Vector) -> Vector:
    """Return days from 1970, and NaN for a date that does not exist."""
    year = np.where(year < 100, year + np.where(year < 70, 2000, 1900), year)
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(int).astype("M8[M]")
    first, following = ((months + k).astype("M8[D]").astype(float) for k in (0, 1))
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    return np.where(exists, first + day - 1, np.nan)
