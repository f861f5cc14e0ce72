"""What a method is given: a model and its parameters, the data, and the options."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from core.arrays import Indices, Vector
from core.data.delays import DelayedData, from_row, with_delayed_inputs
from core.data.records import Data, Experiment
from core.data.responses import ResponseData
from core.data.steps import UnmeasuredStep, levelled
from core.errors import SpecError
from core.problem.source import Fit
from core.schema.methods import Method
from core.schema.methods.base import OptimiserSpec
from core.schema.methods.pe import PeSpec
from core.schema.methods.profile import ProfileSpec
from core.schema.models import Structure
from core.schema.results import Channels, Integration, Message
from core.schema.theta import Parameters

# The complex values that a fit holds for each line of a channel, if it has few parameters.
_LINE_COLUMNS = 100


@dataclass(frozen=True)
class Start:
    """Starting values, the entries `held` at them since no data could determine them, and the
    `notes` that say so. Frequency responses say by channel whether to keep `equal_weights`."""

    theta: list[float]
    held: list[int]
    notes: list[Message]
    equal_weights: list[bool] = field(default_factory=list)


@dataclass(frozen=True)
class Selection:
    """What a search has learnt beyond the structure.

    `values` are its estimate, and `gain_stds` the standard errors of the gains, allowing for the
    rivals. `set_aside` are places in the flattened outputs that count as missing, `glitches`
    places in the flattened inputs that are replaced, and `steps` what leaves each output.
    """

    values: dict[str, float]
    gain_stds: dict[str, float]
    set_aside: list[int] = field(default_factory=list)
    glitches: list[int] = field(default_factory=list)
    steps: list[list[UnmeasuredStep]] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)
    warnings: list[Message] = field(default_factory=list)
    focus: Literal["simulation"] | None = None


@dataclass(frozen=True)
class Problem:
    """`model` is never `fitted`: that job's structure stands in, and `fit` holds its outcome.

    A job with no data has one experiment of no rows. A `candidate` is fitted only to be ranked.
    Where `data` have been cut or shifted for an estimator, `whole` has them as they were, and
    `delayed` the model with the delays that were moved into them. `cut_short` names an earlier
    stage that `max_seconds` ended. `integration` is given once a coarser one has failed.
    A job that asks for a `profile` has as its `method` the estimator that finds each point. With
    `waits`, each output's likelihood begins that long after the first row, whatever the dead times.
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
    delayed: Structure | None = None
    selection: Selection | None = None
    integration: Integration | None = None
    profile: ProfileSpec | None = None
    waits: Vector | None = None

    @property
    def channels(self) -> Channels:
        return channels_of(self.data)

    @property
    def rests_on_fit(self) -> bool:
        """Whether a `fitted` model is the job's subject, and not just its start."""
        return self.fit is not None and (self.profile is not None or not self.method.estimates)

    @property
    def memory(self) -> int:
        """A generous estimate of the bytes that one run needs."""
        # The summary of a chain holds one parameter's draws three times over.
        summary = 24 * self.method.stored_draws(int(self.parameters.independent.sum()))
        own = self.model.memory(self.data, self.parameters, self.method)
        if isinstance(self.data, ResponseData):
            columns = _LINE_COLUMNS + 6 * self.parameters.size // len(self.data.lines)
            own += 16 * columns * max(map(len, self.data.lines)) + 40 * self.data.observations
        return max(own, summary)

    @property
    def storage(self) -> int:
        """The most bytes of the parameters' draws that the job can store."""
        columns = int(self.parameters.independent.sum())
        return 8 * self.method.stored_draws(columns) * columns

    @property
    def original(self) -> Self:
        """The problem as it was posed: all rows, and the model with its delays."""
        if self.whole is None:
            return self
        model = self.delayed or self.model
        return replace(self, model=model, data=self.whole, whole=None, delayed=None)

    @property
    def likelihood_scale(self) -> float:
        """The factor that credits each measurement lost to a delay with the mean log-likelihood of
        the others. Without it, likelihoods at two delays would differ by the outputs' units."""
        return self.original.data.observations / self.data.observations

    def for_estimation(self) -> Self:
        """Return the problem that an estimator is given, for a model whose orders are settled.

        It is `undelayed`, and a point estimate begins `from_first_output`. θ is laid out and named
        as in the `original`, whose family is the one that runs θ on any data as they were measured.
        Calling this again changes nothing, and `estimator_for` does call it.
        """
        problem = self.undelayed()
        return problem if self.method.type == "mcmc" else problem.from_first_output()

    def undelayed(self) -> Self:
        """Return the problem with the model's delays moved into the inputs.

        With a free initial state, the rows that depend on inputs from before the log are left out.
        """
        model, delays = self.model.undelayed(self.data)
        if not any(delays):
            return self
        whole = self.original.data
        parts = [
            with_delayed_inputs(
                e, delays, model.inputs_before(e, whole, self.parameters, self.method)
            )
            for e in whole.experiments
        ]
        source = self.from_first_output().data if self.method.type != "mcmc" else whole
        data = DelayedData(
            tuple(parts), whole.inputs, whole.outputs, whole.sample_time, source=source
        )
        return replace(self, model=model, data=data, whole=whole, delayed=self.model)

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
        return replace(self, data=data, whole=self.original.data)

    def holding(self, entries: Sequence[int] | Indices) -> Self:
        """Return the same problem with some entries of θ no longer free."""
        layout = copy(self.parameters)
        layout.free = layout.free.copy()
        layout.free[list(entries)] = False
        return replace(self, parameters=layout)

    def with_start(self, start: Start) -> Self:
        return replace(self.holding(start.held), start=start)

    def with_selection(self, selection: Selection) -> Self:
        """Return the problem that goes on from a search, which has tried other starts already."""
        theta = np.array([selection.values.get(name, np.nan) for name in self.parameters.names])
        aside, method = np.zeros(self.data.y.shape, bool), self.method
        aside.flat[selection.set_aside] = True
        glitches = np.zeros(self.data.u.shape, bool)
        glitches.flat[selection.glitches] = True
        if isinstance(method, OptimiserSpec) and selection.values:
            method = method.model_copy(update={"restarts": 0})
        if isinstance(method, PeSpec) and selection.focus:
            method = method.model_copy(update={"focus": selection.focus})
        return replace(
            self,
            method=method,
            data=levelled(self.data.without(aside).with_inputs_held(glitches), selection.steps),
            parameters=self.parameters.starting_from(theta),
            selection=selection,
        )

    def with_model(self, model: Structure) -> Self:
        """Return the same problem for other orders."""
        layout = Parameters(model.declare(self.data), model.parameters)
        return replace(self.original if self.delayed else self, model=model, parameters=layout)


def _from_first_output(experiment: Experiment) -> Experiment:
    return from_row(experiment, int(np.isnan(experiment.y).all(axis=1).argmin()))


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
