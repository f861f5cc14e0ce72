"""What residuals say of the errors, where they contradict white Gaussian noise of the stated size.

A short record tells too little of the errors' colour or tails: estimates of either are biased low
by the fit, and noisy. So the model's own assumption stands unless the residuals reject it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc

from core.arrays import Array, Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.signals import dot, lagged_gram, yule_walker

# The chance that a right assumption is given up. Set by benchmarks/coverage.py, between short
# records of white errors and of coloured ones.
_LEVEL = 0.05
# Each coefficient of an autoregression needs so many values.
_VALUES_PER_LAG = 5
# Each round of restoring what the fit absorbed leaves about the share of the record that it took.
_ROUNDS = 4
_FREQUENCIES = 512


class Colour(NamedTuple):
    """ψ[t] = Σ `lags`[k] ψ[t + 1 + k] + `root` e[t], for white e of unit variance.

    It runs in reversed time, so that its transpose is causal: a spectral factor of cov(ψ).
    """

    lags: Array
    root: Matrix

    @classmethod
    def white(cls, influence: Matrix, counts: Vector) -> "Colour":
        """Return no lags, for ψ (rows, outputs) that is zero but for `counts` values a column."""
        covariance = influence.T @ influence / np.sqrt(np.outer(counts, counts))
        return cls(np.empty((0, len(counts), len(counts))), _root(covariance))

    def filtered(self, values: Array, history: Array | None = None) -> Matrix:
        """Return X, with X X' = J' cov(ψ) J, for the columns of J as `values` (columns, rows,
        outputs). `history` carries the filter from one block of rows to the next."""
        order, (columns, rows, outputs) = len(self.lags), values.shape
        joined = np.zeros((columns, order + rows, outputs))
        joined[:, order:] = values
        if history is not None:
            joined[:, :order] = history
        if order:
            weights = self.lags[::-1].reshape(-1, outputs).T.copy()
            _recur(joined.reshape(columns, -1), weights)
        if history is not None:
            history[:] = joined[:, rows:]
        X = joined[:, order:] * self.root if outputs == 1 else joined[:, order:] @ self.root
        return np.asarray(X).reshape(columns, -1)

    def squared_correlations(self) -> float:
        """Return Σ ρ² over all lags, by which colour raises the variance of a sample variance
        (Bartlett, 1946); the mean over outputs. It is Parseval's sum over the spectrum."""
        if not len(self.lags):
            return 1.0
        polynomial = np.concatenate([np.eye(len(self.root))[None], -self.lags])
        # Half a step off zero, the grid stays finite for a root at 1.
        angles = np.pi * (np.arange(_FREQUENCIES) + 0.5) / _FREQUENCIES
        waves = np.exp(1j * np.outer(angles, np.arange(len(polynomial))))
        response = np.linalg.solve(np.tensordot(waves, polynomial, 1), self.root[None])
        spectra = np.square(np.abs(response)).sum(axis=2) + np.finfo(float).tiny
        return float(np.square(spectra / spectra.mean(axis=0)).mean())


def colour_of(influence: Matrix, counts: Vector, fitted: Array | None) -> Colour:
    """Return the autoregression of ψ (rows, outputs), which is zero but for `counts` values in
    each column. It has no lags unless its likelihood ratio rejects white errors.

    The fit has taken from ψ its part along `fitted` (directions, rows, outputs), which are
    orthonormal. Those are mostly slow, so what is left looks less correlated than the errors were.
    As in EM for restricted likelihood (Harville, 1977), the expected autocovariance of that part
    is put back, first for white errors and then for the colour found. The result has ψ's own size.
    """
    rows, outputs = influence.shape
    # The order must grow more slowly than the cube root of the rows (Berk, 1974).
    most = min(int(4 * rows**0.25) + 2, rows // (_VALUES_PER_LAG * outputs))
    weights = np.sqrt(rows / counts)
    own = _autocovariances(influence[None] * weights, most)
    colour = white = Colour.white(influence, counts)
    for _ in range(_ROUNDS if most else 0):
        gram = own
        if fitted is not None and len(fitted):
            X = colour.filtered(fitted)
            absorbed = np.tensordot(_root(X @ X.T), fitted, (0, 0))
            gram = own + _autocovariances(absorbed * weights, most)
            shrink = np.sqrt(own.diagonal() / gram.diagonal().clip(np.finfo(float).tiny))
            gram *= np.outer(shrink, shrink)
        lags, noise, ratio = yule_walker(gram, outputs, rows)
        # AIC has chosen the order, so the level is shared out, with more for the low ones.
        if colour is white and not (
            len(lags) and chdtrc(lags.size, ratio) < _LEVEL / len(lags) ** 2
        ):
            return white
        colour = Colour(lags, _root(noise))
        if fitted is None:
            break
    return colour


def _autocovariances(series: Array, lags: int) -> Matrix:
    """Return the block Toeplitz matrix of (series, rows, outputs) in reversed time, summed."""
    count, rows, outputs = series.shape
    joined = np.zeros((outputs, lags + count * (rows + lags)))
    joined[:, lags:].reshape(outputs, count, -1)[:, :, :rows] = series[:, ::-1].transpose(2, 0, 1)
    return np.asarray(lagged_gram(joined, lags) / rows)


def _root(covariance: Matrix) -> Matrix:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


def has_unit_variance(residuals: Matrix, df: int) -> bool:
    """Whether residuals, in units of a variance that was not estimated, agree with it."""
    below = chdtr(df, np.vdot(residuals, residuals))
    return bool(_LEVEL / 2 < below < 1 - _LEVEL / 2)


def kurtoses(residuals: Matrix, counts: Vector) -> Vector:
    """Return each column's kurtosis, shrunk towards a Gaussian's 3 by as much as chance explains.

    The sample's has the mean 3 (n - 1)/(n + 1) and the variance 24/n for Gaussian errors; the
    shrinkage is James and Stein's positive part, at two standard errors.
    """
    squares = np.square(residuals)
    sums = np.maximum(np.square(squares.sum(axis=0)), np.finfo(float).tiny)
    excess = counts * np.einsum("ti,ti->i", squares, squares) / sums - 3 * (counts - 1) / (
        counts + 1
    )
    chance = 4 * 24 / counts
    return np.asarray(3 + excess * (1 - chance / np.maximum(np.square(excess), chance)))


@kernel
def _recur(series: Matrix, weights: Matrix) -> None:
    """Add to each row of outputs, in each flat series, `weights` times the rows just before it."""
    outputs, span = weights.shape
    for start in range(0, series.shape[1] - span, outputs):
        # Going across the series lets one sum begin before the last has ended.
        for x in series:
            for j in range(outputs):
                x[start + span + j] += dot(weights[j], x[start : start + span])
