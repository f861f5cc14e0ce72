"""A search is written as a plan: a generator that yields each fit that it needs, and is sent the
outcome. It reads as a plain loop, and yet runs in short steps. To resume, it is replayed on the
outcomes so far, so it must depend on nothing else."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from core.arrays import Vector
from core.problem.problem import Problem
from core.state import State

T = TypeVar("T")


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


# A fit that failed, or for which no time was left, is answered with None.
Plan: TypeAlias = Generator[Request, Fitted | None, T]
