"""One step of the Radau IIA method with five stages, which has order 9 and is L-stable.

See Hairer and Wanner (1996), "Solving ordinary differential equations II", section IV.8. The
stages Y + Z[s] at the times t + h c[s] obey A⁻¹ Z = h f(Y + Z). In the eigenvectors of A⁻¹, with
Z = T W, a simplified Newton step is one small linear system for each eigenvalue λ:

    (λ/h - J) ΔW = T⁻¹ f(Y + Z) - λ/h W

Y is (states, columns): the states, and then any of their derivatives. Those obey equations whose
own Jacobian is J again, so that all columns share the factors of λ/h - J.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from core.arrays import Array, Indices, Matrix, Vector
from core.numerics.codegen.native import call
from core.numerics.compiled import bare, kernel

Complex: TypeAlias = NDArray[np.complex128]

STAGES, MODES = 5, 3
# Newton's iteration ends when what it has left is this share of the error that a step may have.
_NEWTON_SHARE, _MOST_ITERATIONS = 0.003, 12


def _tableau() -> tuple[Any, ...]:
    """Return c; the real λ and one of each complex pair, with their rows of T⁻¹ and their columns
    of T, doubled for a pair; and the weights of Z in the slope of its polynomial at 0."""
    nodes = (1 + legendre.legroots([0] * (STAGES - 1) + [-1, 1]).real) / 2
    nodes[-1], powers = 1.0, np.arange(1, STAGES + 1)
    to_coefficients = np.linalg.inv(nodes[:, None] ** powers)
    values, T = np.linalg.eig(powers * nodes[:, None] ** (powers - 1) @ to_coefficients)
    kept = np.argsort(values.imag)[-MODES:]
    doubled = np.ascontiguousarray(T[:, kept] * [1, 2, 2])
    return nodes, values[kept], np.linalg.inv(T)[kept], doubled, to_coefficients[0].copy()


_NODES, _EIGENVALUES, _TO_MODES, _TO_STAGES, _FIRST_SLOPE = _tableau()


class Equations(NamedTuple):
    """The address of the function that gives the rates, and its first two arguments."""

    rates: int
    tables: Vector
    coefficients: Vector


class Factors(NamedTuple):
    """λ/h - J = P L U for each λ, with the reciprocals of U's diagonal in place of it."""

    lu: Complex
    pivots: Indices


class Stages(NamedTuple):
    """The work of one step. `error` is (states, columns) like Y, and the rest have an axis more.

    An entry's size is measured in `units`, and a column's is taken to be at least its `floor`.
    """

    Y: Matrix
    Z: Array
    W: Complex
    change: Complex
    values: Array
    rates: Array
    times: Matrix
    error: Matrix
    units: Vector
    floor: Vector


@kernel
def stages(n: int, m: int) -> Stages:
    real, modes = np.zeros((3, STAGES, n, m)), np.zeros((2, MODES, n, m), np.complex128)
    return Stages(
        np.zeros((n, m)), real[0], modes[0], modes[1], real[1], real[2],
        np.zeros((STAGES, 1)), np.zeros((n, m)), np.zeros(n), np.zeros(m),
    )  # fmt: skip


@bare
def factorise(factors: Factors, J: Matrix, h: float) -> None:
    n = len(J)
    for mode in range(MODES):
        M = factors.lu[mode]
        for i in range(n):
            for j in range(n):
                M[i, j] = -J[i, j]
            M[i, i] += _EIGENVALUES[mode] * (1 / h)
        for k in range(n):
            best, largest = k, 0.0
            for i in range(k, n):
                size = M[i, k].real ** 2 + M[i, k].imag ** 2
                if size > largest:
                    best, largest = i, size
            factors.pivots[mode, k] = best
            for j in range(n):
                M[k, j], M[best, j] = M[best, j], M[k, j]
            M[k, k] = M[k, k].conjugate() * (1 / largest)
            for i in range(k + 1, n):
                if M[i, k] != 0:
                    M[i, k] *= M[k, k]
                    for j in range(k + 1, n):
                        M[i, j] -= M[i, k] * M[k, j]


@bare
def _solve(factors: Factors, mode: int, B: Complex) -> None:
    M, (n, m) = factors.lu[mode], B.shape
    for i in range(n):
        other = factors.pivots[mode, i]
        if other != i:
            for c in range(m):
                B[i, c], B[other, c] = B[other, c], B[i, c]
    for i in range(n):
        for k in range(i):
            factor = M[i, k]
            if factor != 0:
                for c in range(m):
                    B[i, c] -= factor * B[k, c]
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            factor = M[i, k]
            if factor != 0:
                for c in range(m):
                    B[i, c] -= factor * B[k, c]
        for c in range(m):
            B[i, c] *= M[i, i]


@bare
def relative_error(work: Stages) -> float:
    """Return the size of `error` beside that of the solution.

    The states alone are each measured by their own size, of which `units` is the least. A column of
    derivatives is measured as a whole, in those units. One that is undefined holds up no other.
    """
    (n, m), worst = work.Y.shape, 0.0
    if m == 1:
        for i in range(n):
            error = abs(work.error[i, 0])
            if error != 0:
                ratio = error / max(work.units[i], abs(work.Y[i, 0] + work.Z[-1, i, 0]))
                worst = max(worst, ratio) if ratio < np.inf else np.inf
    for c in range(1, m):
        error, size = 0.0, work.floor[c]
        for i in range(n):
            weight, begin = 1 / work.units[i], work.Y[i, c]
            error += weight * abs(work.error[i, c])
            size += weight * (abs(begin) + abs(begin + work.Z[-1, i, c]))
        if error < np.inf and error > worst * size:
            worst = error / size
    return worst


@bare
def _newton_step(equations: Equations, factors: Factors, work: Stages, h: float) -> None:
    """Improve W and Z, and leave the largest change of any stage in `error`."""
    n, m = work.Y.shape
    for s in range(STAGES):
        for i in range(n):
            for c in range(m):
                work.values[s, i, c] = work.Y[i, c] + work.Z[s, i, c]
    arrays = equations.tables, equations.coefficients, work.times, work.values, work.rates
    call(equations.rates, STAGES, 0, arrays)
    for mode in range(MODES):
        change, shift = work.change[mode], _EIGENVALUES[mode] * (1 / h)
        for i in range(n):
            for c in range(m):
                real, imaginary = 0.0, 0.0
                for s in range(STAGES):
                    real += _TO_MODES[mode, s].real * work.rates[s, i, c]
                    imaginary += _TO_MODES[mode, s].imag * work.rates[s, i, c]
                change[i, c] = complex(real, imaginary) - shift * work.W[mode, i, c]
        _solve(factors, mode, change)
    for i in range(n):
        for c in range(m):
            largest = 0.0
            for mode in range(MODES):
                work.W[mode, i, c] += work.change[mode, i, c]
            for s in range(STAGES):
                move = 0.0
                for mode in range(MODES):
                    move += (_TO_STAGES[s, mode] * work.change[mode, i, c]).real
                work.Z[s, i, c] += move
                largest = largest if abs(move) <= largest else abs(move)
            work.error[i, c] = largest


@bare
def collocate(
    equations: Equations, factors: Factors, work: Stages, t: float, h: float, tolerance: float
) -> bool:
    """Solve for Z from the Z and W that are there; return whether that succeeded."""
    for s in range(STAGES):
        work.times[s, 0] = t + h * _NODES[s]
    before = np.inf
    for iteration in range(_MOST_ITERATIONS):
        _newton_step(equations, factors, work, h)
        size = relative_error(work) / tolerance
        if size <= _NEWTON_SHARE:
            return True
        # A state that the first iterations do not yet reach begins with a change of its whole size.
        if size == np.inf or (size >= before and iteration > 2):
            break
        before = size
    # Rounding may keep the iteration from its end, and yet be within the tolerance.
    return size <= 1


@bare
def estimate_error(
    equations: Equations, factors: Factors, work: Stages, t: float, h: float
) -> float:
    """Return the step's `relative_error`, as that of an embedded formula of order 5.

    It is the gap between the rates at the start and the slope of the stages' polynomial there,
    through (λ/h - J)⁻¹. Derivatives begin each row far from their slow course, which an L-stable
    step forgives, so theirs is filtered once more.
    """
    (n, m), gap = work.Y.shape, work.change[0]
    work.times[0, 0] = t
    arrays = equations.tables, equations.coefficients, work.times, work.Y, work.rates
    call(equations.rates, 1, 0, arrays)
    for i in range(n):
        for c in range(m):
            slope = 0.0
            for s in range(STAGES):
                slope += _FIRST_SLOPE[s] * work.Z[s, i, c]
            gap[i, c] = work.rates[0, i, c] - slope / h
    _solve(factors, 0, gap)
    scale = 1.0
    if m > 1:
        _solve(factors, 0, gap)
        scale = _EIGENVALUES[0].real / h
    for i in range(n):
        for c in range(m):
            work.error[i, c] = scale * gap[i, c].real
    return relative_error(work)
