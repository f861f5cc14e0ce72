"""The likelihood of each row of a polynomial model, and new data from it.

The raw errors are (A D y - what does not depend on y)/C. So outputs whose errors are e in place of
the measured ones' r are y + C (e - r)/(A D), whatever the inputs, levels and initial state.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from scipy.special import gammaln

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.families.polynomial import kernels as k
from core.families.polynomial.changes.innovations import LEADING, MEASURED, noise_law
from core.families.polynomial.changes.records import NO_ENTRIES, Changes
from core.families.polynomial.filters import divide, multiply
from core.families.polynomial.gaps import FIRST, bridge_gaps, gap_polynomials
from core.families.polynomial.stationary import StationaryStart
from core.families.polynomial.structure import Record, Structure
from core.forms.replicas import Replicas

# From θ, a generator and a size to errors of unit variance.
Noise: TypeAlias = Callable[[Vector, np.random.Generator, int], Vector]

_KNOWN_START = np.empty((0, 0))


class _Replicas(Replicas):
    def __init__(self, s: Structure, data: Data, distribution: str, noise: Noise) -> None:
        self._s, self.data, self._distribution, self._noise = s, data, distribution, noise
        self.work = 1.5e5 * len(data.experiments) + data.rows * (60 + s.orders.states**2)

    def _densities(self, theta: Vector, white: Vector, spread: Vector) -> Vector:
        """Return the log density of innovations v, given v/√f and f for their relative variance."""
        variance = theta[self._s.variance]
        squares, log_scale = white**2 / variance, 0.5 * np.log(variance * spread)
        if self._distribution == "student_t":
            df = theta[self._s.variance + 1]
            peak = gammaln((df + 1) / 2) - gammaln(df / 2) - 0.5 * np.log(np.pi * (df - 2))
            values = peak - (df + 1) / 2 * np.log1p(squares / (df - 2))
        elif self._distribution == "laplace":
            values = -0.5 * np.log(2) - np.sqrt(2 * squares)
        elif self._distribution == "uniform":
            values = np.where(squares <= 3, -0.5 * np.log(12), -np.inf)
        else:
            values = -0.5 * (np.log(2 * np.pi) + squares)
        return np.asarray(values - log_scale)

    def _disturbance(
        self, theta: Vector, rng: np.random.Generator, raw: Vector, covariance: Matrix | None
    ) -> Vector:
        """Return (C (e - raw) + x0)/(A D) for new noise e, and a start x0 of that `covariance` in
        units of e's variance."""
        (c, poles), size = gap_polynomials(theta, self._s.layout), np.sqrt(theta[self._s.variance])
        multiply(found := np.empty(len(raw)), c, size * self._noise(theta, rng, len(raw)) - raw)
        if covariance is not None:
            values, axes = np.linalg.eigh(covariance)
            start = axes @ (np.sqrt(np.maximum(values, 0.0)) * rng.standard_normal(len(values)))
            found[: len(start)] += size * start[: len(found)]
        divide(found, poles)
        return found


class PolynomialReplicas(_Replicas):
    """A differenced series goes on from its first rows as they were measured."""

    def __init__(
        self,
        s: Structure,
        data: Data,
        distribution: str,
        noise: Noise,
        records: Sequence[Record],
        start: StationaryStart | None,
    ) -> None:
        super().__init__(s, data, distribution, noise)
        self._records, self._start = records, start

    def _runs(self, theta: Vector) -> Iterator[tuple[Record, Matrix]]:
        for i, record in enumerate(self._records):
            work = np.empty((k.PER_INPUT + 2 * len(record.u), len(record.y)))
            k.prediction_errors(theta, self._s.layout, False, i, record.u, record.y, work)
            yield record, work

    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector | None:
        polynomials, start, found = gap_polynomials(theta, self._s.layout), self._start, []
        if self._distribution != "gaussian" and polynomials.any() and np.isnan(self.data.y).any():
            # The chains drew the missing outputs, and only Gaussian ones can be integrated out.
            return None
        for i, (record, work) in enumerate(self._runs(theta)):
            law = _KNOWN_START if start is None else start.law(theta, work[k.Y])[0]
            trail = np.empty((len(record.y), FIRST + 1 + polynomials.shape[1]))
            bridge_gaps(work[k.E], record.gaps, polynomials, law, trail)
            values = np.where(
                record.gaps, 0.0, self._densities(theta, work[k.E], 1 + trail[:, FIRST])
            )
            values[NO_ENTRIES if start is None else start.conditioned[i]] = np.nan
            found.append(values)
        return np.concatenate(found)

    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        found = [
            record.y + self._disturbance(theta, rng, work[k.E], None)
            if self._start is None
            else record.y - work[k.Y] + self._series(theta, rng, work[k.Y], self._start.differenced)
            for record, work in self._runs(theta)
        ]
        return np.concatenate(found)[:, None]

    def _series(
        self, theta: Vector, rng: np.random.Generator, deviation: Vector, differenced: Mask
    ) -> Vector:
        """Return a new deviation from the level: its differences are a stationary series."""
        layout, stationary = self._s.layout, np.where(differenced, 0.0, theta)
        covariance = noise_law(stationary, layout, NO_ENTRIES)[0, 1:]
        found = self._disturbance(stationary, rng, np.zeros(len(deviation)), covariance)
        delta = gap_polynomials(theta - stationary, layout)[1]
        multiply(found[: differenced.sum()], delta, deviation)
        divide(found, delta)
        return found


class ChangesReplicas(_Replicas):
    """A drift goes on from the first measurement."""

    def __init__(
        self, s: Structure, data: Data, distribution: str, noise: Noise, records: Sequence[Changes]
    ) -> None:
        super().__init__(s, data, distribution, noise)
        self._records = records

    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector:
        found = []
        for record in self._records:
            white, *_, trail = record.innovations(self._s, theta)
            values = self._densities(theta, white, 1 + trail[:, FIRST])
            values[record.kinds != MEASURED] = 0.0
            values[record.kinds == LEADING] = np.nan
            found += [np.full(record.skipped, np.nan), values]
        return np.concatenate(found)

    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        s, found = self._s, []
        covariance = None if s.free_start else noise_law(theta, s.layout, NO_ENTRIES)[0, 1:]
        for record, experiment in zip(self._records, self.data.experiments, strict=True):
            raw = record.innovations(s, theta)[-1][:, -1]
            y = np.pad(
                record.y + self._disturbance(theta, rng, raw, covariance), (record.skipped, 0)
            )
            if s.orders.drifts:
                first, y = int(np.isnan(experiment.y[:, 0]).argmin()), y.cumsum()
                y += experiment.y[first, 0] - y[first]
            found.append(y)
        return np.concatenate(found)[:, None]
