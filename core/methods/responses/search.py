"""The stage before any fit to responses: it settles the orders, the start and the weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from core.families.responses.orders import Plan
from core.families.responses.trials import Trial
from core.methods.base import Context, Step
from core.methods.responses.structure import findings_of, plans
from core.methods.stages import Findings, Stage
from core.problem.problem import Problem
from core.schema.progress import Progress
from core.state import State

# Of each plan, so many trials are kept for the table.
_KEPT = 8
# A usual plan has about this many trials, which its progress is measured against.
_USUAL = 20
_NOT_TRIED = Trial(np.empty(0, complex), 0, np.empty(0), (), 0)


@dataclass(frozen=True)
class Searching(State):
    """The `rankings` of the plans that have ended, and the `outcomes` of the one under way."""

    rankings: tuple[tuple[Trial, ...], ...] = ()
    outcomes: tuple[Trial, ...] = ()
    cut_short: bool = False


class ResponseSearch(Stage[Searching]):
    """To resume, a plan is replayed on its outcomes."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._plans = problem, plans(problem)
        self._running: tuple[tuple[int, int], Plan, Callable[[], Trial]] | None = None

    def init(self, context: Context) -> Searching:
        return Searching()

    def _request(self, state: Searching) -> tuple[Plan, Callable[[], Trial]]:
        if self._running and self._running[0] == (len(state.rankings), len(state.outcomes)):
            return self._running[1:]
        request = next(plan := self._plans[len(state.rankings)]())
        for outcome in state.outcomes:
            request = plan.send(outcome)
        return plan, request

    def step(self, state: Searching, context: Context) -> Step[Searching]:
        plan, request = self._request(state)
        if self.is_late(context) and any(map(self._will_do, state.outcomes)):
            state, outcome = replace(state, cut_short=True), _NOT_TRIED
        else:
            outcome = request()
        state = replace(state, outcomes=(*state.outcomes, outcome))
        try:
            self._running = (len(state.rankings), len(state.outcomes)), plan, plan.send(outcome)
        except StopIteration as end:
            ranking: list[Trial] = end.value
            # For `auto`, the best transfer function and the best process must both be among them.
            kinds = ([one for one in ranking if bool(one.shape) == b] for b in (False, True))
            kept = sorted((one for own in kinds for one in own[:_KEPT]), key=lambda one: one.score)
            state = Searching((*state.rankings, tuple(kept)), (), state.cut_short)
        count = len(state.outcomes)
        fraction = (len(state.rankings) + count / (count + _USUAL)) / len(self._plans)
        return Step(state, Progress(fraction=fraction, phase="search"), done=fraction == 1)

    def _will_do(self, trial: Trial) -> bool:
        return trial.score < np.inf and (
            self.problem.model.type != "state_space" or bool(trial.shape)
        )

    def conclude(self, state: Searching, findings: Findings) -> None:
        findings.chosen, findings.start, findings.search = findings_of(self.problem, state.rankings)
        if state.cut_short:
            findings.cut_short = "the search for a structure"
