"""Whether a signal could be a stretch of a stationary process. The test is our own.

The Gaussian likelihood of a stationary autoregression is the same when time runs backwards. So
the sum of its squared forward errors, plus the Mahalanobis distance M of the first p values,
equals that of its backward errors, plus the distance of the last p. Fitting one set of
coefficients to both directions then costs, beside a forward fit alone, a deviance of about
M(first) - M(last), which is below a χ² of p degrees. A transient, a drift or an explosion
fits forwards only. A random walk passes: its stationary likelihood has a maximum just inside
the unit circle.
"""

import math
from collections.abc import Iterable

import numpy as np

from core.arrays import Matrix, Vector

# Enough for a level, a trend and an oscillation; each more blunts the test. A lag needs ten rows.
_LAGS, _ROWS_PER_LAG = 4, 10
# A χ² of k degrees exceeds k + 2 √(k x) + 2 x with a chance under exp(-x) (Laurent and Massart,
# 2000). With k = 4 this x puts the limit at 26, which a first value 5 deviations out reaches.
_TAIL = 6.0
# Where innovations are a smaller share of the variance, the stationary covariance would leave a
# Kalman filter under six digits. Such a signal is a free response, all but free of noise.
_LEAST_INNOVATION = 1e-10


def looks_stationary(records: Iterable[Vector]) -> bool:
    """`records` are one signal's experiments, NaN where a value is missing."""
    parts, measured = [], 0
    for record in records:
        if len(known := np.flatnonzero(~np.isnan(record))):
            # Straight lines across the gaps are the same in both directions.
            parts.append(np.interp(np.arange(known[0], known[-1] + 1), known, record[known]))
            measured += len(known)
    if measured < _ROWS_PER_LAG:
        return True
    lags = min(max(measured // len(parts) // _ROWS_PER_LAG, 1), _LAGS)
    mean = sum(part.sum() for part in parts) / sum(map(len, parts))
    grams = [_products(part - mean, lags) for part in parts if len(part) > lags]
    if not grams:
        return True
    forward = np.sum(grams, axis=0)
    reverse = [*range(lags, -1, -1), lags + 1]
    alone, both = _unexplained(forward), _unexplained(forward + forward[np.ix_(reverse, reverse)])
    if not alone > _LEAST_INNOVATION * forward[0, 0]:
        return False
    degrees, rows = lags * len(grams), max(measured - lags * len(parts) - lags - 1, 1)
    deviance = 2 * rows * math.log(both / (2 * alone))
    return deviance < degrees + 2 * math.sqrt(degrees * _TAIL) + 2 * _TAIL


def _products(x: Vector, lags: int) -> Matrix:
    """Return the Gram matrix of x[t], ..., x[t - lags] and a constant."""
    columns = [x[lags - lag : len(x) - lag] for lag in range(lags + 1)] + [np.ones(len(x) - lags)]
    return np.array([[one @ other for other in columns] for one in columns])


def _unexplained(gram: Matrix) -> float:
    """Return the sum of squares that the other columns leave of the first."""
    if not np.isfinite(gram).all():
        return math.nan
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    unit = gram / np.outer(scale, scale)
    weights = np.linalg.lstsq(unit[1:, 1:], unit[1:, 0], rcond=None)[0]
    return float(gram[0, 0] * (1 - unit[0, 1:] @ weights))
