"""Records whose inputs have been delayed, so that a model of them needs no delay of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data, Experiment


@dataclass(frozen=True)
class DelayedData(Data):
    """Its inputs keep the moments of those of `source`, so no delay moves the operating point."""

    source: Data = field(kw_only=True)

    @cached_property
    def input_moments(self) -> tuple[Vector, Vector]:
        return self.source.input_moments


def delayed(u: Matrix, delays: Sequence[int], earlier: Vector) -> Matrix:
    """Return column i of `u` later by `delays[i]` rows, and `earlier[i]` until then."""
    out = np.empty(u.shape)
    for i, delay in enumerate(delays):
        out[:delay, i], out[delay:, i] = earlier[i], u[: max(len(u) - delay, 0), i]
    return out


def from_row(experiment: Experiment, first: int) -> Experiment:
    """Return an experiment without its `first` rows."""
    settle = None if experiment.settle is None else max(experiment.settle - first, 0)
    u, y, row = experiment.u[first:], experiment.y[first:], experiment.first_row + first
    before = None if first else experiment.before
    times = None if experiment.times is None else experiment.times[first:] - experiment.times[first]
    return replace(experiment, u=u, y=y, first_row=row, settle=settle, before=before, times=times)


def with_delayed_inputs(
    experiment: Experiment, delays: Sequence[int], earlier: Vector | None
) -> Experiment:
    """Return an experiment with its inputs delayed, given their values before its first row.

    If those are unknown, the rows that depend on them go. Where that is every row, the last stays
    with no measurement, since an experiment cannot be empty.
    """
    if earlier is not None:
        return replace(experiment, u=delayed(experiment.u, delays, earlier))
    experiment = replace(experiment, u=delayed(experiment.u, delays, experiment.u[0]))
    if max(delays) < len(experiment):
        return from_row(experiment, max(delays))
    last = from_row(experiment, len(experiment) - 1)
    return replace(last, y=np.full(last.y.shape, np.nan))
