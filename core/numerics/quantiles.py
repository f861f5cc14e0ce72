"""Priors within bounds: exact draws, and rough tables of quantiles that say where to look."""

import numpy as np

from core.arrays import Matrix, Vector
from core.language.distributions import CODES, Prior
from core.numerics.compiled import kernel
from core.numerics.random import draw, split

QUANTILES = 256
LEVELS = (np.arange(QUANTILES) + 0.5) / QUANTILES
# Fewer values than this make no table.
_LEAST = 16
# Bounds may refuse all but one in so many draws of a prior.
_MOST_ROUNDS = 1000


@kernel
def variates_of(code: int, key: int, arguments: Matrix) -> Vector:
    """Return a draw for each row of three arguments."""
    out = np.empty(len(arguments))
    for i in range(len(out)):
        out[i] = draw(code, key, i, arguments[i, 0], arguments[i, 1], arguments[i, 2])
    return out


def _draws(prior: Prior, key: int, count: int) -> Vector:
    return variates_of(
        CODES[prior.name], key, np.full((count, 3), (*prior.arguments, 0.0, 0.0)[:3])
    )


def prior_draws(prior: Prior | None, lower: float, upper: float, key: int, count: int) -> Vector:
    """Return draws of a prior within bounds, where None is flat: fewer if they leave little."""
    if prior is None or prior.name == "uniform":
        prior = Prior("uniform", (lower, upper))
    kept = np.empty(0)
    for attempt in range(_MOST_ROUNDS):
        values = _draws(prior, split(key, attempt), max(count, QUANTILES))
        kept = np.concatenate([kept, values[(values > lower) & (values < upper)]])
        if len(kept) >= count:
            break
    return kept[:count]


def quantiles_within(values: Vector, lower: float, upper: float) -> Vector | None:
    """Return the quantiles at `LEVELS` of the values between two bounds, if there are enough."""
    values = np.sort(values[(values > lower) & (values < upper)])
    if len(values) < _LEAST:
        return None
    return np.asarray(np.interp(LEVELS * (len(values) - 1), np.arange(len(values)), values))


def prior_quantiles(prior: Prior, lower: float, upper: float) -> Vector | None:
    """Return those of a prior, unless the bounds leave next to none of it."""
    return quantiles_within(_draws(prior, 0, QUANTILES), lower, upper)
