"""Data as one row of signals for each step, and the model as expressions of such a row."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar, cast

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.data.records import Experiment
from core.forms.nonlinear.intersample import refined, stretches
from core.language.graph import Node, is_known, substitute, symbols, total, variable, where
from core.language.laws import Law, substituted
from core.language.model import EXPERIMENT, PHASE, ROW, SAMPLE_TIME, STEP_TIME, TIME, Model
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.codegen.native import Function
from core.numerics.compiled import bare
from core.numerics.solvers.linking import compile_linked
from core.numerics.solvers.lookup import record

F = TypeVar("F", bound=Callable[..., object])

# Column 0 of the signals: 1 at the first step of an experiment.
FIRST = variable("#first")


def by_structure(build: F) -> F:
    """Remember what is built from a model; equal equations give equal `Model`s."""
    return cast(F, functools.lru_cache(maxsize=32)(build))


class Symbolic:
    """The step into the state of one row of signals, from the states `model.states` before it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.now = [ROW, TIME, PHASE, EXPERIMENT, *model.drives]
        before, self.y = symbols("before", len(self.now)), symbols("y", len(model.outputs))
        self.signals = Slot([FIRST, *self.now, *before, *self.y], moves=True)
        self._earlier = dict(zip(self.now, before, strict=True))
        self.transition = substituted(model.transition, self._earlier)

    def earlier(self, roots: Sequence[Node]) -> list[Node]:
        """Return the roots as a transition reads them: with the signals of the step before."""
        return substitute(roots, self._earlier)

    def covariances(self) -> dict[tuple[int, int], Node]:
        """Return those between the noises that enter states i < j in this step."""
        return {(i, j): where(FIRST, 0, *self.earlier([c])) for i, j, c in self.model.covariances}

    def entering(self, part: Callable[[Law, int], Node]) -> list[Node]:
        """Return `part(law, i)` for each state i, of its initial law or its transition."""
        pairs = enumerate(zip(self.model.initial, self.transition, strict=True))
        return [where(FIRST, part(first, i), part(later, i)) for i, (first, later) in pairs]

    def at(self, roots: Sequence[Node], states: Sequence[Node]) -> list[Node]:
        return substitute(roots, dict(zip(self.model.states, states, strict=True)))

    def outputs(self, states: Sequence[Node]) -> tuple[Law, ...]:
        return substituted(self.model.outputs, dict(zip(self.model.states, states, strict=True)))

    def measured(self, laws: Sequence[Law], skip: Sequence[int] = ()) -> Node:
        """Return the log density of the outputs that are not missing."""
        pairs = enumerate(zip(laws, self.y, strict=True))
        return total(
            where(is_known(y), law.log_density(y), 0)
            for i, (law, y) in pairs
            if law.random and i not in skip
        )

    def compile(self, *slots: Slot) -> Function:
        """Return a function whose first array is `constants`."""
        fixed = [*self.model.parameters, SAMPLE_TIME, STEP_TIME]
        return compile_linked(Loops(fixed, self.model.tables, slots))


def constants(model: Model, theta: Vector, sample_time: float) -> Vector:
    """Return the first array of every compiled function. It begins with θ."""
    tables = [table.columns.ravel() for table in model.tables]
    return np.concatenate([theta, [sample_time, sample_time / model.substeps], *tables])


@dataclass(frozen=True)
class Timeline:
    """`signals` (steps, columns) of all experiments, end to end, with the outputs last.

    `measured` is the step of each row of data, and `spans` are the steps of each experiment.
    The signals hold the addresses of the `pasts`, and so must not outlive this object.
    """

    signals: Matrix
    measured: Indices
    spans: tuple[slice, ...]
    experiments: Sequence[Experiment]
    substeps: int
    pasts: Sequence[Sequence[Vector]]

    def __len__(self) -> int:
        return len(self.signals)

    @functools.cached_property
    def rows(self) -> Matrix:
        """The signals of the `measured` steps alone."""
        return self.signals if self.substeps == 1 else self.signals[self.measured]

    @property
    def y(self) -> Matrix:
        return self.signals[:, -self.experiments[0].y.shape[1] :]

    def unmeasured(self) -> Matrix:
        """Return the signals with every output missing."""
        signals = self.signals.copy()
        signals[:, -self.y.shape[1] :] = np.nan
        return signals

    def place(self, step: int) -> str:
        """Return the dataset's name for the row that a step leads to."""
        i = next(i for i, span in enumerate(self.spans) if step < span.stop)
        row = self.experiments[i].first_row - (self.spans[i].start - step) // self.substeps
        return f"row {row}" if len(self.spans) == 1 else f"row {row} of experiment {i}"


def timeline(experiments: Sequence[Experiment], sample_time: float, model: Model) -> Timeline:
    substeps = model.substeps
    pasts = [_pasts(one, sample_time, model) for one in experiments]
    parts = [_signals(one, i, sample_time, model, pasts[i]) for i, one in enumerate(experiments)]
    ends = list(accumulate(map(len, parts)))
    spans = tuple(slice(end - len(part), end) for part, end in zip(parts, ends, strict=True))
    measured = np.concatenate([np.arange(span.start, span.stop, substeps) for span in spans])
    signals = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return Timeline(signals, measured, spans, experiments, substeps, pasts)


def _pasts(experiment: Experiment, sample_time: float, model: Model) -> list[Vector]:
    records = []
    for u, kind in model.pasts if len(experiment) else ():
        i, times = model.inputs.index(u), experiment.row_times(sample_time)
        before = experiment.inputs_at_rest[i]
        records.append(record(stretches(experiment.u[:, i], times, before, kind)))
    return records


def _signals(
    experiment: Experiment, number: int, sample_time: float, model: Model, pasts: Sequence[Vector]
) -> Matrix:
    substeps, nu = model.substeps, experiment.u.shape[1]
    steps, width = max((len(experiment) - 1) * substeps + 1, 0), 4 + len(model.drives)
    signals = np.empty((steps, 1 + 2 * width + experiment.y.shape[1]))
    # Copies have one type, however the record is laid out, so the kernel is compiled once.
    _fill(signals, experiment.u.copy(), experiment.y.copy(), number, substeps, float(sample_time))

    def write(column: int, now: Vector) -> None:
        signals[:, column] = now = now[:steps]
        signals[:1, width + column], signals[1:, width + column] = now[:1], now[:-1]

    for j, (u, kind) in enumerate(model.moving if steps else ()):
        i = model.inputs.index(u)
        halves = refined(experiment.u[:, i], 2 * substeps, kind)
        for ahead, column in enumerate((5 + i, 5 + nu + 2 * j, 6 + nu + 2 * j)):
            write(column, halves[ahead::2])
    for column, lag in enumerate(model.lags, 5 + nu + 2 * len(model.moving)):
        write(column, experiment.earlier(*lag).repeat(substeps))
    for column, past in enumerate(pasts, 5 + nu + 2 * len(model.moving) + len(model.lags)):
        write(column, np.full(steps, float(past.ctypes.data)))
    assert model.uneven or experiment.times is None
    if model.uneven and steps:
        gaps = np.diff(times := experiment.row_times(sample_time))
        gaps = np.append(gaps, gaps[-1] if len(gaps) else sample_time)
        write(2, (times[:, None] + np.outer(gaps, np.arange(substeps) / substeps)).ravel())
        write(width - 1, gaps.repeat(substeps))
        write(width, gaps.repeat(substeps) / substeps)
    return signals


@bare
def _fill(
    signals: Matrix, u: Matrix, y: Matrix, number: int, substeps: int, sample_time: float
) -> None:
    """Write the columns of `Symbolic.signals`, with every input held."""
    outputs = signals.shape[1] - y.shape[1]
    width, row, phase = outputs // 2, 0, 0
    for step in range(len(signals)):
        now, before = signals[step], signals[max(step - 1, 0)]
        now[0], now[1], now[2] = step == 0, row + 1, step * sample_time / substeps
        now[3], now[4] = phase, number
        for j in range(u.shape[1]):
            now[5 + j] = u[row, j]
        for j in range(1, 1 + width):
            now[width + j] = before[j]
        for j in range(y.shape[1]):
            now[outputs + j] = np.nan if phase else y[row, j]
        row, phase = (row + 1, 0) if phase + 1 == substeps else (row, phase + 1)
