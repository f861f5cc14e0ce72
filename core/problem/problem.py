"""What a method is given: a model and its parameters, the data, and the options."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from core.arrays import Indices
from core.data.records import Data, Experiment
from core.errors import SpecError
from core.problem.source import Fit
from core.schema.methods import Method
from core.schema.models import Structure
from core.schema.results import Channels, Message
from core.schema.theta import Parameters


@dataclass(frozen=True)
class Start:
    """Starting values, the entries `held` at them since no data could determine them, and the
    `notes` that say so."""

    theta: list[float]
    held: list[int]
    notes: list[Message]


@dataclass(frozen=True)
class Problem:
    """`model` is never `fitted`: that job's structure stands in, and `fit` holds its outcome.

    A job with no data has one experiment of no rows. A `candidate` is fitted only to be ranked.
    Where `data` begin at the first measured output, `whole` has all their rows. `cut_short` names
    an earlier stage that `max_seconds` ended.
    """

    model: Structure
    method: Method
    data: Data
    parameters: Parameters
    validation: Data | None = None
    fit: Fit | None = None
    start: Start | None = None
    candidate: bool = False
    whole: Data | None = None
    cut_short: str | None = None

    @property
    def channels(self) -> Channels:
        return channels_of(self.data)

    @property
    def memory(self) -> int:
        """A generous estimate of the bytes that one run needs."""
        # The summary of a chain holds one parameter's draws three times over.
        summary = 24 * self.method.stored_draws(int(self.parameters.independent.sum()))
        return max(self.model.memory(self.data, self.parameters, self.method), summary)

    @property
    def storage(self) -> int:
        """The most bytes of draws that the job can store."""
        columns = int(self.parameters.independent.sum())
        return 8 * self.method.stored_draws(columns) * columns

    def from_first_output(self) -> Self:
        """Return the problem without the rows before each experiment's first measurement.

        A free initial state can undo all that a linear model does in them, so the likelihood is the
        same. But to do so it would have to grow without bound.
        """
        experiments = self.data.experiments
        late = any(np.isnan(experiment.y[:1]).all() for experiment in experiments)
        if not (late and self.model.has_free_linear_start):
            return self
        data = replace(self.data, experiments=tuple(map(_from_first_output, experiments)))
        return replace(self, data=data, whole=self.data)

    def holding(self, entries: Sequence[int] | Indices) -> Self:
        """Return the same problem with some entries of θ no longer free."""
        layout = copy(self.parameters)
        layout.free = layout.free.copy()
        layout.free[list(entries)] = False
        return replace(self, parameters=layout)

    def with_start(self, start: Start) -> Self:
        return replace(self.holding(start.held), start=start)

    def with_model(self, model: Structure) -> Self:
        """Return the same problem for other orders."""
        layout = Parameters(model.declare(self.data), model.parameters)
        return replace(self, model=model, parameters=layout)


def _from_first_output(experiment: Experiment) -> Experiment:
    first = int(np.isnan(experiment.y).all(axis=1).argmin())
    u, y = experiment.u[first:], experiment.y[first:]
    return replace(experiment, u=u, y=y, first_row=experiment.first_row + first)


def require_rows(data: Data, unknowns: int) -> None:
    if data.observations <= unknowns:
        raise SpecError(
            "data.rows",
            f"Too few rows: {data.observations} measured values cannot determine the "
            f"{unknowns} parameters of a model of this order.",
            "Use more rows or a lower order.",
        )


def channels_of(data: Data) -> Channels:
    return Channels(
        inputs=list(data.inputs), outputs=list(data.outputs), sample_time=data.sample_time
    )
