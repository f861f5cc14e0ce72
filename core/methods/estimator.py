"""What the methods that end in a point estimate share: their result, and several starts."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Generic

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.families import family_for
from core.families.base import FIRST_RANDOM_START
from core.methods.base import Context, Method, Outcome, S, Step
from core.numerics.optimiser.restarts import Standings
from core.problem.source import Draws
from core.reports.report import report
from core.reports.structure import at_least, widened
from core.schema.progress import Progress
from core.state import State
from core.uncertainty.estimate import Estimate


class Estimator(Method[S]):
    """`init` begins from `first_start`, so that branches differ."""

    # The measured values on which the likelihood is conditioned, and which it so leaves out.
    conditioned = 0

    def first_start(self, context: Context) -> Vector:
        if context.start is not None:
            return context.start
        return self.family.start(FIRST_RANDOM_START * (context.branch or 0), context.rng)

    @abstractmethod
    def cost(self, state: S) -> float:
        """Return what is minimised, in units of log-likelihood, to compare starts by."""

    def log_likelihood(self, state: S) -> float:
        """Return the log-likelihood of the estimate, as the search itself has found it."""
        return -self.cost(state)

    def is_cut_short(self, state: S) -> bool:
        """Whether a limit on iterations or time has ended the run, and so any further search."""
        return False

    @abstractmethod
    def estimate(self, state: S) -> Estimate: ...

    def theta(self, state: S) -> Vector:
        """Return the estimate alone; override this where its covariance is costly."""
        return self.estimate(state).theta

    def arrival(self, state: S) -> Matrix:
        return self.theta(state)[None]

    def result(self, state: S, draws: Draws | None) -> Outcome:
        estimate = self.estimate(state)
        problem, family = self.problem, self.family
        if problem.whole is not None:
            estimate = estimate.scaled(problem.likelihood_scale)
            family = family_for(problem := problem.original)
        gain_stds = problem.selection.gain_stds if problem.selection else {}
        result = report(problem, family, estimate := widened(estimate, family, gain_stds))
        for name, summary in (result.derived or {}).items():
            result.derived[name] = at_least(summary, gain_stds.get(name, 0.0))  # type: ignore[index]
        return Outcome(result, estimate.asymptotic, estimate.pack(self.family.parameters))

    def run(self, context: Context) -> S:
        """Return the state at the end, for a caller that is itself one step."""
        state = self.init(context)
        while True:
            context = Context(context.seed, context.branch, context.step + 1)
            last = self.step(state, context)
            state = last.state
            if last.done:
                return state


@dataclass(frozen=True)
class Entrant(State, Generic[S]):
    """One start: the estimator's state once it has begun, or the error that ended it."""

    state: S | None = None
    failure: tuple[str, ...] = ()


class BestOf(Method[Entrant[Any]]):
    """Runs an estimator from several starts, each in a branch, and keeps the best."""

    def __init__(self, estimator: Estimator[Any], starts: int) -> None:
        super().__init__(estimator.problem, estimator.family)
        self.estimator, self.starts, self.reason = estimator, starts, estimator.reason

    def init(self, context: Context) -> Entrant[Any]:
        return Entrant()

    def step(self, state: Entrant[Any], context: Context) -> Step[Entrant[Any]]:
        if context.branch is None:
            return Step(state, Progress(phase="starts"), branches=[state] * self.starts)
        # The starts share `max_seconds` equally.
        context = replace(context, seconds=context.seconds * self.starts)
        try:
            step = self.estimator.step(state.state or self.estimator.init(context), context)
        except EstimationError as error:
            # One start that goes astray must not cost the others.
            return Step(Entrant(failure=error.args), Progress(fraction=1.0), done=True)
        return Step(Entrant(step.state), step.progress, step.done)

    def join(
        self,
        state: Entrant[Any],
        branches: list[Entrant[Any]],
        draws: Draws | None,
        context: Context,
    ) -> Step[Entrant[Any]]:
        standings = Standings[Entrant[Any]]()
        for branch in (branch for branch in branches if not branch.failure):
            standings = standings.joined_by(branch, self.estimator.cost(branch.state), same=0.0)
        if standings.best is None:
            raise EstimationError(*branches[0].failure)
        return Step(standings.best, Progress(fraction=1.0), done=True)

    def arrival(self, state: Entrant[Any]) -> Matrix | None:
        return None if state.state is None else self.estimator.arrival(state.state)

    def result(self, state: Entrant[Any], draws: Draws | None) -> Outcome:
        return self.estimator.result(state.state, draws)
