"""A method is pure `init`, `step`, `join` and `result` over a typed state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from core.arrays import Matrix, Vector
from core.families.base import Family
from core.problem.problem import Problem
from core.problem.source import Draws
from core.schema.progress import Progress
from core.schema.results import Result
from core.state import State
from core.uncertainty.propagation import Uncertainty

S = TypeVar("S")


@dataclass(frozen=True)
class Context:
    """Where a step stands. Randomness is a function of `seed`, `branch` and `step` alone.

    `seconds` is the processor time so far, of this run and of the branches that it has joined. It
    may end a job at `max_seconds`, and must affect nothing else. An estimator that is given a
    `start` begins there.
    """

    seed: int
    branch: int | None = None
    step: int = 0
    seconds: float = 0.0
    start: Vector | None = None

    def rng(self) -> np.random.Generator:
        branch = 0 if self.branch is None else self.branch + 1
        return np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=(branch, self.step))
        )


@dataclass(frozen=True)
class Step(Generic[S]):
    """The outcome of a fixed block of work, which should take well under a tenth of a second.

    `draws` are new kept draws, (draws, `Method.draw_names`). Only the lead run may give `branches`:
    each is stepped in a run of its own until `done`, and their last states come back in `join`.
    """

    state: S
    progress: Progress
    done: bool = False
    draws: Matrix | None = None
    branches: Sequence[S] = ()


@dataclass(frozen=True)
class Outcome:
    """A result, before the checks that every result passes through.

    An estimation adds what it has learnt of θ, for those checks, and as `estimate` the packed
    arrays that a later `fitted` model needs beyond the result. One that has settled the model's
    sizes adds the `family` that has them.
    """

    result: Result
    uncertainty: Uncertainty | None = None
    estimate: bytes | None = None
    family: Family | None = None


class Method(ABC, Generic[S]):
    """`S` is a `core.state.State` that holds all that the next step needs."""

    # Why `core.methods.choice` took this algorithm, where there was more than one.
    reason: str | None = None

    def __init__(self, problem: Problem, family: Family) -> None:
        self.problem, self.family = problem, family

    @property
    def draw_names(self) -> Sequence[str]:
        """Those of parameters, and then of any `core.problem.source.STATISTIC`."""
        return ()

    @abstractmethod
    def init(self, context: Context) -> S: ...

    @abstractmethod
    def step(self, state: S, context: Context) -> Step[S]: ...

    def join(self, state: S, branches: list[S], draws: Draws | None, context: Context) -> Step[S]:
        """Decide, from finished branches, whether to stop or to send them on."""
        raise TypeError(f"{type(self).__name__} has no branches")

    def arrival(self, state: S) -> Matrix | None:
        """Return rows of θ if the lead has ended here, or hands out its first chains from here:
        the estimate, and then any points in a posterior's tails."""
        return None

    def extent(self, state: S) -> Matrix | None:
        """Return such rows, but further out, if most of the work is still to be done among them
        and the state would serve as well under another integration."""
        return None

    @abstractmethod
    def result(self, state: S, draws: Draws | None) -> Outcome: ...


@dataclass(frozen=True)
class Seed(State):
    seed: int


class Analysis(Method[Seed]):
    """A method with nothing to iterate: `result` does all the work."""

    def init(self, context: Context) -> Seed:
        return Seed(context.seed)

    def step(self, state: Seed, context: Context) -> Step[Seed]:
        return Step(state, Progress(fraction=1.0), done=True)
