"""The one rule for trying several starts and keeping the best."""

import math
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from core.state import State

T = TypeVar("T")

# Optima whose log-likelihoods differ by less than this count as one: it is what a move of a third
# of a standard error costs.
SAME_OPTIMUM = 0.05


@dataclass(frozen=True)
class Standings(State, Generic[T]):
    """The `best` of the starts that have been `tried`, and how many of them have reached it."""

    best: T | None = None
    cost: float = math.inf
    converged: bool = False
    tried: int = 0
    confirmations: int = 0

    def joined_by(
        self, candidate: T, cost: float, converged: bool = True, same: float = SAME_OPTIMUM
    ) -> "Standings[T]":
        """Among equal optima the first that converged is kept, so that rounding does not decide."""
        gain = self.cost - cost if cost < math.inf else -math.inf
        confirmations = 1 if gain > same else self.confirmations + int(gain > -same)
        if gain > (same if self.converged else 0.0):
            return Standings(candidate, cost, converged, self.tried + 1, confirmations)
        return Standings(self.best, self.cost, self.converged, self.tried + 1, confirmations)


@dataclass(frozen=True)
class Restarts:
    """When to try another start. By default, never.

    At `least` so many are tried, and then more, up to `most`, until `confirmations` of them have
    reached the best optimum. None is begun once all have taken `budget` iterations together.
    """

    least: int = 1
    most: int = 1
    confirmations: int = 1
    budget: float = math.inf

    def wants_another(self, standings: Standings[Any], iterations: int = 0) -> bool:
        unsure = standings.tried < self.least or standings.confirmations < self.confirmations
        return unsure and standings.tried < self.most and iterations < self.budget
