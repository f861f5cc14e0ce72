"""A search for starting values that is too long for one step, and comes before the method."""

from core.families.base import Family, Scout
from core.methods.base import Method, Outcome, State, Step, Tick
from core.problem import Problem
from core.source import Draws
from core.spec.progress import Progress


class Scouting(Method):
    def __init__(self, problem: Problem, family: Family, scout: Scout) -> None:
        super().__init__(problem, family)
        self.scout = scout

    def init(self, tick: Tick) -> State:
        return {}

    def step(self, state: State, tick: Tick) -> Step:
        late = 2 * tick.seconds > (getattr(self.problem.method, "max_seconds", None) or 3600.0)
        state, done = self.scout.step(state, tick.rng, late)
        return Step(state, Progress(phase="start"), done=done)

    def result(self, state: State, draws: Draws | None) -> Outcome:
        raise TypeError("scouting ends in a start, from which another method then estimates")
