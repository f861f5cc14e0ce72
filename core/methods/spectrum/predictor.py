"""A long ARX predictor of one output, which approaches any linear plant and noise as it grows
(Ljung, 1985).

It knows that effects follow causes, which a fit in a window of frequencies does not. So it tells a
plant from its controller, and the response to one step from a transient.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import solve_triangular
from scipy.signal import lfilter

from core.arrays import Matrix, Vector
from core.data.records import Data, Experiment
from core.methods.spectrum.estimate import Estimate
from core.reports.evidence import Lagged
from core.systems.plants import Complex

# There are so many rows for each coefficient, and at most so many coefficients.
_ROWS_EACH, _MOST_COEFFICIENTS = 5, 400
# AIC's order balances bias with variance. For bands to hold, the bias must be the smaller by far.
# So the order is this many times AIC's, and at least this many times the root of the rows.
_UNDERSMOOTHING, _ROOTS = 2, 1.5
_RIDGE = 1e-15
# An input has left its rest once it is this share of its range away.
_MOVED = 0.05
# The lags of the inputs' covariance that the signal's power rests on, in lags of the predictor.
_SMOOTHING = 4


def most_lags(data: Data, limit: int) -> int:
    width = 1 + len(data.inputs)
    room = (data.rows - 1) // (_ROWS_EACH * width + len(data.experiments))
    return max(
        min(limit, room, _MOST_COEFFICIENTS // width, max(map(len, data.experiments)) // 4), 1
    )


class Predictor:
    """A(q) y = Σ B_j(q) u_j + constant + e, by least squares on signals that have no gaps.

    B has a term without delay if `direct`. With `all_lags` the order is `lags`, and not chosen.
    """

    def __init__(self, data: Data, lags: int, direct: bool = True, all_lags: bool = False) -> None:
        self.data, self._width = data, 2 + len(data.inputs)
        lagged = Lagged([data.y[:, 0], *data.u.T], data.spans, lags)
        signals = np.arange(len(lagged.gram)).reshape(-1, self._width)[:, :-1].ravel()
        places = np.r_[lagged.constant, signals[1 if direct else self._width - 1 :], 0]
        gram = lagged.gram[np.ix_(places, places)]
        diagonal = np.where(gram.diagonal() > 0, _RIDGE * len(gram) * gram.diagonal(), 1e-200)
        factor = np.linalg.cholesky(gram + np.diag(diagonal))
        sizes = len(places) - 1 - (self._width - 1) * np.arange(lags, -1, -1)
        squares = np.cumsum(factor[-1, ::-1] ** 2)[::-1][sizes]
        self.rows, deviances = lagged.rows, lagged.rows * np.log(squares / lagged.rows)
        best = int(np.argmin(deviances + 2 * sizes))
        enough = max(_UNDERSMOOTHING * best, int(_ROOTS * np.sqrt(self.rows)))
        self.lags = lags if all_lags else min(enough, lags)
        self.bic = float(np.min(deviances + np.log(self.rows) * sizes))
        self._size = size = sizes[self.lags]
        self._places, self._factor = places[:size], factor[:size, :size]
        self._projection = factor[-1, :size]
        self.variance = float(squares[self.lags] / max(self.rows - size, 1))

    def _polynomials(self, projection: Vector) -> Matrix:
        """Return A and each -B as columns, in rising powers of 1/q."""
        weights = np.zeros((self.lags + 1) * self._width)
        weights[self._places] = -solve_triangular(self._factor, projection, lower=True, trans="T")
        weights[0] = 1.0
        return weights.reshape(-1, self._width)[:, :-1]

    @cached_property
    def polynomials(self) -> Matrix:
        return self._polynomials(self._projection)

    def drawn(self, rng: np.random.Generator) -> Matrix:
        """Return `polynomials` from their posterior under a flat prior."""
        moves = np.sqrt(self.variance) * rng.standard_normal(self._size)
        return self._polynomials(self._projection + moves)

    def errors(self, polynomials: Matrix) -> Vector:
        """Return e about its mean, and NaN in the first `lags` rows of each experiment."""
        signals = np.hstack([self.data.y, self.data.u]).T
        pairs = zip(signals, polynomials.T, strict=True)
        errors = np.sum([np.convolve(z, p)[: len(z)] for z, p in pairs], axis=0)
        for span in self.data.spans:
            errors[span][: self.lags] = np.nan
        return np.asarray(errors - np.nanmean(errors))

    def simulated(self) -> Vector:
        """Return the response to the inputs from rest at their first values."""
        A, *tops = self.polynomials.T
        inputs = (self.data.u - self.data.u[0]).T
        parts = [lfilter(b, A, u) for b, u in zip(tops, inputs, strict=True)]
        return np.asarray(-np.sum(parts, axis=0))

    def steps(self) -> Vector:
        """Return the response to a step in each input, as many rows later as there are lags."""
        A, *tops = self.polynomials.T
        return -np.array([lfilter(b, A, np.ones(len(A)))[-1] for b in tops])

    def estimate(self, angles: Vector) -> Estimate:
        """Return B/A with its variance by the delta method, and the noise's power σ²/|A|²."""
        powers = np.exp(-1j * np.outer(angles, np.arange(self.lags + 1)))
        responses = np.asarray(powers @ self.polynomials, np.complex128)
        A = responses[:, :1]
        value, terms = -responses[:, 1:] / A, powers / A
        variance, radial = np.empty((2, *value.shape))
        for j, own in enumerate(value.T):
            along, across = self._variances(
                terms * np.exp(-1j * np.angle(own))[:, None], own, j + 1
            )
            variance[:, j], radial[:, j] = along + across, along
        freedom = max(self.rows - self._size, 1.0)
        log_variance = (
            4 * self._variances(terms, np.ones(len(angles), complex), None)[0] + 2 / freedom
        )
        noise = self.variance / np.abs(A[:, 0]) ** 2
        parts = (
            value.real.copy(),
            value.imag.copy(),
            variance,
            radial,
            np.full(value.shape, freedom, float),
        )
        return Estimate(*parts, noise, 2 / log_variance, self._signal(value, angles))

    def _variances(self, terms: Complex, value: Complex, signal: int | None) -> Matrix:
        """Return the variances of the real and imaginary parts of a quantity whose gradient is
        `terms` times `value` in A's weights, and `terms` in those of one `signal`."""
        gradient = np.zeros((len(terms), self.lags + 1, self._width), complex)
        gradient[:, :, 0] = terms * value[:, None]
        if signal is not None:
            gradient[:, :, signal] = terms
        columns = gradient.reshape(len(terms), -1)[:, self._places].T
        solved = (
            solve_triangular(self._factor, part, lower=True)
            for part in (columns.real, columns.imag)
        )
        return np.array([self.variance * np.square(part).sum(axis=0) for part in solved])

    def _signal(self, value: Complex, angles: Vector) -> Vector:
        """Return G Φ G*, with the inputs' spectrum Φ from their covariances under Bartlett's
        taper."""
        count = _SMOOTHING * self.lags
        u = self.data.u - self.data.input_moments[0]
        size = next_fast_len(len(u) + count, real=True)
        dft, lags = rfft(u, size, axis=0), np.arange(1 - count, count)
        kernel = np.exp(-1j * np.outer(angles, lags)) * (1 - np.abs(lags) / count) / len(u)
        signal = np.zeros(len(angles))
        for j in range(u.shape[1]):
            power = kernel @ irfft(dft[:, [j]] * dft.conj(), size, axis=0)[lags]
            signal += (value[:, [j]] * power * value.conj()).sum(axis=1).real
        return signal


def centred(data: Data) -> Data:
    """Return the experiments about their own means, so that one constant serves them all."""
    parts = (
        replace(e, u=e.u - e.u.mean(axis=0), y=e.y - np.nanmean(e.y)) for e in data.experiments
    )
    return replace(data, experiments=tuple(parts))


def from_rest(data: Data, rows: int) -> Data:
    """Return the experiments as deviations from rest, with so many rows of that rest before
    each."""
    parts = []
    for e in data.experiments:
        inputs, output = _rest(e)
        u, y = (np.pad(own, ((rows, 0), (0, 0))) for own in (e.u - inputs, e.y - output))
        parts.append(Experiment(u, y))
    return replace(data, experiments=tuple(parts))


def _rest(experiment: Experiment) -> tuple[Vector, float]:
    """Return the inputs and the output before a step or a blow. A record that is triggered by a
    blow begins within it, and rests where it ends: unlike a step's, its output comes back."""
    u, y, inputs = experiment.u, experiment.y[:, 0], experiment.inputs_at_rest
    moved = (np.abs(u - inputs) > _MOVED * np.ptp(np.vstack([u, inputs]), axis=0)).any(axis=1)
    first = max(int(moved.argmax()), 1) if moved.any() else len(y)
    late = float(np.median(y[len(y) // 2 :]))
    if first == 1 and abs(late - y[0]) < np.ptp(y) / 2:
        return np.median(u, axis=0) if experiment.before is None else inputs, late
    return u[:first].mean(axis=0) if experiment.before is None else inputs, y[:first].mean()
