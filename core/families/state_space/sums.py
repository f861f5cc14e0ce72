"""Kernels that gather the smoother's output, with v = [1, ũ] put in Γ's order [ũ, 1].

On a small model, an array operation for each of these lines would cost more than the smoother.
"""

import numpy as np

from core.arrays import Matrix
from core.compiled import kernel
from core.forms.linear_gaussian.algebra import add, cross, outer_sum, product
from core.forms.linear_gaussian.steady import lyapunov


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
def add_gradient(by_gamma: Matrix, by_modulated: Matrix, by_drive: Matrix, v: Matrix) -> None:
    """Add an experiment's gradient in [Γ, [0; y₀]]."""
    split, count, direct = by_modulated.shape[1], v.shape[1], outer_sum(v, by_drive)
    for i in range(len(by_gamma)):
        for j in range(split):
            by_gamma[i, j] += by_modulated[i, j]
        for j in range(count):
            by_gamma[i, split + j] += direct[(j + 1) % count, i]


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
