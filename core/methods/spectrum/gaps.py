"""Short gaps in an output, filled several times over.

The fillings come from data augmentation (Tanner and Wong, 1987): in turn, a long ARX predictor is
drawn given the filled record, and the missing values given that predictor. So they have the
record's own noise, and differ from each other by what the gaps hide.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, solve_banded

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.methods.spectrum.predictor import Predictor, most_lags
from core.problem.selection import filled

_LAGS = 30
_FILLINGS, _BETWEEN = 5, 2
# The first fillings are dropped: at least so many, and until the noise no longer falls by this
# share.
_FIRST_DROPPED, _MOST_DROPPED, _FALLING = 6, 100, 0.005


def bridged(data: Data) -> Data:
    """Return the data with a straight line across each gap."""
    if data.observations == data.rows:
        return data
    parts = (replace(e, y=filled(e.y[:, 0])[:, None]) for e in data.experiments)
    return replace(data, experiments=tuple(parts))


def fillings(data: Data, rng: np.random.Generator) -> Iterator[Data]:
    """Yield the data themselves if they have no gaps, and else several fillings of them."""
    if data.observations == data.rows:
        yield data
        return
    missing, whole = np.isnan(data.y[:, 0]), bridged(data)
    guesses, last = whole.y[:, 0], np.inf
    for turn in range(_MOST_DROPPED):
        whole, variance = _refilled(whole, missing, guesses, rng)
        if turn >= _FIRST_DROPPED and variance > (1 - _FALLING) * last:
            break
        last = variance
    for _ in range(_FILLINGS):
        for _ in range(_BETWEEN):
            whole = _refilled(whole, missing, guesses, rng)[0]
        yield whole


def _refilled(
    data: Data, missing: Mask, guesses: Vector, rng: np.random.Generator
) -> tuple[Data, float]:
    """Return the next filling, and the variance of the errors in this one.

    The errors are linear in the missing values, whose law is then Gaussian with a banded precision.
    A prior about the `guesses`, as wide as the output, holds those that no error depends on.
    """
    predictor = Predictor(data, most_lags(data, _LAGS), all_lags=True)
    polynomials, prior = predictor.drawn(rng), predictor.variance / guesses.var()
    A, errors, parts = polynomials[:, 0], np.nan_to_num(predictor.errors(polynomials)), []
    for experiment, span in zip(data.experiments, data.spans, strict=True):
        y, rows = experiment.y.copy(), np.flatnonzero(missing[span])
        if len(rows):
            slope = np.convolve(errors[span], A[::-1])[len(A) - 1 :][rows]
            slope += prior * (y[rows, 0] - guesses[span][rows])
            precision = _banded_gram(A, rows, len(y))
            precision[-1] += prior + 1e-12 * (A @ A)
            factor = cholesky_banded(precision)
            noise = solve_banded((0, len(factor) - 1), factor, rng.standard_normal(len(rows)))
            y[rows, 0] += np.sqrt(predictor.variance) * noise - cho_solve_banded(
                (factor, False), slope
            )
        parts.append(replace(experiment, y=y))
    return replace(data, experiments=tuple(parts)), predictor.variance


def _banded_gram(A: Vector, rows: Indices, length: int) -> Matrix:
    """Return Σ A[t - r] A[t - s] over the t that have an error, for r and s in `rows`, in LAPACK's
    upper band storage."""
    lags = len(A) - 1
    # sums[d, k] is the sum of A[j] A[j + d] over j < k.
    padded = np.pad(A, (0, lags + 2))
    products = [A * padded[d : d + len(A)] for d in range(lags + 2)]
    sums = np.pad(np.cumsum(products, axis=1), ((0, 0), (1, 0)))
    first, last = np.maximum(lags - rows, 0), np.minimum(length - rows, len(A))
    last, bands = np.maximum(first, last), []
    for offset in range(min(len(A), len(rows))):
        apart = np.minimum(rows[offset:] - rows[: len(rows) - offset], lags + 1)
        if apart.min() > lags:
            break
        bands.append(np.pad(sums[apart, last[offset:]] - sums[apart, first[offset:]], (offset, 0)))
    return np.array(bands[::-1])
