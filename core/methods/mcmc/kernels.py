"""The log posterior in unconstrained coordinates x, with the Jacobian of each transform.

x holds the scalars, then a Cholesky factor for each covariance, then the hidden values. A bounded
scalar is a logarithm or a logit; a factor is listed by columns, with the log of its diagonal. An
entry whose prior or bounds name others is left to `link_density`.
"""

import math

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, VALUE, evaluate, indices, matrix, vector
from core.language.distributions import Code
from core.numerics.compiled import inline, kernel
from core.numerics.densities import log_density
from core.numerics.signals import copy

# A mode that only puts θ in the likelihood's point.
PLACE = 2
# The rows of the table. LIKELIHOOD has its handle, and that of the links or 0. BLOCKS lists for
# each covariance its size, its rank, and its places in θ; one of rank 0 is made of scalars, and
# must be checked.
(
    LIKELIHOOD, SCALARS, TWINS, KINDS, BLOCKS, LOWER, UPPER, DRAWN,
    PRIOR_ENTRIES, PRIOR_CODES, PRIOR_ARGUMENTS, RATES, FACTORS,
) = range(OWN, OWN + 13)  # fmt: skip
AS_IS, ABOVE, BELOW, BETWEEN = range(4)


@inline
def _place_scalars(handle: int, x: Vector, theta: Vector) -> float:
    """Return the log of the Jacobian; RATES gets dθ/dx and the derivative of that log."""
    entries, twins, kinds = indices(handle, SCALARS), indices(handle, TWINS), indices(handle, KINDS)
    lower, upper, rates = vector(handle, LOWER), vector(handle, UPPER), matrix(handle, RATES)
    total, product = 0.0, 1.0
    for j in range(len(entries)):
        i, value, rate, log_slope = entries[j], x[j], 1.0, 0.0
        if kinds[j] == BETWEEN:
            odds, width = math.exp(-abs(x[j])), upper[i] - lower[i]
            major = 1 / (1 + odds)
            gap = width * odds * major
            value, rate = upper[i] - gap if x[j] > 0 else lower[i] + gap, gap * major
            log_slope = math.copysign(2 * major - 1, -x[j])
            total, product = total - abs(x[j]), product * major * major
            if product < 1e-200:
                total, product = total + math.log(product), 1.0
        elif kinds[j] != AS_IS:
            rate = math.exp(x[j]) if kinds[j] == ABOVE else -math.exp(x[j])
            value, log_slope = rate + (lower[i] if kinds[j] == ABOVE else upper[i]), 1.0
            total += x[j]
        theta[i] = theta[twins[j]] = value
        rates[j, 0], rates[j, 1] = rate, log_slope
    return total + math.log(product)


@kernel
def _place_blocks(blocks: Indices, x: Vector, factors: Vector, theta: Vector) -> float:
    """Set each covariance to L L', keep L in `factors`, and return the log of the Jacobian."""
    total, at, j = 0.0, 0, 0
    while at < len(blocks):
        size, rank = blocks[at], blocks[at + 1]
        at += 2
        for column in range(rank):
            total += (size - column + 1) * x[j]
            for row in range(column, size):
                factors[at + row * size + column] = math.exp(x[j]) if row == column else x[j]
                j += 1
        for row in range(size):
            for column in range(row + 1):
                value = 0.0
                for c in range(min(column + 1, rank) if rank else column):
                    value += factors[at + row * size + c] * factors[at + column * size + c]
                here = at + row * size + column
                if rank:
                    theta[blocks[here]] = theta[blocks[at + column * size + row]] = value
                elif column < row:
                    factors[here] = (theta[blocks[here]] - value) / factors[
                        at + column * (size + 1)
                    ]
                elif theta[blocks[here]] > value:
                    factors[here] = math.sqrt(theta[blocks[here]] - value)
                else:
                    return -np.inf
        at += size * size
    return total


@kernel
def _pull_blocks(blocks: Indices, factors: Vector, by_theta: Vector, slope: Vector) -> None:
    at, j = 0, 0
    while at < len(blocks):
        size, rank = blocks[at], blocks[at + 1]
        at += 2
        for column in range(rank):
            for row in range(column, size):
                value = 0.0
                for other in range(column, size):
                    one, twin = blocks[at + row * size + other], blocks[at + other * size + row]
                    # Off the diagonal, a pair with a single place has its whole derivative there.
                    pair = by_theta[one] + (by_theta[twin] if twin != one or row == other else 0.0)
                    value += pair * factors[at + other * size + column]
                if row == column:
                    value = value * factors[at + row * size + row] + size - column + 1
                slope[j] = value
                j += 1
        at += size * size


@inline
def prior_term(code: int, arguments: Matrix, j: int, value: float) -> tuple[float, float]:
    """Return a prior's log density, up to a constant, and its derivative."""
    if code == Code.NORMAL:
        z = (value - arguments[j, 0]) / arguments[j, 1]
        return -0.5 * z * z, -z / arguments[j, 1]
    return log_density(code, value, arguments[j, 0], arguments[j, 1], arguments[j, 2])


def log_posterior(handle: int, mode: int, key: int) -> float:
    likelihood, scalars = indices(handle, LIKELIHOOD)[0], indices(handle, SCALARS)
    x, slope, blocks = vector(handle, POINT), vector(handle, SLOPE), indices(handle, BLOCKS)
    theta, by_theta = vector(likelihood, POINT), vector(likelihood, SLOPE)
    lower, upper, factors = vector(handle, LOWER), vector(handle, UPPER), vector(handle, FACTORS)
    total = _place_scalars(handle, x, theta)
    if len(blocks):
        total += _place_blocks(blocks, x[len(scalars) :], factors, theta)
    links = indices(handle, LIKELIHOOD)[1]
    if links:
        total += evaluate(links, VALUE, key)
    if mode == PLACE or not total > -np.inf:
        return total
    for i in indices(handle, DRAWN):
        if not lower[i] < theta[i] < upper[i]:
            return -np.inf
    first_hidden = len(x) - (len(theta) - len(lower))
    copy(theta[len(lower) :], x[first_hidden:])
    total += evaluate(likelihood, mode, key)
    entries, codes = indices(handle, PRIOR_ENTRIES), indices(handle, PRIOR_CODES)
    for j in range(len(entries)):
        value, rate = prior_term(codes[j], matrix(handle, PRIOR_ARGUMENTS), j, theta[entries[j]])
        total += value
        by_theta[entries[j]] += rate
    if mode == GRADIENT:
        if links:
            evaluate(links, GRADIENT, key)
        twins, rates = indices(handle, TWINS), matrix(handle, RATES)
        for j in range(len(scalars)):
            rate = by_theta[scalars[j]] + (by_theta[twins[j]] if twins[j] != scalars[j] else 0.0)
            slope[j] = rate * rates[j, 0] + rates[j, 1]
        _pull_blocks(blocks, factors, by_theta, slope[len(scalars) :])
        copy(slope[first_hidden:], by_theta[len(lower) :])
    # A pole of the density is no more a place to stay than a hole is.
    return -np.inf if total == np.inf else total


@kernel
def natural(handle: int, rows: Matrix) -> Matrix:
    """Return the drawn entries of θ for each row of coordinates."""
    x, drawn = vector(handle, POINT), indices(handle, DRAWN)
    theta = vector(indices(handle, LIKELIHOOD)[0], POINT)
    out = np.empty((len(rows), len(drawn)))
    for t in range(len(rows)):
        moved = t == 0
        for j in range(rows.shape[1]):
            moved |= x[j] != rows[t, j]
            x[j] = rows[t, j]
        if moved:
            evaluate(handle, PLACE, 0)
        for j in range(len(drawn)):
            out[t, j] = theta[drawn[j]]
    return out
