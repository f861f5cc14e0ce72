"""The linear plants of many values of θ at once; the first axis of every array counts them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from core.arrays import Array, Indices, Mask, Matrix
from core.numerics.compiled import bare, inline, kernel
from core.numerics.kalman.algebra import add, product
from core.systems.linear import LinearSystem

Complex = NDArray[np.complex128]


@dataclass(frozen=True)
class Plants:
    """x' = A x + B u, y = C x + D u; then output i sees input j later by `delays[i, j]` rows.

    Delays that differ between the models have a first axis for them.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    delays: Indices | None = None

    @classmethod
    def of(cls, plants: Sequence[LinearSystem]) -> Self:
        A, B, C, D = (np.array([getattr(plant, name) for plant in plants]) for name in "ABCD")
        each = [np.zeros(D.shape[1:], int) if p.delays is None else p.delays for p in plants]
        return cls.delayed(A, B, C, D, np.array(each))

    @classmethod
    def delayed(cls, A: Array, B: Array, C: Array, D: Array, delays: Indices) -> Self:
        """Return plants with `delays` (models, ny, nu), kept only once if they are all the same."""
        if (delays != delays[:1]).any():
            return cls(A, B, C, D, delays)
        return cls(A, B, C, D, delays[0] if delays.any() else None)

    def gains(self) -> Array:
        """Return the steady-state gains (models, ny, nu), NaN with a pole at exactly 1."""
        return self.response(np.ones(1, complex))[:, 0].real

    def response(self, z: Complex) -> Complex:
        """Return (C (zI - A)⁻¹ B + D) z^-delays as (models, points, ny, nu)."""
        from scipy.linalg.lapack import dgebal

        (models, p, m), n = self.D.shape, self.A.shape[1]
        scale = dgebal(np.nan_to_num(self.A[0]), scale=1)[3] if n else np.ones(0)
        # The transpose of an observer form needs no reduction.
        dual = np.empty((models, m + n, n + p))
        own = dual.transpose(0, 2, 1)
        own[:, :n, m:], own[:, :n, :m] = self.A * (scale / scale[:, None]), self.B / scale[:, None]
        own[:, n:, m:], own[:, n:, :m] = self.C * scale, self.D
        out = np.empty((models, len(z), p, m), complex)
        if out.size:
            _responses(dual, z, out)
        if self.delays is not None:
            out *= z[:, None, None] ** -self.delays[..., None, :, :]
        return out

    def steps(self, rows: Indices) -> Array:
        """Return the response to a unit step at the rising `rows`, as (models, rows, ny, nu)."""
        if self.delays is not None and self.delays.any():
            since = rows[:, None, None] - self.delays[..., None, :, :]
            needed, places = np.unique(since.clip(0), return_inverse=True)
            early = replace(self, delays=None).steps(needed)
            found = np.take_along_axis(early, places.reshape(-1, *since.shape[-3:]), axis=1)
            return np.where(since < 0, 0.0, found)
        A, B, C = (np.array(matrices, order="C") for matrices in (self.A, self.B, self.C))
        out = np.empty((len(A), len(rows), *self.D.shape[1:]))
        _steps(A, B, C, rows, np.empty((2, *B.shape[1:])), out)
        return out + self.D[:, None]

    def channel(self, output: int, input: int) -> Self:
        """Return the path from one input to one output, with only the states that lie on it."""
        B, C, links = self.B[:, :, [input]], self.C[:, [output]], (self.A != 0).any(axis=0)
        driven = reaching(links.T, (B != 0).any(axis=0).T)
        own = np.flatnonzero(driven & reaching(links, (C != 0).any(axis=0)))
        delays = None if self.delays is None else self.delays[..., output, input, None, None]
        D = self.D[:, output, input, None, None]
        return type(self)(self.A[:, own[:, None], own], B[:, own], C[:, :, own], D, delays)

    def transfer(self, output: int, input: int) -> tuple[Matrix, Matrix]:
        """Return one channel's numerators and monic denominators, (models, nx + 1 + delay)."""
        b, c = self.B[:, :, input], self.C[:, output]
        (models, order), bottom = b.shape, from_roots(eigenvalues(self.A))
        # The numerator is the denominator times the impulse response, which keeps a delay exact.
        impulse = np.empty((models, order + 1))
        impulse[:, 0] = self.D[:, output, input]
        for lag in range(order):
            impulse[:, lag + 1], b = np.einsum("mi,mi->m", c, b), np.einsum("mij,mj->mi", self.A, b)
        delays = np.reshape(0 if self.delays is None else self.delays[..., output, input], (-1, 1))
        bottom, places = np.pad(bottom, ((0, 0), (0, delays.max()))), delays + np.arange(order + 1)
        top = np.zeros(bottom.shape)
        np.put_along_axis(top, places, convolve(bottom, impulse)[:, : order + 1], axis=1)
        return top, bottom


def reaching(A: Mask, C: Mask) -> Mask:
    """Mark the states that reach each row of C, given which entries are not zero."""
    while ((wider := C | (C @ A)) != C).any():
        C = wider
    return C


def eigenvalues(A: Array) -> Complex:
    """Return those of each matrix, NaN for one that is not finite."""
    finite, found = np.isfinite(A).all(axis=(1, 2)), np.full(A.shape[:2], np.nan, complex)
    found[finite] = np.linalg.eigvals(A[finite])
    return found


def from_roots(roots: NDArray[Any]) -> Matrix:
    """Return the real, monic polynomial that has each row of roots, in falling powers."""
    found = np.ones((len(roots), 1))
    for root in roots.T:
        found = convolve(found, np.column_stack([np.ones(len(root)), -root]))
    return np.ascontiguousarray(found.real)


def convolve(first: Matrix, second: Matrix) -> Matrix:
    """Return the product of two polynomials in each row."""
    shape = len(first), first.shape[1] + second.shape[1] - 1
    result = np.zeros(shape, np.result_type(first, second))
    for i in range(second.shape[1]):
        result[:, i : i + first.shape[1]] += first * second[:, i : i + 1]
    return result


@bare
def _steps(A: Array, B: Array, C: Array, rows: Indices, work: Array, out: Array) -> None:
    for model in range(len(A)):
        x, ahead, t = work[0], work[1], 0
        x.fill(0.0)
        for i in range(len(rows)):
            while t < rows[i]:
                product(ahead, A[model], x)
                add(ahead, 1.0, B[model])
                x, ahead, t = ahead, x, t + 1
            product(out[model, i], C[model], x)


@kernel
def _to_hessenberg(M: Matrix, m: int) -> None:
    """Change the basis of M = [[C, D], [A, B]], with m rows of C, so that A is upper Hessenberg."""
    n = len(M) - m
    for j in range(1, n - 1):
        best = j
        for i in range(j + 1, n):
            if abs(M[m + i, j - 1]) > abs(M[m + best, j - 1]):
                best = i
        for k in range(M.shape[1]):
            M[m + j, k], M[m + best, k] = M[m + best, k], M[m + j, k]
        for k in range(len(M)):
            M[k, j], M[k, best] = M[k, best], M[k, j]
        for i in range(j + 1, n):
            if M[m + i, j - 1] != 0:
                weight = M[m + i, j - 1] / M[m + j, j - 1]
                for k in range(M.shape[1]):
                    M[m + i, k] -= weight * M[m + j, k]
                for k in range(len(M)):
                    M[k, j] += weight * M[k, i]


@inline
def _inverse(z: complex) -> complex:
    return z.conjugate() * (1 / (z.real * z.real + z.imag * z.imag))


@kernel
def _responses(dual: Array, points: Complex, out: Complex) -> None:
    """Eliminate the columns of zI - A from the last, with pivoting, which keeps only one of them.

    Each is used at once to clear a row of B; the rows of D are then the response.
    """
    p, m = out.shape[2], out.shape[3]
    size, n = dual.shape[1], dual.shape[1] - m
    columns, right = np.zeros((n + p + 1, size)), np.empty((p, size), np.complex128)
    kept, pivot = np.empty(size, np.complex128), np.empty(size, np.complex128)
    for model in range(len(dual)):
        _to_hessenberg(dual[model], m)
        for i in range(size):
            for j in range(n + p):
                columns[1 + j, i] = dual[model, i, j]
        for point in range(len(points)):
            z = points[point]
            for i in range(size):
                kept[i] = columns[n, i]
                for k in range(p):
                    right[k, i] = columns[1 + n + k, i]
            kept[size - 1] -= z
            for j in range(n - 1, -1, -1):
                row = m + j
                swap = abs(kept[row].real) + abs(kept[row].imag) < abs(columns[j, row])
                for i in range(row + 1):
                    pivot[i] = columns[j, i]
                if j:
                    pivot[row - 1] -= z
                if not swap:
                    kept, pivot = pivot, kept
                inverse = _inverse(pivot[row])
                weight = kept[row] * inverse
                for i in range(row):
                    kept[i] -= weight * pivot[i]
                for k in range(p):
                    weight = right[k, row] * inverse
                    for i in range(row):
                        right[k, i] -= weight * pivot[i]
            for k in range(p):
                for i in range(m):
                    out[model, point, k, i] = right[k, i]
