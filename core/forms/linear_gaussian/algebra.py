"""Kernels on small dense matrices. Outputs come first, and may not overlap inputs."""

import numpy as np

from core.arrays import Matrix
from core.compiled import kernel

# Up to this many multiplications, a loop is done before BLAS has been called.
_TINY = 160
# Subnormal numbers are a hundred times slower, and whatever decays ends among them.
NEGLIGIBLE = 1e-250


@kernel
def product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Set out = a b."""
    if out.size * len(b) > _TINY:
        np.dot(a, b, out)
        return
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0.0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@kernel
def cross(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Set out = a' b."""
    if out.size * len(b) > _TINY:
        np.dot(a.T, b, out)
        return
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0.0
            for k in range(len(b)):
                total += a[k, i] * b[k, j]
            out[i, j] = total


@kernel
def add(out: Matrix, weight: float, a: Matrix) -> None:
    """Add weight · a to `out`."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += weight * a[i, j]


@kernel
def assign(out: Matrix, a: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[i, j]


@kernel
def transpose(out: Matrix, a: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[j, i]


@kernel
def absorb(top: Matrix, rows: Matrix, work: Matrix) -> None:
    """Add rows' rows to top' top by Householder reflections, keeping `top` upper triangular.

    `rows` is overwritten; `work` is one row as wide as both.
    """
    m, width = rows.shape
    for i in range(width):
        size = 0.0
        for k in range(m):
            size += rows[k, i] * rows[k, i]
        if size < NEGLIGIBLE:
            continue
        pivot = top[i, i]
        norm = np.sqrt(size + pivot * pivot)
        top[i, i] = norm = -norm if pivot > 0 else norm
        pivot -= norm
        # Unsigned indices need no test for wrapping round, which lets the loops vectorise.
        first, last = np.uint64(i + 1), np.uint64(width)
        for j in range(first, last):
            work[0, j] = pivot * top[i, j]
        for k in range(m):
            v = rows[k, i]
            for j in range(first, last):
                work[0, j] += v * rows[k, j]
        weight = 1 / (norm * pivot)
        for j in range(first, last):
            work[0, j] *= weight
            top[i, j] += pivot * work[0, j]
        for k in range(m):
            v = rows[k, i]
            for j in range(first, last):
                rows[k, j] += v * work[0, j]


@kernel
def eliminate(a: Matrix, b: Matrix) -> None:
    """Overwrite b with a⁻¹ b by Gauss-Jordan elimination with pivoting; `a` is destroyed."""
    n = len(a)
    for i in range(n):
        best = i
        for k in range(i + 1, n):
            if abs(a[k, i]) > abs(a[best, i]):
                best = k
        weight = 1 / a[best, i]
        for j in range(n):
            a[best, j], a[i, j] = a[i, j], a[best, j] * weight
        for j in range(b.shape[1]):
            b[best, j], b[i, j] = b[i, j], b[best, j] * weight
        for k in range(n):
            if k != i:
                v = a[k, i]
                for j in range(n):
                    a[k, j] -= v * a[i, j]
                for j in range(b.shape[1]):
                    b[k, j] -= v * b[i, j]


@kernel
def invert_lower(L: Matrix) -> Matrix:
    """Return the inverse of a lower triangle, with zero rows and columns at zero pivots."""
    inverse = np.zeros(L.shape)
    for i in range(len(L)):
        if L[i, i] != 0:
            inverse[i, i] = 1 / L[i, i]
            for k in range(i):
                weight = L[i, k] / L[i, i]
                for j in range(k + 1):
                    inverse[i, j] -= weight * inverse[k, j]
    return inverse


@kernel
def outer_sum(a: Matrix, b: Matrix) -> Matrix:
    """Return a' b, the sum of the outer products of the rows."""
    out = np.empty((a.shape[1], b.shape[1]))
    cross(out, a, b)
    return out
