"""A point estimate as a method: each start goes through the phases, and the best optimum is kept.

A limit only limits. The starts and their iterations form one sequence that no limit alters, and the
first limit that is met cuts it there. So a looser limit never gives a worse fit.

An optimum with a predictor's pole on the unit circle is an artefact of the free state and level.
Where the form offers a `Restriction`, the search then begins again on the restricted likelihood.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families.base import Family
from core.forms.restriction import Restriction
from core.methods.base import Context, Step
from core.methods.estimator import Estimator
from core.methods.maximum_likelihood.phases import Phase
from core.numerics.optimiser.descent import Iterate
from core.numerics.optimiser.objective import Termination
from core.numerics.optimiser.restarts import Restarts, Standings
from core.problem.problem import Problem
from core.schema.methods.base import OptimiserSpec
from core.schema.progress import Progress
from core.schema.results import Message
from core.state import State
from core.uncertainty.edge import edge_radius
from core.uncertainty.estimate import Estimate

# A restart that is still behind the best after this share of the default limit is given up.
_PATIENCE = 0.1
_LIMITS = ("max_iterations", "max_seconds")
_RESTRICTED = Message(
    code="restricted_likelihood",
    message="The likelihood rose until a zero of the noise model lay on the unit circle, where the "
    "initial state and the level fit noise through the whole record. So the estimate is that of "
    "the restricted likelihood, in which they are integrated out.",
)


@dataclass(frozen=True, slots=True)
class Attempt(State):
    """One start. It is `at` a point of the phase numbered `phase`, or None once all have ended.

    `thetas` holds the start, and then where each phase ended. `trace`, `cost` and `termination` are
    those of the `fit` phases; `log_likelihood` is that of the last phase. A `restricted` attempt
    has one phase, and all three are of the restricted likelihood.
    """

    thetas: tuple[Vector, ...]
    phase: int
    at: Iterate | None
    trace: Vector
    cost: float = math.inf
    termination: Termination = "converged"
    log_likelihood: float = -math.inf
    restricted: bool = False


@dataclass(frozen=True, slots=True)
class Fitting(State):
    """`iterations` counts those of all attempts. `limit` is the one that cut the search, if any."""

    attempt: Attempt
    standings: Standings[Attempt]
    iterations: int = 0
    limit: Termination | None = None


class MaximumLikelihood(Estimator[Fitting]):
    """A subclass gives the `phases`, and the estimate at their end. One that has a `restriction`
    gives the same for that."""

    phases: Sequence[Phase]
    restriction: Restriction | None = None

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, OptimiserSpec)
        self.spec = problem.method

    @abstractmethod
    def estimate_at(self, thetas: Sequence[Vector], log_likelihood: float) -> Estimate:
        """Return the estimate with its covariance, given where each phase ended."""

    def restricted_phase(self, restriction: Restriction) -> Phase:
        raise TypeError(f"{type(self).__name__} has no restricted likelihood")

    def restricted_estimate(self, theta: Vector, log_likelihood: float) -> Estimate:
        raise TypeError(f"{type(self).__name__} has no restricted likelihood")

    @cached_property
    def _restricted_phases(self) -> Sequence[Phase]:
        assert self.restriction is not None
        return [self.restricted_phase(self.restriction)]

    def _phases(self, attempt: Attempt) -> Sequence[Phase]:
        return self._restricted_phases if attempt.restricted else self.phases

    def failure(self, theta: Vector, cause: str) -> EstimationError:
        """Return the error for a search that could not go on from θ."""
        return EstimationError(
            "model.parameters",
            f"The search could not go on from its starting values: {cause}.",
            "Give starting values for which the predictor is stable and every output has some "
            "noise, or more `starts`.",
        )

    def init(self, context: Context) -> Fitting:
        return Fitting(self._begin(self.first_start(context), False), Standings())

    def _begin(self, theta: Vector, restricted: bool) -> Attempt:
        return self._enter(Attempt((theta,), 0, None, np.empty(0), restricted=restricted))

    def step(self, state: Fitting, context: Context) -> Step[Fitting]:
        late, attempt = context.seconds >= self.spec.max_seconds, state.attempt
        phase = self._phases(attempt)[attempt.phase]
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
        phase, at, trace = self._phases(attempt)[attempt.phase], attempt.at, list[float]()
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
        return attempt if len(attempt.thetas) > len(self._phases(attempt)) else self._enter(attempt)

    def _enter(self, attempt: Attempt) -> Attempt:
        """Begin the next phase. An estimate is never worse than its start, so the fit begins from
        there if the `start` phases have only done harm."""
        number = len(attempt.thetas) - 1
        phase = self._phases(attempt)[number]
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
        if best is attempt and self._needs_restriction(attempt):
            if late:
                return replace(state, limit="max_seconds")
            # This optimum stands only if no restricted attempt can be made.
            first = self._begin(attempt.thetas[-1], True)
            return Fitting(first, Standings(attempt), state.iterations)
        # Only the first of several `starts` is the family's own, which restarts follow on from.
        allowed = self.spec.restarts is None or standings.tried <= self.spec.restarts
        if context.branch or not allowed:
            return state
        if not self._policy(standings).wants_another(standings, state.iterations):
            return state
        if late:
            return replace(state, limit="max_seconds")
        theta = self.family.start(standings.tried - attempt.restricted, context.rng)
        return replace(state, attempt=self._begin(theta, attempt.restricted))

    def _policy(self, standings: Standings[Attempt]) -> Restarts:
        """The first restricted attempt goes on from the edge, where a search has often gone astray.
        So it is doubted, unless the family's first start then leads to the same optimum."""
        best = standings.best
        assert best is not None
        tried, iterations = standings.tried, len(best.trace)
        if best.restricted:
            agreed = standings.confirmations == tried > 1
            tried, iterations = (1, 0) if agreed else (tried + 1, iterations)
        return self.family.restarts(best.thetas[-1], tried, iterations)

    def _needs_restriction(self, attempt: Attempt) -> bool:
        if self.restriction is None or attempt.restricted:
            return False
        edge = edge_radius(self.problem.data.rows)
        return not self.restriction.has_poles_within(attempt.thetas[-1], edge)

    def _added(self, state: Fitting) -> float:
        """Return the restriction's part in the cost of the best attempt."""
        best, restriction = _best(state), self.restriction
        return restriction.at(best.thetas[-1]) if restriction and best.restricted else 0.0

    def cost(self, state: Fitting) -> float:
        return state.standings.cost - self._added(state)

    def log_likelihood(self, state: Fitting) -> float:
        return _best(state).log_likelihood + self._added(state)

    def is_cut_short(self, state: Fitting) -> bool:
        return state.limit is not None

    def theta(self, state: Fitting) -> Vector:
        return _best(state).thetas[-1]

    def trace(self, state: Fitting) -> Vector:
        best = _best(state)
        return best.trace if len(best.trace) else np.array([best.log_likelihood])

    def estimate(self, state: Fitting) -> Estimate:
        best, trace = _best(state), self.trace(state)
        try:
            if best.restricted:
                estimate = self.restricted_estimate(best.thetas[-1], self.log_likelihood(state))
                estimate.notes.append(_RESTRICTED)
            else:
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
