"""The restricted likelihood of a predictor whose initial state, level and B are free.

The errors are linear in these. With a pole on the unit circle their effect never dies out, so they
act as regressors that fit a drift or a sinusoid through the whole record. On a short one the
likelihood then often rises all the way to that edge, though the true pole is well inside.

Integrating them out under a flat prior, as in REML (Tunnicliffe Wilson, 1989), adds ½ log det G'G
to the cost, where the columns of G are their effects. For the states alone that is the determinant
of a moving average's exact likelihood (Ljung and Box, 1979). The closed form below is our own.

The effects are the modes r^t of the predictor's poles r, and 1 for the level. Weight row t by ρ^t,
where ρ = 1 - 1/N stands in for the end of a record of N rows. G'G is then a Cauchy matrix, and

    ½ log det G'G = -½ Σᵢⱼ log(1 - ρ rᵢ rⱼ) - Σᵢ log(1 - ρ rᵢ) + a constant.

The first sum counts once for each experiment, and again for each input: for a white input the
effects of B have the states' Gram matrix. A plant at rest has no free state, but after a step its
poles have much the same effects, and benchmarks/coverage.py favours counting them. With several
outputs the same form is used, as if all modes showed in one.
"""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from core.arrays import Vector
from core.data.records import Data
from core.problem.problem import Problem

Complex = NDArray[np.complex128]

# The formula is for records with no gaps, and is kept while this share of the values is measured.
_NEARLY_ALL = 0.9


class Restriction(ABC):
    """The term that is added to the cost, on the points of a form. `level` says that it is free."""

    def __init__(self, data: Data, level: bool) -> None:
        experiments = len(data.experiments)
        self._copies, self._level = len(data.inputs) + experiments, level
        self._discount = 1 - experiments / data.rows

    @staticmethod
    def suits(problem: Problem) -> bool:
        """A user who states `estimate`, or says anything of `x0`, gets the likelihood itself. So
        does a candidate in a search, whose score charges for a pole near the circle."""
        data, start = problem.data, getattr(problem.model, "initial_state", None)
        usual = start == "steady" or (start == "auto" and problem.parameters.unconstrained("x0"))
        measured = data.observations >= _NEARLY_ALL * data.y.size > 0
        return usual and measured and bool(data.inputs) and not problem.candidate

    def encode(self, theta: Vector) -> Vector:
        return theta

    @abstractmethod
    def poles(self, point: Vector) -> Complex: ...

    @abstractmethod
    def slopes(self, point: Vector) -> Vector:
        """Return the gradient of `value`, laid out like the point."""

    def value(self, point: Vector) -> float:
        poles = self.poles(point)
        places, weights = self._terms(poles)
        return -float((weights @ np.log(np.abs(1 - np.outer(places, poles)))).sum())

    def at(self, theta: Vector) -> float:
        return self.value(self.encode(theta))

    def has_poles_within(self, theta: Vector, radius: float) -> bool:
        return bool(np.abs(self.poles(self.encode(theta))).max() < radius)

    def _terms(self, poles: Complex) -> tuple[Complex, Vector]:
        """Return z and w, for which the value is -Σ w log |C(z)| with C(z) = Πᵢ (1 - rᵢ z)."""
        weights = np.r_[np.full(len(poles), self._copies / 2), self._level]
        return self._discount * np.r_[poles, 1.0], weights

    def _moving_terms(self, poles: Complex) -> tuple[Complex, Vector]:
        """Return z and w, for which the value changes by -Σ w dC(z)/C(z) with each z held. A pole's
        own z moves too, which by symmetry doubles its term."""
        places, weights = self._terms(poles)
        weights[:-1] *= 2
        return places, weights
