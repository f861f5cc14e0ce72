"""Choosing among several columns of times, and holding each against the others."""

from dataclasses import dataclass, replace

import numpy as np

from app.tables import time_names
from app.tables.record import Draft
from core.arrays import Vector
from core.data import clocks
from core.errors import SpecError

# Rates and sample times within this share of each other are the same.
AGREEMENT = 0.05
# One stray row makes a clock go back once. One that does so more often counts something else.
_MOST_SETBACKS = 2
_SUMMER_TIME = 3600.0


@dataclass(frozen=True)
class Candidate:
    """`scale` is the seconds in the column's unit, if known. A `stamp` was a date or a time of day.
    One that is not `named` as a time has only a unit of time, and may be a meter of something."""

    name: str
    times: Vector
    scale: float | None
    stamp: bool = False
    named: bool = True


def agree(one: float, other: float, slack: float = 0.0) -> bool:
    return abs(one / other - 1) <= AGREEMENT + slack


def choose(candidates: list[Candidate], draft: Draft, settled: bool) -> Candidate:
    """Return the finest clock, or another that shows a pause which the finest hides.

    Unless the user has `settled` the sample time, clocks that run at different rates are refused.
    """
    if len(candidates) == 1:
        return candidates[0]
    moves = {c.name: sorted(time_names.directions(c.times)) for c in candidates}

    def is_steady(c: Candidate) -> bool:
        back, forth = moves[c.name]
        return forth > back and back * (len(c.times) - 1) < _MOST_SETBACKS + 0.5

    def fineness(c: Candidate) -> float:
        return round(moves[c.name][1] - moves[c.name][0], 1)

    def rank(c: Candidate) -> tuple[float, bool]:
        return fineness(c), _is_even(c.times)

    steady = [c for c in candidates if is_steady(c)] or candidates
    named = [c for c in steady if c.named] or [c for c in candidates if c.named] or steady[:1]
    first = max(named, key=rank)
    meters = [c for c in steady if not c.named and fineness(c) > fineness(first)]
    best = next((c for c in meters if _keeps_pace(c, first)), first)
    for other in named:
        if other is not best and (other.stamp or fineness(other) >= fineness(best)):
            best = _reconciled(best, other, draft, settled)
    return best


def _is_even(times: Vector) -> bool:
    return any(clocks.first_break(way) is None for way in (times, times[::-1]))


@dataclass(frozen=True)
class _Comparison:
    """Two clocks at the rows where the second ticks. `rate` is its units in one of the first's,
    give or take the share `slack`. `resolution` is the longer of their steps, in its units."""

    rows: np.ndarray
    first: Vector
    second: Vector
    rate: float
    slack: float
    resolution: float


def _compared(first: Vector, second: Vector) -> _Comparison | None:
    rows = 1 + np.flatnonzero((np.abs(np.diff(second)) > 0) & ~np.isnan(first[1:]))
    if len(rows) < 2:
        return None
    a, b, lag = first[rows], second[rows], min(max(len(rows) // 4, 1), 50)
    spans = b[lag:] - b[:-lag]
    with np.errstate(all="ignore"):
        rate = float(np.median(spans / (a[lag:] - a[:-lag])))
    if not 0 < rate < np.inf:
        return None
    tick, step = float(np.median(np.abs(np.diff(b)))), np.nanmedian(np.abs(np.diff(first))) * rate
    slack = float(min(tick, step) / np.median(np.abs(spans)))
    if np.median(np.diff(b)) < 0:
        rows, a, b = rows[::-1], a[::-1], b[::-1]
    return _Comparison(rows, a, b, rate, min(slack, 0.5), max(tick, float(step)))


def _keeps_pace(meter: Candidate, clock: Candidate) -> bool:
    found = _compared(meter.times, clock.times)
    if not (meter.scale and clock.scale):
        return False
    if not found:
        # The clock hardly ticks within the log.
        return _is_even(meter.times)
    return agree(found.rate * clock.scale, meter.scale, found.slack)


def _reconciled(best: Candidate, other: Candidate, draft: Draft, settled: bool) -> Candidate:
    if not (found := _compared(best.times, other.times)):
        return best
    if best.scale and other.scale:
        ratio = found.rate * other.scale / best.scale
        if not agree(ratio, 1, found.slack) and not settled:
            raise SpecError(
                "time",
                f"The file has two clocks, and {other.name!r} runs {ratio:.4g} times as fast as "
                f"{best.name!r}.",
                "Set `time` to the one that the plant ran by.",
            )
    elif other.scale:
        best = replace(best, scale=_unit_near(found.rate * other.scale, found.slack))
    elif best.scale:
        other = replace(other, scale=_unit_near(best.scale / found.rate, found.slack))
    elif not agree(found.rate, 1, found.slack):
        draft.warn(
            "clocks_differ",
            f"{other.name!r} runs {found.rate:.4g} times as fast as {best.name!r}, which is taken "
            "for the time. If it is not, set `time`.",
        )
        return best
    for row, jump in _jumps(found):
        summer = abs(abs(jump) - _SUMMER_TIME / (other.scale or 1)) < 2 * found.resolution
        # Where one clock gains on the other, it shows a pause, unless it was put forward an hour.
        leader = other if jump > 0 else best
        if (leader is other) != (summer and leader.stamp):
            draft.warn(
                "clocks_differ",
                f"{best.name!r} and {other.name!r} part by {abs(jump) * (other.scale or 1):.4g} s "
                f"near row {row}. The time is taken from {other.name!r}; `time` chooses.",
            )
            return other
    return best


def _unit_near(seconds: float, slack: float) -> float:
    units = [unit for unit in time_names.UNITS.values() if agree(seconds, unit, slack)]
    return units[0] if units else seconds


def _jumps(found: _Comparison) -> list[tuple[int, float]]:
    """Return the rows near which the second clock gains on the first for good, and by how much.

    Medians over blocks of rows pass over stray rows, and over delays that are made up again.
    """
    size = min(len(found.rows) // 8, 25) | 1
    if size < 3:
        return []
    lead = (found.second - found.second[0]) - found.rate * (found.first - found.first[0])
    gains = np.diff(np.median(lead[: len(lead) // size * size].reshape(-1, size), axis=1))
    gains -= np.median(gains)
    large = np.abs(gains) > 3 * found.resolution + 10 * np.median(np.abs(gains))
    return [(int(found.rows[(k + 1) * size]), float(gains[k])) for k in np.flatnonzero(large)]
