"""Which starting values to try, and when to try more."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from core.arrays import Indices, Matrix, Vector
from core.data.records import Data
from core.families.base import RngFactory
from core.families.polynomial import start
from core.families.polynomial.filters import divide, roots_within
from core.families.polynomial.kernels import ABSENT
from core.families.polynomial.stationary import StationaryStart
from core.families.polynomial.structure import Record, Structure, monic
from core.numerics.optimiser.restarts import Restarts
from core.schema.theta import Parameters

MOST_STARTS = 12
# These were set on `benchmarks/random_polynomials.py`. A fit is poor if its deviance from the long
# ARX model's is so many standard deviations. That has a long tail, so more is allowed to a first
# start that took at most _DIRECT iterations, which is seldom at fault. One of over _QUICK is slow.
_DOUBTING, _TRUSTING, _DIRECT, _QUICK = 2, 5, 5, 10
_IF_POOR = Restarts(least=7, most=MOST_STARTS, confirmations=3, budget=500)
_IF_SLOW = Restarts(least=7, most=MOST_STARTS, confirmations=2, budget=500)
_IF_POOR_CANDIDATE = Restarts(least=4, most=MOST_STARTS, confirmations=2, budget=60)
# With a C, the likelihood of a series this short often has several maxima that the long ARX model
# cannot tell apart, and starts are cheap. It is treated as if its first had been slow.
_SHORT_SERIES = 2000
# Of a long record, the first start reads only this many rows. If they mislead, others follow.
_WINDOW = 50_000
# The long ARX model has three times the largest order, or 2.5 N^¼ lags, a rate at which it is
# consistent (Ljung and Wahlberg, 1992), and a few more. Its cost grows as the square.
_LONG_TIMES, _LONG_GROWTH, _LONG_SPARE, _LONGEST = 3, 2.5, 4, 60
# It must leave so many values to each coefficient, and rows of an experiment to each lag.
_VALUES_EACH, _ROWS_EACH = 4, 3
# Steiglitz-McBride passes for the first two starts, and in turn for the random ones, which many
# passes would all bring to one place. `benchmarks/random_polynomials.py` measures the whole.
_FIRST_PASSES, _RANDOM_PASSES = (3, 6), (1, 1, 0, 3)
# A level this many deviations from the mean comes of dividing by an A(1) near zero.
_FARTHEST_LEVEL = 3
# The degrees of freedom of a Student's t: heavy tails, and still a fourth moment.
_FIRST_DF = 5.0
# A polynomial that the user's values made unstable is moved well clear of the edge.
_REPAIRED = 0.98
# Random roots. Pairs have radii in this range, since faster ones barely shape a response; real
# ones are sines of these angles, which crowd towards ±1 as sampled poles do.
_RADII, _ANGLES = (0.5, 0.97), (-1.2, 1.45)
# Slow ones have these logs of a rate per row, and pairs these angles in the s-plane, which are
# damping ratios of 0.95 to 0.17.
_LOG_RATES, _SLOW_ANGLES = (-4.1, -1.1), (0.3, 1.4)


def standardised(data: Data, records: list[Record], centre: bool) -> tuple[Matrix, Indices]:
    """Return the signals of `start`, and the edges of the experiments."""
    z = np.zeros((start.FIRST_INPUT + len(data.inputs), data.rows))
    for span, record in zip(data.spans, records, strict=True):
        z[start.OUTPUT, span], z[start.FIRST_INPUT :, span] = record.y, record.u
    for rows, (mean, scale) in (
        (z[:1], data.output_moments),
        (z[start.FIRST_INPUT :], data.input_moments),
    ):
        if centre:
            rows -= mean[:, None]
        rows /= scale[:, None]
    return z, np.array([0, *(span.stop for span in data.spans)])


class Guesser:
    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        data: Data,
        records: list[Record],
        initial: StationaryStart | None,
    ) -> None:
        self._stationary = initial.parts if initial else []
        self._differenced = initial is not None and initial.count > 0
        self._s, self._parameters, self._data = structure, parameters, data
        self._z, self._edges = standardised(data, records, structure.offset != ABSENT)
        n = structure.orders
        self._linear = sum(n.nf) + n.nc + n.nd == 0
        self._short_series = initial is not None and n.nc > 0 and data.rows <= _SHORT_SERIES
        shortest = data.rows // len(records) - max(n.nk, default=0)
        largest = max(n.na, n.nc, n.nd, *n.nf)
        wanted = max(_LONG_TIMES * largest, int(_LONG_GROWTH * data.rows**0.25)) + _LONG_SPARE
        room = min(data.observations // (_VALUES_EACH * (1 + len(n.nb))), shortest // _ROWS_EACH)
        self._order = max(min(max(min(wanted, _LONGEST), *n.nb, n.na), room), 1)

    @cached_property
    def _long(self) -> tuple[Vector, float]:
        return start.long_arx(self._z, self._edges, self._s.layout, self._order)

    def guess(self, index: int, make_rng: RngFactory, simulation: bool) -> Vector:
        """Return the regressions' answer for index 0, variants of it next, then random poles."""
        s, z, edges, n = self._s, self._z, self._edges, self._s.orders
        theta = np.zeros(self._parameters.size)
        if index == 0 and not np.isnan(self._parameters.given[: s.coefficients]).any():
            return self._in_units(theta, 0.0, simulation, keep=True)
        prefilter = theta[:0]
        if not self._linear:
            model = self._long[0]
            if index == 0 and z.shape[1] > _WINDOW:
                first = (z.shape[1] - _WINDOW) // 2
                z = z[:, first : first + _WINDOW].copy()
                edges = np.unique((edges - first).clip(0, _WINDOW))
            whiten = index % 2 == 0
            if index > 1:
                rng = np.random.default_rng(index) if index < MOST_STARTS else make_rng()
                for f in s.f:
                    theta[f] = (_random_stable if index % 2 else _random_slow)(
                        f.stop - f.start, rng
                    )
            passes = _FIRST_PASSES[index] if index < 2 else _RANDOM_PASSES[index % 4]
            start.fit_denominators(theta, s.layout, z, edges, model, whiten, passes)
            if whiten and n.na == 0:
                prefilter = model[: self._order]
            elif index and n.na and n.nc:
                prefilter = self._inverse(index, make_rng)
        constant = start.fit_rest(theta, s.layout, z, edges, prefilter)
        if index > 1 and n.nc and index % 3 != 2:
            # A pole and zero that nearly cancel are found only from close by.
            shared = _random_stable(min(n.nc, 1 + index % 2), rng)
            for part in (s.c, s.d) if n.nd >= len(shared) else (s.c,):
                theta[part] = _swap_roots(theta[part], shared)
        return self._in_units(theta, constant, simulation, keep=index < MOST_STARTS)

    def _inverse(self, index: int, make_rng: RngFactory) -> Vector:
        """Return a series for 1/C, for a C drawn at random."""
        rng = np.random.default_rng(index) if index < MOST_STARTS else make_rng()
        series: Vector = np.eye(1, self._order + 1)[0]
        divide(series, _random_stable(self._s.orders.nc, rng))
        return series[1:]

    def _in_units(self, theta: Vector, constant: float, simulation: bool, keep: bool) -> Vector:
        s, parameters = self._s, self._parameters
        (u_mean, u_scale), (y_mean, y_scale) = self._data.input_moments, self._data.output_moments
        for b, scale in zip(s.b, u_scale, strict=True):
            theta[b] *= y_scale[0] / scale
        theta[s.variance] = y_scale[0] ** 2
        if "noise_df" in parameters.slices:
            theta[s.variance + 1] = _FIRST_DF
        if s.offset != ABSENT:
            shift = constant / (1 + theta[s.a].sum())
            near = abs(shift) < _FARTHEST_LEVEL and not self._differenced
            theta[s.offset] = y_mean[0] + (shift * y_scale[0] if near else 0.0)
            theta[s.offset + 1 : s.offset + 1 + len(u_mean)] = u_mean
        for part in [s.a] if simulation else self._stationary:
            start.stabilise(theta[part], start.SLOWEST)
        imposed = parameters.impose(theta)
        if not keep:
            guessed = theta.clip(parameters.lower, parameters.upper)
            imposed = np.where(parameters.free, guessed, imposed)
        if (imposed[: s.coefficients] != theta[: s.coefficients]).any():
            for part in (*s.f, s.a if simulation else s.c, *self._stationary):
                self._steady(imposed, part)
        return imposed

    def _steady(self, theta: Vector, part: slice) -> None:
        """Move the free coefficients of a polynomial until it is stable, if they can make it so."""
        from scipy.optimize import minimize

        p, values = self._parameters, theta[part]
        free, stated = p.free[part], ~np.isnan(p.given[part])
        if roots_within(values, 1.0, np.empty(len(values))) or not (free & ~stated).any():
            return

        def excess(x: Vector) -> float:
            values[free] = x
            return float(np.maximum(np.abs(np.roots(monic(values))) - _REPAIRED, 0).sum())

        bounds = list(zip(p.lower[part][free], p.upper[part][free], strict=True))
        excess(minimize(excess, values[free], method="Nelder-Mead", bounds=bounds).x)

    def restarts(self, theta: Vector, tried: int, iterations: int, candidate: bool) -> Restarts:
        """A start that led quickly to a fit as good as the long ARX model's needs no second.

        Nor does a slow one in a `candidate` of a search: little but noise is left to be fitted.
        """
        if self._linear:
            return Restarts()
        variance = self._long[1] * self._data.output_moments[1][0] ** 2
        spare = self._order * (1 + len(self._s.b))
        # Between right models the deviance has mean 0, and a standard deviation of √(2 spare).
        direct = tried == 1 and iterations <= _DIRECT
        allowed = (_TRUSTING if direct else _DOUBTING) * np.sqrt(2 * spare) - self._parameters.size
        if theta[self._s.variance] > variance * np.exp(allowed / self._data.observations):
            return _IF_POOR_CANDIDATE if candidate else _IF_POOR
        slow = tried > 1 or iterations > _QUICK or self._short_series
        return _IF_SLOW if slow and not candidate else Restarts()


def _random_stable(degree: int, rng: np.random.Generator) -> Vector:
    """Return a polynomial with roots spread over the unit disc."""
    pairs = rng.integers(degree // 2 + 1)
    upper = rng.uniform(*_RADII, pairs) * np.exp(1j * np.pi * rng.random(pairs) ** 2)
    return _with_roots(upper, np.sin(rng.uniform(*_ANGLES, degree - 2 * pairs)))


def _random_slow(degree: int, rng: np.random.Generator) -> Vector:
    """Return a polynomial with time constants of 3 to 60 rows, as of a plant sampled fast."""
    pairs, rates = rng.integers(degree // 2 + 1), np.exp(rng.uniform(*_LOG_RATES, degree))
    upper = np.exp(-rates[:pairs] * np.exp(1j * rng.uniform(*_SLOW_ANGLES, pairs)))
    return _with_roots(upper, np.exp(-rates[2 * pairs :]))


def _with_roots(upper: NDArray[np.complex128], real: Vector) -> Vector:
    return np.atleast_1d(np.poly(np.concatenate([upper, upper.conj(), real])).real)[1:].copy()


def _swap_roots(coefficients: Vector, factor: Vector) -> Vector:
    """Return the polynomial with its smallest roots replaced by those of `factor`."""
    roots = np.roots(monic(coefficients))
    kept = roots[np.argsort(np.abs(roots))][len(factor) :]
    return np.convolve(np.atleast_1d(np.poly(kept).real), monic(factor))[1:]
