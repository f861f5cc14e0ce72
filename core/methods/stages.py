"""What may come before an estimation, and settles its structure or its start."""

from abc import abstractmethod

from pydantic import BaseModel

from core.families.base import Family
from core.families.roles import Initialiser
from core.methods.base import Context, Method, Outcome, State, Step
from core.problem.problem import Problem, Start
from core.problem.source import Draws
from core.schema.models import AnyStructure
from core.schema.progress import Progress
from core.schema.results import Candidate


class Findings(BaseModel):
    """What stages have settled: the structure, with the table of its `search`, and the start."""

    chosen: AnyStructure | None = None
    search: list[Candidate] | None = None
    start: Start | None = None

    def applied(self, problem: Problem) -> Problem:
        problem = problem if self.chosen is None else problem.with_model(self.chosen)
        return problem if self.start is None else problem.with_start(self.start)


class Stage(Method):
    """It ends in findings and not in a result, and leaves half of the time to what follows."""

    @abstractmethod
    def conclude(self, state: State, findings: Findings) -> None: ...

    def is_late(self, context: Context) -> bool:
        return 2 * context.seconds > (getattr(self.problem.method, "max_seconds", None) or 3600.0)

    def result(self, state: State, draws: Draws | None) -> Outcome:
        raise TypeError("a stage has no result of its own")


class Initialisation(Stage):
    """A family's search for starting values that is too long for one step."""

    def __init__(self, problem: Problem, family: Family, initialiser: Initialiser) -> None:
        super().__init__(problem, family)
        self._initialiser = initialiser

    def init(self, context: Context) -> State:
        return None

    def step(self, state: State, context: Context) -> Step:
        state, done = self._initialiser.step(state, context.rng, self.is_late(context))
        return Step(state, Progress(phase="start"), done=done)

    def conclude(self, state: State, findings: Findings) -> None:
        findings.start = self._initialiser.choice(state)
