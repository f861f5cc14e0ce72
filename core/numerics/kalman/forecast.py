"""Outputs several steps ahead, from the exact filter."""

import numpy as np

from core.arrays import Array, Matrix
from core.numerics.compiled import kernel
from core.numerics.kalman.filter import Gains, filter_means
from core.numerics.kalman.smoother import Matrices, gains_of

# An old error no longer matters once its weight has fallen this far below its peak.
_FORGOTTEN = 1e-14


def forecast(model: Matrices, y: Matrix, horizon: int = 1) -> tuple[Matrix, Matrix]:
    """Return the mean and variance (rows, p) of y[t] given the outputs up to row t - `horizon`.

    Each innovation in between is taken back out of the one-step prediction.
    """
    n, rows = len(model.mean), len(y)
    gains = gains_of(model, y)
    a, white, _ = filter_means(model.G, gains, model.drive, model.mean, y)
    A, reach = model.G[:, :n], model.G[:, n:]
    mean, variance = _one_step(model.G, model.noise, model.drive, gains, a)
    if horizon == 1:
        return mean, variance
    kicks = gains.kick[gains.slot]
    moves, peak = np.einsum("tij,ti->tj", kicks, white), np.zeros(reach.shape[1:])
    for lag in range(1, min(horizon, rows)):
        # Entry t of `reach` is C[t + lag] A[t + lag - 1] ... A[t + 1].
        reach = reach[1:] if len(A) > 1 else reach
        mean[lag:] -= _apply(reach, moves[:-lag])
        for kick in kicks[:-lag].transpose(1, 0, 2):
            variance[lag:] += _apply(reach, kick) ** 2
        size = np.abs(reach).max(axis=0)
        peak = np.maximum(peak, size)
        if lag > n and (size <= _FORGOTTEN * peak).all():
            break
        reach = reach @ A[: len(reach)]
    return mean, variance


@kernel
def _one_step(
    G: Array, noise: Array, drive: Matrix, gains: Gains, a: Matrix
) -> tuple[Matrix, Matrix]:
    slot, P, n = gains.slot, gains.P, a.shape[1]
    mean = np.empty((len(slot), G.shape[1] - n))
    variance = np.empty(mean.shape)
    for t in range(len(slot)):
        g, s = min(t, len(G) - 1), slot[t]
        for i in range(mean.shape[1]):
            value, spread = drive[t, n + i], noise[min(t, len(noise) - 1), n + i, n + i]
            for j in range(n):
                value += G[g, n + i, j] * a[t, j]
            if t and s == slot[t - 1]:
                spread = variance[t - 1, i]
            else:
                for j in range(n):
                    for k in range(n):
                        spread += G[g, n + i, j] * P[s, j, k] * G[g, n + i, k]
            mean[t, i], variance[t, i] = value, spread
    return mean, variance


def _apply(matrices: Array, vectors: Matrix) -> Matrix:
    """Multiply each row by its own matrix, or all by the only one."""
    if len(matrices) == 1:
        return np.asarray(vectors @ matrices[0].T)
    return np.asarray(np.einsum("tij,tj->ti", matrices, vectors))
