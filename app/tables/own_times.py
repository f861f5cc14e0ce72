"""Signals that each have their own times, as one table with a row for each time."""

import re
from dataclasses import dataclass

import numpy as np

from app.tables import channels, time_names, timing
from app.tables.coarse import STILL
from app.tables.record import Admit, Draft, Options, listed, unreadable
from core.arrays import Mask, Vector
from core.data.clocks import first_break

# Times within this share of a sample time are one scan of the signals, and share a row.
SCAN = 0.02


@dataclass(frozen=True)
class Signals:
    """Columns that share their times."""

    times: Vector
    columns: dict[str, Vector]


def merge(draft: Draft, time: str, groups: list[Signals], admit: Admit) -> None:
    """Make the draft's columns `time` and the signals, each missing where it has no sample.

    No value is made up. The sample time is that of the quickest signal, leaving aside those with
    few samples, which may be events.
    """
    groups = [_in_order(group, draft) for group in groups]
    # Where many values share a time, the clock is coarse, and equal values are no copies.
    rivals = [_repeats(group) for group in groups]
    is_coarse = any(differ.mean() > STILL for _, differ in rivals if len(differ))
    if not is_coarse:
        groups = [_without_copies(g, *own, draft) for g, own in zip(groups, rivals, strict=True)]
    if not (most := max(len(group.times) for group in groups)):
        raise unreadable(f"No row has a time in {time!r}.", "Set `time` to the column that has.")
    paces = [timing.usual_step(g.times) for g in groups if len(g.times) >= most / 2]
    pace = min(filter(None, paces), default=None)
    places = _rows([group.times for group in groups], SCAN * (pace or 0))
    rows = 1 + max(int(at[-1]) for at in places if len(at))
    admit(rows, 1 + sum(len(group.columns) for group in groups))
    times = np.empty(rows)
    for group, at in sorted(zip(groups, places, strict=True), key=lambda pair: len(pair[1])):
        times[at] = group.times
    times = np.maximum.accumulate(times)
    draft.columns = {time: times - times[0] * (time in draft.stamps)}
    for group, at in zip(groups, places, strict=True):
        for name, values in group.columns.items():
            draft.columns[name] = np.full(rows, np.nan)
            draft.columns[name][at] = values
    steps = np.diff(times)
    exact = len(steps) and np.ptp(steps) <= SCAN * steps.mean()
    draft.clock, draft.pace = time, None if exact or is_coarse else pace
    if sparse := [name for group in groups if len(group.times) < rows for name in group.columns]:
        draft.warn(
            "own_times",
            f"The signals have their own times, so {listed(sparse)} lack some rows. A job with "
            "such an input needs `fill_inputs` in its data: 'hold' keeps a value until the next.",
        )


def _in_order(group: Signals, draft: Draft) -> Signals:
    """Sort the samples, and drop those with no time."""
    values = np.column_stack(list(group.columns.values()))
    timeless = np.isnan(group.times)
    if lost := int(np.count_nonzero(~np.isnan(values[timeless]).all(axis=1))):
        message = f"{lost} samples of {listed(group.columns)} have no time, and are left out."
        draft.warn("timeless_samples", message)
    order = np.argsort(group.times, kind="stable")[: len(timeless) - int(timeless.sum())]
    return _taken(group, order)


def _taken(group: Signals, rows: np.ndarray) -> Signals:
    return Signals(group.times[rows], {name: x[rows] for name, x in group.columns.items()})


def _repeats(group: Signals) -> tuple[Mask, Mask]:
    """Return the samples that repeat the time before: with the same values, and with others."""
    repeats = np.diff(group.times, prepend=np.nan) == 0
    copies = repeats.copy()
    for values in group.columns.values():
        copies[1:] &= (values[1:] == values[:-1]) | np.isnan(values[1:])
    return copies, repeats & ~copies


def _without_copies(group: Signals, copies: Mask, rivals: Mask, draft: Draft) -> Signals:
    if rivals.any() and len(draft.warnings) < channels.MOST:
        draft.warn(
            "repeated_times",
            f"{listed(group.columns)} has a second value at {rivals.sum()} of its times, as when "
            "clocks go back an hour. Each has a row of its own.",
        )
    return _taken(group, ~copies)


def _rows(times: list[Vector], tolerance: float) -> list[np.ndarray]:
    """Return the row of each of these rising times. No row is wider than `tolerance`, or holds
    two times from one list."""
    every = np.unique(np.concatenate(times))
    begins = np.diff(every, prepend=-np.inf) > tolerance
    if tolerance:
        slots = (every - every[begins][np.cumsum(begins) - 1]) // tolerance
        begins[1:] |= slots[1:] != slots[:-1]
    scans = np.cumsum(begins) - 1
    own = [scans[np.searchsorted(every, each)] for each in times]
    turns = [np.arange(len(each)) - np.searchsorted(each, each) for each in own]
    heights = np.zeros(scans[-1] + 1, int)
    for each, turn in zip(own, turns, strict=True):
        np.maximum.at(heights, each, turn + 1)
    tops = np.cumsum(heights) - heights
    return [tops[each] + turn for each, turn in zip(own, turns, strict=True)]


def merge_pairs(draft: Draft, options: Options, admit: Admit) -> None:
    """Merge a table such as `time, u, time, y`, in which each signal follows its own times."""
    names = list(draft.columns)
    if options.time or draft.clock or len(names) < 4:
        return

    def is_clock(name: str) -> bool:
        return name in draft.stamps or time_names.mentions_time(name.rstrip("0123456789_. "))

    width = next((i for i, name in enumerate(names) if i and is_clock(name)), 0)
    if width < 2 or len(names) % width or list(filter(is_clock, names)) != names[::width]:
        return
    blocks = [names[i : i + width] for i in range(0, len(names), width)]
    first = names[0]
    times = [
        draft.columns[clock] + (draft.origins.get(clock, 0) - draft.origins.get(first, 0))
        for clock in names[::width]
    ]
    if all(np.array_equal(each, times[0], equal_nan=True) for each in times):
        return
    if _are_alike(blocks, draft) and all(map(_runs_like_time, names[::width], times)):
        columns = [{name: draft.columns[name] for name in block[1:]} for block in blocks]
        merge(draft, first, list(map(Signals, times, columns)), admit)


def _runs_like_time(name: str, times: Vector) -> bool:
    """`T1` and `T2` are temperatures, and so are `t1` and `t2` unless they are even."""
    rising, falling = time_names.directions(times)
    if any(re.fullmatch(r"t\d*", word) for word in time_names.words(name)):
        return "T" not in name and first_break(times[~np.isnan(times)]) is None
    return rising > 0.6 and falling < 0.02


def _are_alike(blocks: list[list[str]], draft: Draft) -> bool:
    """Whether the blocks' first columns are one kind of time, and not two clocks of every row."""
    clocks = [block[0] for block in blocks]
    kinds = {(name in draft.stamps, draft.units.get(name)) for name in clocks}
    stems = {re.sub(r"[ _.]?\d+", "", name) for name in clocks}
    if len(stems) == 1 or (len(kinds) == 1 and clocks[0] in draft.stamps and len(blocks[0]) == 2):
        return len({stamp for stamp, _ in kinds}) == 1
    # Or each is named after its signal, as `time_u` before `u`.
    shared = set.intersection(*map(time_names.words, clocks))
    own = all((time_names.words(b[0]) - shared) & time_names.words(b[1]) for b in blocks)
    return own and len({time_names.seconds_in(name) for name in clocks}) == len(kinds) == 1
