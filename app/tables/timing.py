"""Finding the time column, and from it the sample time."""

import re
import unicodedata

import numpy as np

from app.tables import spelling
from app.tables.record import Draft, Options
from core.arrays import Vector
from core.data import clocks
from core.data.clocks import Clock
from core.errors import SpecError
from core.wording import suggest

DAY = 86_400.0
_UNITS = {
    "ns|nanos|nanoseconds?": 1e-9,
    "[uµμ]s|usec|micros|microseconds?": 1e-6,
    "ms|msecs?|millis|milliseconds?": 1e-3,
    "s|secs?|seconds?|sek|seg": 1.0,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
    "d|days?": DAY,
}
_WORDS = "time|times|timestamp|stamp|datetime|date|elapsed|zeit|tempo|temps|tiempo|tijd|tid|czas"
_TIME = re.compile(
    rf"(?:(?:elapsed|relative|rel|abs|unix|epoch|run|test|sim|log|date)[ _]?)?(?:{_WORDS})"
    r"(?:[ _]?(?:stamp|elapsed|utc))?|tout|x_value|x-axis|millis|micros|seconds|secs|minutes|hours"
)
_COUNTER = re.compile(r"column1|unnamed.*|index|idx|samples?|rows?|[kni#]|no\.?|nr\.?")


def settle(draft: Draft, options: Options) -> tuple[float | None, Clock | None]:
    """Return the sample time and the clock, and warn if the rows are not evenly spaced."""
    _join_date_and_time(draft)
    stated = options.sample_time or draft.sample_time or _step_column(draft)
    if (name := _column(draft, options)) is None:
        unread = [name for name in draft.unread if _TIME.fullmatch(_named(name)[0])]
        if unread and not (options.sample_time or options.time):
            raise SpecError(
                "time",
                f"The times in {unread[0]!r} cannot be read, so gaps would go unseen.",
                "Write them as numbers or as 2024-01-31 12:00:00, or set `sample_time` if the rows "
                "are evenly spaced.",
            )
        return stated, None
    if _rising(-draft.columns[name]) == 1 and len(draft.columns[name]) > 2:
        draft.columns = {key: values[::-1].copy() for key, values in draft.columns.items()}
        draft.warn("reversed", f"The rows ran backwards in {name!r}, and are stored oldest first.")
    times = draft.columns[name]
    if (step := clocks.usual_step(times)) is None:
        draft.warn("time_unusable", f"{name!r} does not advance, so gives no sample time.")
        return stated, None
    scale = _scale(draft, name, options)
    sample_time = options.sample_time or float(f"{step * scale:.12g}")
    if abs(sample_time / (step * scale) - 1) > 0.05:
        if step * scale != 1:
            message = f"{name!r} steps by {step * scale:g}; it is rescaled to `sample_time`."
            draft.warn("sample_time_differs", message)
        scale = sample_time / step
    draft.how["sample_time_from"] = "sample_time" if options.sample_time else name
    found = clocks.first_break(times)
    if found:
        draft.warn(
            "uneven_sampling",
            f"The rows are not evenly spaced in {name!r}: {found.cause}. A job needs `resample` in "
            "its data, or `rows` that are even.",
        )
    return sample_time, Clock(column=name, scale=scale, even=found is None)


def _join_date_and_time(draft: Draft) -> None:
    """Add a column of dates to the times of day beside it, which then stand for both."""
    kinds = {draft.units.get(name): name for name in draft.stamps[::-1] if name in draft.columns}
    time = kinds.get("time of day") or kinds.get("hours:minutes")
    if time and "date" in kinds:
        draft.columns[time] = draft.columns[kinds["date"]] + draft.columns[time] % DAY
        draft.units[time] = "s"
        draft.stamps.insert(0, time)


def _step_column(draft: Draft) -> float | None:
    """Return the one value of a column such as `Ts`."""
    for name, values in draft.columns.items():
        lone = len(values) > 2 and values[0] > 0 and name.lower() in ("ts", "dt", "sample_time")
        if lone and (
            np.isnan(values[1:]).all() or (name in ("dt", "sample_time") and np.ptp(values) == 0)
        ):
            draft.how["sample_time_from"] = name
            return float(values[0])
    return None


def _rising(values: Vector) -> float:
    with np.errstate(over="ignore"):
        steps = np.diff(values[~np.isnan(values)])
    return float(np.mean(steps > 0)) if len(steps) else 0.0


def _named(name: str) -> tuple[str, float | None]:
    """Return a name in lower case without its unit of time, and the seconds in that unit."""
    stem, unit = spelling.split_unit(unicodedata.normalize("NFKC", name).lower())
    for spellings, seconds in _UNITS.items():
        if re.fullmatch(spellings, unit or stem):
            return stem, seconds
        if found := re.fullmatch(rf"(.+?)(?:[ _/.,]+(?:in[ _])?|(?<=time))(?:{spellings})", stem):
            return (stem, None) if stem == "times" else (found[1], seconds)
    return stem, None


def _column(draft: Draft, options: Options) -> str | None:
    columns = draft.columns
    if options.time in columns:
        return options.time
    if options.time:
        if options.time.lower() == "none":
            return None
        raise SpecError(
            "time", f"There is no column {options.time!r}.", suggest(options.time, columns)
        )
    named = [name for name in columns if _TIME.fullmatch(_named(name)[0])]
    short = [name for name in columns if _is_short_for_time(name, columns[name])]
    candidates = [name for name in (*draft.stamps, *named, *short) if name in columns]
    if candidates:
        # Of a date and a time, or two clocks, the one that moves in most rows is the finer.
        moves = {name: _rising(columns[name]) + _rising(-columns[name]) for name in candidates}
        return max(candidates, key=lambda name: round(moves[name], 1))
    return _unnamed(draft, options)


def _is_short_for_time(name: str, values: Vector) -> bool:
    """`T` is as often a temperature."""
    stem, seconds = _named(name)
    if stem != "t" or _rising(values) < 0.6:
        return False
    return bool(name[0] == "t" or seconds or clocks.first_break(values) is None)


def _unnamed(draft: Draft, options: Options) -> str | None:
    """Return a first column that only ever rises, if the file has no names to say otherwise."""
    name, values = next(iter(draft.columns.items()))
    if len(draft.columns) < 2 or len(values) < 10 or _rising(values) < 0.98:
        return None
    if draft.named and _named(draft.units.get(name, ""))[1]:
        return name
    if draft.named:
        even = clocks.first_break(values) is None
        if _COUNTER.fullmatch(name.lower()):
            # A count of samples is no time, but it shows where some are missing.
            return None if even else name
        if not (even and (options.sample_time or draft.sample_time)):
            message = f"{name!r} rises in every row. If it is the time, set `time` to it."
            draft.warn("time_unknown", message)
        return None
    draft.warn(
        "time_guessed",
        f"{name!r} rises in every row, and is taken for the time. If not, set `time` to none.",
    )
    return name


def _scale(draft: Draft, name: str, options: Options) -> float:
    """Return the seconds in a unit of the time column, or 1 if the file does not say."""
    if name in draft.stamps:
        if draft.units.get(name) == "hours:minutes":
            message = f"{name!r} is read as hours:minutes. If it is not, set `sample_time`."
            draft.warn("time_unit", message)
        return 1.0
    unit = options.time_unit or draft.units.get(name, "")
    if seconds := _named(unit)[1] or _named(name)[1]:
        return seconds
    start, end = np.nanmin(draft.columns[name]), np.nanmax(draft.columns[name])
    # Counts from 1970 show their unit by their size.
    for seconds in (1e-3, 1e-6, 1e-9):
        if 9e8 < start * seconds < 4e9:
            return seconds
    if 3e4 < start < 6e4 and end - start < len(draft.columns[name]) / 20:
        message = f"{name!r} may hold a spreadsheet's dates. If so, set `time_unit` to 'd'."
        draft.warn("time_unit", message)
    return 1.0
