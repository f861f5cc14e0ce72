"""Fisher scoring within bounds: the optimiser on a log-likelihood that comes with its information.

Where means are linear in θ and variances are parameters, its steps are the closed-form solution:
the first gives the weighted least-squares means, and the next the variances.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.arrays import Mask, Matrix, Vector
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


@dataclass(frozen=True)
class Box:
    """Bounds. A `soft` entry is a spread, with no likelihood at its bound: a step takes it at most
    the share `reach` of the way there, as in an interior-point method."""

    lower: Vector
    upper: Vector
    soft: Mask
    reach: float = 0.9

    def room(self, x: Vector) -> tuple[Vector, Vector]:
        share = np.where(self.soft, self.reach, 1.0)
        return share * (self.lower - x), share * (self.upper - x)

    def step(self, model: Quadratic, x: Vector, damping: float = LEAST_DAMPING) -> Vector:
        """Return the damped Newton step, for a caller that must judge it by a noisy value."""
        constraints = Constraints.box(*self.room(x))
        return newton_step(-model.gradient, Dense(model.information), damping, constraints).step


class Scoring(Objective):
    """Points are the arguments of `evaluate`."""

    extrapolates = True

    def __init__(self, evaluate: Callable[[Vector], Quadratic], box: Box) -> None:
        self._evaluate, self.box = evaluate, box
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
        return -model.value if (model := self.at(point)).finite else math.inf

    def expand(self, point: Vector) -> Expansion:
        return _Local(self, point)


class _Local(Expansion):
    def __init__(self, objective: Scoring, x: Vector) -> None:
        if not (model := objective.at(x)).finite:
            raise FloatingPointError("the likelihood or its slope is not finite there")
        self.gradient, self.curvature = -model.gradient, Dense(model.information)
        self.origin = Trial(x, x, -model.value, self.gradient)
        self._objective, box = objective, objective.box
        self._down, self._up = box.room(x)
        self._lower = np.where(box.soft, x + self._down, box.lower)
        self._upper = np.where(box.soft, x + self._up, box.upper)

    def trial(self, x: Vector, repair: bool) -> Trial | None:
        inside = np.minimum(np.maximum(x, self._lower), self._upper)
        if not repair and (inside != x).any():
            return None
        model = self._objective.at(inside)
        return Trial(inside, inside, -model.value) if model.finite else None

    def constraints(self, at: Trial) -> Constraints:
        return Constraints.box(self._down, self._up)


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
