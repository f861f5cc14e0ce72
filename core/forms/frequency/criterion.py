"""The criterion for lines H with weights w and the model's response G.

If the errors w (H - G) of a channel's N lines are circular Gaussian with one unknown variance,
minus the log-likelihood at the best variance is N log Σ |w (H - G)|², but for a constant (Pintelon
and Schoukens, 2012, chapter 9). The criterion is the sum of that over the channels.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Matrix, Vector
from core.data.responses import Complex, Lines
from core.numerics.optimiser.curvature import Dense
from core.numerics.optimiser.objective import Constraints, Expansion, Objective, Trial

# No line is taken to be more exact than this share of its size, plus this share of the largest.
# Computed responses then have a likelihood too, and no search goes on to fit their rounding.
_RESOLUTION, _RANGE = 1e-7, 1e-20


def resolution(values: Complex) -> Vector:
    """Return the least squared error that is believed of each line."""
    size = np.abs(values)
    return np.asarray(np.square(_RESOLUTION * size + _RANGE * size.max()))


def squared(errors: Complex) -> Vector:
    return np.asarray(np.square(errors.real) + np.square(errors.imag))


def whitener(gram: Matrix) -> Matrix:
    """Return what makes rows with these products orthonormal, where they are independent."""
    units = (gram.diagonal() + 1e-300) ** -0.5
    root = np.linalg.cholesky(gram * units * units[:, None] + 1e-11 * np.eye(len(gram)))
    return np.asarray(np.linalg.inv(root) * units)


@dataclass(frozen=True)
class Weighted:
    """A channel's lines, and the weight of each."""

    lines: Lines
    weights: Vector

    @cached_property
    def _floor(self) -> float:
        return float(np.square(self.weights) @ resolution(self.lines.values)) + 1e-300

    def variance(self, errors: Complex) -> float:
        """Return the mean square of weighted errors."""
        return (float(np.vdot(errors, errors).real) + self._floor) / len(errors)

    def cost(self, variance: float) -> float:
        """Return minus the log-likelihood where the weighted errors have this mean square."""
        return len(self.lines) * math.log(math.pi * math.e * variance) - self._log_weights

    @cached_property
    def _log_weights(self) -> float:
        return 2 * float(np.log(self.weights).sum())


class Criterion(Objective):
    """Gauss-Newton on the criterion, over points between `lower` and `upper`."""

    extrapolates = True
    channels: Sequence[Weighted]
    lower: Vector
    upper: Vector

    @abstractmethod
    def errors(self, point: Vector) -> list[Complex] | None:
        """Return each channel's weighted errors, or None if the model is not allowed."""

    @abstractmethod
    def slopes(self, point: Vector, channel: int) -> Iterable[tuple[Matrix, Vector]]:
        """Yield real parts of the derivative of the weighted response, (coordinates, values), each
        with the errors that go with it."""

    @abstractmethod
    def response(self, point: Vector, channel: int) -> Complex: ...

    @abstractmethod
    def leverages(self, point: Vector, channel: int) -> Vector:
        """Return the share of each line's error that the fit absorbs, were the channel alone."""

    def floor(self, point: Vector) -> Vector:
        """Return the lower bounds near a point, if they move slowly with it."""
        return self.lower

    def constraints(self, point: Vector) -> Constraints:
        return Constraints.box(self.floor(point) - point, self.upper - point)

    def within(self, point: Vector) -> Vector:
        point = point.clip(self.lower, self.upper)
        return np.maximum(point, self.floor(point))

    def variances(self, point: Vector) -> Iterator[float]:
        for channel, errors in zip(self.channels, self.errors(point) or (), strict=False):
            yield channel.variance(errors)

    def cost(self, point: Vector) -> float:
        if (point < self.floor(point)).any() or (point > self.upper).any():
            return math.inf
        variances = list(self.variances(point))
        if not (variances and math.isfinite(sum(variances))):
            return math.inf
        return sum(map(Weighted.cost, self.channels, variances))

    def expand(self, point: Vector) -> Expansion:
        gradient, curvature = np.zeros(len(point)), np.zeros((len(point), len(point)))
        for channel, variance in enumerate(self.variances(point)):
            for slopes, errors in self.slopes(point, channel):
                gradient -= slopes @ errors * (2 / variance)
                curvature += slopes @ slopes.T * (2 / variance)
        if not np.isfinite(curvature.sum() + gradient.sum()):
            raise FloatingPointError("the response's derivatives are not finite")
        return _About(self, point, gradient, curvature)


class _About(Expansion):
    def __init__(self, criterion: Criterion, point: Vector, slope: Vector, matrix: Matrix) -> None:
        self._criterion, self.gradient, self.curvature = criterion, slope, Dense(matrix)
        self.origin = Trial(np.zeros(len(point)), point, criterion.cost(point), slope)

    def trial(self, x: Vector, repair: bool) -> Trial | None:
        criterion, point = self._criterion, self.origin.point + x
        point = criterion.within(point) if repair else point
        cost = criterion.cost(point)
        return Trial(x, point, cost) if cost < math.inf else None

    def constraints(self, at: Trial) -> Constraints:
        return self._criterion.constraints(at.point)
