"""A likelihood whose errors vary in variance, as a sum of squares.

Take N standardised errors with the sum of squares S, and let L = Σ log f over their relative
variances. The deviance is h(S) + L, where h(S) = S/σ² + N log σ² at the best σ² within its limits.
Multiplying the squares by T/S, where h(T) = h(S) + L, leaves errors whose plain deviance is the
same. With σ² free the factor is exp(L/N) (Ansley, 1979); the case of limits is our own.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from core.arrays import Vector


@dataclass(frozen=True)
class Inflation:
    """`count` is N, `lower` and `upper` limit σ², `squares` is S and `factor` is T/S."""

    count: int
    lower: float
    upper: float
    squares: float = 0.0
    factor: float = 1.0

    def _best(self, squares: float) -> float:
        return min(max(squares / self.count, self.lower), self.upper)

    def at(self, squares: float, log_scale: float) -> Self:
        if not 0 < squares < math.inf:
            return replace(self, squares=0.0, factor=1.0)
        n, variance = self.count, self._best(squares)
        # (h(S) + L)/N - log σ², which keeps the outputs' units out of the exponential.
        level = (squares / variance + log_scale) / n
        inflated = self._best(n * variance * np.exp(level - 1))
        total = n * inflated * (level - np.log(inflated / variance))
        return replace(self, squares=squares, factor=total / squares)

    def log_slopes(self, by_squares: Vector, by_scale: Vector) -> Vector:
        """Return the slopes of log(T/S), given those of S and L. The slope of h is 1/σ²."""
        if not (total := self.squares * self.factor):
            return np.zeros(len(by_scale))
        by_total = self._best(total) * (by_squares / self._best(self.squares) + by_scale)
        return by_total / total - by_squares / self.squares

    def variance(self, inflated: float) -> float:
        """Return σ², given the variance of the inflated errors within the same limits."""
        if inflated >= self.upper and self.squares:
            return self._best(self.squares)
        return self._best(self.count * inflated / self.factor)
