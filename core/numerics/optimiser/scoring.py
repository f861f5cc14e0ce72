"""Fisher scoring within bounds: Newton's method with the information for a Hessian.

Where means are linear in θ and variances are parameters, its steps are the closed-form solution:
the first gives the weighted least-squares means, and the next the variances.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.numerics.signals import solve_normal

LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e9


class Quadratic(NamedTuple):
    """A value to maximise, with its gradient and minus its Hessian."""

    value: float
    gradient: Vector
    information: Matrix

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum() + self.information.sum()))

    def gain(self, step: Vector) -> float:
        return float(step @ (self.gradient - 0.5 * self.information @ step))


@dataclass(frozen=True)
class Box:
    """Bounds. A `soft` entry is a spread, with no likelihood at its bound: a step takes it at most
    the share `reach` of the way there."""

    lower: Vector
    upper: Vector
    soft: Mask
    reach: float = 0.9

    def room(self, x: Vector) -> tuple[Vector, Vector]:
        share = np.where(self.soft, self.reach, 1.0)
        return share * (self.lower - x), share * (self.upper - x)

    def step(self, model: Quadratic, x: Vector, damping: float = LEAST_DAMPING) -> Vector:
        """Return the damped Newton step, with each entry that would leave held at its bound."""
        low, high = self.room(x)
        H = model.information + damping * np.diag(model.information.diagonal())
        held = np.where(model.gradient > 0, high, low) == 0
        step = np.zeros(len(x))
        while not held.all():
            pull = model.gradient[~held] - H[~held][:, held] @ step[held]
            wish = step.copy()
            wish[~held] = solve_normal(H[np.ix_(~held, ~held)], pull, 1e-13)
            if not (out := (wish < low) | (wish > high)).any():
                return wish
            # Only the bound that is met first is sure to be in the way.
            inside = wish.clip(low, high)
            first = np.flatnonzero(out)[np.argmin((inside - step)[out] / (wish - step)[out])]
            step[first], held[first] = inside[first], True
        return step


class Climb(NamedTuple):
    x: Vector
    model: Quadratic
    damping: float = LEAST_DAMPING
    converged: bool = False


def ascend(evaluate: Callable[[Vector], Quadratic], box: Box, at: Climb, tolerance: float) -> Climb:
    """Take one step that gains, or find that no more than `tolerance` is left to gain."""
    x, model, damping, _ = at
    while damping < _MOST_DAMPING:
        step = box.step(model, x, damping)
        hoped = model.gain(step)
        trial = evaluate(moved := (x + step).clip(box.lower, box.upper))
        gain = trial.value - model.value if trial.finite else -np.inf
        if gain > 0 and gain > 0.1 * hoped:
            eased = damping / 10 if gain > 0.5 * hoped else damping
            done = gain < tolerance and abs(trial.gain(box.step(trial, moved))) < tolerance
            return Climb(moved, trial, eased if eased > 1e-9 else LEAST_DAMPING, done)
        if 0 <= hoped < 1e-2 * tolerance:
            break
        damping = max(8 * damping, 1e-6)
    return Climb(x, model, at.damping, True)


def maximise(
    evaluate: Callable[[Vector], Quadratic], box: Box, x: Vector, tolerance: float, most: int
) -> Climb:
    at = Climb(x, evaluate(x))
    for _ in range(most if at.model.finite else 0):
        if (at := ascend(evaluate, box, at, tolerance)).converged:
            break
    return at
