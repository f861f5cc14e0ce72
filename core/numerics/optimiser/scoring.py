"""Fisher scoring within bounds: the optimiser on a log-likelihood that comes with its information.

Where means are linear in θ and variances are parameters, its steps are the closed-form solution:
the first gives the weighted least-squares means, and the next the variances.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.numerics.optimiser.curvature import Dense
from core.numerics.optimiser.descent import Descent, Iterate
from core.numerics.optimiser.objective import (
    LEAST_DAMPING,
    Constraints,
    Expansion,
    Objective,
    Trial,
)
from core.numerics.optimiser.step import newton_step

# An entry is damped as if each observation had at least this information on its share of the way
# between its bounds. The first step is then damped too, by so much.
_LEAST_INFORMATION, _WARY_DAMPING = 20.0, 0.1


class Quadratic(NamedTuple):
    """A value to maximise, with its gradient and minus its Hessian."""

    value: float
    gradient: Vector
    information: Matrix

    @property
    def finite(self) -> bool:
        return math.isfinite(self.value + self.gradient.sum() + self.information.sum())

    def gain(self, step: Vector) -> float:
        return float(step @ (self.gradient - 0.5 * self.information @ step))


class Walls(Protocol):
    """Bounds that join several entries."""

    def admits(self, x: Array) -> Mask: ...

    def constraints(self, x: Vector) -> tuple[Matrix, Vector]: ...

    def repaired(self, x: Vector) -> Vector: ...


@dataclass(frozen=True)
class Box:
    """Bounds. A `soft` entry is a spread, with no likelihood at its bound: a step takes it at most
    the share `reach` of the way there, as in an interior-point method."""

    lower: Vector
    upper: Vector
    soft: Mask
    reach: float = 0.9
    walls: Walls | None = None

    def room(self, x: Vector) -> tuple[Vector, Vector]:
        share = np.where(self.soft, self.reach, 1.0)
        return share * (self.lower - x), share * (self.upper - x)

    def constraints(self, x: Vector) -> Constraints:
        bounds = Constraints.box(*self.room(x))
        if self.walls is None:
            return bounds
        return bounds.joined(Constraints(*self.walls.constraints(x)))

    def is_walled_off(self, x: Vector) -> bool:
        return self.walls is not None and not self.walls.admits(x)

    def clip(self, x: Vector) -> Vector:
        """Return x, or a point near it that is within the bounds and the walls."""
        x = x.clip(self.lower, self.upper)
        return x if self.walls is None else self.walls.repaired(x)

    def step(self, model: Quadratic, x: Vector, damping: float = LEAST_DAMPING) -> Vector:
        """Return the damped Newton step, for a caller that must judge it by a noisy value."""
        constraints = self.constraints(x)
        return newton_step(-model.gradient, Dense(model.information), damping, constraints).step


@dataclass(slots=True)
class _Floored:
    """H + λ max(diag H, `floor`) (Transtrum and Sethna, 2012).

    Damping by H's own diagonal cannot shorten the step of an entry that has next to no effect. That
    entry leaps to a bound, or else the damping grows until all others stand still.
    """

    matrix: Matrix
    floor: Vector

    def _lifted(self, damping: float) -> Dense:
        lack = np.maximum(self.floor - self.matrix.diagonal(), 0.0)
        return Dense(self.matrix + np.diag(lack * (damping / (1 + damping))))

    def solve(self, gradient: Vector, damping: float) -> Vector:
        return self._lifted(damping).solve(gradient, damping)

    def solve_rows(self, rows: Matrix, damping: float) -> Matrix:
        return self._lifted(damping).solve_rows(rows, damping)

    def directions(self, gradient: Vector, count: int) -> Matrix:
        return Dense(self.matrix).directions(gradient, count)


class Scoring(Objective):
    """Points are the arguments of `evaluate`.

    With a `value` that costs far less, derivatives are taken only where a step begins. The number
    of `observations` puts a floor under the damping of entries that have two bounds.
    """

    extrapolates = True

    def __init__(
        self,
        evaluate: Callable[[Vector], Quadratic],
        box: Box,
        value: Callable[[Vector], float] | None = None,
        observations: int = 0,
    ) -> None:
        self._evaluate, self.box, self._value = evaluate, box, value
        self.floor = _LEAST_INFORMATION * observations / np.square(box.upper - box.lower)
        self.first_damping = _WARY_DAMPING if self.floor.any() else LEAST_DAMPING
        # The last two, since a search ends with one that it refuses.
        self._recent: list[tuple[Vector, Quadratic]] = []

    def at(self, x: Vector) -> Quadratic:
        for known, model in self._recent:
            if known is x:
                return model
        self._recent = [(x, self._evaluate(x)), *self._recent[:1]]
        return self._recent[0][1]

    def cost(self, point: Vector) -> float:
        if (point < self.box.lower).any() or (point > self.box.upper).any():
            return math.inf
        if self.box.is_walled_off(point):
            return math.inf
        return self.judged(point)

    def judged(self, point: Vector, with_slopes: bool = False) -> float:
        if self._value is None or with_slopes:
            return -model.value if (model := self.at(point)).finite else math.inf
        return -value if math.isfinite(value := self._value(point)) else math.inf

    def expand(self, point: Vector) -> Expansion:
        return _Local(self, point)


class _Local(Expansion):
    def __init__(self, objective: Scoring, x: Vector) -> None:
        if not (model := objective.at(x)).finite:
            raise FloatingPointError("the likelihood or its slope is not finite there")
        self.gradient, self.curvature = -model.gradient, Dense(model.information)
        if (model.information.diagonal() < objective.floor).any():
            self.curvature = _Floored(model.information, objective.floor)
        self.origin = Trial(x, x, -model.value, self.gradient)
        self._objective, box = objective, objective.box
        down, up = box.room(x)
        self._lower = np.where(box.soft, x + down, box.lower)
        self._upper = np.where(box.soft, x + up, box.upper)

    def trial(self, x: Vector, repair: bool) -> Trial | None:
        inside = np.minimum(np.maximum(x, self._lower), self._upper)
        if not repair and (inside != x).any():
            return None
        if (box := self._objective.box).is_walled_off(inside) and (
            not repair or box.is_walled_off(inside := box.clip(inside))
        ):
            return None
        # Slopes are often infinite on a bound, so a point that reaches one is judged with them.
        edge = ((inside == self._lower) | (inside == self._upper)) & (inside != self.origin.x)
        cost = self._objective.judged(inside, with_slopes=bool(edge.any()))
        return Trial(inside, inside, cost) if cost < math.inf else None

    def constraints(self, at: Trial) -> Constraints:
        return self._objective.box.constraints(self.origin.x)


class Maximum(NamedTuple):
    """Where a short search ended, and the damping with which another might go on."""

    x: Vector
    model: Quadratic
    damping: float


def maximise(
    evaluate: Callable[[Vector], Quadratic],
    box: Box,
    x: Vector,
    tolerance: float,
    most: int,
    damping: float = LEAST_DAMPING,
) -> Maximum:
    """Take up to `most` steps, for a search that is itself part of one step of a method."""
    objective = Scoring(evaluate, box)
    if not (first := objective.at(x)).finite:
        return Maximum(x, first, damping)
    end = Descent(objective, tolerance).run(Iterate(x, -first.value, damping), most)
    return Maximum(end.point, objective.at(end.point), end.damping)
