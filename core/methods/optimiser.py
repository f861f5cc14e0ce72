"""What the methods that climb to a point estimate share: their result, and several starts."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families import family_for
from core.methods.base import Context, Method, Outcome, State, Step
from core.problem.source import Draws
from core.reports.report import report
from core.schema.progress import Progress
from core.uncertainty.estimate import Estimate


class Optimiser(Method):
    """`init` begins from `family.start(context.branch or 0, ...)`, so that branches differ."""

    @abstractmethod
    def cost(self, state: State) -> float:
        """Return what is minimised, in units of log-likelihood, to compare starts by."""

    @abstractmethod
    def estimate(self, state: State) -> Estimate: ...

    def theta(self, state: State) -> Vector:
        """Return the estimate alone; override this where its covariance is costly."""
        return self.estimate(state).theta

    def result(self, state: State, draws: Draws | None) -> Outcome:
        estimate = self.estimate(state)
        problem, family = self.problem, self.family
        if problem.whole is not None:
            family = family_for(problem := replace(problem, data=problem.whole))
        result = report(problem, family, estimate)
        return Outcome(result, estimate.asymptotic, estimate.pack(self.family.parameters))

    def run(self, context: Context) -> State:
        """Return the state at the end, for a caller that is itself one step."""
        state, step = self.init(context), context.step
        while True:
            step += 1
            last = self.step(state, Context(context.seed, context.branch, step))
            state = last.state
            if last.done:
                return state


class BestOf(Method):
    """Runs an optimiser from several starts, each in a branch, and keeps the best."""

    def __init__(self, optimiser: Optimiser, starts: int) -> None:
        super().__init__(optimiser.problem, optimiser.family)
        self.optimiser, self.starts = optimiser, starts

    def init(self, context: Context) -> State:
        return {}

    def step(self, state: State, context: Context) -> Step:
        if context.branch is None:
            return Step(state, Progress(phase="starts"), branches=[{}] * self.starts)
        # The starts share `max_seconds` equally.
        context = Context(context.seed, context.branch, context.step, context.seconds * self.starts)
        try:
            return self.optimiser.step(state or self.optimiser.init(context), context)
        except EstimationError as error:
            # One start that goes astray must not cost the others.
            return Step({"failure": np.array(error.args)}, Progress(fraction=1.0), done=True)

    def join(
        self, state: State, branches: list[State], draws: Draws | None, context: Context
    ) -> Step:
        ended = [branch for branch in branches if "failure" not in branch]
        if not ended:
            raise EstimationError(*branches[0]["failure"].tolist())
        return Step(min(ended, key=self.optimiser.cost), Progress(fraction=1.0), done=True)

    def result(self, state: State, draws: Draws | None) -> Outcome:
        return self.optimiser.result(state, draws)
