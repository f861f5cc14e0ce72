"""The phases through which one start is carried to an optimum."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

from core.arrays import Vector
from core.numerics.optimiser.descent import Descent, Iterate
from core.numerics.optimiser.objective import Objective

# `start` only finds a better start, and has limits of its own. The `fit` phases minimise the
# criterion, and share a trace and a limit. `noise` then fits what that criterion does not see.
Role: TypeAlias = Literal["start", "fit", "noise"]


class Phase(ABC):
    """`per_step` iterations make one step of the method."""

    role: Role = "fit"
    name = "descent"
    per_step = 1
    most_iterations = 500

    @abstractmethod
    def begin(self, theta: Vector) -> Iterate:
        """The cost is infinite if the phase cannot begin there."""

    @abstractmethod
    def iterate(self, at: Iterate) -> Iterate: ...

    def theta(self, at: Iterate) -> Vector:
        return at.point

    def log_likelihood(self, at: Iterate) -> float:
        return -at.cost

    def comparable(self, one: Iterate, other: Iterate) -> bool:
        """Whether two beginnings fit as many quantities, so that their costs can be compared."""
        return True


class DescentPhase(Phase):
    """The optimiser, on an objective whose points are θ unless a subclass says otherwise."""

    def __init__(self, objective: Objective, tolerance: float) -> None:
        self.descent = Descent(objective, tolerance)

    def begin(self, theta: Vector) -> Iterate:
        return self.descent.begin(theta)

    def iterate(self, at: Iterate) -> Iterate:
        return self.descent.iterate(at)
