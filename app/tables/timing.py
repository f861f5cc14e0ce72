"""Finding the time column, and from it, or from what the file states, the sample time."""

from dataclasses import replace

import numpy as np

from app.tables import coarse, time_names, two_clocks
from app.tables.record import Draft, Options
from app.tables.time_names import DAY, directions
from app.tables.two_clocks import Candidate, agree
from core.arrays import Vector
from core.data import clocks
from core.data.clocks import Clock
from core.errors import SpecError
from core.wording import suggest

# The sizes of dates from about 1980 to 2060 as spreadsheets count them, and as MATLAB does.
_SERIAL_DATES, _DATENUMS = (3e4, 6e4), (7.2e5, 7.6e5)
_FROM_1970 = 9e8, 4e9
# In fewer rows than this, those that share a number for their time are taken for replicates.
_FEW_ROWS = 100
# A stray row spoils two steps.
_STRAY_STEPS = 2


def settle(draft: Draft, options: Options) -> tuple[float | None, Clock | None]:
    """Return the sample time and the clock, and warn if the rows are not evenly spaced."""
    _note_step_columns(draft)
    if (clock := _clock(draft, options)) is None:
        _refuse_unread_times(draft, options)
        return _stated(draft, options), None
    name = clock.name
    rising, falling = directions(clock.times)
    if falling > 4 * rising and len(clock.times) > 2:
        draft.columns = {key: values[::-1].copy() for key, values in draft.columns.items()}
        draft.warn("reversed", f"The rows ran backwards in {name!r}, and are stored oldest first.")
    pace = draft.pace if name == draft.clock else None
    if (step := pace or _step(draft, clock, options)) is None:
        draft.warn("time_unusable", f"{name!r} does not advance, so gives no sample time.")
        return _stated(draft, options), None
    times = draft.columns[name]
    clock = replace(clock, times=times, scale=clock.scale or _days(draft, name, step))
    draft.how["sample_time_from"] = "sample_time" if options.sample_time else name
    scale = clock.scale or 1.0
    if options.sample_time:
        sample_time = options.sample_time
    else:
        # Rounded in seconds, a step of 0.000694444 days is a minute.
        seconds = usual_step(times * scale) if scale > 1 and not pace else None
        sample_time = _checked(seconds or float(f"{step * scale:.12g}"), clock, draft, options)
    if not agree(sample_time, step * scale):
        if step * scale != 1:
            message = f"{name!r} steps by {step * scale:g}; it is rescaled to `sample_time`."
            draft.warn("sample_time_differs", message)
        scale = sample_time / step
    found = clocks.first_break(times, step)
    if found:
        draft.warn(
            "uneven_sampling",
            f"The rows are not evenly spaced in {name!r}: {found.cause}. A job needs `resample` in "
            "its data, or `rows` that are even, unless its model has a `rate`.",
        )
    return sample_time, Clock(column=name, scale=scale, even=found is None)


def usual_step(times: Vector) -> float | None:
    """Return the mean step outside gaps. Where all steps but a stray row's are one, it is that."""
    if len(times) > 5 * _STRAY_STEPS:
        with np.errstate(over="ignore", invalid="ignore"):
            steps = np.diff(times)
            middle = np.median(steps[:: len(steps) // 100 + 1])
            same = np.abs(steps - middle) <= 1e-3 * middle
        if 0 < len(same) - np.count_nonzero(same) <= _STRAY_STEPS:
            times = np.cumsum(steps[same])
    return clocks.usual_step(times)


def _step(draft: Draft, clock: Candidate, options: Options) -> float | None:
    """Return the usual step, after giving a time of its own to each row of a coarse clock."""
    name = clock.name
    if (tick := usual_step(draft.columns[name])) is None:
        return None
    is_told = options.sample_time and agree(options.sample_time, tick * (clock.scale or 1))
    if is_told or (len(clock.times) < _FEW_ROWS and not clock.stamp):
        return tick
    others = (values for key, values in draft.columns.items() if key != name)
    if (times := coarse.refined(draft.columns[name], tick, others)) is None:
        return tick
    draft.columns[name], step = times, usual_step(times) or tick
    draft.warn(
        "coarse_time",
        f"{name!r} ticks once in {tick / step:.4g} rows. The rows are taken as evenly spaced "
        "between its ticks, and the column holds those times. If they are replicates, set "
        f"`sample_time` to {tick * (clock.scale or 1):g}.",
    )
    return step


def _note_step_columns(draft: Draft) -> None:
    """Note the one value of a column such as `Ts`, which may also be a temperature."""
    for name, values in draft.columns.items():
        if len(values) < 3 or not time_names.step_in(name, 1.0):
            continue
        value = float(values[0]) if np.isnan(values[1:]).all() else 0.0
        if name in ("dt", "sample_time") and not value:
            usual = _middle(values)
            value = usual * (np.count_nonzero(values != usual) <= (len(values) > 10))
        if step := time_names.step_in(name, float(value)):
            draft.steps[name] = step


def _refuse_unread_times(draft: Draft, options: Options) -> None:
    unread = [name for name in draft.unread if time_names.is_time(name)]
    if unread and not (options.sample_time or options.time):
        raise SpecError(
            "time",
            f"The times in {unread[0]!r} cannot be read, so gaps would go unseen.",
            "Write them as numbers or as 2024-01-31 12:00:00, or set `sample_time` if the rows "
            "are evenly spaced.",
        )


def _stated(draft: Draft, options: Options) -> float | None:
    """Return the sample time of rows that have no times."""
    if options.sample_time or not (steps := draft.steps or draft.hints):
        return options.sample_time
    source, step = next(iter(steps.items()))
    if not all(agree(other, step) for other in steps.values()):
        raise SpecError(
            "sample_time",
            f"The file gives different sample times: {_sources(steps)}.",
            "Set `sample_time` to the right one.",
        )
    if not draft.steps:
        message = f"The sample time, {step:g}, is taken from {source!r}. If it is not that of the "
        draft.warn("time_guessed", message + "rows, set `sample_time`.")
    draft.how["sample_time_from"] = source
    return step


def _sources(steps: dict[str, float]) -> str:
    return ", ".join(f"{step:g} by {source!r}" for source, step in list(steps.items())[:8])


def _checked(step: float, clock: Candidate, draft: Draft, options: Options) -> float:
    """Return the sample time, given the time column's step and any that the file states."""
    if step == 1 and not (clock.scale or clock.named):
        return _stated(draft, options) or step
    # One that is stated in ms or µs is no other.
    stated = [value * unit for value in draft.steps.values() for unit in (1, 1e-3, 1e-6)]
    if not stated or any(agree(value, step) for value in stated):
        return step
    cause = f"{clock.name!r} steps by {step:g}, but the sample time is {_sources(draft.steps)}."
    if not (clock.scale or options.time):
        remedy = f"Set `sample_time` or `time_unit`, or `time` to {clock.name!r} if it is right."
        raise SpecError("sample_time", cause, remedy)
    draft.warn(
        "sample_time_differs", f"{cause} The column is believed; `sample_time` overrides it."
    )
    return step


def _clock(draft: Draft, options: Options) -> Candidate | None:
    columns = draft.columns

    def candidate(name: str, named: bool = True) -> Candidate:
        scale = _scale(draft, name, options)
        return Candidate(name, columns[name], scale, name in draft.stamps, named)

    if options.time and options.time not in columns:
        if options.time.lower() == "none":
            return None
        raise SpecError(
            "time", f"There is no column {options.time!r}.", suggest(options.time, columns)
        )
    if (told := options.time or draft.clock) in columns:
        assert told is not None
        chosen = candidate(told, named=time_names.mentions_time(told))
    else:
        named = [name for name in columns if time_names.is_time(name)]
        names = dict.fromkeys(name for name in (*draft.stamps, *named) if name in columns)
        short = [n for n in columns if _is_short_for_time(n, columns[n], alone=not names)]
        names |= dict.fromkeys([name for name in short if name[0] == "t"] or short)
        meters = [name for name in columns if name not in names and _is_meter(draft, name)]
        if not names and next(iter(columns)) not in meters:
            # With no clock to bear it out, one within the table must at least be even.
            meters = [name for name in meters if _is_regular(columns[name])][:1]
            if not meters:
                name = _unnamed(draft, options)
                return candidate(name, named=False) if name else None
            _warn_guessed(draft, meters[0])
        found = [*map(candidate, names), *(candidate(name, named=False) for name in meters)]
        chosen = two_clocks.choose(found, draft, settled=bool(options.sample_time))
    if chosen.stamp and draft.units.get(chosen.name) == "hours:minutes":
        message = f"{chosen.name!r} is read as hours:minutes. If it is not, set `sample_time`."
        draft.warn("time_unit", message)
    return chosen


def _always_rises(values: Vector) -> bool:
    """In all but a stray row, or one in fifty."""
    misses = (1 - directions(values)[0]) * (len(values) - 1)
    return len(values) >= 10 and misses < max(1.5, len(values) / 50)


def _is_meter(draft: Draft, name: str) -> bool:
    """Whether a column counts time, though its name is another, as `Test (Sec)`."""
    unit = draft.units.get(name, "")
    # Within the table, `H` may be henries and `S` siemens.
    is_first = name == next(iter(draft.columns))
    timed = time_names.is_unit(unit) and (is_first or len(unit) > 1 or unit.islower())
    return timed and len(draft.columns) > 1 and _always_rises(draft.columns[name])


def _is_short_for_time(name: str, values: Vector, alone: bool) -> bool:
    """`T` and `ts` are as often temperatures, and so is `t` unless it is the only clock."""
    stem, seconds = time_names.split(name)
    if stem == "ts":
        return _middle(values) > _FROM_1970[0]
    if stem != "t":
        return False
    rising, falling = directions(values)
    if seconds or (alone and name[0] == "t"):
        # A coarse clock often stands still, and a log may run newest first.
        is_coarse = rising > 50 * falling and bool(seconds or values[0] == 0)
        return rising >= 0.6 or is_coarse or (falling > 0.9 and _is_regular(-values))
    return (alone or name[0] == "t") and rising >= 0.6 and _is_regular(values)


def _is_regular(values: Vector) -> bool:
    """Whether a column is evenly spaced, or exactly so but for a stray row or a gap."""
    if clocks.first_break(values) is None:
        return True
    steps = np.diff(values)
    others = np.count_nonzero(~np.isclose(steps, usual_step(values) or np.nan, 1e-3, 0))
    return len(steps) > 5 * _STRAY_STEPS and int(others) <= _STRAY_STEPS


def _unnamed(draft: Draft, options: Options) -> str | None:
    """Return a first column that only ever rises, if the file has no names to say otherwise."""
    name, values = next(iter(draft.columns.items()))
    if len(draft.columns) < 2 or not _always_rises(values):
        return None
    if draft.named:
        if time_names.is_frequency(f"{name} {draft.units.get(name, '')}"):
            return None
        even = clocks.first_break(values) is None
        if time_names.is_counter(name) or time_names.is_counter(draft.units.get(name, "")):
            # A count of samples is no time, but it shows where some are missing.
            return None if even else name
        if not (even and (options.sample_time or draft.steps or draft.hints)):
            message = f"{name!r} rises in every row. If it is the time, set `time` to it."
            draft.warn("time_unknown", message)
        return None
    _warn_guessed(draft, name)
    return name


def _warn_guessed(draft: Draft, name: str) -> None:
    draft.warn(
        "time_guessed",
        f"{name!r} rises in every row, and is taken for the time. If not, set `time` to none.",
    )


def _middle(times: Vector) -> float:
    few = times[:: len(times) // 100 + 1]
    return float(np.median(known)) if len(known := few[~np.isnan(few)]) else 0.0


def _scale(draft: Draft, name: str, options: Options) -> float | None:
    """Return the seconds in a unit of a time column, if the file or the user says."""
    if name in draft.stamps:
        return 1.0
    unit = options.time_unit or draft.units.get(name, "")
    if seconds := time_names.seconds_in(unit) or time_names.seconds_in(name):
        return seconds
    # Counts from 1970 show their unit by their size.
    middle, (low, high) = _middle(draft.columns[name]), _FROM_1970
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if low < middle * unit < high), None)


def _days(draft: Draft, name: str, step: float) -> float | None:
    """Return the seconds in a day for dates that are counted in days, and None for other times."""

    def is_round(x: float) -> bool:
        return abs(float(f"{x:.1e}") / x - 1) < 1e-4

    middle = _middle(draft.columns[name])
    serial, datenum = (low < middle < high for low, high in (_SERIAL_DATES, _DATENUMS))
    if not (serial or datenum) or step > 1:
        return None
    plain = any(is_round(step * DAY / unit) for unit in (1, 60, 3600))
    if plain and step < 1 / 20 and not (is_round(step) or is_round(1 / step)):
        return DAY
    if datenum and draft.how["format"] in ("matlab", "octave"):
        message = f"{name!r} is read as MATLAB's `datenum`, in days. If it is not, set `time_unit`."
        draft.warn("time_unit", message)
        return DAY
    if step < 1 / 20:
        message = f"{name!r} may hold dates, counted in days. If so, set `time_unit` to 'd'."
        draft.warn("time_unit", message)
    return None
