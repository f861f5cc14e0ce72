"""A distribution as a rough table of quantiles, which is enough to say where to look."""

import numpy as np

from core.arrays import Vector
from core.language.distributions import CODES, Prior
from core.numerics.compiled import kernel
from core.numerics.random import draw

QUANTILES = 256
LEVELS = (np.arange(QUANTILES) + 0.5) / QUANTILES
# Fewer values than this make no table.
_LEAST = 16


@kernel
def _variates(code: int, a: float, b: float, c: float) -> Vector:
    out = np.empty(QUANTILES)
    for i in range(QUANTILES):
        out[i] = draw(code, 0, i, a, b, c)
    return out


def quantiles_within(values: Vector, lower: float, upper: float) -> Vector | None:
    """Return the quantiles at `LEVELS` of the values between two bounds, if there are enough."""
    values = np.sort(values[(values > lower) & (values < upper)])
    if len(values) < _LEAST:
        return None
    return np.asarray(np.interp(LEVELS * (len(values) - 1), np.arange(len(values)), values))


def prior_quantiles(prior: Prior, lower: float, upper: float) -> Vector | None:
    """Return those of a prior, unless the bounds leave next to none of it."""
    values = _variates(CODES[prior.name], *(*prior.arguments, 0.0, 0.0)[:3])
    return quantiles_within(values, lower, upper)
