"""The log-likelihood of a polynomial model for the samplers, and its gradient by the adjoint.

The errors are those of `kernels`. Missing outputs that reach later errors are either integrated
out, which needs Gaussian noise, or follow θ in the point: errors and outputs determine each other
with a unit Jacobian, so that is exact for any noise.
"""

import math

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.families.polynomial import kernels as k
from core.families.polynomial.filters import divide, multiply
from core.families.polynomial.gaps import bridge_gaps, gap_polynomials
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, mask, matrix, vector
from core.numerics.compiled import inline, kernel
from core.numerics.elementary import exp, log, log1p
from core.numerics.signals import dot

# The rows of the table; then those of each experiment in turn.
LAYOUT, SETTINGS, SCRATCH, EXPERIMENTS = range(OWN, OWN + 4)
U, Y, MISSING, GAPS, WORK, ADJOINT, PER_EXPERIMENT = range(7)
# The settings.
NOISE, POWER, TREATMENT, RADIUS, COUNT, OBSERVED, VARIANCE_AT, HIDDEN_AT = range(8)
# SOFT has the density exp(-|e/h|^power), which tends to the uniform one on (-h, h).
GAUSSIAN, STUDENT_T, LAPLACE, UNIFORM, SOFT = range(5)
# What is done about missing outputs.
DROPPED, BRIDGED, HIDDEN = range(3)


@inline
def _student_level(df: float) -> float:
    return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - 0.5 * math.log(math.pi * (df - 2))


@kernel
def loss_of(noise: int, variance: float, shape: float, e: Vector) -> float:
    """Return -Σ log p(e), less the part that does not depend on e."""
    total = 0.0
    if noise == GAUSSIAN:
        return 0.5 * dot(e, e) / variance
    if noise == UNIFORM:
        outside = False
        for t in range(len(e)):
            outside |= not e[t] * e[t] <= 3 * variance
        return np.inf if outside else 0.0
    if noise == LAPLACE:
        for t in range(len(e)):
            total += abs(e[t])
        return total * math.sqrt(2 / variance)
    if noise == STUDENT_T:
        for t in range(len(e)):
            total += log1p(e[t] * e[t] / (variance * (shape - 2)))
        return total * (shape + 1) / 2
    for t in range(len(e)):
        total += exp(0.5 * shape * log(1e-300 + e[t] * e[t] / (3 * variance)))
    return total


@kernel
def pull_of(noise: int, variance: float, shape: float, e: Vector, out: Vector) -> None:
    """Set `out` to the derivative of log p at each error."""
    if noise == GAUSSIAN:
        for t in range(len(e)):
            out[t] = -e[t] / variance
    elif noise == STUDENT_T:
        for t in range(len(e)):
            out[t] = -(shape + 1) * e[t] / (variance * (shape - 2) + e[t] * e[t])
    else:
        power, square = (1.0, variance / 2) if noise == LAPLACE else (shape, 3 * variance)
        for t in range(len(e)):
            size = exp((0.5 * power - 1) * log(1e-300 + e[t] * e[t] / square))
            out[t] = -power * size * e[t] / square


@inline
def log_peak(noise: int, shape: float) -> float:
    """Return log p(0) at unit variance."""
    if noise == STUDENT_T:
        return _student_level(shape)
    return -0.5 * math.log(2 * math.pi if noise == GAUSSIAN else 2.0 if noise == LAPLACE else 12.0)


@inline
def scale_slopes(
    noise: int,
    variance: float,
    shape: float,
    count: float,
    loss: float,
    stretch: float,
    out: Vector,
) -> None:
    """Set the derivatives in the variance and any degrees of freedom, for `count` errors with this
    `loss`. `stretch` is minus the sum of each error times its pull."""
    out[0] = 0.5 * (stretch - count) / variance
    if noise == STUDENT_T:
        step = 1e-4 * (shape - 2)
        by_level = (_student_level(shape + step) - _student_level(shape - step)) / (2 * step)
        out[1] = count * by_level - loss / (shape + 1) + 0.5 * stretch / (shape - 2)


@kernel
def _reverse(out: Vector, x: Vector) -> None:
    last = np.uint64(len(x) - 1)
    for t in range(len(x)):
        out[t] = x[last - np.uint64(t)]


@kernel
def _backward(out: Vector, x: Vector, top: Vector, bottom: Vector, spare: Vector) -> None:
    """Apply the transpose of the filter top/bottom, both monic; `out` may be x."""
    _reverse(spare, x)
    divide(spare, bottom)
    if len(top):
        multiply(out, top, spare)
        multiply(spare, top[:0], out)
    _reverse(out, spare)


@kernel
def _correlate(out: Vector, weight: float, later: Vector, earlier: Vector, lag: int) -> None:
    """out[j] += weight Σ later[t] earlier[t - lag - j]."""
    for j in range(len(out)):
        out[j] += weight * dot(later[lag + j :], earlier)


@kernel
def _adjoint(
    theta: Vector, layout: Indices, experiment: int, work: Matrix, adjoint: Matrix, slope: Vector
) -> None:
    """Add an experiment's part of the gradient, given that in its errors in `adjoint[0]`.

    The gradient in its outputs is left in `adjoint[0]`.
    """
    by_sum, by_drive, turned, spare = adjoint[0], adjoint[1], adjoint[2], adjoint[3]
    na, c_at, offset_at, head = (
        layout[k.NA],
        layout[k.C_AT],
        layout[k.OFFSET_AT],
        layout[k.HEAD_STATES],
    )
    c, d = k.noise_model(theta, layout, False)
    a, none, by_d = theta[:na], theta[:0], slope[c_at + len(c) : c_at + len(c) + len(d)]
    rows, x_at = len(by_sum), layout[k.STATE_AT] + experiment * layout[k.STATES]
    if len(c):
        _backward(by_sum, by_sum, none, c, spare)
        _correlate(slope[c_at : c_at + len(c)], -1.0, by_sum, work[k.E], 1)
    for j in range(min(head, rows)):
        slope[x_at + j] = -by_sum[j]
    b_at, f_at, x_at = na, layout[k.F_AT], x_at + head
    for i in range((len(layout) - k.INPUTS) // 3):
        nb, nf, nk = k.input_orders(layout, i)
        w, u = work[k.PER_INPUT + 2 * i], work[k.PER_INPUT + 2 * i + 1]
        _backward(by_drive, by_sum, none, theta[f_at : f_at + nf], spare)
        _correlate(slope[f_at : f_at + nf], 1.0, by_drive, w, 1)
        for j in range(min(nf, rows - head) if layout[k.STATES] else 0):
            slope[x_at + j] = -by_drive[head + j]
        if len(d):
            for j in range(nb):
                _correlate(by_d, -theta[b_at + j], by_drive, u, nk + j + 1)
            _backward(by_drive, by_drive, d, none, spare)
        _correlate(slope[b_at : b_at + nb], -1.0, by_drive, u, nk)
        if offset_at != k.ABSENT:
            for j in range(nb):
                slope[offset_at + 1 + i] += theta[b_at + j] * _sum(by_drive[nk + j :])
        b_at, f_at, x_at = b_at + nb, f_at + nf, x_at + nf
    if len(d):
        _backward(turned, by_sum, a, none, spare)
        _correlate(by_d, 1.0, turned, work[k.Y], 1)
        _backward(by_sum, by_sum, d, none, spare)
    if na:
        _correlate(slope[:na], 1.0, by_sum, work[k.Y], 1)
        _backward(by_sum, by_sum, a, none, spare)
    if offset_at != k.ABSENT:
        slope[offset_at] -= _sum(by_sum)


@kernel
def _sum(x: Vector) -> float:
    total = 0.0
    for t in range(len(x)):
        total += x[t]
    return total


def log_likelihood(handle: int, mode: int, key: int) -> float:
    theta, slope = vector(handle, POINT), vector(handle, SLOPE)
    layout, settings, scratch = (
        indices(handle, LAYOUT),
        vector(handle, SETTINGS),
        vector(handle, SCRATCH),
    )
    # A literal False would have the kernels compiled a second time.
    simulation = len(layout) == 0
    if not k.is_stable(theta, layout, simulation, settings[RADIUS], scratch):
        return -np.inf
    noise, treatment, at = int(settings[NOISE]), settings[TREATMENT], int(settings[VARIANCE_AT])
    variance, shape = theta[at], theta[at + 1] if noise == STUDENT_T else settings[POWER]
    for j in range(len(slope) if mode == GRADIENT else 0):
        slope[j] = 0.0
    loss, stretch, log_scale, hidden_at = 0.0, 0.0, 0.0, int(settings[HIDDEN_AT])
    for experiment in range(int(settings[COUNT])):
        row = EXPERIMENTS + PER_EXPERIMENT * experiment
        y, gaps, work = (
            vector(handle, row + Y),
            indices(handle, row + GAPS),
            matrix(handle, row + WORK),
        )
        hidden = len(gaps) if treatment == HIDDEN else 0
        for j in range(hidden):
            y[gaps[j]] = theta[hidden_at + j]
        k.prediction_errors(theta, layout, simulation, experiment, matrix(handle, row + U), y, work)
        e = work[k.E]
        if treatment == BRIDGED and len(gaps):
            missing = mask(handle, row + MISSING)
            polynomials = gap_polynomials(theta, layout)
            log_scale += bridge_gaps(e, missing, polynomials, work[:0], work[:0])
        for j in range(len(gaps) - hidden):
            e[gaps[j]] = 0.0
        loss += loss_of(noise, variance, shape, e)
        if mode == GRADIENT:
            adjoint = matrix(handle, row + ADJOINT)
            pull_of(noise, variance, shape, e, adjoint[0])
            stretch -= dot(e, adjoint[0])
            _adjoint(theta, layout, experiment, work, adjoint, slope)
            for j in range(hidden):
                slope[hidden_at + j] = adjoint[0, gaps[j]]
        hidden_at += hidden
    count: float = settings[OBSERVED]
    if mode == GRADIENT:
        scale_slopes(noise, variance, shape, count, loss, stretch, slope[at:])
    return count * (log_peak(noise, shape) - 0.5 * math.log(variance)) - loss - 0.5 * log_scale
