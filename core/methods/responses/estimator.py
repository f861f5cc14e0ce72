"""Maximum likelihood on all the lines, for each group of channels in turn."""

import math
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families.base import Family
from core.families.responses import coefficients
from core.families.responses.family import ResponseFamily
from core.forms.frequency.blocks import Coefficients, Path, poles_of
from core.forms.frequency.criterion import Weighted
from core.forms.frequency.information import information
from core.forms.frequency.noise import noises
from core.forms.frequency.rational import Rational
from core.methods.base import Context, Step
from core.methods.estimator import Estimator
from core.methods.maximum_likelihood.phases import DescentPhase
from core.numerics.optimiser.descent import Iterate
from core.numerics.optimiser.objective import Termination
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.models.continuous import ABSENT, PROCESS, TRANSFER_FUNCTION
from core.schema.progress import Progress
from core.state import State
from core.uncertainty.covariance import estimate_from
from core.uncertainty.estimate import Estimate
from core.uncertainty.small_sample import SmallSample, t_quantile

# For each coefficient: what a move of a thirtieth of its standard error costs.
_TOLERANCE = 5e-4
# The multiplications in one step of the method, which is never less than one iteration.
_STEP_WORK, _MOST_PER_STEP = 3e7, 50


class _ByCoefficients(DescentPhase):
    def __init__(self, criterion: Coefficients, tolerance: float) -> None:
        super().__init__(criterion, tolerance)
        self._criterion = criterion

    def begin(self, theta: Vector) -> Iterate:
        return super().begin(theta[self._criterion.entries])

    def theta(self, at: Iterate) -> Vector:
        theta, block = self._criterion.theta(at.point), self._criterion.paths[0].blocks[0]
        if block.kind == PROCESS:
            ordered = theta.copy()
            coefficients.order_lags(ordered, block)
            held = np.delete(ordered != theta, self._criterion.entries).any()
            if not held and self._criterion.cost(ordered[self._criterion.entries]) < math.inf:
                return ordered
        return theta


class _ByPoles(DescentPhase):
    """For a transfer function that is free of constraints."""

    def __init__(
        self, channel: Weighted, path: Path, theta: Vector, stable: bool, tolerance: float
    ) -> None:
        poles, last = sum(block.states for block in path.blocks), path.blocks[-1]
        zeros = poles - last.places[: last.states + 1].count(ABSENT)
        self._criterion = Rational([channel], poles, zeros, last.places[-1] != ABSENT, stable)
        super().__init__(self._criterion, tolerance)
        self._path, self._theta = path, theta

    def begin(self, theta: Vector) -> Iterate:
        poles = np.concatenate([poles_of(block, theta) for block in self._path.blocks])
        return super().begin(self._criterion.point(poles, [self._path.dead_time(theta)]))

    def theta(self, at: Iterate) -> Vector:
        criterion, theta = self._criterion, self._theta.copy()
        poles, (delay,) = criterion.poles_at(at.point), criterion.dead_times_at(at.point)
        coefficients.put_transfer_function(theta, self._path, criterion.channels[0], poles, delay)
        return theta


@dataclass(frozen=True)
class Fitting(State):
    """θ has the optima of so many groups as are `done`, which sum to this `cost`. The next is `at`
    a point. `gains` are those of each iteration."""

    theta: Vector
    gains: Vector
    done: int = 0
    at: Iterate | None = None
    cost: float = 0.0
    termination: Termination = "converged"


class ResponseFit(Estimator[Fitting]):
    family: ResponseFamily

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, PeSpec)
        self._spec = problem.method

    def _phase(self, state: Fitting) -> DescentPhase:
        family, group = self.family, self.family.groups[state.done]
        tolerance = self._spec.tolerance or _TOLERANCE * max(len(family.entries(group)), 1)
        path, channel = family.paths[group[0]], family.weighted[group[0]]
        free = family.parameters.free[family.places(group)].all()
        if path.blocks[0].kind == TRANSFER_FUNCTION and free and family.is_open(group):
            return _ByPoles(channel, path, state.theta, family.stable, tolerance)
        return _ByCoefficients(family.criterion(group, state.theta), tolerance)

    def init(self, context: Context) -> Fitting:
        return Fitting(self.first_start(context), np.empty(0))

    def step(self, state: Fitting, context: Context) -> Step[Fitting]:
        family, phase, late = (
            self.family,
            self._phase(state),
            context.seconds >= self._spec.max_seconds,
        )
        group, gains = family.groups[state.done], list[float]()
        work = (
            sum(len(family.data.lines[k]) for k in group) * (10 + len(family.entries(group))) ** 2
        )
        at = state.at or phase.begin(state.theta)
        if not math.isfinite(at.cost):
            raise _failure("the model is unstable there, or its response is not finite")
        at = at if len(at.point) else replace(at, termination="converged")
        for _ in range(1 if late else max(1, min(_MOST_PER_STEP, int(_STEP_WORK / work)))):
            if not at.termination and at.iterations >= (
                self._spec.max_iterations or phase.most_iterations
            ):
                at = replace(at, termination="max_iterations")
            if at.termination:
                break
            try:
                before, at = at, phase.iterate(at)
            except (FloatingPointError, np.linalg.LinAlgError) as error:
                raise _failure(str(error)) from None
            gains += [before.cost - at.cost] * (at.iterations > before.iterations)
        state = replace(state, at=at, gains=np.concatenate([state.gains, gains]))
        if ended := at.termination or ("max_seconds" if late else None):
            worst = ended if state.termination == "converged" else state.termination
            cost = state.cost + at.cost
            state = Fitting(phase.theta(at), state.gains, state.done + 1, None, cost, worst)
        fraction = state.done / len(family.groups)
        progress = Progress(fraction=fraction, phase=phase.name, iteration=len(state.gains))
        return Step(state, progress, done=fraction == 1)

    def cost(self, state: Fitting) -> float:
        return state.cost

    def estimate(self, state: Fitting) -> Estimate:
        family, theta, stages, quantiles, total = self.family, state.theta.copy(), [], [], 0.0
        for group in family.groups:
            criterion = family.criterion(group, theta)
            if not (cost := criterion.cost(point := criterion.origin)) < math.inf:
                raise _failure("its coefficients are beyond the range or the precision of a double")
            found, places = noises(criterion, point), family.variances[group]
            count = 2 * sum(len(channel.lines) for channel in criterion.channels)
            total, left = total - cost, max(count - len(point), 1)
            theta[places] = np.multiply(list(criterion.variances(point)), count / left)
            stages.append(information(criterion, point, found, places, len(theta)))
            # Each piece of the noise's variance rests on its own share of the errors.
            freedom = left / sum((1 + noise.pieces) * noise.inflation for noise in found)
            quantiles.append(t_quantile(np.array(max(freedom, 1.0))))
        algorithm = "Vector fitting, then Gauss-Newton with Levenberg-Marquardt damping"
        basis = family.basis if family.basis.any() else None
        estimate = estimate_from(theta, stages, total, algorithm, basis)
        ranks = [int(stage.curvature.trace()) for stage in stages]
        trace = total - np.append(np.cumsum(state.gains[::-1])[::-1], 0.0)
        return replace(
            estimate,
            small_sample=SmallSample(np.repeat(quantiles, ranks)[::-1].copy()),
            termination=state.termination,
            iterations=max(len(state.gains), 1),
            trace={"log_likelihood": trace[-max(len(state.gains), 1) :]},
        )


def _failure(cause: str) -> EstimationError:
    return EstimationError(
        "model",
        f"The fit could not go on: {cause}.",
        "Give other values for its parameters, or fewer poles, or set `stable` to false.",
    )
