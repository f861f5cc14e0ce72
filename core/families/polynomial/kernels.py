"""The prediction errors of a polynomial model, and the signals whose lags are their Jacobian.

    w = (B D ũ + q⁻ᵐ P δ) / F for each input,    e = (A D ỹ - Σ w - P₀ δ) / C

ũ and ỹ are deviations from the operating point and δ is an impulse at row 0. The initial state is
the m coefficients of P₀, then the nf of each P. Delaying these by m rows keeps the two apart when F
has a root near zero or near one of D. For a simulation, C is A and D is 1.
"""

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.families.polynomial.filters import add_lagged, divide, multiply, roots_within
from core.numerics.compiled import inline, kernel

# A layout is one array of integers: these, then nb, nf and nk of each input in turn.
NA, NC, ND, F_AT, C_AT, OFFSET_AT, STATE_AT, STATES, HEAD_STATES, INPUTS = range(10)
ABSENT = -1
# The rows of the work array; then w and ũ of each input in turn.
E, SPARE, Y, PER_INPUT = range(4)
# The rows of the sensitivities; then those of each input in turn.
BY_A, BY_C, BY_D, BY_LEVEL, BY_STATE, BY_INPUT = range(6)
BY_B, BY_F, BY_OWN_STATE, BY_OWN_LEVEL, EACH_INPUT = range(5)


@inline
def input_orders(layout: Indices, i: int) -> tuple[int, int, int]:
    return layout[INPUTS + 3 * i], layout[INPUTS + 3 * i + 1], layout[INPUTS + 3 * i + 2]


@inline
def noise_model(theta: Vector, layout: Indices, simulation: bool) -> tuple[Vector, Vector]:
    """Return C and D."""
    if simulation:
        return theta[: layout[NA]], theta[:0]
    d_at = layout[C_AT] + layout[NC]
    return theta[layout[C_AT] : d_at], theta[d_at : d_at + layout[ND]]


@kernel
def is_stable(
    theta: Vector, layout: Indices, simulation: bool, radius: float, scratch: Vector
) -> bool:
    """Whether the predictor's poles are inside `radius`; `scratch` is as long as θ."""
    f_at = layout[F_AT]
    for i in range((len(layout) - INPUTS) // 3):
        nf = input_orders(layout, i)[1]
        if not roots_within(theta[f_at : f_at + nf], radius, scratch):
            return False
        f_at += nf
    return roots_within(noise_model(theta, layout, simulation)[0], radius, scratch)


@kernel
def prediction_errors(
    theta: Vector,
    layout: Indices,
    simulation: bool,
    experiment: int,
    u: Matrix,
    y: Vector,
    work: Matrix,
) -> None:
    """Fill `work`, (PER_INPUT + 2 nu, rows), for one experiment with inputs (nu, rows)."""
    rows, offset_at, head = len(y), layout[OFFSET_AT], layout[HEAD_STATES]
    x_at = layout[STATE_AT] + experiment * layout[STATES]
    c, d = noise_model(theta, layout, simulation)
    level = 0.0 if offset_at == ABSENT else theta[offset_at]
    e, spare, deviation = work[E], work[SPARE], work[Y]
    for t in range(rows):
        deviation[t] = y[t] - level
    multiply(e, theta[: layout[NA]], _times(spare, d, deviation))
    for k in range(min(head, rows)):
        e[k] -= theta[x_at + k]
    b_at, f_at, x_at = layout[NA], layout[F_AT], x_at + head
    for i in range(len(u)):
        nb, nf, nk = input_orders(layout, i)
        w, deviation = work[PER_INPUT + 2 * i], work[PER_INPUT + 2 * i + 1]
        level = 0.0 if offset_at == ABSENT else theta[offset_at + 1 + i]
        for t in range(rows):
            deviation[t], w[t] = u[i, t] - level, 0.0
        drive = _times(spare, d, deviation)
        for k in range(nb):
            add_lagged(w, theta[b_at + k], drive, nk + k)
        for k in range(min(nf, rows - head) if layout[STATES] else 0):
            w[head + k] += theta[x_at + k]
        divide(w, theta[f_at : f_at + nf])
        add_lagged(e, -1.0, w, 0)
        b_at, f_at, x_at = b_at + nb, f_at + nf, x_at + nf
    divide(e, c)


@inline
def _times(spare: Vector, monic: Vector, x: Vector) -> Vector:
    """Return the product, in `spare` unless it is x itself."""
    if len(monic) == 0:
        return x
    multiply(spare, monic, x)
    return spare


@kernel
def _quotient(out: Vector, x: Vector, c: Vector, f: Vector) -> None:
    """out = x / (C F)."""
    multiply(out, c[:0], x)
    divide(out, c)
    divide(out, f)


@kernel
def decay(x: Vector, c: Vector, f: Vector) -> int:
    """Set the start of x to δ/(C F), and return the rows after which it is negligible."""
    rows = 128 + 2 * (len(c) + len(f))
    while True:
        part = x[:rows]
        for t in range(len(part)):
            part[t] = 1.0 if t == 0 else 0.0
        divide(part, c)
        divide(part, f)
        tail = 0.0
        for t in range(max(len(part) - len(c) - len(f), 0), len(part)):
            tail += abs(part[t])
        if rows >= len(x) or tail < 1e-13:
            return len(part)
        rows *= 4


@kernel
def sensitivities(
    theta: Vector,
    layout: Indices,
    simulation: bool,
    levels: Mask,
    work: Matrix,
    signals: Matrix,
    lengths: Indices,
) -> None:
    """Fill `signals`, (BY_INPUT + EACH_INPUT nu, rows), from the `work` of `prediction_errors`.

    Each is zero from its row in `lengths` on. Of the output's level and each input's, only
    those marked in `levels` are filled.
    """
    rows, a = work.shape[1], theta[: layout[NA]]
    c, d = noise_model(theta, layout, simulation)
    for i in range(len(lengths)):
        lengths[i] = rows
    none, spare = a[:0], work[SPARE]
    if len(a) + len(d):
        _quotient(spare, work[Y], c, none)
        multiply(signals[BY_A], d, spare)
        multiply(signals[BY_D], a, spare)
    if len(c):
        _quotient(signals[BY_C], work[E], c, none)
    if simulation and len(a):
        add_lagged(signals[BY_A], -1.0, signals[BY_C], 0)
    if levels[0]:
        total = -1.0
        for t in range(rows):
            spare[t] = total
            total -= a[t] if t < len(a) else 0.0
        multiply(signals[BY_LEVEL], d, spare)
        divide(signals[BY_LEVEL], c)
    b_at, f_at = layout[NA], layout[F_AT]
    for i in range((len(layout) - INPUTS) // 3):
        nb, nf, nk = input_orders(layout, i)
        f, row = theta[f_at : f_at + nf], BY_INPUT + EACH_INPUT * i
        _quotient(spare, work[PER_INPUT + 2 * i + 1], c, f)
        multiply(signals[row + BY_B], d, spare)
        for k in range(nb if len(d) else 0):
            add_lagged(signals[BY_D], -theta[b_at + k], spare, nk + k)
        if nf:
            _quotient(signals[row + BY_F], work[PER_INPUT + 2 * i], c, f)
            lengths[row + BY_OWN_STATE] = decay(signals[row + BY_OWN_STATE], c, f)
        if levels[1 + i]:
            total = 0.0
            for t in range(rows):
                total += theta[b_at + t - nk] if nk <= t < nk + nb else 0.0
                spare[t] = total
            divide(spare, f)
            multiply(signals[row + BY_OWN_LEVEL], d, spare)
            divide(signals[row + BY_OWN_LEVEL], c)
        b_at, f_at = b_at + nb, f_at + nf
    lengths[BY_STATE] = decay(signals[BY_STATE], c, none)


@kernel
def gather(signals: Matrix, lengths: Indices, recipes: Indices, start: int, stop: int) -> Matrix:
    """Return rows start:stop of Jacobian columns, each given by a recipe (signal, lag, sign)."""
    block = np.empty((len(recipes), stop - start))
    for j in range(len(recipes)):
        signal, lag, sign = recipes[j, 0], recipes[j, 1], float(recipes[j, 2])
        first = min(max(lag, start), stop)
        last = max(min(lengths[signal] + lag, stop), first)
        column = block[j]
        for t in range(first - start):
            column[t] = 0.0
        source, target = (
            signals[signal, max(first - lag, 0) :],
            column[first - start : last - start],
        )
        for t in range(len(target)):
            target[t] = sign * source[t]
        for t in range(last - start, stop - start):
            column[t] = 0.0
    return block
