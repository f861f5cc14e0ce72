"""A model bound to data: the filter, and what to say when it fails."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from core.arrays import Array, Indices, Matrix, Vector
from core.data.records import Data, Experiment
from core.errors import EstimationError
from core.forms.nonlinear.filter import BROKEN, COLUMNS, GAIN, SIZE, VARIANCE, sweep
from core.forms.nonlinear.lineage import block_variance, even_groups
from core.forms.nonlinear.proposal import Proposal, proposal
from core.forms.nonlinear.timeline import Symbolic, Timeline, constants, timeline
from core.language.distributions import CODES
from core.language.evaluate import evaluate
from core.language.graph import Node, depends
from core.language.model import EXPERIMENT, ROW, SAMPLE_TIME, STEP_TIME, TIME, Model
from core.numerics.codegen.native import padded
from core.numerics.compiled import kernel
from core.numerics.optimiser.scoring import Box
from core.numerics.random import draw, split
from core.numerics.solvers.linking import solve
from core.schema.results import Message
from core.schema.theta import Parameters

# With fewer effective particles than this, a row's likelihood rests on one of them.
_COLLAPSED = 1.5
# A value that has grown to this has overflowed, or will when it is squared.
_HUGE = 1e100


@dataclass
class Filtered:
    """The arrays of `filter.sweep` for `count` particles; all weights vanished at `failed`."""

    count: int
    cloud: Matrix
    groups: Indices
    trace: Matrix
    states: Array
    forecasts: Array
    history: Array
    ancestors: NDArray[np.int32]
    failed: int | None = None

    @property
    def log_likelihood(self) -> float:
        return -np.inf if self.failed is not None else float(self.trace[:, GAIN].sum())

    @property
    def variance(self) -> float:
        """That of `log_likelihood` over keys, if the run was whole and not sorted."""
        if self.failed is not None:
            return np.inf
        return log_likelihood_variance(self.trace, self.cloud, self.groups)


def log_likelihood_variance(trace: Matrix, cloud: Matrix, groups: Indices) -> float:
    """Return the variance of the blocks in `trace`, and of the one that `cloud` leaves open."""
    weights = np.exp(cloud[-1] - cloud[-1].max())
    return float(trace[:, VARIANCE].sum() + block_variance(groups, weights, weights.sum()))


class Nonlinear:
    """A family offers this form to get particle filters, smoothers, EM and PE."""

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data = model, data

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self.data.experiments, self.data.sample_time, self.model)

    @cached_property
    def work(self) -> int:
        """The cost of taking a particle through the data, in steps of the simplest model."""
        draws = sum(law.random and law.name != "normal" for law in self.model.transition)
        size = len(self.model.nodes) / 100 + len(self.model.states) / 2 + 6 * draws
        return int(len(self.timeline) * max(size, 1.0))

    def constants(self, theta: Vector) -> Vector:
        return constants(self.model, theta, self.data.sample_time)

    def values(self, theta: Vector) -> dict[str, float]:
        """Return the constants by name, for the NumPy evaluator."""
        nodes = (*self.model.parameters, SAMPLE_TIME, STEP_TIME)
        return {n.value: x for n, x in zip(nodes, self.constants(theta).tolist(), strict=False)}

    def is_constant(self, node: Node) -> bool:
        """Whether an expression is the same for all states and steps."""
        return not depends([node], [*self.model.states, *self.model.drives, ROW, TIME, EXPERIMENT])

    @property
    def reported(self) -> list[str]:
        """The names of the first states, which are those that the user knows of."""
        return [x.value for x in self.model.states if not x.value.startswith("#")]

    @property
    def guided(self) -> bool:
        return proposal(self.model, forecast=False).guided

    def on(self, experiment: Experiment) -> "Nonlinear":
        """Return the form on one experiment. One of its own keeps its signals and number."""
        form = Nonlinear(self.model, replace(self.data, experiments=(experiment,)))
        for i in (i for i, own in enumerate(self.data.experiments) if own is experiment):
            line = self.timeline
            signals = line.signals[line.spans[i]]
            measured, span = np.arange(0, len(signals), line.substeps), slice(0, len(signals))
            form.timeline = replace(
                line, signals=signals, measured=measured, spans=(span,), experiments=(experiment,)
            )
        return form

    def head(self, steps: int) -> "Nonlinear":
        """Return the form on the first experiment's first rows, of at most that many steps."""
        first, rows = self.data.experiments[0], max(steps // self.model.substeps, 2)
        return Nonlinear(self.model, replace(self.data, experiments=(first.head(rows),)))

    def imagined(self, theta: Vector) -> "Nonlinear | None":
        """Return the form on outputs drawn for its one experiment, unless they overflow."""
        (experiment,) = self.data.experiments
        y, missing = self.drawn_outputs(theta, 1), np.isnan(experiment.y)
        if np.isnan(y[~missing]).any():
            return None
        drawn = replace(experiment, y=np.where(missing, np.nan, y))
        return Nonlinear(self.model, replace(self.data, experiments=(drawn,)))

    def drawn_outputs(self, theta: Vector, key: int) -> Matrix:
        """Return a simulation with noise, (rows, ny), which is NaN from where it overflows."""
        line = self.timeline
        run = self.filter(theta, key, 1, signals=line.unmeasured(), history=True)
        states = run.history[:, :-1, 0]
        states[len(line) if run.failed is None else run.failed :] = np.nan
        nodes = (*Symbolic(self.model).signals.reads, *self.model.states)
        rows = np.hstack([line.signals, states])[line.measured]
        values = self.values(theta) | {n.value: x for n, x in zip(nodes, rows.T, strict=True)}
        y, arguments = np.empty(self.data.y.shape), np.zeros((3, len(rows)))
        for j, law in enumerate(self.model.outputs):
            for i, argument in enumerate(evaluate(law.args, values, solve)):
                arguments[i] = argument
            code = CODES[law.name] if law.random else None
            y[:, j] = arguments[0] if code is None else _draws(code, split(key + 1, j), arguments)
            arguments[:] = 0.0
        return y

    def box(self, parameters: Parameters, entries: Indices, reach: float = 0.9) -> Box:
        soft = np.isin(entries, self.model.spreads())
        lower, upper = parameters.lower[entries], parameters.upper[entries]
        return Box(lower, upper, soft, reach, parameters.enclosure(entries))

    def filter(
        self,
        theta: Vector,
        key: int,
        count: int,
        *,
        steps: slice = slice(None),
        cloud: Matrix | None = None,
        groups: Indices | None = None,
        signals: Matrix | None = None,
        moves: Proposal | None = None,
        states: bool = False,
        forecasts: bool = False,
        history: bool = False,
        sort: bool = False,
    ) -> Filtered:
        """Filter over `steps` of the data or other `signals`, going on from a `cloud` and its
        `groups`. `moves` replaces the model's own proposal."""
        model, lanes, first = self.model, padded(count), steps.start or 0
        signals = (self.timeline.signals if signals is None else signals)[steps]
        n, length = len(model.states) if cloud is None else len(cloud) - 1, len(signals)
        run = Filtered(
            count,
            np.zeros((n + 1, lanes)) if cloud is None else cloud.copy(),
            even_groups(count) if groups is None else groups.copy(),
            np.zeros((length, COLUMNS)),
            np.full((length * states, 2, n), np.nan),
            np.full((length * forecasts, 2, len(model.outputs)), np.nan),
            np.empty((length * history, n + 1, lanes)),
            np.empty((length * history, lanes), np.int32),
        )
        randoms = [i for i, law in enumerate(model.transition) if law.random] or [0]
        moves = moves or proposal(model, forecast=forecasts)
        passed = sweep(
            moves.code, self.constants(theta), signals, first, key, count,
            randoms[0] if sort and n else -1,
            run.cloud, run.groups, run.trace, run.states, run.forecasts, run.history, run.ancestors,
        )  # fmt: skip
        run.failed = None if passed == length else first + passed
        return run

    def failure(self, run: Filtered, theta: Vector) -> EstimationError:
        """Return the error for a run that failed, naming the row and the equation."""
        if run.failed is None:
            cause = "The predictions have no finite mean and variance."
            return EstimationError(
                "model", cause, "Check the values of the parameters, or use 'em'."
            )
        field, overflowed = self._culprit(run.cloud[:, : run.count], theta, run.failed)
        place = self.timeline.place(run.failed)
        if overflowed:
            return _overflow(field, place)
        return EstimationError(
            field,
            f"At {place} the particles' weights collapsed: none could have given the measurement.",
            "Mark the value as missing if it is wrong, or allow more noise or more particles.",
        )

    def check_overflow(self, theta: Vector) -> None:
        """Raise EstimationError if a simulation overflows or leaves an equation's domain."""
        run = self.filter(theta, 0, 1, signals=self.timeline.unmeasured(), forecasts=True)
        for step, i in np.argwhere(~(np.abs(run.forecasts[:, 0]) < _HUGE))[:1].tolist():
            if step == run.failed:
                raise self.failure(run, theta)
            raise _overflow(
                self.model.field(2 * len(self.model.states) + i), self.timeline.place(step)
            )

    def cautions(self, trace: Matrix, theta: Vector, key: int, count: int) -> Iterator[Message]:
        """Yield the warnings for a whole run that gave `trace`."""

        def culprit(step: int) -> str:
            cloud = self.filter(theta, key, count, steps=slice(step + 1)).cloud
            return self._culprit(cloud[:, :count], theta, step)[0]

        if (broken := np.flatnonzero(trace[:, BROKEN])).size:
            yield Message(
                code="particles_lost",
                message=f"{culprit(broken[0])} overflows or is undefined for some particles, first "
                f"at {self.timeline.place(broken[0])}. They were given no weight. Guard roots and "
                "logarithms with max().",
            )
        sizes = trace[:, SIZE].copy()
        if self.model.has_random_start and not self.model.has_process_noise:
            # Without noise the copies that resampling makes never part again.
            for span in self.timeline.spans:
                sizes[span] = count * np.cumprod(
                    np.where(sizes[span] < count / 2, sizes[span] / count, 1)
                )
        if count > 1 and (rows := np.flatnonzero(sizes < _COLLAPSED)).size:
            worst, model = rows[trace[rows, GAIN].argmin()], self.model
            field = culprit(worst) if len(model.outputs) > 1 else model.field(len(model.laws) - 1)
            yield Message(
                code="weight_collapse",
                message=f"The weights collapsed onto one particle in {len(rows)} of the rows, "
                f"worst at {self.timeline.place(worst)} in {field}, so the "
                "log-likelihood is probably too low. Look for an outlier, or use more particles.",
            )

    def _culprit(self, cloud: Matrix, theta: Vector, step: int) -> tuple[str, bool]:
        """Return the equation that did most harm at a step, and whether it gave no number."""
        model, symbolic, signal = self.model, Symbolic(self.model), self.timeline.signals[step]
        n = len(model.states)
        for i in np.flatnonzero(~(np.abs(cloud[:n]) < _HUGE).all(axis=1)).tolist():
            return model.field(i if signal[0] else n + i), True
        known = zip((*symbolic.signals.reads, *model.states), (*signal, *cloud[:n]), strict=True)
        values = self.values(theta) | {node.value: value for node, value in known}
        others = range(len(model.outputs))
        alone = [symbolic.measured(model.outputs, [j for j in others if j != i]) for i in others]
        densities = evaluate(alone, values, solve)
        for i, density in enumerate(densities):
            if not (density < np.inf).all():
                return model.field(2 * n + i), True
        return model.field(2 * n + int(np.argmin([np.mean(d) for d in densities]))), False


def _overflow(field: str, place: str) -> EstimationError:
    return EstimationError(
        field,
        f"At {place} this equation overflows or is undefined.",
        "Check the values of the parameters, and guard roots and logarithms with max().",
    )


@kernel
def _draws(code: int, key: int, arguments: Matrix) -> Vector:
    found = np.full(arguments.shape[1], np.nan)
    for t in range(len(found)):
        a, b, c = arguments[0, t], arguments[1, t], arguments[2, t]
        if abs(a) + abs(b) + abs(c) < _HUGE:
            found[t] = draw(code, key, t, a, b, c)
    return found
