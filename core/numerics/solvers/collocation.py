"""One step of the Radau IIA method with five stages, which has order 9 and is L-stable.

See Hairer and Wanner (1996), "Solving ordinary differential equations II", section IV.8. The
stages Y + Z[s] at the times t + h c[s] obey A⁻¹ Z = h f(Y + Z). In the eigenvectors of A⁻¹, with
Z = T W, a simplified Newton step is one small linear system for each eigenvalue λ:

    (λ/h - J) ΔW = T⁻¹ f(Y + Z) - λ/h W

Y is (states, columns): the states, and then any of their derivatives. Those obey equations whose
own Jacobian is J again, so that all columns share the factors of λ/h - J. Real and imaginary
parts are held apart, and all of Y as one row, so that the loops over it use vectors.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from core.arrays import Array, Indices, Matrix, Vector
from core.numerics.codegen.native import call
from core.numerics.compiled import bare, inline, kernel

Complex: TypeAlias = NDArray[np.complex128]

STAGES, MODES = 5, 3
# Newton's iteration ends when what it has left is this share of the error that a step may have.
# The derivatives' equations are linear: a change within this share, and the last, foretell it.
_NEWTON_SHARE, _FORETELLING, _MOST_ITERATIONS = 0.003, 0.1, 12
# The first rows of each part of `Stages.flat`.
_Y, _ERROR = 0, 1
_Z, _RATES, _VALUES, _CHANGE = range(2, 2 + 4 * STAGES, STAGES)


def _tableau() -> tuple[Any, ...]:
    """Return c; the real λ and one of each complex pair; their rows of T⁻¹ and of λ T⁻¹, and their
    columns of T, doubled for a pair, each as two parts; and the weights of Z in the slope of its
    polynomial at 0."""
    nodes = (1 + legendre.legroots([0] * (STAGES - 1) + [-1, 1]).real) / 2
    nodes[-1], powers = 1.0, np.arange(1, STAGES + 1)
    to_coefficients = np.linalg.inv(nodes[:, None] ** powers)
    values, T = np.linalg.eig(powers * nodes[:, None] ** (powers - 1) @ to_coefficients)
    kept = np.argsort(values.imag)[-MODES:]
    rows, columns = np.linalg.inv(T)[kept], (T[:, kept] * [1, 2, 2]).T.conj()
    maps = (
        np.stack([one.real, one.imag], axis=1).reshape(2 * MODES, STAGES).copy()
        for one in (rows, values[kept, None] * rows, columns)
    )
    return nodes, values[kept], *maps, to_coefficients[0].copy()


_NODES, _EIGENVALUES, _TO_MODES, _SHIFTS, _FROM_MODES, _FIRST_SLOPE = _tableau()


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
    """The work of one step. `error` is (states, columns) like Y, and Z and `rates` have a stage in
    front. `change` is ΔW, with a mode and a part in front.

    All these are views of the rows of `flat`. An entry's size is measured in `units`, and a
    column's is taken to be at least its `floor`.
    """

    flat: Matrix
    Y: Matrix
    error: Matrix
    Z: Array
    rates: Array
    change: Array
    times: Matrix
    units: Vector
    floor: Vector


@kernel
def stages(n: int, m: int) -> Stages:
    flat = np.zeros((_CHANGE + 2 * MODES, n * m))
    rows = flat.reshape(len(flat), n, m)
    return Stages(
        flat, rows[_Y], rows[_ERROR], rows[_Z:_RATES], rows[_RATES:_VALUES],
        rows[_CHANGE:].reshape(MODES, 2, n, m), np.zeros((STAGES, 1)), np.zeros(n), np.zeros(m),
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


@inline
def _subtract(real: Matrix, imaginary: Matrix, i: int, factor: complex, k: int) -> None:
    """Take a multiple of row k from row i."""
    if factor != 0:
        for c in range(real.shape[1]):
            a, b = real[k, c], imaginary[k, c]
            real[i, c] -= factor.real * a - factor.imag * b
            imaginary[i, c] -= factor.real * b + factor.imag * a


@bare
def _solve(factors: Factors, mode: int, real: Matrix, imaginary: Matrix) -> None:
    M, (n, m) = factors.lu[mode], real.shape
    for i in range(n):
        other = factors.pivots[mode, i]
        if other != i:
            for c in range(m):
                real[i, c], real[other, c] = real[other, c], real[i, c]
                imaginary[i, c], imaginary[other, c] = imaginary[other, c], imaginary[i, c]
    for i in range(n):
        for k in range(i):
            _subtract(real, imaginary, i, M[i, k], k)
    for back in range(n):
        i = np.uint64(n - 1 - back)  # type: ignore[assignment]
        for k in range(np.uint64(n - back), np.uint64(n)):
            _subtract(real, imaginary, i, M[i, k], k)
        pivot = M[i, i]
        for c in range(m):
            value = complex(real[i, c], imaginary[i, c]) * pivot
            real[i, c], imaginary[i, c] = value.real, value.imag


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
    """Improve Z, and leave the largest change of any stage in `error`."""
    flat, size, per_time = work.flat, work.flat.shape[1], 1 / h
    for s in range(STAGES):
        for j in range(size):
            flat[_VALUES + s, j] = flat[_Y, j] + flat[_Z + s, j]
    arrays = equations.tables, equations.coefficients, work.times, flat[_VALUES:], work.rates
    call(equations.rates, STAGES, 0, arrays)
    for part in range(2 * MODES):
        change = flat[_CHANGE + part]
        for j in range(size):
            rate, shift = 0.0, 0.0
            for s in range(STAGES):
                rate += _TO_MODES[part, s] * flat[_RATES + s, j]
                shift += _SHIFTS[part, s] * flat[_Z + s, j]
            change[j] = rate - per_time * shift
    for mode in range(MODES):
        _solve(factors, mode, work.change[mode, 0], work.change[mode, 1])
    for s in range(STAGES):
        stage, error = flat[_Z + s], flat[_ERROR]
        for j in range(size):
            move = 0.0
            for part in range(2 * MODES):
                move += _FROM_MODES[part, s] * flat[_CHANGE + part, j]
            stage[j] += move
            largest = error[j] if s else 0.0
            error[j] = largest if abs(move) <= largest else abs(move)


@bare
def collocate(
    equations: Equations, factors: Factors, work: Stages, t: float, h: float, tolerance: float
) -> bool:
    """Solve for Z from the Z that is there; return whether that succeeded."""
    for s in range(STAGES):
        work.times[s, 0] = t + h * _NODES[s]
    before = np.inf
    for iteration in range(_MOST_ITERATIONS):
        _newton_step(equations, factors, work, h)
        size = relative_error(work) / tolerance
        foretold = len(work.floor) > 1 and iteration > 0 and size <= _FORETELLING
        if (size * size / before if foretold else size) <= _NEWTON_SHARE:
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
    (n, m), gap, nothing = work.Y.shape, work.change[0, 0], work.change[0, 1]
    work.times[0, 0] = t
    arrays = equations.tables, equations.coefficients, work.times, work.Y, work.rates
    call(equations.rates, 1, 0, arrays)
    for i in range(n):
        for c in range(m):
            slope = 0.0
            for s in range(STAGES):
                slope += _FIRST_SLOPE[s] * work.Z[s, i, c]
            gap[i, c], nothing[i, c] = work.rates[0, i, c] - slope / h, 0.0
    _solve(factors, 0, gap, nothing)
    scale = 1.0
    if m > 1:
        _solve(factors, 0, gap, nothing)
        scale = _EIGENVALUES[0].real / h
    for i in range(n):
        for c in range(m):
            work.error[i, c] = scale * gap[i, c]
    return relative_error(work)
