"""What may come before an estimation, and settles its structure or its start."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from core.families.base import Family
from core.families.roles import Initialised
from core.methods.base import Context, Method, Outcome, S, Step
from core.problem.problem import Problem, Selection, Start
from core.problem.source import Draws
from core.schema.models import AnyStructure
from core.schema.progress import Progress
from core.schema.results import Candidate, Integration
from core.state import State


class Findings(BaseModel):
    """What stages have settled: the structure, with the table of its `search`, the start, and
    any finer `integration`."""

    chosen: AnyStructure | None = None
    search: list[Candidate] | None = None
    selection: Selection | None = None
    start: Start | None = None
    cut_short: str | None = None
    integration: Integration | None = None

    def applied(self, problem: Problem) -> Problem:
        problem = problem if self.chosen is None else problem.with_model(self.chosen)
        if self.selection is not None:
            problem = problem.with_selection(self.selection)
        problem = problem if self.start is None else problem.with_start(self.start)
        if self.integration is not None:
            problem = replace(problem, integration=self.integration)
        return problem if self.cut_short is None else replace(problem, cut_short=self.cut_short)


class Stage(Method[S]):
    """It ends in findings and not in a result, and leaves half of the time to what follows."""

    @abstractmethod
    def conclude(self, state: S, findings: Findings) -> None: ...

    def is_late(self, context: Context) -> bool:
        return 2 * context.seconds > (getattr(self.problem.method, "max_seconds", None) or 3600.0)

    def result(self, state: S, draws: Draws | None) -> Outcome:
        raise TypeError("a stage has no result of its own")


@dataclass(frozen=True)
class Initialising(State):
    """The state of the family's initialiser, and whether it was hurried."""

    state: Any = None
    late: bool = False


class Initialisation(Stage[Initialising]):
    """A family's search for starting values that is too long for one step."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(family, Initialised)
        self._initialiser = family.initialiser()

    def init(self, context: Context) -> Initialising:
        return Initialising()

    def step(self, state: Initialising, context: Context) -> Step[Initialising]:
        late = self.is_late(context)
        inner, done = self._initialiser.step(state.state, context.rng, late)
        return Step(Initialising(inner, late), Progress(phase="start"), done=done)

    def conclude(self, state: Initialising, findings: Findings) -> None:
        findings.start = self._initialiser.choice(state.state)
        if state.late:
            findings.cut_short = "the search for starting values"
