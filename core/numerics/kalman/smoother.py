"""The likelihood, its gradient and the states of one experiment."""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import add_outer, invert_lower
from core.numerics.kalman.filter import (
    RANK_FLOOR,
    Gains,
    adjoint_covariances,
    adjoint_means,
    filter_gains,
    filter_means,
)
from core.numerics.signals import semidefinite_factor

# The outputs say nothing of an initial state of which they leave less than this share unexplained.
_UNSEEN = 1e-12
# A diffuse filter starts with this many times the variance that the whole record leaves.
_VAGUE = 1e9


@dataclass(slots=True)
class Matrices:
    """One experiment's model, in the shapes of `kalman`, with x[0] ~ N(mean, covariance).

    Arrays are C-ordered and writable. If `diffuse`, x[0] has a flat prior instead; `covariance`
    then changes nothing, but must leave the first outputs some variance.
    A gradient has the same fields; that of a covariance treats its entries as unrelated.
    """

    G: Array
    noise: Array
    drive: Matrix
    mean: Vector
    covariance: Matrix
    diffuse: bool = False


@dataclass(slots=True)
class Smoothed:
    """Given all outputs: the states' `mean` (rows, n) and, if asked for, `variance` (rows, n).

    `covariance` is that of the states in each row, or their sum if G is the same in all.
    `precision` is minus the Hessian of the log-likelihood in the initial mean.
    """

    log_likelihood: float
    gradient: Matrices
    mean: Matrix
    variance: Matrix
    covariance: Array
    precision: Matrix


def gains_of(model: Matrices, y: Matrix) -> Gains:
    return filter_gains(model.G, model.noise, model.covariance, y)


def constant_gains(K: Matrix, rows: int, F: Matrix | None = None) -> Gains:
    """Return the gains of x' = A x + drive + K e, where e has the covariance F, or else I.

    A missing output's e is zero.
    """
    n, p = K.shape
    root = np.eye(p) if F is None else semidefinite_factor(F, RANK_FLOOR)
    constant = -rows * float(np.log(np.sqrt(2 * np.pi) * root.diagonal()).sum())
    whiten, kick = invert_lower(root)[None], (root.T @ K.T)[None]
    return Gains(np.zeros(rows, np.int64), np.zeros((1, n, n)), whiten, kick, constant)


def log_likelihood(model: Matrices, y: Matrix) -> float:
    if model.diffuse:
        return smooth(model, y).log_likelihood
    return filter_means(model.G, gains_of(model, y), model.drive, model.mean, y)[2]


def smooth(model: Matrices, y: Matrix, variances: bool = False) -> Smoothed:
    """Run the filter and the smoother. The gradient is that of Fisher's identity.

    A diffuse likelihood is Durbin and Koopman's: the limit of log p(y) + (n/2) log κ for
    x[0] ~ N(0, κ I).
    """
    G, mean = model.G, model.mean
    variance = np.empty((len(y) if variances else 0, len(mean)))
    if not model.diffuse:
        found = smoother_pass(G, model.noise, model.drive, mean, model.covariance, y, variance)
        value, by_G, by_noise, pull, r, by_start, x, V, N = found
        return Smoothed(value, Matrices(by_G, by_noise, pull, r, by_start), x, variance, V, N)
    gains = gains_of(model, y)
    by_G, by_noise, V, N = adjoint_covariances(G, model.noise, gains, variance)
    spread, log_volume = inverse_root(N)
    x, white, _ = filter_means(G, gains, model.drive, mean, y)
    mean = mean + spread @ (spread.T @ adjoint_means(G, gains, x, white)[1])
    x, pull, r, value = _means(G, gains, model.drive, mean, y, by_G, by_noise)
    # The gradient is quadratic in the initial mean, whose posterior has the root `spread`.
    for column in spread.T:
        free, free_pull = _free_pass(G, gains, column.copy(), y)
        add_outer(by_G, 1.0, free_pull, free)
        add_outer(by_noise, 0.5, free_pull, free_pull)
        add_outer(V, 1.0, free, free)
        variance[: len(free)] += free[: len(variance)] ** 2
    gradient = Matrices(by_G, by_noise, pull, np.zeros_like(r), np.zeros_like(N), True)
    return Smoothed(value + log_volume, gradient, x, variance, V, N)


def best_mean(model: Matrices, y: Matrix, free: Mask | None = None) -> Vector:
    """Return the initial mean that makes the outputs most likely, moving all or `free` entries."""
    if np.isnan(y).all():
        return model.mean
    probe, rows = np.cos(1.0 + np.arange(len(model.mean))), 128
    while True:
        rows = min(rows, len(y))
        # Rows that come after the filter has forgotten its start say nothing of it.
        head = replace(model, G=model.G[:rows], noise=model.noise[:rows], drive=model.drive[:rows])
        if rows == len(y) or _free_run(head.G, gains_of(head, y[:rows]), probe, y[:rows])[2]:
            break
        rows *= 4
    smoothed = smooth(replace(head, diffuse=False), y[:rows])
    n = len(model.mean)
    vague = unseen_start(model.G[0, :n], model.G[0, n:], y - model.drive[: len(y), n:])
    precision = smoothed.precision + vague.T @ vague
    spread = inverse_root(precision * (1 if free is None else np.outer(free, free)))[0]
    return model.mean + spread @ (spread.T @ smoothed.gradient.mean)


def unseen_start(A: Matrix, C: Matrix, y: Matrix) -> Matrix:
    """Return rows Z such that Z x[0] ~ N(0, I) says that outputs which are missing at the start are
    no larger than the measured ones.

    Otherwise a huge state, all but decayed by the first measurement, would fit that row's noise.
    """
    late = np.isnan(y[: len(A)]).all(axis=0)
    if not late.any():
        return np.empty((0, len(A)))
    sizes = np.fmax.reduce(np.abs(y[:, late]), initial=0.0)
    rows = [C[late] / np.where(sizes > 0, sizes, np.inf)[:, None]]
    for _ in range(len(A) - 1):
        rows.append(rows[-1] @ A)
    return np.concatenate(rows)


def filtered(model: Matrices, y: Matrix) -> tuple[Matrix, Matrix]:
    """Return the mean and variance (rows, n) of each state given the outputs up to its row.

    Both are NaN while a diffuse state is still unknown.
    """
    n, limit = len(model.mean), np.full(len(model.mean), np.inf)
    if model.diffuse:
        first = smooth(model, y, variances=True)
        seen = first.precision.diagonal()
        scale = first.variance[0] + 1 / np.where(seen > 0, seen, 1.0)
        model = replace(model, mean=first.mean[0].copy(), covariance=np.diag(_VAGUE * scale))
        limit = _VAGUE**0.75 * scale
    gains = gains_of(model, y)
    a, white, _ = filter_means(model.G, gains, model.drive, model.mean, y)
    gain = gains.whiten @ model.G[:, n:] @ gains.P
    variance = (np.einsum("sii->si", gains.P) - (gain**2).sum(axis=1))[gains.slot]
    mean = a[:-1]
    for i, error in enumerate(white.T):
        mean += gain[gains.slot, i] * error[:, None]
    unknown = np.logical_and.accumulate(variance > limit)
    mean[unknown] = variance[unknown] = np.nan
    return mean, variance


def inverse_root(precision: Matrix) -> tuple[Matrix, float]:
    """Return Z (n, rank) such that Z Z' is a generalised inverse, and the log of Z's volume."""
    root = semidefinite_factor(precision, _UNSEEN)
    pivots = root.diagonal()
    kept = pivots > 0
    return invert_lower(root)[kept].T, -float(np.log(pivots[kept]).sum())


@kernel
def _means(
    G: Array, gains: Gains, drive: Matrix, mean: Vector, y: Matrix, by_G: Array, by_noise: Array
) -> tuple[Matrix, Matrix, Vector, float]:
    """Return the smoothed states, λ, r and the log-likelihood, and complete the two gradients."""
    x, white, value = filter_means(G, gains, drive, mean, y)
    pull, r = adjoint_means(G, gains, x, white)
    add_outer(by_G, 1.0, pull, x[:-1])
    add_outer(by_noise, 0.5, pull, pull)
    return x[:-1], pull, r, value


@kernel
def smoother_pass(
    G: Array,
    noise: Array,
    drive: Matrix,
    mean: Vector,
    covariance: Matrix,
    y: Matrix,
    variance: Matrix,
) -> tuple[float, Array, Array, Matrix, Vector, Matrix, Matrix, Array, Matrix]:
    """Return the log-likelihood, its gradients in the first five arguments, and the `mean`,
    `covariance` and `precision` of `Smoothed`."""
    gains = filter_gains(G, noise, covariance, y)
    by_G, by_noise, V, N = adjoint_covariances(G, noise, gains, variance)
    x, pull, r, value = _means(G, gains, drive, mean, y, by_G, by_noise)
    by_start = np.empty(N.shape)
    for i in range(len(r)):
        for j in range(len(r)):
            by_start[i, j] = 0.5 * (r[i] * r[j] - N[i, j])
    return value, by_G, by_noise, pull, r, by_start, x, V, N


def _free_run(G: Array, gains: Gains, mean: Vector, y: Matrix) -> tuple[Matrix, Matrix, bool]:
    """Return what an initial mean adds to the predicted states and to ē, and if it has died out."""
    a, white, _ = filter_means(G, gains, np.zeros((len(y), G.shape[1])), mean, 0 * y)
    return a, white, bool((np.abs(a[-1]) <= 1e-13 * np.abs(a).max(axis=0)).all())


def _free_pass(G: Array, gains: Gains, mean: Vector, y: Matrix) -> tuple[Matrix, Matrix]:
    """Return what an initial mean adds to the smoothed states and to λ, until it has died out."""
    rows = 256
    while True:
        a, white, forgotten = _free_run(G, gains, mean, y[:rows])
        if rows >= len(y) or forgotten:
            return a[:-1], adjoint_means(G, gains, a, white)[0]
        rows *= 4
