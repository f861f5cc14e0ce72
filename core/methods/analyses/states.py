"""The `filter` and `smooth` jobs on a posterior: the states with θ integrated out.

Over draws of θ, a state's mean is the mean of its means, and its variance is the mean of its
variances plus the variance of its means.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.errors import EstimationError
from core.methods.base import Context, Method, Outcome, Step
from core.problem.source import Draws
from core.reports.states import state_tracks
from core.schema.progress import Progress
from core.schema.results import Message
from core.state import State
from core.uncertainty.posterior import CURVE_DRAWS, Posterior
from core.uncertainty.propagation import uncertainty_of

# The nanoseconds of work in a step, and in all unless that leaves fewer than so many draws.
_STEP_WORK, _WORK, _LEAST_DRAWS = 5e7, 2e9, 200


class AtAnyValues(Protocol):
    """What a filter or a smoother offers beside its run at the central θ."""

    @property
    def draw_work(self) -> float:
        """The rough nanoseconds that `moments` takes."""

    def moments(self, theta: Vector, rng: np.random.Generator) -> Array | None:
        """Return the states' means and variances (2, rows, states), unless θ cannot give the data.
        They may be noisy, as long as they add up to the right ones over many draws."""


@dataclass(frozen=True)
class Averaging(State):
    """`central` is the state of the run at the central θ, which has `ended` before any draw is
    `tried`. `sums` are of the means less the `origin`, and of their squares plus the variances,
    over the draws that were `used`."""

    central: Any
    ended: bool = False
    tried: int = 0
    used: int = 0
    origin: Matrix | None = None
    sums: Array | None = None


class OverDraws(Method[Averaging]):
    """The log-likelihood and its score stay those at the central θ."""

    def __init__(self, central: Method[Any]) -> None:
        super().__init__(central.problem, central.family)
        self.estimator, self.reason = central, central.reason
        self._states: AtAnyValues = central  # type: ignore[assignment]

    @cached_property
    def _thetas(self) -> Matrix:
        posterior = uncertainty_of(self.problem)
        assert isinstance(posterior, Posterior)
        most = int(np.clip(_WORK / self._states.draw_work, _LEAST_DRAWS, CURVE_DRAWS))
        chains = range(posterior.draws.shape[0])
        return np.concatenate([part for c in chains for part in posterior.thetas(c, most)])

    def init(self, context: Context) -> Averaging:
        return Averaging(self.estimator.init(context))

    def step(self, state: Averaging, context: Context) -> Step[Averaging]:
        if not state.ended:
            step = self.estimator.step(state.central, context)
            return Step(Averaging(step.state, step.done), Progress(phase=step.progress.phase))
        rng, count = context.rng(), max(int(_STEP_WORK / self._states.draw_work), 1)
        for theta in self._thetas[state.tried : state.tried + count]:
            state = _added(state, self._states.moments(theta, rng))
        fraction = state.tried / len(self._thetas)
        return Step(state, Progress(fraction=fraction, phase="draws"), done=fraction == 1)

    def result(self, state: Averaging, draws: Draws | None) -> Outcome:
        result = self.estimator.result(state.central, draws).result
        if state.sums is None or state.origin is None:
            cause = "These data are impossible under every draw of the posterior."
            raise EstimationError("data", cause, "Check them, or fit the model to them.")
        shift, squares = state.sums / state.used
        result.states = state_tracks(
            list(result.states or ()), state.origin + shift, squares - shift**2
        )
        result.uncertainty = "draws"
        result.algorithm = f"{result.algorithm}, over {state.used} draws of the parameters"
        if state.used < state.tried:
            message = (
                f"Only {state.used} of {state.tried} draws of the parameters could give these "
                "data, and the states are over those."
            )
            result.warnings = [*result.warnings, Message(code="not_in_every_draw", message=message)]
        return Outcome(result)


def _added(state: Averaging, moments: Array | None) -> Averaging:
    if moments is None:
        return replace(state, tried=state.tried + 1)
    mean, variance = moments
    origin = mean if state.origin is None else state.origin
    sums = np.array([mean - origin, np.square(mean - origin) + variance])
    sums += 0.0 if state.sums is None else state.sums
    return Averaging(state.central, True, state.tried + 1, state.used + 1, origin, sums)
