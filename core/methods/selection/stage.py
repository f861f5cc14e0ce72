"""A plan run as a stage of a job: each step is one step of the fit that the plan has asked for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from core.errors import EstimationError, JobError
from core.methods.base import Context, Step
from core.methods.choice import estimator_for
from core.methods.estimator import Estimator
from core.methods.selection.plan import Answer, Fitted, Fork, Plan, Request, Results, Share
from core.methods.selection.selection import select
from core.methods.stages import Findings, Stage
from core.problem.problem import Problem
from core.problem.source import Draws
from core.reports.derived import invariants
from core.schema.progress import Progress
from core.state import State

# A typical search has about this many fits for each output, which its progress is measured against.
_USUAL_FITS = 60


@dataclass(frozen=True)
class Searching(State):
    """The `outcomes` so far, and the state of the `fit` under way. `failure` is why a fit last
    failed, and `cut_short` whether any was left out for want of time.

    A branch is one of so many `shares`, handed out after so many seconds had been `spent`. Its last
    outcome is its `Results`.
    """

    outcomes: tuple[Answer, ...] = ()
    fit: Any = None
    failure: str = ""
    cut_short: bool = False
    shares: int = 0
    spent: float = 0.0


class _Replay:
    """A plan that has been sent so many outcomes: its next `request`, or else its `findings`."""

    def __init__(self, plan: Plan[Findings | None]) -> None:
        self._plan, self.sent = plan, 0
        self.request: Request | Fork | Results | None = None
        self.findings: Findings | None = None
        self.estimator: Estimator[Any] | None = None
        self._send(None)

    def catch_up(self, outcomes: tuple[Answer, ...]) -> None:
        for outcome in outcomes[self.sent :]:
            self.sent += 1
            self._send(outcome)

    def _send(self, outcome: Answer) -> None:
        self.estimator = None
        try:
            self.request = self._plan.send(outcome)
        except StopIteration as end:
            self.request, self.findings = None, end.value


class Search(Stage[Searching]):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._replay: _Replay | None = None

    def init(self, context: Context) -> Searching:
        return Searching()

    def _at(self, state: Searching) -> _Replay:
        if self._replay is None or self._replay.sent > len(state.outcomes):
            self._replay = _Replay(select(self.problem))
        self._replay.catch_up(state.outcomes)
        return self._replay

    def step(self, state: Searching, context: Context) -> Step[Searching]:
        replay, count = self._at(state), len(state.outcomes)
        usual = _USUAL_FITS * (1 if state.shares else len(self.problem.data.outputs))
        fraction = count / (count + usual)
        progress = Progress(fraction=fraction, phase="search", iteration=count)
        if (request := replay.request) is None:
            return Step(state, progress, done=True)
        if isinstance(request, Results):
            return Step(replace(state, outcomes=(request,)), progress, done=True)
        if isinstance(request, Fork):
            return self._fork(state, request.plans, progress, context)
        progress.best, outcome = request.best, None
        seconds = state.spent + max(state.shares, 1) * context.seconds
        if self.is_late(replace(context, seconds=seconds)) and request.best is not None:
            state = replace(state, cut_short=True)
        else:
            try:
                estimator = replay.estimator = replay.estimator or estimator_for(request.problem)
                # Candidates have no limit of time but the search's.
                context = Context(context.seed, None, context.step)
                last = estimator.step(state.fit or estimator.init(context), context)
                if not last.done:
                    return Step(replace(state, fit=last.state), progress)
                outcome = _outcome(estimator, last.state, request.with_gains)
            except JobError as error:
                state = replace(state, failure=error.cause)
        return Step(replace(state, outcomes=(*state.outcomes, outcome), fit=None), progress)

    def _fork(
        self, state: Searching, count: int, progress: Progress, context: Context
    ) -> Step[Searching]:
        if state.shares:
            return Step(replace(state, outcomes=(*state.outcomes, None)), progress)
        branches = [
            Searching((*state.outcomes, Share(i)), shares=count, spent=context.seconds)
            for i in range(count)
        ]
        return Step(state, progress, branches=branches)

    def join(
        self, state: Searching, branches: list[Searching], draws: Draws | None, context: Context
    ) -> Step[Searching]:
        ends = [end for one in branches if isinstance(end := one.outcomes[-1], Results)]
        state = Searching(
            (*state.outcomes, Results(tuple(end.each[0] for end in ends))),
            failure=max(one.failure for one in (state, *branches)),
            cut_short=any(one.cut_short for one in (state, *branches)),
        )
        return Step(state, Progress(fraction=0.5, phase="search"))

    def conclude(self, state: Searching, findings: Findings) -> None:
        if (found := self._at(state).findings) is None:
            raise EstimationError(
                "model", f"No order could be fitted. {state.failure}".rstrip(), "Give the orders."
            )
        for name in found.model_fields_set:
            setattr(findings, name, getattr(found, name))
        if state.cut_short:
            findings.cut_short = "the search for a structure"


def _outcome(estimator: Estimator[Any], state: Any, with_gains: bool) -> Fitted:
    fitted = Fitted(estimator.theta(state), estimator.log_likelihood(state), estimator.conditioned)
    if not with_gains or (found := invariants(estimator.family, fitted.theta)) is None:
        return fitted
    names, function = found
    gains = np.array([name.startswith("gain[") for name in names], bool)
    uncertainty = estimator.estimate(state).asymptotic.without(estimator.family.parameters.nuisance)
    bounds = uncertainty.bounds(lambda thetas: function(thetas)[:, gains])
    return replace(fitted, gains=bounds.value, gain_stds=bounds.std)
