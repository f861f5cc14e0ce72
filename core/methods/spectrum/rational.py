"""The local rational method in one window of frequencies (McKelvey and Guérin, 2012).

The DFTs of a finite record obey Y = G U + T + V exactly. The leakage T, which the states at the
record's two ends cause, has the poles of G. So in a narrow window, with x from -1 to 1,

    Y(x) = (Σ B_j(x) U_j(x) + T_e(x)) / A(x) + V(x),    A(0) = 1,

for complex polynomials: A with so many `poles`, and one degree more for the B of each input and the
T of each experiment. With no poles it is the local polynomial method (Pintelon and others, 2010).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from core.arrays import Indices, Matrix, Vector
from core.numerics.compiled import inline, kernel

Complex = NDArray[np.complex128]

MOST_POLES = 4
# A fit leaves at least so many lines more than it has coefficients.
SPARE_LINES = 5
# A column counts as dependent if less than this share of its squared length is its own, and a
# response as undetermined if more than this share of its gradient lies along such a column.
_DEPENDENT, _UNSEEN = 1e-20, 1e-6
# Errors below this share of the output's energy are rounding.
_ROUNDING = 1e-26
# Iterations end with one that gains less log-likelihood than this.
_SETTLED, _MOST_ITERATIONS = 0.3, 8


class Window(NamedTuple):
    """Lines at `x`, with `U` (inputs, lines) and `Y` divided by the noise's size, whose inverse is
    `weight`. Experiment e has the lines from `starts[e]` to `starts[e + 1]`."""

    x: Vector
    U: Complex
    Y: Complex
    weight: Vector
    starts: Indices


class Fit(NamedTuple):
    """`coefficients` are those of each B in rising powers, and then A's from the first power.

    At each line, `A` is the denominator and `Y` the fitted output. `R` is the triangle of the last
    least-squares problem, and `leverage` the diagonal of its hat matrix.
    """

    coefficients: Complex
    A: Complex
    Y: Complex
    squares: float
    R: Complex
    leverage: Vector


@inline
def _square(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@kernel
def _orthogonalise(columns: Complex, first: int, last: int, a: int, b: int, R: Complex) -> None:
    """Make columns `first` to `last` orthonormal on the lines `a` to `b`, and remove them from all
    later ones (modified Gram-Schmidt). A dependent column becomes zero, and so does its pivot."""
    for i in range(first, last):
        own, length, removed = columns[i, a:b], 0.0, 0.0
        for k in range(len(own)):
            length += _square(own[k])
        for j in range(i):
            removed += _square(R[j, i])
        R[i, i] = np.sqrt(length) if length > _DEPENDENT * removed else 0.0
        scale = 1 / R[i, i].real if R[i, i].real > 0 else 0.0
        for k in range(len(own)):
            own[k] = complex(own[k].real * scale, own[k].imag * scale)
        for j in range(i + 1, len(columns)):
            other, real, imag = columns[j, a:b], 0.0, 0.0
            for k in range(len(own)):
                real += own[k].real * other[k].real + own[k].imag * other[k].imag
                imag += own[k].real * other[k].imag - own[k].imag * other[k].real
            R[i, j] = product = complex(real, imag)
            for k in range(len(own)):
                other[k] -= product * own[k]


@kernel
def _iterate(window: Window, poles: int, A: Complex, Z: Complex) -> Fit:
    """Solve Y - Z + Z/A = (Σ B U + T - Z (A' - 1))/A by least squares for B, T and a new A'.

    With the measured output for Z it is a step of Sanathanan and Koerner (1963), and with the
    fitted one a Gauss-Newton step.
    """
    x, U, Y, weight, starts = window
    lines, terms = len(x), poles + 2
    first_pole = terms * (1 + len(U))
    size = first_pole + poles
    # The columns are those of T, of each B and of A, and then the target.
    columns = np.empty((size + 1, lines), np.complex128)
    R = np.zeros((size + 1, size + 1), np.complex128)
    for k in range(lines):
        inverse = A[k].conjugate() * (1 / _square(A[k]))
        columns[0, k], columns[size, k] = weight[k] * inverse, Y[k] - Z[k] + Z[k] * inverse
        for j in range(len(U)):
            columns[terms * (1 + j), k] = U[j, k] * inverse
        if poles:
            columns[first_pole, k] = -x[k] * Z[k] * inverse
    for i in range(size):
        if i % terms:
            lower, higher = columns[i - 1], columns[i]
            for k in range(lines):
                higher[k] = complex(lower[k].real * x[k], lower[k].imag * x[k])
    for e in range(len(starts) - 1):
        _orthogonalise(columns, int(np.int64(0)), terms, starts[e], starts[e + 1], R)
    _orthogonalise(columns, terms, size, starts[0], lines, R)
    coefficients = np.zeros(size - terms, np.complex128)
    for i in range(size - 1, terms - 1, -1):
        if R[i, i].real > 0:
            left = R[i, size]
            for j in range(i + 1, size):
                left -= R[i, j] * coefficients[j - terms]
            coefficients[i - terms] = left * (1 / R[i, i].real)
    leverage, squares = np.zeros(lines), 0.0
    for i in range(size):
        for k in range(lines):
            leverage[k] += _square(columns[i, k])
    new_A, fitted = np.empty(lines, np.complex128), np.empty(lines, np.complex128)
    for k in range(lines):
        rest = 0j
        for i in range(poles):
            rest = (rest + coefficients[-1 - i]) * x[k]
        numerator = (Y[k] - Z[k] - columns[size, k]) * A[k] + Z[k] * (1 + rest)
        new_A[k] = 1 + rest
        fitted[k] = numerator * new_A[k].conjugate() * (1 / _square(new_A[k]))
        squares += _square(Y[k] - fitted[k])
    return Fit(coefficients, new_A, fitted, squares, R[terms:size, terms:size].copy(), leverage)


@kernel
def _improved(window: Window, poles: int, fit: Fit, newton: bool) -> Fit:
    """Iterate while the errors fall. `R` and `leverage` are the last iteration's in any case."""
    for _ in range(_MOST_ITERATIONS if poles else 0):
        new = _iterate(window, poles, fit.A, fit.Y if newton else window.Y)
        if not new.squares < fit.squares:
            return Fit(fit.coefficients, fit.A, fit.Y, fit.squares, new.R, new.leverage)
        gain, fit = len(window.x) * np.log(fit.squares / new.squares), new
        if gain < _SETTLED:
            break
    return fit


@kernel
def _spare(window: Window, poles: int) -> int:
    """Return the lines that a fit leaves over for the noise."""
    spare = -poles - (poles + 2) * len(window.U)
    for e in range(len(window.starts) - 1):
        spare += max(window.starts[e + 1] - window.starts[e] - poles - 2, 0)
    return spare


@kernel
def _cost(window: Window, poles: int, squares: float) -> float:
    """Return the negative log-likelihood, with 2 for each complex coefficient as lines grow many.

    A pole costs log(lines) more, since it can choose the line whose noise it fits.
    """
    lines, spare, energy = len(window.x), _spare(window, poles), 1e-300
    for k in range(lines):
        energy += _square(window.Y[k])
    variance = max(squares, _ROUNDING * energy) / spare
    return float(lines * (np.log(variance) + (lines - spare + 0.5) / spare) + poles * np.log(lines))


@kernel
def _respond(fit: Fit, poles: int, x: float, value: Complex, variance: Vector) -> None:
    """Set each input's B/A at x, and its variance for noise of variance 1 by the delta method."""
    terms, size, rest = poles + 2, len(fit.R), 0j
    for i in range(poles):
        rest = (rest + fit.coefficients[-1 - i]) * x
    inverse = (1 + rest).conjugate() * (1 / _square(1 + rest))
    for j in range(len(value)):
        gradient, value[j], variance[j] = np.zeros(size, np.complex128), 0j, 0.0
        powers = inverse
        for i in range(terms):
            gradient[j * terms + i], powers = powers, powers * x
            value[j] += gradient[j * terms + i] * fit.coefficients[j * terms + i]
        for i in range(poles):
            gradient[size - poles + i] = -value[j] * gradient[j * terms + i + 1]
        for i in range(j * terms, size):
            left, whole = gradient[i], _square(gradient[i])
            for k in range(j * terms, i):
                left -= gradient[k] * fit.R[k, i]
                whole += _square(gradient[k] * fit.R[k, i])
            gradient[i] = left * (1 / fit.R[i, i].real if fit.R[i, i].real > 0 else 0.0)
            variance[j] += _square(gradient[i])
            if fit.R[i, i].real == 0 and _square(left) > _UNSEEN**2 * whole:
                variance[j] = np.inf


@kernel
def fit_window(
    window: Window,
    expected_poles: int,
    at: Vector,
    values: Complex,
    variances: Matrix,
    errors: Matrix,
) -> tuple[float, int, float]:
    """Add poles while that lowers the cost, and try at least `expected_poles`.

    Set the responses and their variances (points, inputs) `at` those x, and in `errors` (2, lines)
    each line's squared error and its share of a degree of freedom. Return the cost, which is
    infinite with too few lines, the number of poles, and the complex degrees of freedom.
    """
    # Numba would compile a kernel anew for each literal that it is given.
    poles, yes, no = int(np.int64(0)), bool(np.bool_(True)), bool(np.bool_(False))
    if _spare(window, poles) < SPARE_LINES:
        return np.inf, 0, 0.0
    ones = np.ones(len(window.x), np.complex128)
    best = _iterate(window, poles, ones, window.Y)
    least = _cost(window, poles, best.squares)
    for order in range(1, MOST_POLES + 1):
        if order > max(poles + 1, expected_poles) or _spare(window, order) < SPARE_LINES:
            break
        start = _iterate(window, order, ones, window.Y)
        fit = _improved(window, order, start, no)
        cost = _cost(window, order, fit.squares)
        if cost < least:
            best, least, poles = fit, cost, order
    best, freedom = _improved(window, poles, best, yes), 0.0
    for k in range(len(window.x)):
        errors[0, k] = _square(window.Y[k] - best.Y[k]) / window.weight[k] ** 2
        errors[1, k] = max(1 - best.leverage[k], 0.0)
        freedom += errors[1, k]
    for i in range(len(at)):
        _respond(best, poles, at[i], values[i], variances[i])
        for j in range(len(window.U)):
            variances[i, j] *= (best.squares + 1e-300) / freedom
    return _cost(window, poles, best.squares), poles, freedom
