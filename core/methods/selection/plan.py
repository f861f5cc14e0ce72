"""A search is written as a plan: a generator that yields each fit that it needs, and is sent the
outcome. It reads as a plain loop, and yet runs in short steps. To resume, it is replayed on the
outcomes so far, so it must depend on nothing else."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from core.arrays import Vector
from core.data.records import Data
from core.problem.problem import Problem
from core.state import State

T = TypeVar("T")

# With fewer values than this in all its channels, a search is over before other slots could help.
_WORTH_SHARING = 8000


@dataclass(frozen=True)
class Request:
    """A problem to fit, whether its gains are wanted with their errors, and the best model so
    far."""

    problem: Problem
    with_gains: bool = False
    best: str | None = None


@dataclass(frozen=True)
class Fitted(State):
    """The likelihood is `conditioned` on so many first values. `gains` has the value of each
    channel's gain, by output and then input, and `gain_stds` its standard error, if they were asked
    for."""

    theta: Vector
    log_likelihood: float
    conditioned: int
    gains: Vector | None = None
    gain_stds: Vector | None = None


@dataclass(frozen=True)
class Fork:
    """An offer of so many plans, to be run in branches of the job."""

    plans: int


@dataclass(frozen=True)
class Share(State):
    """The answer to a `Fork` in a branch: which of the plans is its own."""

    index: int


@dataclass(frozen=True)
class Results(State):
    """What a branch ends with; and, with those of all branches, the lead's answer to a `Fork`."""

    each: tuple[Any, ...]


# A fit that failed or for which no time was left, and a fork that is declined, get None.
Answer: TypeAlias = Fitted | Share | Results | None
Plan: TypeAlias = Generator[Request | Fork | Results, Answer, T]


def fit(request: Request) -> Plan[Fitted | None]:
    answer = yield request
    assert answer is None or isinstance(answer, Fitted)
    return answer


def together(plans: Sequence[Plan[T]], data: Data) -> Plan[list[T]]:
    """Run independent plans on `data`, spread over slots if that pays, and return their results,
    which a checkpoint must be able to hold."""
    if data.u.size + data.y.size >= _WORTH_SHARING and (answer := (yield Fork(len(plans)))):
        if isinstance(answer, Results):
            return list(answer.each)
        assert isinstance(answer, Share)
        yield Results(((yield from plans[answer.index]),))
    results = []
    for plan in plans:
        results.append((yield from plan))
    return results
