"""Subspace estimation by canonical variates, all from one matrix of lagged products.

The state is the part of the past that best predicts the future outputs. CVA takes the future
inputs out by regression. SSARX takes out future inputs and outputs with the weights of a long ARX
model, which stays consistent in closed loop and for unstable plants.
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.data.records import Data
from core.numerics.kalman.smoother import inverse_root
from core.numerics.signals import lagged_gram, semidefinite_factor
from core.problem.selection import filled

# A regressor is dropped if less than this share of it is new.
_COLLINEAR = 1e-12


class Recipe(NamedTuple):
    past: int
    future: int
    closed_loop: bool


class Subspace:
    """`gram` is the covariance of the standardised [u; y] at lags 0, 1, ..., newest first."""

    def __init__(self, data: Data, order: int, feedthrough: bool) -> None:
        self._m, self._p = m, p = len(data.inputs), len(data.outputs)
        self._order, self._feedthrough = order, feedthrough
        self._scale = np.hstack([data.input_moments[1], data.output_moments[1]])
        self._shortest = -(-order // p) + 1
        lengths = np.array([len(experiment) for experiment in data.experiments])
        longest = max(2 * self._shortest + 4, 30 if m + p <= 3 else 100 // (m + p))
        # Each row must be spread over few enough regressors.
        spread = 5 if longest > self._shortest else 2
        while longest > 1 and (lengths - 2 * longest).clip(0).sum() < spread * longest * (m + p):
            longest -= 1
            spread = 5 if longest > self._shortest else 2
        self.longest = longest
        self.gram, self.rows = _covariance(data, 2 * longest - 1)
        self._arx_order = self._best_arx_order()

    def recipes(self) -> list[Recipe]:
        """Return the horizons worth trying, the most promising first."""
        least, most = min(self._shortest, self.longest), self.longest
        fitting = int(np.clip(self._arx_order, least, most))
        long = min(2 * fitting, most)
        recipes = [(fitting, fitting, True), (long, long, False), (fitting, least, False)]
        return [Recipe(*recipe) for recipe in dict.fromkeys([*recipes, (most, most, True)])]

    def _lags(self, lags: range, channels: slice = slice(None)) -> Indices:
        places = np.arange(len(self.gram)).reshape(-1, self._m + self._p)
        return np.asarray(places[lags.start : lags.stop, channels].ravel())

    def _arx_regressors(self, order: int) -> Indices:
        direct = np.arange(self._m * self._feedthrough)
        return np.concatenate([direct, self._lags(range(1, order + 1))])

    def _best_arx_order(self) -> int:
        m, p = self._m, self._p
        regressors = self._arx_regressors(self.longest)
        every = np.r_[regressors, m : m + p]
        L = semidefinite_factor(self.gram[np.ix_(every, every)], _COLLINEAR)[len(regressors) :]
        counts = m * self._feedthrough + (m + p) * np.arange(1, self.longest + 1)
        left = np.array([L[:, k:] @ L[:, k:].T for k in counts]) + 1e-12 * np.eye(p)
        aic = self.rows * np.linalg.slogdet(left)[1] + 2 * p * counts
        return int(aic.argmin()) + 1

    def _innovation_weights(self, recipe: Recipe) -> Matrix:
        """Return the future outputs less what the ARX model explains by the future itself."""
        m, p, width = self._m, self._p, self._m + self._p
        regressors = self._arx_regressors(recipe.past)
        root = inverse_root(self.gram[np.ix_(regressors, regressors)])[0]
        row = np.zeros((p, width * (recipe.past + recipe.future)))
        row[:, regressors] = -self.gram[m:width, regressors] @ root @ root.T
        row[:, m:width] = np.eye(p)
        weights = np.zeros((recipe.future, p, width * recipe.future))
        for lag, block in enumerate(weights):
            block[:, width * lag :] = row[:, : width * (recipe.future - lag)]
        return weights.reshape(-1, width * recipe.future)

    def variates(self, recipe: Recipe) -> tuple[Matrix, Vector]:
        """Return the weights on the past of the canonical variates, and their correlations."""
        now, m = (self._m + self._p) * recipe.future, self._m
        past = slice(now, now + (self._m + self._p) * recipe.past)
        if recipe.closed_loop:
            weights = self._innovation_weights(recipe)
            ahead = weights @ self.gram[:now, :now] @ weights.T
            cross, behind = weights @ self.gram[:now, past], self.gram[past, past].copy()
        else:
            u, y = (self._lags(range(recipe.future), s) for s in (slice(m), slice(m, None)))
            every = np.r_[y, past]
            known = self.gram[np.ix_(every, u)] @ inverse_root(self.gram[np.ix_(u, u)])[0]
            left = self.gram[np.ix_(every, every)] - known @ known.T
            alive = left.diagonal() > 1e3 * _COLLINEAR * self.gram.diagonal()[every]
            left, k = left * alive * alive[:, None], len(y)
            ahead, cross, behind = left[:k, :k].copy(), left[:k, k:], left[k:, k:].copy()
        root = inverse_root(behind)[0]
        whitened = inverse_root(ahead)[0].T @ cross @ root
        squares, vectors = np.linalg.eigh(whitened @ whitened.T)
        kept = np.flatnonzero(squares > 1e-10)[::-1]
        correlations = np.sqrt(squares[kept])
        return (vectors[:, kept] / correlations).T @ whitened @ root.T, correlations

    def estimate(self, recipe: Recipe) -> tuple[Matrix, Matrix]:
        """Return [[A, B], [C, D]] and Π in the data's units."""
        n, m, p = self._order, self._m, self._p
        T = self.variates(recipe)[0][:n]
        found, span = T.shape
        # The rows of `pick` are x', y, x and u in terms of lags 0 to `past`.
        pick = np.zeros((2 * n + p + m, span + m + p))
        pick[:found, :span], pick[n + p : n + p + found, m + p :] = T, T
        pick[n : n + p, m : m + p], pick[2 * n + p :, :m] = np.eye(p), np.eye(m)
        moments = pick @ self.gram[: span + m + p, : span + m + p] @ pick.T
        gamma = np.zeros((n + p, n + m))
        for rows, count in ((slice(n), n + m), (slice(n, n + p), n + m * self._feedthrough)):
            z = slice(n + p, n + p + count)
            root = inverse_root(moments[z, z].copy())[0]
            gamma[rows, :count] = moments[rows, z] @ root @ root.T
        residual = np.hstack([np.eye(n + p), -gamma])
        values, vectors = np.linalg.eigh(residual @ moments @ residual.T)
        noise = vectors * values.clip(0) @ vectors.T
        # States that the data give no hint of start as faint, distinct modes.
        for i in range(found, n):
            gamma[i, i], gamma[i, n:], noise[i, i] = 0.6 * np.cos(1.0 + 2.4 * i), 0.1, 1.0
            gamma[n:, i] = 1e-2 * np.sqrt(noise.diagonal()[n:]) * np.cos(i * np.arange(p))
        units = np.r_[np.ones(n), self._scale[m:]]
        gamma *= units[:, None] / np.r_[np.ones(n), self._scale[:m]]
        return gamma, (noise + noise.T) / 2 * units * units[:, None]

    def likely_order(self) -> int:
        """Return the order after which a canonical correlation no longer pays BIC's price."""
        correlations = self.variates(self.recipes()[0])[1]
        price = (self._m + 2 * self._p) * np.log(self.rows)
        gains = -self.rows * np.log(np.maximum(1 - correlations**2, 1e-300))
        return max(1, int(np.count_nonzero(gains > 2 * price)))


def _covariance(data: Data, lags: int) -> tuple[Matrix, float]:
    """Return the covariance of the lagged signals, gaps bridged, and the rows that it is from."""
    mean = np.hstack([data.input_moments[0], data.output_moments[0]])
    scale = np.hstack([data.input_moments[1], data.output_moments[1]])
    size = len(mean) * (lags + 1)
    gram, sums, rows = np.zeros((size, size)), np.zeros(size), 0
    for experiment in data.experiments:
        z = np.ascontiguousarray(((np.hstack([experiment.u, experiment.y]) - mean) / scale).T)
        for signal in (signal for signal in z if np.isnan(signal).any()):
            signal[:] = 0.0 if np.isnan(signal).all() else filled(signal)
        if (count := len(experiment) - lags) > 0:
            gram += lagged_gram(z, lags)
            ends = z[:, :lags][:, ::-1] - z[:, count:][:, ::-1]
            sums += np.hstack([z[:, lags:].sum(axis=1)[:, None], ends]).cumsum(axis=1).T.ravel()
            rows += count
    rows = max(rows, 1)
    covariance = (gram - np.outer(sums, sums) / rows) / rows
    alive = covariance.diagonal() > 1e-14 * gram.diagonal() / rows
    return covariance * alive * alive[:, None], rows
