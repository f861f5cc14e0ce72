"""The uncertainty of any function of θ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

import numpy as np
from scipy.special import chdtri, ndtri

from core.arrays import Array, Mask, Matrix, Vector, unpack
from core.numerics.signals import triangle
from core.problem.problem import Problem
from core.uncertainty.bounds import Z95, Bounds, Function, batches
from core.uncertainty.posterior import Posterior
from core.uncertainty.small_sample import NoiseScale, SmallSample, t_quantile

# The step of a difference, in standard deviations.
_STEP = 1e-4
# A function is undetermined if a unit move in the null space changes its square by more than this
# share of its variance, beyond the rounding of its value. Both are what differences can resolve.
_UNSEEN, _ROUNDING = 1e-11, 1e-13
# Quantiles that differ by less than this are taken as one, which is quicker.
_SAME_QUANTILE = 1e-9
# A probability under the asymptotic law is counted over this many values of θ.
GAUSSIAN_DRAWS = 20_000
# A Sobol point may be exactly zero, whose quantile is infinite.
_LEAST_LEVEL = 1e-10
# The key of the null space in a stored estimate.
STORED_NULL_SPACE = "blind"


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
    """θ with covariance `factor @ factor.T`, and no information along the columns of `null_space`.

    Without a `small_sample` its limits are normal. A `sample` has so many `counted` draws.
    """

    theta: Vector
    factor: Matrix
    null_space: Matrix
    small_sample: SmallSample | None = None
    step: float = _STEP
    counted: int = GAUSSIAN_DRAWS

    @classmethod
    def exact(cls, theta: Vector) -> Self:
        return cls(theta, np.empty((len(theta), 0)), np.empty((len(theta), 0)))

    @property
    def kind(self) -> Literal["asymptotic", "none"]:
        return "asymptotic" if self.factor.size + self.null_space.size else "none"

    @property
    def _quantiles(self) -> Vector:
        small = self.small_sample
        return np.full(self.factor.shape[1], Z95) if small is None else small.quantiles

    @property
    def _scale(self) -> NoiseScale | None:
        """The law of the noise's size, if θ has entries that follow it."""
        scale = None if self.small_sample is None else self.small_sample.scale
        return scale if scale is not None and scale.powers.any() else None

    @property
    def unbiased(self) -> Vector:
        """θ with its noise raised by what the fit has absorbed. The covariance is about this."""
        return self.theta if (scale := self._scale) is None else scale.unbiased(self.theta)

    def entries(self, positive: Mask) -> Bounds:
        """Return the bounds of θ itself, with no regard to the null space. The `positive` entries
        cannot be below zero."""
        variance = np.einsum("ij,ij->i", self.factor, self.factor)
        reach = np.sqrt(np.einsum("ij,ij,j->i", self.factor, self.factor, self._quantiles**2))
        limits, centre = (self.theta - reach, self.theta + reach), self.unbiased
        if scale := self._scale:
            is_variance = positive & (scale.powers == 1)
            limits = scale.limits(np.asarray, self.theta, centre, variance, reach, is_variance)
        return Bounds(self.theta, np.sqrt(variance), *limits)

    def bounds(self, function: Function) -> Bounds:
        """Return the delta method's answer, with no bounds on what the data do not determine."""
        about = self.unbiased
        value, centre = function(np.array([self.theta, about][: 1 + bool(self._scale)]))[[0, -1]]
        variance, squared_reach, unseen = np.zeros((3, *value.shape))
        first, weights = 0, np.square(self._quantiles)
        for steps in batches(self.factor.T, value.size):
            change = function(about + self.step * steps) - centre
            if self.step > _STEP:
                lost = ~np.isfinite(change).reshape(len(steps), -1).all(axis=1)
                if lost.any():
                    change[lost] = function(about - self.step * steps[lost]) - centre
            squares = np.square(change / self.step)
            variance += squares.sum(axis=0)
            squared_reach += np.einsum("i,i...", weights[first : first + len(steps)], squares)
            first += len(steps)
        for steps in batches(self.null_space.T, value.size):
            change = function(about + _STEP * steps) - function(about - _STEP * steps)
            unseen += np.square(change / (2 * _STEP)).sum(axis=0)
        rounding = np.square(_ROUNDING * value / _STEP)
        known = (unseen <= _UNSEEN * variance + rounding) & (self.kind != "none")
        variance, reach = np.where(known, [variance, np.sqrt(squared_reach)], np.nan)
        limits = centre - reach, centre + reach
        follows_noise = (np.abs(centre - value) > _ROUNDING / _STEP * reach).any()
        if (
            (scale := self._scale)
            and self.step == _STEP
            and (follows_noise or (scale.bias == 1).all())
        ):
            limits = scale.limits(function, self.theta, centre, variance, reach)
        return Bounds(value, np.sqrt(variance), *limits)

    def measured(self, model: Bounds, noise: Array) -> Bounds:
        """Return the bounds of a new measurement of `model`, for variances (rows, ny) at θ."""
        scale = None if self.small_sample is None else self.small_sample.scale
        if self.kind == "none":
            return Bounds.normal(model.value, np.sqrt(noise))
        quantile = np.array(Z95)
        if scale is not None:
            noise, quantile = noise * scale.bias, t_quantile(scale.df)
        reach = np.sqrt(np.square((model.upper - model.lower) / 2) + quantile**2 * noise)
        std = np.sqrt(np.square(model.std) + noise)
        return Bounds(model.value, std, model.value - reach, model.value + reach)

    def sample(self, function: Function, rng: np.random.Generator) -> Array:
        if self.kind == "none":
            return function(self.theta[None])[None]
        parts = [function(self.draws(self.counted // 20, rng)) for _ in range(20)]
        return np.concatenate(parts)[None]

    def draws(self, count: int, rng: np.random.Generator) -> Matrix:
        """Return rows of θ from the multivariate t law that has the intervals' quantiles."""
        moves = rng.standard_normal((count, self.factor.shape[1]))
        return self._moved(moves, lambda df: rng.chisquare(df, (count, 1)))

    def even_draws(self, count: int, rng: np.random.Generator) -> Matrix:
        """As `draws`, from scrambled Sobol points in a random order. They fill the law evenly, so
        a probability that is counted over them has a smaller error (Owen, 1997)."""
        from scipy.stats.qmc import Sobol

        points = Sobol(1 + self.factor.shape[1], seed=rng).random_base2((count - 1).bit_length())
        points = rng.permutation(points)[:count].clip(_LEAST_LEVEL)
        return self._moved(ndtri(points[:, 1:]), lambda df: chdtri(df, points[:, :1]))

    def _moved(self, moves: Matrix, chi_square: Callable[[Vector], Matrix]) -> Matrix:
        """Return θ for standard normal `moves`, and a χ² value for each of the noise's size."""
        if self.small_sample is not None and (scale := self.small_sample.scale) is not None:
            df = scale.df.max(keepdims=True)
            moves *= np.sqrt(df / chi_square(df)) * self._quantiles / t_quantile(df)
        return np.asarray(self.unbiased + moves @ self.factor.T)

    def without(self, entries: Mask) -> Self:
        rows = ~entries & self.factor.any(axis=1)
        if rows.sum() >= self.factor.shape[1] or not rows.any():
            return self
        factor, small = np.zeros((len(self.theta), rows.sum())), self.small_sample
        if small is None or np.ptp(small.quantiles) < _SAME_QUANTILE:
            factor[rows] = triangle(self.factor[rows].T).T
            quantiles = np.full(rows.sum(), self._quantiles.max())
        else:
            # These columns give both the covariance and that weighted by the squared quantiles.
            span = np.linalg.qr(self.factor[rows].T)[0]
            squares, turn = np.linalg.eigh(span.T * np.square(small.quantiles) @ span)
            factor[rows], quantiles = self.factor[rows] @ span @ turn, np.sqrt(squares)
        small = None if small is None else replace(small, quantiles=quantiles)
        return replace(self, factor=factor, small_sample=small)


def uncertainty_of(problem: Problem) -> Uncertainty:
    """Return the values of an analysis's model, with the uncertainty of the fit they came from."""
    parameters, fit = problem.parameters, problem.fit
    theta = np.where(np.isnan(parameters.given), 0.0, parameters.given)
    if fit is not None and fit.draws is not None and fit.draws.names:
        return Posterior(theta, parameters, parameters.inherited, fit.draws)
    if fit is None or fit.estimate is None:
        return Asymptotic.exact(theta)
    stored = unpack(fit.estimate)
    rows = {name: row for row, name in enumerate(stored["names"].tolist())}
    source = np.array([rows.get(parameters.names[twin], -1) for twin in parameters.mirror])
    kept = parameters.inherited & (source >= 0)
    factor, null_space = (
        stored[key][source] * kept[:, None] for key in ("factor", STORED_NULL_SPACE)
    )
    return Asymptotic(theta, factor, null_space, SmallSample.restored(stored, source, kept))
