"""The autoregression that whitens the errors of a response."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from core.arrays import Matrix, Vector
from core.numerics.signals import semidefinite_factor
from core.reports.evidence import Lagged

# A filter stands unless another gains this much log-likelihood, at this price for each lag.
_SETTLED, _LAG_PRICE = 1.0, 2.5
# Where values are missing, a filter may cost this share of the rows.
_ROWS_LOST = 0.4
# Errors under this share of the output's variance are the prior's doing, and their pattern is not
# the noise's.
EXACT = 1e-9


def _most_lags(errors: Vector, spans: Sequence[slice]) -> int:
    """Return the most lags that leave enough rows with all their earlier values."""
    rows, known = np.arange(len(errors)), ~np.isnan(errors)
    breaks = np.where(known, -1, rows)
    for span in spans:
        breaks[span.start] = max(breaks[span.start], span.start - 1)
    earlier = (rows - np.maximum.accumulate(breaks) - 1)[known]
    rank = int(_ROWS_LOST * len(earlier))
    return int(min(np.partition(earlier, rank)[rank], len(earlier) // 10))


def better_filter(
    errors: Vector, spans: Sequence[slice], present: Vector, lags: range
) -> tuple[Vector, float] | None:
    """Return a better filter than the `present` one if there is one, and the ratio of the variances
    that they leave. Its degree is among the `lags`."""
    most = max(min(_most_lags(errors, spans), lags[-1]), lags[0], len(present) - 1)
    if not most:
        return None
    lagged = Lagged([errors], spans, most)
    order, rows = [lagged.constant, *lagged.past(0), 0], max(lagged.rows, 1)
    L = semidefinite_factor(lagged.gram[np.ix_(order, order)], 1e-12)
    squares = np.cumsum(L[-1, ::-1] ** 2)[::-1][1:] + 1e-300
    costs = rows / 2 * np.log(squares) + _LAG_PRICE * np.arange(most + 1)
    best, places = (
        lags[0] + int(np.argmin(costs[lags[0] :])),
        lagged.past(0, 0)[: len(present)],
    )
    total = lagged.gram[lagged.constant, places] @ present
    now = max(
        float(present @ lagged.gram[np.ix_(places, places)] @ present - total**2 / rows), 1e-300
    )
    cost = rows / 2 * np.log(now) + _LAG_PRICE * (len(present) - 1)
    if (now < EXACT * rows or cost < costs[best] + _SETTLED) and len(present) - 1 in lags:
        return None
    return np.r_[1.0, -lagged.weights(0, lagged.past(0)[:best])[1:]], squares[best] / now


def filter_factor(errors: Vector, spans: Sequence[slice], lags: int, noise: float) -> Matrix:
    """Return F for the covariance F F' of a filter's coefficients."""
    lagged = Lagged([errors], spans, lags)
    information = lagged.gram[np.ix_(lagged.past(0), lagged.past(0))] / noise
    information += np.diag(1 + 1e-12 * information.diagonal())
    return np.asarray(solve_triangular(np.linalg.cholesky(information), np.eye(lags), lower=True).T)
