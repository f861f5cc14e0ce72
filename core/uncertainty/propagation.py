"""The uncertainty of any function of θ."""

from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector, unpack
from core.numerics.signals import triangle
from core.problem.problem import Problem
from core.uncertainty.bounds import Bounds, Function, batches
from core.uncertainty.posterior import Posterior

# The step of a difference, in standard deviations.
_STEP = 1e-4
# A probability under the asymptotic Gaussian is counted over this many values of θ.
GAUSSIAN_DRAWS = 20_000


class Uncertainty(Protocol):
    """What is known about θ: a Gaussian about an estimate, draws, or values alone."""

    @property
    def kind(self) -> Literal["asymptotic", "draws", "none"]: ...

    @property
    def theta(self) -> Vector: ...

    @property
    def factor(self) -> Matrix:
        """A matrix F for which F F' is the covariance of θ."""

    def bounds(self, function: Function) -> Bounds: ...

    def sample(self, function: Function, rng: np.random.Generator) -> Array:
        """Return (chains, draws, values) of a function that maps rows of θ to rows of values."""

    def without(self, entries: Mask) -> "Uncertainty":
        """Return the same for functions that do not read `entries`; it may be cheaper."""


@dataclass(frozen=True)
class Asymptotic:
    """θ with covariance `factor @ factor.T`, and no information along the columns of `blind`."""

    theta: Vector
    factor: Matrix
    blind: Matrix
    step: float = _STEP

    @classmethod
    def exact(cls, theta: Vector) -> Self:
        return cls(theta, np.empty((len(theta), 0)), np.empty((len(theta), 0)))

    @property
    def kind(self) -> Literal["asymptotic", "none"]:
        return "asymptotic" if self.factor.size + self.blind.size else "none"

    def bounds(self, function: Function) -> Bounds:
        """Return the delta method's answer, with no bounds on what the data do not determine."""
        value = function(self.theta[None])[0]
        variance, unseen = np.zeros((2, *value.shape))
        for steps in batches(self.factor.T, value.size):
            change = function(self.theta + self.step * steps) - value
            if self.step > _STEP:
                lost = ~np.isfinite(change).reshape(len(steps), -1).all(axis=1)
                if lost.any():
                    change[lost] = function(self.theta - self.step * steps[lost]) - value
            variance += np.square(change / self.step).sum(axis=0)
        for steps in batches(self.blind.T, value.size):
            change = function(self.theta + _STEP * steps) - function(self.theta - _STEP * steps)
            unseen += np.square(change / (2 * _STEP)).sum(axis=0)
        rounding = np.square(1e-13 * value / _STEP)
        known = (unseen <= 1e-11 * variance + rounding) & (self.kind != "none")
        return Bounds.normal(value, np.where(known, np.sqrt(variance), np.nan))

    def sample(self, function: Function, rng: np.random.Generator) -> Array:
        if self.kind == "none":
            return function(self.theta[None])[None]
        shapes = [(GAUSSIAN_DRAWS // 20, self.factor.shape[1])] * 20
        parts = [function(self.theta + rng.standard_normal(n) @ self.factor.T) for n in shapes]
        return np.concatenate(parts)[None]

    def without(self, entries: Mask) -> Self:
        rows = ~entries & self.factor.any(axis=1)
        if rows.sum() >= self.factor.shape[1] or not rows.any():
            return self
        factor = np.zeros((len(self.theta), rows.sum()))
        factor[rows] = triangle(self.factor[rows].T).T
        return type(self)(self.theta, factor, self.blind, self.step)


def uncertainty_of(problem: Problem) -> Uncertainty:
    """Return the values of an analysis's model, with the uncertainty of the fit they came from."""
    parameters, fit = problem.parameters, problem.fit
    theta = np.nan_to_num(parameters.given)
    if fit is not None and fit.draws is not None and fit.draws.names:
        return Posterior(theta, parameters, parameters.inherited, fit.draws)
    if fit is None or fit.estimate is None:
        return Asymptotic.exact(theta)
    stored = unpack(fit.estimate)
    rows = {name: row for row, name in enumerate(stored["names"].tolist())}
    source = np.array([rows.get(parameters.names[twin], -1) for twin in parameters.mirror])
    kept = (parameters.inherited & (source >= 0))[:, None]
    return Asymptotic(theta, stored["factor"][source] * kept, stored["blind"][source] * kept)
