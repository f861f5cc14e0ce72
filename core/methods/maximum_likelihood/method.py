"""A point estimate as a method: each start goes through the phases, and the best optimum is kept.

A limit only limits. The starts and their iterations form one sequence that no limit alters, and the
first limit that is met cuts it there. So a looser limit never gives a worse fit.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families.base import Family
from core.methods.base import Context, Step
from core.methods.estimator import Estimator
from core.methods.maximum_likelihood.phases import Phase
from core.numerics.optimiser.descent import Iterate
from core.numerics.optimiser.objective import Termination
from core.numerics.optimiser.restarts import Standings
from core.problem.problem import Problem
from core.schema.methods.base import OptimiserSpec
from core.schema.progress import Progress
from core.state import State
from core.uncertainty.estimate import Estimate

# A restart that is still behind the best after this share of the default limit is given up.
_PATIENCE = 0.1
_LIMITS = ("max_iterations", "max_seconds")


@dataclass(frozen=True, slots=True)
class Attempt(State):
    """One start. It is `at` a point of the phase numbered `phase`, or None once all have ended.

    `thetas` holds the start, and then where each phase ended. `trace`, `cost` and `termination` are
    those of the `fit` phases; `log_likelihood` is that of the last phase.
    """

    thetas: tuple[Vector, ...]
    phase: int
    at: Iterate | None
    trace: Vector
    cost: float = math.inf
    termination: Termination = "converged"
    log_likelihood: float = -math.inf


@dataclass(frozen=True, slots=True)
class Fitting(State):
    """`iterations` counts those of all attempts. `limit` is the one that cut the search, if any."""

    attempt: Attempt
    standings: Standings[Attempt]
    iterations: int = 0
    limit: Termination | None = None


class MaximumLikelihood(Estimator[Fitting]):
    """A subclass gives the `phases`, and the estimate at their end."""

    phases: Sequence[Phase]

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, OptimiserSpec)
        self.spec = problem.method

    @abstractmethod
    def estimate_at(self, thetas: Sequence[Vector], log_likelihood: float) -> Estimate:
        """Return the estimate with its covariance, given where each phase ended."""

    def failure(self, theta: Vector, cause: str) -> EstimationError:
        """Return the error for a search that could not go on from θ."""
        return EstimationError(
            "model.parameters",
            f"The search could not go on from its starting values: {cause}.",
            "Give starting values for which the predictor is stable and every output has some "
            "noise, or more `starts`.",
        )

    def init(self, context: Context) -> Fitting:
        attempt = self._enter(Attempt((self.first_start(context),), 0, None, np.empty(0)))
        return Fitting(attempt, Standings())

    def step(self, state: Fitting, context: Context) -> Step[Fitting]:
        late, attempt = context.seconds >= self.spec.max_seconds, state.attempt
        phase = self.phases[attempt.phase]
        try:
            attempt, taken = self._advance(attempt, state.standings.cost, late)
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            if phase.role == "start":
                attempt, taken = self._leave(attempt, attempt.thetas[-1]), 0
            elif state.standings.best is None:
                raise self.failure(attempt.thetas[-1], str(error)) from None
            else:
                attempt, taken = replace(attempt, at=None, cost=math.inf), 0
        count = len(attempt.trace)
        progress = Progress(
            fraction=count / (count + phase.most_iterations / 25),
            phase=phase.name,
            iteration=count,
            log_likelihood=attempt.trace[-1] if count else None,
        )
        state = Fitting(attempt, state.standings, state.iterations + taken)
        if attempt.at is None:
            state = self._next_attempt(state, late, context)
        return Step(state, progress, done=state.attempt.at is None)

    def _advance(self, attempt: Attempt, best_cost: float, late: bool) -> tuple[Attempt, int]:
        """Take one step's iterations of the phase under way; also return their number."""
        phase, at, trace = self.phases[attempt.phase], attempt.at, list[float]()
        assert at is not None
        if not math.isfinite(at.cost):
            raise FloatingPointError(
                "the predictor is unstable there, or its errors are not finite"
            )
        before, fits = at.iterations, phase.role == "fit"
        limit = phase.most_iterations
        if phase.role != "start":
            limit = self.spec.max_iterations or limit
        earlier = len(attempt.trace) - before if fits else 0
        for _ in range(1 if late else phase.per_step):
            if at.termination is None and earlier + at.iterations >= limit:
                at = replace(at, termination="max_iterations")
            elif (
                fits and at.cost > best_cost and at.iterations >= _PATIENCE * phase.most_iterations
            ):
                at = replace(at, termination="stalled")
            if at.termination is not None:
                break
            at = phase.iterate(at)
            if fits and at.iterations > before + len(trace):
                trace.append(phase.log_likelihood(at))
        if late and at.termination is None:
            at = replace(at, termination="max_seconds")
        attempt = replace(attempt, at=at, trace=np.concatenate([attempt.trace, trace]))
        if at.termination is not None:
            attempt = self._leave(self._scored(attempt, phase, at), phase.theta(at))
        return attempt, at.iterations - before

    def _scored(self, attempt: Attempt, phase: Phase, at: Iterate) -> Attempt:
        """Record how a phase ended. A `noise` phase can only make the termination worse."""
        assert at.termination is not None
        if phase.role == "start":
            return attempt
        fits = phase.role == "fit"
        return replace(
            attempt,
            cost=at.cost if fits else attempt.cost,
            termination=at.termination
            if fits or attempt.termination == "converged"
            else attempt.termination,
            log_likelihood=phase.log_likelihood(at),
        )

    def _leave(self, attempt: Attempt, theta: Vector) -> Attempt:
        attempt = replace(attempt, thetas=(*attempt.thetas, theta), at=None)
        return attempt if len(attempt.thetas) > len(self.phases) else self._enter(attempt)

    def _enter(self, attempt: Attempt) -> Attempt:
        """Begin the next phase. An estimate is never worse than its start, so the fit begins from
        there if the `start` phases have only done harm."""
        number = len(attempt.thetas) - 1
        phase = self.phases[number]
        at = phase.begin(attempt.thetas[-1])
        if phase.role == "fit" and number and self.phases[number - 1].role == "start":
            try:
                first = phase.begin(attempt.thetas[0])
            except EstimationError:
                first = at
            if first.cost < at.cost and (at.cost == math.inf or phase.comparable(first, at)):
                at = first
        return replace(attempt, phase=number, at=at)

    def _next_attempt(self, state: Fitting, late: bool, context: Context) -> Fitting:
        """Rank the attempt that has ended, and begin another if the family's policy wants one."""
        attempt = state.attempt
        converged = attempt.termination == "converged"
        standings = state.standings.joined_by(attempt, attempt.cost, converged)
        state, best = replace(state, standings=standings), standings.best
        assert best is not None
        if attempt.termination in _LIMITS:
            return replace(state, limit=attempt.termination)
        # Only the first of several `starts` is the family's own, which restarts follow on from.
        allowed = self.spec.restarts is None or standings.tried <= self.spec.restarts
        if context.branch or not allowed:
            return state
        policy = self.family.restarts(best.thetas[-1], standings.tried, len(best.trace))
        if not policy.wants_another(standings, state.iterations):
            return state
        if late:
            return replace(state, limit="max_seconds")
        theta = self.family.start(standings.tried, context.rng)
        return replace(state, attempt=self._enter(Attempt((theta,), 0, None, np.empty(0))))

    def cost(self, state: Fitting) -> float:
        return state.standings.cost

    def log_likelihood(self, state: Fitting) -> float:
        return _best(state).log_likelihood

    def theta(self, state: Fitting) -> Vector:
        return _best(state).thetas[-1]

    def trace(self, state: Fitting) -> Vector:
        best = _best(state)
        return best.trace if len(best.trace) else np.array([best.log_likelihood])

    def estimate(self, state: Fitting) -> Estimate:
        best, trace = _best(state), self.trace(state)
        try:
            estimate = self.estimate_at(best.thetas[1:], best.log_likelihood)
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise self.failure(best.thetas[-1], str(error)) from None
        return replace(
            estimate,
            termination=state.limit or best.termination,
            iterations=len(trace),
            trace={"log_likelihood": trace},
        )


def _best(state: Fitting) -> Attempt:
    assert state.standings.best is not None
    return state.standings.best
