"""Kernels on small dense matrices. Outputs come first, and may not overlap inputs."""

import numpy as np

from core.arrays import Array, Matrix
from core.numerics.compiled import bare, counted, inline, kernel

# Up to this many multiplications, a loop is done before BLAS has been called.
_TINY = 400
# Fewer columns than this are quicker one by one than side by side.
_NARROW = 8
# Subnormal numbers are a hundred times slower, and whatever decays ends among them.
NEGLIGIBLE = 1e-250


@counted
def _large_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    np.dot(a, b, out)


@counted
def _large_cross(out: Matrix, a: Matrix, b: Matrix) -> None:
    np.dot(a.T, b, out)


@inline
def _small_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Two rows and three columns at a time; at an edge the last is computed again."""
    rows, columns = out.shape
    for i in range(0, rows, 2):
        i0, i1 = np.uint64(i), np.uint64(min(i + 1, rows - 1))
        for j in range(0, columns, 3):
            j0, j1 = np.uint64(j), np.uint64(min(j + 1, columns - 1))
            j2 = np.uint64(min(j + 2, columns - 1))
            s00 = s01 = s02 = s10 = s11 = s12 = 0.0
            for k in range(np.uint64(len(b))):
                a0, a1, b0, b1, b2 = a[i0, k], a[i1, k], b[k, j0], b[k, j1], b[k, j2]
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
            out[i0, j0], out[i0, j1], out[i0, j2] = s00, s01, s02
            out[i1, j0], out[i1, j1], out[i1, j2] = s10, s11, s12


@bare
def product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Set out = a b."""
    if out.size * len(b) > _TINY:
        _large_product(out, a, b)
    else:
        _small_product(out, a, b)


@bare
def cross(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Set out = a' b."""
    if out.size * len(b) > _TINY:
        _large_cross(out, a, b)
    else:
        _small_product(out, a.T, b)


@bare
def add(out: Matrix, weight: float, a: Matrix) -> None:
    """Add weight · a to `out`."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += weight * a[i, j]


@bare
def assign(out: Matrix, a: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[i, j]


@bare
def transpose(out: Matrix, a: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[j, i]


@bare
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
        weight = 1 / (norm * pivot)
        if last - first < _NARROW:
            for j in range(first, last):
                total = pivot * top[i, j]
                for k in range(m):
                    total += rows[k, i] * rows[k, j]
                total *= weight
                top[i, j] += pivot * total
                for k in range(m):
                    rows[k, j] += rows[k, i] * total
            continue
        for j in range(first, last):
            work[0, j] = pivot * top[i, j]
        for k in range(m):
            v = rows[k, i]
            for j in range(first, last):
                work[0, j] += v * rows[k, j]
        for j in range(first, last):
            work[0, j] *= weight
            top[i, j] += pivot * work[0, j]
        for k in range(m):
            v = rows[k, i]
            for j in range(first, last):
                rows[k, j] += v * work[0, j]


@bare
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


@kernel
def add_outer(total: Array, weight: float, a: Matrix, b: Matrix) -> None:
    """Add weight · a[t] b[t]' to each row's matrix, or all of them to the only one."""
    if len(total) == 1:
        add(total[0], weight, outer_sum(a, b))
        return
    for t in range(len(a)):
        for i in range(a.shape[1]):
            for j in range(b.shape[1]):
                total[t, i, j] += weight * a[t, i] * b[t, j]
