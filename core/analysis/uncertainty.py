"""The uncertainty of any function of θ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self, TypeAlias

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector, unpack
from core.problem import Problem
from core.signals import triangle
from core.spec.results import Band, Summary

Function: TypeAlias = Callable[[Vector], Array]

Z95 = 1.959963984540054
# The step of a difference, in standard deviations.
_STEP = 1e-4


@dataclass(frozen=True)
class Bounds:
    """Values with their standard deviations and 95% limits, all of one shape; NaN if unknown."""

    value: Array
    std: Array
    lower: Array
    upper: Array

    @classmethod
    def normal(cls, value: Array, std: Array) -> Self:
        return cls(value, std, value - Z95 * std, value + Z95 * std)

    def band(self, index: tuple[int | slice, ...]) -> Band:
        """Return the curve at `index`."""
        parts = {name: array[index] for name, array in vars(self).items()}
        if np.isnan(parts["std"]).all():
            return Band(value=parts["value"].tolist(), std=None, lower=None, upper=None)
        return Band(**{name: curve.tolist() for name, curve in parts.items()})

    def summaries(self, names: Sequence[str]) -> dict[str, Summary]:
        columns = (array.tolist() for array in (self.value, self.std, self.lower, self.upper))
        return {
            name: Summary(value=value, std=std, interval=(low, high))
            if std < np.inf
            else Summary(value=value, std=None, interval=None)
            for name, value, std, low, high in zip(names, *columns, strict=True)
        }


class Uncertainty(Protocol):
    """What is known about θ: a Gaussian about an estimate, draws, or values alone."""

    @property
    def kind(self) -> Literal["asymptotic", "draws", "none"]: ...

    @property
    def theta(self) -> Vector: ...

    def bounds(self, function: Function) -> Bounds: ...

    def without(self, entries: Mask) -> "Uncertainty":
        """Return the same for functions that do not read `entries`; it may be cheaper."""


@dataclass(frozen=True)
class Asymptotic:
    """θ with covariance `factor @ factor.T`, and no information along the columns of `blind`."""

    theta: Vector
    factor: Matrix
    blind: Matrix

    @property
    def kind(self) -> Literal["asymptotic", "none"]:
        return "asymptotic" if self.factor.size + self.blind.size else "none"

    def bounds(self, function: Function) -> Bounds:
        """Return the delta method's answer, with no bounds on what the data do not determine."""
        value = function(self.theta)
        variance, unseen = np.zeros((2, *value.shape))
        for step in _STEP * self.factor.T:
            variance += np.square((function(self.theta + step) - value) / _STEP)
        for step in _STEP * self.blind.T:
            change = function(self.theta + step) - function(self.theta - step)
            unseen += np.square(change / (2 * _STEP))
        rounding = np.square(1e-13 * value / _STEP)
        known = (unseen <= 1e-11 * variance + rounding) & (self.kind != "none")
        return Bounds.normal(value, np.where(known, np.sqrt(variance), np.nan))

    def without(self, entries: Mask) -> Self:
        rows = ~entries & self.factor.any(axis=1)
        if rows.sum() >= self.factor.shape[1] or not rows.any():
            return self
        factor = np.zeros((len(self.theta), rows.sum()))
        factor[rows] = triangle(self.factor[rows].T).T
        return type(self)(self.theta, factor, self.blind)


def uncertainty_of(problem: Problem) -> Uncertainty:
    """Return the values of an analysis's model, with the uncertainty of the fit they came from."""
    parameters, fit = problem.parameters, problem.fit
    theta = np.nan_to_num(parameters.given)
    if fit is None or fit.estimate is None:
        return Asymptotic(theta, np.empty((len(theta), 0)), np.empty((len(theta), 0)))
    stored = unpack(fit.estimate)
    rows = {name: row for row, name in enumerate(stored["names"].tolist())}
    source = np.array([rows.get(name, -1) for name in parameters.names])
    kept = (parameters.inherited & (source >= 0))[:, None]
    return Asymptotic(theta, stored["factor"][source] * kept, stored["blind"][source] * kept)
