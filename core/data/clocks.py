"""Whether rows are evenly spaced in time, and putting them on an even grid if they are not."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict

from core.arrays import Matrix, Vector

# A step is jitter if it is nearer to one sample time than to none or two, and if no WINDOW steps
# in a row are longer or shorter on average than by DRIFT.
JITTER, DRIFT, WINDOW = 0.5, 0.1, 10
# Steps that differ by less than this share are taken to differ only as their times were written.
ROUNDING = 0.004
# A last digit of up to this share of a step is known for rounding by its pattern over so many rows.
_COARSEST_DIGIT, _ROUNDED_ROWS = 0.1, 50


class Clock(BaseModel):
    """The column of a dataset that holds the time."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    column: str
    scale: float
    """The column times this is in the unit of the sample time."""
    even: bool
    """Whether all the rows are evenly spaced, but for jitter."""


@dataclass(frozen=True)
class Break:
    row: int
    cause: str


def usual_step(times: Vector) -> float | None:
    """Return the mean step outside gaps, with no more digits than the jitter allows."""
    with np.errstate(over="ignore"):
        steps = np.diff(times)
    steps = steps[(steps > 1e-100) & (steps < 1e100)]
    if not len(steps):
        return None
    middle = np.quantile(steps, 0.5, method="lower")
    usual = steps[np.abs(steps / middle - 1) <= JITTER]
    mean = float(usual.mean())
    doubt = max(3 * float(usual.std()) / len(usual) * (len(usual) > WINDOW), 1e-12 * mean)
    return next(x for n in range(18) if abs((x := float(f"{mean:.{n}e}")) - mean) <= doubt)


def first_break(times: Vector, step: float | None = None, first_row: int = 0) -> Break | None:
    """Return where the rows first stop being `step` apart; by default, their usual step."""
    if (unknown := np.isnan(times)).any():
        row = first_row + int(unknown.argmax())
        return Break(row, f"row {row} has no time")
    if len(times) < 2:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.diff(times) / (step := step or usual_step(times) or 1.0)
    if (odd := ~(np.abs(steps - 1) < JITTER)).any():
        size, row = steps[odd.argmax()], first_row + int(odd.argmax()) + 1
        what = f"comes {size:.3g} sample times after the row before"
        what = {-1: "goes back in time", 0: "repeats the time before"}.get(int(np.sign(size)), what)
        more = f", and {odd.sum() - 1} more steps are uneven" if odd.sum() > 1 else ""
        return Break(row, f"row {row} {what}{more}")
    rates = (times[WINDOW:] - times[:-WINDOW]) / (WINDOW * step)
    if (odd := np.abs(rates - 1) > DRIFT).any():
        rate, row = rates[odd.argmax()], first_row + int(odd.argmax())
        return Break(row, f"from row {row}, rows are {rate:.3g} sample times apart")
    return None


def is_regular(times: Vector) -> bool:
    """Whether the steps are all the same, but for the rounding of the times."""
    steps = np.diff(times)
    if len(steps) == 0 or (unit := np.ptp(steps)) <= ROUNDING * steps.mean():
        return True
    # Times written to few digits step by two neighbouring values, and keep to a line.
    if len(steps) < _ROUNDED_ROWS or unit > _COARSEST_DIGIT * steps.mean():
        return False
    others = np.minimum(steps - steps.min(), steps.max() - steps) > ROUNDING * unit
    line = np.linspace(times[0], times[-1], len(times))
    return not others.any() and bool(np.abs(times - line).max() <= (1 + ROUNDING) * unit)


class Grid:
    """An even grid over times that never go back, `step` apart; `usual` is their own step.

    No measurement is ever made up or used twice: each goes to its nearest row of the grid, or is
    left out if another is nearer to that row. `places` are the times, in rows of the grid.
    """

    def __init__(self, times: Vector, usual: float, step: float) -> None:
        times = times - times[0]
        if len(times) > 1 and times[1] == 0:
            # Step tests often begin with two rows at time 0: before the step, and after it.
            times[1:] += usual
        self.places = times / step
        steps = np.diff(self.places)
        whole = np.round(steps)
        single = steps[whole == 1]
        gaps = whole > 1
        if abs(step / usual - 1) < 0.01 and (
            first_break(np.cumsum(single), 1.0) is None
            and len(single) > 0.6 * len(steps)
            and abs(np.sum((steps - whole)[~gaps])) < 1 + 0.01 * len(steps)
        ):
            self.places = np.concatenate([[0], np.cumsum(whole)])
        self.rows = int(min(self.places[-1] + JITTER * min(usual / step, 1), 1e18) - 1e-6) + 1

    def _known(self, signal: Vector) -> tuple[Vector, Vector]:
        """Return the places and values that are not missing, the last of any that share a time."""
        known = ~np.isnan(signal)
        places, values = self.places[known], signal[known]
        last = np.diff(places, append=np.inf) > 0
        return places[last], values[last]

    def measured(self, y: Matrix) -> Matrix:
        """Return outputs on the grid, missing in the rows that have no measurement."""
        return self._stacked([self._measured(signal) for signal in y.T])

    def applied(self, u: Matrix, linear: bool) -> Matrix:
        """Return inputs on the grid: the mean over each step of the value that was held."""
        return self._stacked([self._applied(signal, linear) for signal in u.T])

    def _stacked(self, signals: list[Vector]) -> Matrix:
        return np.column_stack(signals) if signals else np.empty((self.rows, 0))

    def _measured(self, signal: Vector) -> Vector:
        places, values = self._known(signal)
        rows = np.ceil(places - 0.5).astype(np.int64)
        distance = np.abs(places - rows)
        # On a coarse grid, a row within a gap must not take a value from the gap's edge.
        reach = JITTER * np.median(np.diff(places)) if len(places) > 1 else JITTER
        near = np.flatnonzero((distance <= reach + 1e-6) & (rows < self.rows))
        by_distance = near[np.argsort(distance[near], kind="stable")]
        taken, nearest = np.unique(rows[by_distance], return_index=True)
        measured = np.full(self.rows, np.nan)
        measured[taken] = values[by_distance[nearest]]
        return measured

    def _applied(self, signal: Vector, linear: bool) -> Vector:
        places, values = self._known(signal)
        edges = np.arange(self.rows + 1.0)
        if linear:
            return np.asarray(np.interp(edges[:-1], places, values))
        first, last = (
            np.maximum(np.searchsorted(places, at, side="right") - 1, 0)
            for at in (edges[:-1] + 1e-6, edges[1:] - 1e-6)
        )
        levels = values - values[0]
        area = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(places))])
        at = np.append(first, last[-1])
        means = values[0] + np.diff(area[at] + levels[at] * (edges - places[at]))
        return np.where(first == last, values[first], means)
