"""Independent proposals in whitened coordinates: a Student-t, mixed with round Gaussian blobs.

The blobs follow a skewed or cornered posterior of few dimensions, and the t covers its tails.
Points are columns, so that a batch of them is made and weighed in vectorised loops.
"""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.elementary import exp, log_of_normal
from core.numerics.random import fill_uniform

# A row of `blobs` has these, and then the centre. Row 0 is the t, whose LEVEL is its log density
# apart from the factor that depends on the point.
_SHARE, _LEVEL, _WIDTH, _CENTRE = range(4)
MOST_DIMENSIONS = 4
# Beside blobs the t is there for the far tails, which a short chain would otherwise seldom reach.
_BLOBS, _T_SHARE, _T_STRETCH = 14, 0.15, 1.6


@kernel
def _half_df(size: int) -> int:
    """The t's tails are as heavy as they can be without costing many proposals."""
    return 3 + size


def lone_t(size: int, stretch: float = 1.0) -> Matrix:
    half_df, width = _half_df(size), stretch * (1 + 0.5 / size)
    level = math.lgamma(half_df + size / 2) - math.lgamma(half_df) - size / 2 * math.log(math.pi)
    return np.array([[1.0, level + half_df * math.log(2 * half_df * width**2), width, *[0] * size]])


def fitted(z: Matrix) -> Matrix:
    """Return the t and the blobs that EM fits to rows of z, slightly widened."""
    size = z.shape[1]
    features = np.vstack([np.ones(len(z)), z.T, np.square(z).sum(axis=1)])
    # A chain sticks where the proposal is too thin, and that costs most far from the centre.
    emphasis = 1 + 0.7 * np.minimum(features[-1], 10 * size)
    centres = z[:: -(-len(z) // _BLOBS)]
    shares, variances = np.ones(len(centres)), np.full(len(centres), 0.3)
    for _ in range(15):
        level = np.log(shares) - size / 2 * np.log(variances)
        constant = level * variances - np.square(centres).sum(axis=1) / 2
        logs = np.column_stack([constant, centres, np.full(len(centres), -0.5)]) @ features
        logs /= variances[:, None]
        weights = np.exp(logs - logs.max(axis=0))
        sums = weights @ (features * emphasis / weights.sum(axis=0)).T
        shares = sums[:, 0] + 1
        centres = sums[:, 1:-1] / shares[:, None]
        # Ten imagined draws keep a blob from closing in on a place where the chain lingered.
        spread = sums[:, -1] - shares * np.square(centres).sum(axis=1)
        variances = (spread / size + 10 * 0.12) / (shares + 10)
    shares, widths = (1 - _T_SHARE) * shares / shares.sum(), 1.1 * np.sqrt(variances)
    levels = np.log(shares) - size * np.log(widths * math.sqrt(2 * math.pi))
    blobs = np.vstack(
        [lone_t(size, _T_STRETCH), np.column_stack([shares, levels, widths, centres])]
    )
    blobs[0, _SHARE] = _T_SHARE
    blobs[0, _LEVEL] += math.log(_T_SHARE)
    return blobs


@kernel
def propose(
    key: int, first: int, blobs: Matrix, normals: Matrix, out: Matrix, work: Matrix
) -> None:
    """Turn columns of `normals` into the proposals of the iterations from `first` on."""
    size, count = normals.shape
    half_df, uniforms, gammas, picks = _half_df(size), work[0], work[1], work[2]
    for j in range(count):
        gammas[j] = picks[j] = 0.0
    for k in range(half_df + 1):
        fill_uniform(key, first * (half_df + 1) + k * count, uniforms)
        for j in range(count if k < half_df else 0):
            gammas[j] -= log_of_normal(uniforms[j])
    edge = 0.0
    for b in range(len(blobs) - 1):
        edge += blobs[b, _SHARE]
        for j in range(count):
            picks[j] += 1.0 if uniforms[j] > edge else 0.0
    for j in range(count):
        gammas[j] = math.sqrt(half_df / gammas[j]) if picks[j] == 0 else 1.0
    for k in range(size):
        for j in range(count):
            own = np.uint64(picks[j])
            out[k, j] = blobs[own, _CENTRE + k] + blobs[own, _WIDTH] * gammas[j] * normals[k, j]


@kernel
def weigh(blobs: Matrix, points: Matrix, out: Vector, work: Matrix) -> None:
    """Set `out` to the log density of proposing each column of `points`."""
    size, count = points.shape
    half_df, squares, others = _half_df(size), work[0], work[1]
    for b in range(len(blobs)):
        level, square = blobs[b, _LEVEL], blobs[b, _WIDTH] ** 2
        for j in range(count):
            squares[j] = 0.0
        for k in range(size):
            centre = blobs[b, _CENTRE + k]
            for j in range(count):
                squares[j] += (points[k, j] - centre) ** 2
        for j in range(count if b == 0 else 0):
            out[j] = level - (half_df + size / 2) * log_of_normal(2 * half_df * square + squares[j])
            others[j] = 1.0
        for j in range(count if b else 0):
            others[j] += exp(level - 0.5 * squares[j] / square - out[j])
    for j in range(count):
        out[j] += log_of_normal(others[j])
