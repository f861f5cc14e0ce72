"""The steady state of a time-invariant filter, by doubling."""

from typing import NamedTuple

import numpy as np

from core.arrays import Matrix
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import add, assign, cross, eliminate, product, transpose

# Each doubling covers twice the rows of the one before.
_DOUBLINGS = 44


class Steady(NamedTuple):
    """The covariances P of the predicted state and F of the prediction error, and the gain K."""

    P: Matrix
    F: Matrix
    K: Matrix


@kernel
def _accumulate(total: Matrix, term: Matrix, base: Matrix) -> bool:
    """Add a symmetric term; return whether it was negligible beside `total` and `base`."""
    small = True
    for i in range(len(total)):
        for j in range(len(total)):
            total[i, j] += 0.5 * (term[i, j] + term[j, i])
        small &= not abs(term[i, i]) > 1e-14 * (abs(total[i, i]) + abs(base[i, i]))
    return small


@kernel
def lyapunov(L: Matrix, source: Matrix) -> Matrix:
    """Return X = L' X L + `source` for a symmetric source. It is huge or NaN if L is unstable."""
    n = len(L)
    X, power, half, term = np.empty((n, n)), np.empty((n, n)), np.empty((n, n)), np.empty((n, n))
    assign(X, source)
    assign(power, L)
    for _ in range(_DOUBLINGS):
        product(half, X, power)
        cross(term, power, half)
        if _accumulate(X, term, source):
            break
        product(half, power, power)
        power, half = half, power
    return X


@kernel
def _condition(G: Matrix, noise: Matrix, P: Matrix) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Return, after one row from P: the next P, F, K' and F⁻¹ C."""
    size, n = G.shape
    p = size - n
    turned, half, joint = np.empty((n, size)), np.empty((size, n)), np.empty((size, size))
    transpose(turned, G)
    product(half, G, P)
    product(joint, half, turned)
    add(joint, 1.0, noise)
    F, spent, solved = np.empty((p, p)), np.empty((p, p)), np.empty((p, 2 * n))
    for i in range(p):
        for j in range(p):
            F[i, j] = spent[i, j] = joint[n + i, n + j]
        for j in range(n):
            solved[i, j], solved[i, n + j] = joint[n + i, j], G[n + i, j]
    eliminate(spent, solved)
    ahead, gain, seen = np.empty((n, n)), np.empty((p, n)), np.empty((p, n))
    for i in range(n):
        for j in range(p):
            gain[j, i], seen[j, i] = solved[j, i], solved[j, n + i]
        for j in range(n):
            value = joint[i, j]
            for k in range(p):
                value -= joint[i, n + k] * solved[k, j]
            ahead[i, j] = value
    return ahead, F, gain, seen


@kernel
def _seed(G: Matrix, noise: Matrix) -> Matrix:
    """Return a small positive P, from which the recursion reaches the stabilising solution."""
    size, n = G.shape
    P = np.zeros((n, n))
    for j in range(n):
        precision = 0.0
        for i in range(n, size):
            if noise[i, i] > 0:
                precision += G[i, j] * G[i, j] / noise[i, i]
        P[j, j] = noise[j, j] if noise[j, j] > 0 or precision == 0 else 1e-8 / precision
    return P


@kernel
def steady_state(G: Matrix, noise: Matrix) -> Steady:
    """Solve the Riccati equation for G = [A; C]. It is huge or NaN if A is not detectable.

    The doubling is in the deviation from a positive start, so R may be singular.
    """
    size, n = G.shape
    P = _seed(G, noise)
    X, _, gain, seen = _condition(G, noise, P)
    add(X, -1.0, P)
    L, turned, M = np.empty((n, n)), np.empty((n, n)), np.empty((n, n))
    half, term, solved = np.empty((n, n)), np.empty((n, n)), np.empty((n, n))
    assign(L, G[:n])
    cross(term, gain, G[n:])
    add(L, -1.0, term)
    cross(M, G[n:], seen)
    for _ in range(_DOUBLINGS):
        # With T = (I + M X)⁻¹: X += L X T L', M += L' T M L and L = L T' L.
        product(half, M, X)
        for i in range(n):
            for j in range(n):
                solved[i, j] = 1.0 if i == j else 0.0
            half[i, i] += 1.0
        eliminate(half, solved)
        transpose(turned, L)
        product(half, solved, M)
        product(term, half, L)
        product(half, turned, term)
        add(M, 1.0, half)
        product(half, solved, turned)
        product(solved, X, half)
        product(term, L, solved)
        if _accumulate(X, term, P):
            break
        cross(term, half, L)
        assign(L, term)
    add(P, 1.0, X)
    _, F, gain, _ = _condition(G, noise, P)
    K = np.empty((n, size - n))
    transpose(K, gain)
    return Steady(P, F, K)


def innovations_noise(K: Matrix, F: Matrix) -> Matrix:
    """Return Π = [K; I] F [K; I]', the joint covariance of a model in innovations form."""
    spread = np.vstack([K, np.eye(len(F))])
    noise: Matrix = spread @ F @ spread.T
    return (noise + noise.T) / 2
