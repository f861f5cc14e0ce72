"""What the optimiser asks of a cost. Costs are in units of log-likelihood, and are minimised."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from core.arrays import Matrix, Vector

# How a search ended. `stalled`: it found no way on, although the point is not shown to be optimal.
Termination: TypeAlias = Literal["converged", "stalled", "max_iterations", "max_seconds"]

# Below this share of the curvature's diagonal, damping is lost in rounding.
LEAST_DAMPING = 1e-13


class Constraints(NamedTuple):
    """To first order, a step δ is allowed if `normals` δ ≤ `slack`."""

    normals: Matrix
    slack: Vector

    @classmethod
    def box(cls, down: Vector, up: Vector) -> "Constraints":
        """Return `down` ≤ δ ≤ `up`, without the infinite limits."""
        slack = np.concatenate([up, -down])
        (rows,) = np.isfinite(slack).nonzero()
        normals = np.zeros((len(rows), len(up)))
        normals[np.arange(len(rows)), rows % max(len(up), 1)] = np.where(rows < len(up), 1.0, -1.0)
        return cls(normals, slack[rows])

    def joined(self, other: "Constraints") -> "Constraints":
        return Constraints(*map(np.concatenate, zip(self, other, strict=True)))


class Inverse(Protocol):
    """The inverse of H + λ D, for a curvature H ≥ 0, its diagonal D and a damping λ."""

    def solve(self, gradient: Vector, damping: float) -> Vector:
        """Apply it to a gradient, leaving alone the directions in which H is singular."""

    def solve_rows(self, rows: Matrix, damping: float) -> Matrix:
        """Apply it to each row, in every direction. The damping makes that possible."""


class Curvature(Inverse, Protocol):
    def directions(self, gradient: Vector, count: int) -> Matrix:
        """Return as rows the `count` steepest coordinates and the `count` steepest principal axes
        of H, each scaled to unit curvature."""


@dataclass(slots=True)
class Trial:
    """Local coordinates `x`, the `point` that they stand for, and the cost there.

    The gradient in `x` is needed at the origin, and elsewhere only for secant steps.
    """

    x: Vector
    point: Vector
    cost: float
    gradient: Vector | None = None


class Expansion(ABC):
    """The cost about one point, in local coordinates of the objective's choosing."""

    origin: Trial
    gradient: Vector
    curvature: Curvature

    @abstractmethod
    def trial(self, x: Vector, repair: bool) -> Trial | None:
        """Return None where the cost is undefined. With `repair`, first bring back a point that
        has gone just past a constraint, as a step along a curved one does."""

    @abstractmethod
    def constraints(self, at: Trial) -> Constraints: ...

    def accept(self, trial: Trial) -> float:
        """Return the objective's cost at a trial, which may have been scored on a frozen scale."""
        return trial.cost

    def secant_steps(self, reduction: float) -> int:
        """Return how many quasi-Newton steps may reuse this curvature, given what they have
        gained so far. That pays where a curvature costs many gradients."""
        return 0

    def escape(self, tolerance: float) -> tuple[Vector, float] | None:
        """Return a better point and its cost, if the origin is a saddle of these coordinates."""
        return None


class Objective(ABC):
    """`extrapolates` says that points can be moved along a line and compared by `cost`."""

    extrapolates = False
    first_damping = LEAST_DAMPING

    @abstractmethod
    def cost(self, point: Vector) -> float:
        """Return infinity where the cost is undefined or the point is not allowed."""

    @abstractmethod
    def expand(self, point: Vector) -> Expansion:
        """Raise FloatingPointError if the derivatives are not finite."""
