"""Kernels on whole signals that several forms and analyses share."""

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.numerics.compiled import inline, kernel

# Rows at a time, so that every signal's share stays in the cache between lags.
_CHUNK = 2048


@inline
def dot(a: Vector, b: Vector) -> float:
    total = 0.0
    for t in range(len(a)):
        total += a[t] * b[t]
    return total


@inline
def copy(target: Vector, source: Vector) -> None:
    """Fill `target` from the start of `source`. A slice assignment would compile far more code."""
    for j in range(len(target)):
        target[j] = source[j]


@kernel
def lagged_gram(z: Matrix, lags: int) -> Matrix:
    """Return Σ φ φ' over t ≥ lags, where φ[i m + a] = z[a, t - i] for i ≤ lags and z is (m, rows).

    Only the first block row costs a pass over the data; each other block differs from its
    neighbour by one term at either end.
    """
    m, rows = z.shape
    gram = np.zeros((m * (lags + 1), m * (lags + 1)))
    if rows <= lags:
        return gram
    for start in range(lags, rows, _CHUNK):
        stop = min(start + _CHUNK, rows)
        for a in range(m):
            for b in range(m):
                for j in range(lags + 1):
                    gram[a, j * m + b] += dot(z[a, start:stop], z[b, start - j : stop - j])
    head, tail = np.empty(m * lags), np.empty(m * lags)
    for i in range(lags):
        for a in range(m):
            head[i * m + a], tail[i * m + a] = z[a, lags - 1 - i], z[a, rows - 1 - i]
    for p in range(m * lags):
        for q in range(p, m * lags):
            gram[p + m, q + m] = gram[p, q] + head[p] * head[q] - tail[p] * tail[q]
    for p in range(len(gram)):
        for q in range(p):
            gram[p, q] = gram[q, p]
    return gram


@kernel
def semidefinite_factor(gram: Matrix, floor: float) -> Matrix:
    """Return a lower Cholesky factor that has a zero column for each regressor of which less than
    the share `floor` is left unexplained by those before it."""
    n = len(gram)
    L = np.zeros((n, n))
    for i in range(n):
        for j in range(i):
            if L[j, j] > 0:
                L[i, j] = (gram[i, j] - dot(L[i, :j], L[j, :j])) / L[j, j]
        left = gram[i, i] - dot(L[i, :i], L[i, :i])
        if left > floor * gram[i, i]:
            L[i, i] = np.sqrt(left)
    return L


@kernel
def solve_normal(gram: Matrix, target: Vector, floor: float) -> Vector:
    """Return x with `gram` x = `target`, zero for regressors that `semidefinite_factor` drops."""
    L = semidefinite_factor(gram, floor)
    x = np.zeros(len(target))
    for i in range(len(x)):
        if L[i, i] > 0:
            x[i] = (target[i] - dot(L[i, :i], x[:i])) / L[i, i]
    for i in range(len(x) - 1, -1, -1):
        if L[i, i] > 0:
            x[i] /= L[i, i]
            for j in range(i):
                x[j] -= L[i, j] * x[i]
    return x


def triangle(M: Matrix) -> Matrix:
    """Return the R of M = Q R."""
    return np.asarray(np.linalg.qr(M, mode="r"))


def autoregression(z: Matrix, most: int) -> tuple[Array, Matrix]:
    """Return Φ (lags, m, m) and cov(e) of z[t] = Σ Φ[k] z[t - 1 - k] + e[t], for z of (m, rows).

    The Yule-Walker equations make it stable, and AIC picks the order up to `most`.
    """
    m, rows = z.shape
    gram = lagged_gram(np.pad(z, ((0, 0), (most, most))), most) / rows
    return yule_walker(gram, m, rows)[:2]


def yule_walker(gram: Matrix, m: int, rows: int) -> tuple[Array, Matrix, float]:
    """Return `autoregression` for a block Toeplitz matrix of autocovariances, and twice the log of
    its likelihood ratio against white noise."""
    gram, most = gram + np.diag(1e-12 * gram.diagonal() + 1e-300), len(gram) // m - 1
    L = np.linalg.cholesky(gram[m:, m:])
    loadings = np.linalg.solve(L, gram[m:, :m])
    parts = loadings.reshape(most, m, m)
    explained = np.concatenate([np.zeros((1, m, m)), parts.transpose(0, 2, 1) @ parts]).cumsum(0)
    noises = gram[:m, :m] - explained
    deviances = rows * np.linalg.slogdet(noises)[1]
    n = int((deviances + 2 * m * m * np.arange(most + 1)).argmin())
    stacked = np.linalg.solve(L[: m * n, : m * n].T, loadings[: m * n])
    lags = np.ascontiguousarray(stacked.reshape(n, m, m).transpose(0, 2, 1))
    return lags, noises[n], float(deviances[0] - deviances[n])
