"""The estimation of an `impulse_response` model: one round of one output a step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.families.impulse_response import ImpulseResponse
from core.methods.base import Context, Method, Outcome, Step
from core.methods.impulse_response.fitted import Fitted
from core.methods.impulse_response.output import Output, Round
from core.problem.problem import Problem
from core.problem.source import Draws
from core.reports.report import report
from core.schema.methods.pe import PeSpec
from core.schema.models.impulse_response import ImpulseResponseSpec
from core.schema.progress import Progress
from core.schema.results import Band, Message, StepResponse
from core.state import State
from core.uncertainty.bounds import Bounds
from core.uncertainty.estimate import Estimate

_TOLERANCE, _MOST_ITERATIONS = 0.05, 1000
# A response is cut short if the prior's size at its last tap is over this share of that at its
# first.
_CUT_OFF = 0.02
# The result has the covariance of at most so many parameters. A `fitted` model has all of it.
_MOST_SHOWN = 200


@dataclass(frozen=True)
class Rounds(State):
    """The outputs that are `done`, and the next round of the one under way."""

    done: tuple[Fitted, ...] = ()
    round: Round | None = None


class Regularised(Method[Rounds]):
    def __init__(self, problem: Problem, family: ImpulseResponse) -> None:
        super().__init__(problem, family)
        model, spec = problem.model, problem.method
        assert isinstance(model, ImpulseResponseSpec) and isinstance(spec, PeSpec)
        self._spec = spec
        self._outputs = [
            Output(
                problem.data.of_output(i),
                None if model.nk is None else family.nk[i],
                None if model.taps is None else family.taps[i],
                None if model.noise_lags is None else int(family.noise_lags[i]),
            )
            for i in range(len(problem.data.outputs))
        ]

    def init(self, context: Context) -> Rounds:
        return Rounds()

    def step(self, state: Rounds, context: Context) -> Step[Rounds]:
        output, spec = self._outputs[len(state.done)], self._spec
        limits = spec.tolerance or _TOLERANCE, spec.max_iterations or _MOST_ITERATIONS
        found = output.run(
            state.round or output.first(), *limits, context.seconds > spec.max_seconds
        )
        state = (
            Rounds(state.done, found) if isinstance(found, Round) else Rounds((*state.done, found))
        )
        share = len(state.done) / len(self._outputs)
        return Step(state, Progress(fraction=share), done=share == 1)

    def result(self, state: Rounds, draws: Draws | None) -> Outcome:
        fits, data = state.done, self.problem.data
        sizes = {
            "nk": [fit.nk.tolist() for fit in fits],
            "taps": [fit.taps.tolist() for fit in fits],
            "noise_lags": [len(fit.values) - int(fit.taps.sum()) - 2 for fit in fits],
        }
        problem = self.problem.with_model(self.problem.model.model_copy(update=sizes))
        family = ImpulseResponse(problem)
        theta, factor = _joined(family, fits)
        noises = theta[family.parameters.slices["noise_variance"]]
        counts, freedom = (~np.isnan(data.y)).sum(axis=0), sum(fit.freedom for fit in fits)
        estimate = Estimate(
            theta,
            factor,
            np.zeros(len(theta), bool),
            log_likelihood=float(freedom - counts @ (np.log(2 * np.pi * noises) + 1)) / 2,
            dof=round(freedom),
            algorithm="kernel regularisation",
            termination=max((fit.termination for fit in fits), key=lambda end: end != "converged"),
            iterations=sum(fit.iterations for fit in fits),
            warnings=list(self._messages(fits)),
        )
        result = report(problem, family, estimate)
        result.impulse_response = _curves(family, estimate.asymptotic.entries(theta < -np.inf))
        if len(theta) > _MOST_SHOWN:
            result.covariance = None
        return Outcome(result, estimate.asymptotic, estimate.pack(family.parameters), family)

    def _messages(self, fits: tuple[Fitted, ...]) -> Iterator[Message]:
        data = self.problem.data
        if self._outputs[0].at_rest and not data.began_at_rest:
            message = (
                "An input is a few steps or blows, so the plant is taken to have begun at rest."
            )
            yield Message(code="from_rest", message=message)
        for output, fit in zip(data.outputs, fits, strict=True):
            for j in np.flatnonzero(fit.cut_off > _CUT_OFF):
                yield Message(
                    code="response_cut_off",
                    message=f"The response of {output!r} to {data.inputs[j]!r} has not died out "
                    f"after {fit.taps[j]} taps, so its gain is not to be trusted. If the plant is "
                    "only slow, `resample` to a longer sample time, and give no `taps`. If it "
                    "integrates, rings or is unstable, use the model `auto`.",
                )


def _joined(family: ImpulseResponse, fits: tuple[Fitted, ...]) -> tuple[Vector, Matrix]:
    """Return θ and the factor of its covariance, in which the outputs are independent."""
    layout, column = family.parameters, 0
    theta = np.zeros(layout.size)
    factor = np.zeros((layout.size, sum(fit.factor.shape[1] for fit in fits)))
    theta[layout.slices["input_offset"]] = family.data.input_moments[0]
    ones: Indices = np.ones(len(fits), int)
    counts = {
        "g": family.taps.sum(axis=1),
        "d": family.noise_lags,
        "offset": ones,
        "noise_variance": ones,
    }
    for i, fit in enumerate(fits):
        rows = np.concatenate(
            [
                layout.slices[name].start + own[:i].sum() + np.arange(own[i])
                for name, own in counts.items()
            ]
        )
        theta[rows], factor[rows, column : column + fit.factor.shape[1]] = fit.values, fit.factor
        column += fit.factor.shape[1]
    return theta, factor


def _curves(family: ImpulseResponse, entries: Bounds) -> StepResponse:
    """Return the taps of all channels from lag 0, with zeros where a channel has none."""
    data, rows, first = family.data, int((family.nk + family.taps).max()), 0
    channels: dict[str, dict[str, Band]] = {name: {} for name in data.outputs}
    for (i, j), count in np.ndenumerate(family.taps):
        around = family.nk[i, j], rows - family.nk[i, j] - count
        parts = (np.pad(part, around) for part in vars(entries[first : first + count]).values())
        channels[data.outputs[i]][data.inputs[j]], first = Bounds(*parts).band(), first + int(count)
    return StepResponse(time=(data.sample_time * np.arange(rows)).tolist(), channels=channels)
