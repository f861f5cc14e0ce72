"""A method is pure `init`, `step` and `result` over plain arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from core.arrays import Matrix
from core.families.base import Family
from core.problem import Problem
from core.source import Draws
from core.spec.progress import Progress
from core.spec.results import Result

# Arrays, numbers and strings by name: all that the next step needs.
State: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Tick:
    """Where a step stands. Randomness is a function of `seed`, `branch` and `step` alone.

    `seconds` is the computing time so far, of this run and of the branches that it has joined. It
    may end a job at `max_seconds`, and must affect nothing else.
    """

    seed: int
    branch: int | None = None
    step: int = 0
    seconds: float = 0.0

    def rng(self) -> np.random.Generator:
        branch = 0 if self.branch is None else self.branch + 1
        return np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=(branch, self.step))
        )


@dataclass(frozen=True)
class Step:
    """The outcome of a fixed block of work, which should take well under a tenth of a second.

    `draws` are new kept draws, (draws, `Method.draw_names`). Only the lead run may give `branches`:
    each is stepped in a run of its own until `done`, and their last states come back in `join`.
    """

    state: State
    progress: Progress
    done: bool = False
    draws: Matrix | None = None
    branches: Sequence[State] = ()


@dataclass(frozen=True)
class Outcome:
    """A result, and the packed arrays that a later `fitted` model needs beyond it."""

    result: Result
    estimate: bytes | None = None


class Method(ABC):
    def __init__(self, problem: Problem, family: Family) -> None:
        self.problem, self.family = problem, family

    @classmethod
    def suits(cls, problem: Problem, family: Family) -> bool:
        """Whether the family offers the form that this way of doing the method needs."""
        return True

    @property
    def draw_names(self) -> Sequence[str]:
        return ()

    @abstractmethod
    def init(self, tick: Tick) -> State: ...

    @abstractmethod
    def step(self, state: State, tick: Tick) -> Step: ...

    def join(self, state: State, branches: list[State], draws: Draws | None, tick: Tick) -> Step:
        """Decide, from finished branches, whether to stop or to send them on."""
        raise TypeError(f"{type(self).__name__} has no branches")

    @abstractmethod
    def result(self, state: State, draws: Draws | None) -> Outcome: ...


class Analysis(Method):
    """A method with nothing to iterate: `result` does all the work."""

    def init(self, tick: Tick) -> State:
        return {"seed": np.uint64(tick.seed)}

    def step(self, state: State, tick: Tick) -> Step:
        return Step(state, Progress(fraction=1.0), done=True)
