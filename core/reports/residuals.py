"""Tests of whether one-step prediction errors are white and independent of the inputs."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from core.arrays import Matrix
from core.data.records import Data
from core.numerics.regression import LEVEL, f_test
from core.numerics.signals import lagged_gram, semidefinite_factor
from core.schema.results import CorrelationTest, ResidualTests
from core.systems.dynamics import Track

LAGS = 25
Z99 = 2.5758293035489004


def standardised_errors(data: Data, predicted: Sequence[Track]) -> Matrix:
    """Return (rows, ny) errors over their own standard deviations, NaN where there is none."""
    parts = []
    for experiment, track in zip(data.experiments, predicted, strict=True):
        errors = track.measured(experiment.y) - track.mean
        if track.variance is not None and (track.variance > 0).all():
            errors /= np.sqrt(np.where(np.isinf(track.variance), np.nan, track.variance))
        parts.append(errors)
    errors = np.concatenate(parts)
    errors[~np.isfinite(errors)] = np.nan
    return errors


class Residuals:
    """The lagged products of one output's errors and all inputs, and the tests made of them."""

    def __init__(self, data: Data, errors: Matrix, output: int) -> None:
        self._data, self._known = data, int(np.count_nonzero(~np.isnan(errors[:, output])))
        self._m = m = 1 + len(data.inputs)
        per_experiment = self._known // len(data.experiments)
        self._lags = max(min(LAGS, per_experiment // 6, self._known // (4 * m), 600 // m), 1)
        mean, scale = data.input_moments
        e = errors[:, output] - np.nansum(errors[:, output]) / max(self._known, 1)
        z = np.vstack([np.nan_to_num(e), ((data.u - mean) / scale).T])
        # Rows before an experiment's first error, as after a delay, are no part of the sample.
        parts = [z[:, span][:, np.isnan(e[span]).argmin() :].copy() for span in data.spans]
        parts = [part for part in parts if part[0].any()] or parts
        self._gram: Matrix = np.sum([lagged_gram(part, self._lags) for part in parts], axis=0)
        self.rows = sum(max(part.shape[1] - self._lags, 0) for part in parts)

    def tests(self) -> ResidualTests:
        whiteness = self._whiteness()
        independence = {name: self._independence(i) for i, name in enumerate(self._data.inputs, 1)}
        passed = whiteness.passed and all(test.passed for test in independence.values())
        return ResidualTests(whiteness=whiteness, independence=independence, passed=passed)

    def missed_share(self, i: int) -> float:
        """Return the share of the errors' variance that input i explains, beyond chance."""
        given, added = self._places(0, 1), self._places(i + 1, 1)
        order = [*given, *added, 0]
        parts = np.square(semidefinite_factor(self._gram[np.ix_(order, order)], 1e-9)[-1])
        return float(
            parts[len(given) : -1].sum() / parts[len(given) :].sum() - len(added) / self.rows
        )

    def _correlations(self, later: int, earlier: int) -> np.ndarray:
        gram, m = self._gram, self._m
        scale = np.sqrt(gram[later, later] * gram.diagonal()[earlier::m])
        return np.asarray(gram[later, earlier::m] / scale)

    def _whiteness(self) -> CorrelationTest:
        """Box and Pierce's test; every lag is summed over the same rows."""
        r = self._correlations(0, 0)[1:]
        p = float(chdtrc(len(r), self.rows * (r @ r)))
        return CorrelationTest(
            lags=list(range(1, len(r) + 1)),
            correlation=r.tolist(),
            band=Z99 / np.sqrt(self.rows),
            p_value=p,
            passed=not p < LEVEL / len(self._data.outputs),
        )

    def _independence(self, i: int) -> CorrelationTest:
        """Past inputs must add nothing to past errors in predicting an error.

        The input of the same row is left out, since under feedback it depends on that error.
        """
        both = np.concatenate([self._correlations(i, 0)[:0:-1], self._correlations(0, i)])
        # Bartlett's variance of a cross-correlation between coloured signals.
        inflation = 1 + 2 * self._correlations(0, 0)[1:] @ self._correlations(i, i)[1:]
        p = f_test(self._gram, self.rows, 0, self._places(0, 1), self._places(i, 1))
        return CorrelationTest(
            lags=list(range(-self._lags, self._lags + 1)),
            correlation=both.tolist(),
            band=Z99 * np.sqrt(np.fmax(inflation, 1.0) / self.rows),
            p_value=p,
            passed=not p < LEVEL / (len(self._data.outputs) * len(self._data.inputs)),
        )

    def _places(self, signal: int, first: int) -> list[int]:
        return list(range(first * self._m + signal, len(self._gram), self._m))
