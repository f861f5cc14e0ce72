"""Polynomials that are orthonormal over given points, whatever their degree."""

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.compiled import kernel


@kernel
def orthonormal_rows(first: Vector, points: Vector, count: int) -> Matrix:
    """Return orthonormal rows that span `first` times 1, `points`, `points`², ...

    Each is the last one times the points, cleared twice of all before it. No power is ever formed,
    so high degrees lose no digits (Brubeck, Nakatsukasa and Trefethen, 2021). Rows beyond the
    number of distinct points are zero.
    """
    size = len(points)
    rows = np.zeros((count, size))
    for j in range(count):
        row, before = rows[j], 0.0
        for i in range(size):
            row[i] = rows[j - 1, i] * points[i] if j else first[i]
            before += row[i] * row[i]
        for earlier in range(2 * j):
            other, share = rows[earlier % j], 0.0
            for i in range(size):
                share += other[i] * row[i]
            for i in range(size):
                row[i] -= share * other[i]
        after = 0.0
        for i in range(size):
            after += row[i] * row[i]
        scale = 1 / np.sqrt(after) if after > 1e-28 * before else 0.0
        for i in range(size):
            row[i] *= scale
    return rows
