"""Kernels from Γ to an experiment's matrices, and from the smoother's output back to Γ.

The rows of v are [1, ũ], and Γ's columns are in the order [x, ũ ⊗ x, ũ], with y₀ as one more.
On a small model, an array operation for each of these lines would cost more than the smoother.
"""

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import (
    add,
    cross,
    invert_lower,
    outer_sum,
    product,
    transpose,
)
from core.numerics.kalman.steady import Steady, lyapunov
from core.numerics.signals import dot, semidefinite_factor


@kernel
def transitions(gamma: Matrix, v: Matrix, n: int) -> Array:
    """Return [A; C] for all rows, or that of each row of a bilinear model."""
    size, count = len(gamma), (gamma.shape[1] - v.shape[1] + 1) // n
    blocks = np.empty((count, size, n))
    for k in range(count):
        for i in range(size):
            for j in range(n):
                blocks[k, i, j] = gamma[i, k * n + j]
    if count == 1:
        return blocks
    G = np.empty((len(v), size, n))
    product(G.reshape((len(v), size * n)), v, blocks.reshape((count, size * n)))
    return G


@kernel
def drive(gamma: Matrix, y0: Vector, v: Matrix) -> Matrix:
    """Return [B ũ; y₀ + D ũ] for each row; y₀ may be empty."""
    size, count = len(gamma), v.shape[1]
    weights, out = np.zeros((count, size)), np.empty((len(v), size))
    for i in range(len(y0)):
        weights[0, size - len(y0) + i] = y0[i]
    for k in range(1, count):
        for i in range(size):
            weights[k, i] = gamma[i, gamma.shape[1] - count + k]
    product(out, v, weights)
    return out


@kernel
def innovations_gain(noise: Matrix, n: int) -> tuple[Matrix, bool]:
    """Return K = S R⁻¹, and whether Q = K S' as in the innovations form."""
    p = len(noise) - n
    root = invert_lower(semidefinite_factor(noise[n:, n:].copy(), 1e-12))
    S, K, complete = noise[:n, n:].copy(), np.empty((n, p)), True
    half, turned = np.empty((n, p)), np.empty((p, p))
    transpose(turned, root)
    product(half, S, turned)
    product(K, half, root)
    for i in range(n):
        complete &= abs(noise[i, i] - dot(half[i], half[i])) <= 1e-8 * noise[i, i]
    return K, complete


@kernel
def add_moments(moments: Matrix, z: Matrix, spread: Matrix, v: Matrix) -> None:
    """Add Σ E[w w'] for w = [z, ũ, 1], where `spread` is the sum of z's covariances."""
    split, count = z.shape[1], v.shape[1]
    zz, vz, vv = outer_sum(z, z), outer_sum(v, z), outer_sum(v, v)
    for i in range(split):
        for j in range(split):
            moments[i, j] += zz[i, j] + spread[i, j]
    for i in range(count):
        for j in range(split):
            moments[split + i, j] += vz[(i + 1) % count, j]
            moments[j, split + i] += vz[(i + 1) % count, j]
        for j in range(count):
            moments[split + i, split + j] += vv[(i + 1) % count, (j + 1) % count]


@kernel
def add_gradient(by_gamma: Matrix, by_G: Array, by_drive: Matrix, v: Matrix) -> None:
    """Add an experiment's gradient in [Γ, [0; y₀]]."""
    (rows, size, n), count, direct = by_G.shape, v.shape[1], outer_sum(v, by_drive)
    split, blocks = by_gamma.shape[1] - count, by_G.reshape((rows, size * n))
    if split > n:
        blocks = outer_sum(v, blocks)
    for i in range(size):
        for j in range(split):
            by_gamma[i, j] += blocks[j // n, i * n + j % n]
        for j in range(count):
            by_gamma[i, split + j] += direct[(j + 1) % count, i]


@kernel
def by_input_levels(gamma: Matrix, by_gamma: Matrix, m: int, n: int) -> Vector:
    """Return the gradient in u₀, from the sum of what `add_gradient` gives."""
    gradient, split = np.zeros(m), gamma.shape[1] - m
    for k in range(m):
        for i in range(len(gamma)):
            gradient[k] -= by_gamma[i, -1] * gamma[i, split + k]
            for j in range(n if split > n else 0):
                gradient[k] -= by_gamma[i, j] * gamma[i, (k + 1) * n + j]
    return gradient


@kernel
def stationary(G: Matrix, noise: Matrix) -> Steady:
    """Return the states' stationary law, P = A P A' + Q, as a steady filter that has no gain.

    P is huge or NaN if there is none.
    """
    size, n = G.shape
    turned, Q = np.empty((n, n)), np.empty((n, n))
    for i in range(n):
        for j in range(n):
            turned[i, j], Q[i, j] = G[j, i], noise[i, j]
    return Steady(lyapunov(turned, Q), np.zeros((size - n, size - n)), np.zeros((n, size - n)))


@kernel
def add_through_steady(
    by_gamma: Matrix, by_noise: Matrix, G: Matrix, K: Matrix, P: Matrix, by_P: Matrix
) -> None:
    """Add the gradients in [A; C] and Π that come through P = J (G P G' + Π) J', J = [I, -K]."""
    size, n = G.shape
    J, L, half = np.zeros((n, size)), np.empty((n, n)), np.empty((n, n))
    through, term, square = np.empty((size, n)), np.empty((size, n)), np.empty((size, size))
    for i in range(n):
        J[i, i] = 1.0
        for j in range(size - n):
            J[i, n + j] = -K[i, j]
    product(L, J, G)
    cross(through, J, lyapunov(L, by_P))
    product(square, through, J)
    add(by_noise, 1.0, square)
    product(half, L, P)
    product(term, through, half)
    for i in range(size):
        for j in range(n):
            by_gamma[i, j] += 2 * term[i, j]
