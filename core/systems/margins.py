"""The margins of loops L = N/D, by a walk along the unit circle from z = 1 to z = -1.

Each stride is a fraction of the distance to the nearest root of N, D or D + N, so no resonance is
stepped over, and a curve that turns within a stride is split there. The turns that D + N makes
about zero count the closed-loop poles inside the circle, and each crossing of the negative real
axis changes that count for higher gains. No roots are computed: those of a plant that is sampled
fast, or that has a long delay, are too ill-conditioned.
"""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.compiled import inline, kernel

NAMES = ("gain_margin", "lower_gain_margin", "phase_margin", "delay_margin", "peak_sensitivity")
GAIN, LOWER_GAIN, PHASE, DELAY, PEAK, STABLE = range(6)
# What is known at a frequency: Im L, |L|² - 1, and the slopes of arg L, log |L| and log |1 + L|
# are followed for their zeros.
_IMAG, _EXCESS, _TURN, _RISE, _CLOSED_RISE, _REAL, _CLOSED_REAL, _CLOSED_IMAG, _RATE = range(9)
_STRIDE = 0.35
# A loop gain beyond this, or below its inverse, is a pole or a zero on the circle itself.
_HUGE = 1e9


@inline
def _horner(p: Vector, z: complex) -> tuple[complex, complex]:
    value, slope = complex(p[0]), 0j
    for i in range(1, len(p)):
        value, slope = value * z + p[i], slope * z + value
    return value, slope


@inline
def _size(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@inline
def _over(top: complex, bottom: complex) -> complex:
    return top * bottom.conjugate() * (1 / (_size(bottom) + 1e-300))


@kernel
def _look(N: Vector, D: Vector, lag: int, integrators: int, t: float, out: Vector) -> None:
    """Fill `out` for L = N / (D z^lag (z - 1)^integrators) at t = tan(ω/2); slopes are in ω."""
    scale = 2 * t / (1 + t * t)
    less = complex(-t * scale, scale)
    z = 1 + less
    top, top_slope = _horner(N, z)
    bottom, bottom_slope = _horner(D, z)
    if lag:
        angle = 2 * lag * math.atan(t)
        turn = complex(math.cos(angle), math.sin(angle))
        bottom, bottom_slope = bottom * turn, (bottom_slope + lag * bottom * z.conjugate()) * turn
    for _ in range(integrators):
        bottom, bottom_slope = bottom * less, bottom_slope * less + bottom
    for _ in range(-integrators):
        top, top_slope = top * less, top_slope * less + top
    L, closed = _over(top, bottom), top + bottom
    by_top, by_bottom = _over(top_slope, top), _over(bottom_slope, bottom)
    by_closed = _over(top_slope + bottom_slope, closed)
    slope = 1j * z * (by_top - by_bottom)
    out[_REAL], out[_IMAG], out[_EXCESS] = L.real, L.imag, _size(L) - 1
    out[_TURN], out[_RISE] = slope.imag, slope.real
    out[_CLOSED_RISE] = (1j * z * (by_closed - by_bottom)).real
    out[_CLOSED_REAL], out[_CLOSED_IMAG] = closed.real, closed.imag
    out[_RATE] = math.sqrt(max(_size(by_top), _size(by_bottom), _size(by_closed), 1.0))


@kernel
def _zero(
    N: Vector, D: Vector, lag: int, integrators: int, of: int,
    a: float, b: float, fa: float, fb: float, out: Vector,
) -> float:  # fmt: skip
    """Return the zero of `out[of]` in [a, b] by the Anderson-Björck rule, and leave `out` there."""
    for _ in range(60):
        t = (a * fb - b * fa) / (fb - fa)
        _look(N, D, lag, integrators, t, out)
        # A turning point is needed only roughly, since the curve is flat there.
        if out[of] == 0 or abs(t - b) * out[_RATE] < (1e-5 if of >= _TURN else 1e-11) * (1 + t * t):
            break
        if (out[of] > 0) == (fb > 0):
            fa *= 1 - out[of] / fb if out[of] / fb < 1 else 0.5
        else:
            a, fa = b, fb
        b, fb = t, out[of]
    return t


@kernel
def _deflate(p: Vector) -> int:
    """Divide out in place the roots that are at 1 but for rounding, and return how many."""
    for count in range(len(p)):
        total = size = 0.0
        for i in range(len(p) - count):
            total, size = total + p[i], size + abs(p[i])
        if abs(total) > 2e-15 * size or size == 0:
            return count
        for i in range(1, len(p) - count):
            p[i] += p[i - 1]
    return len(p) - 1


@inline
def _note(found: Matrix, count: int, at: Vector, poles: int) -> int:
    """Record the gain at which `poles` cross the circle, if L is on the negative real axis."""
    if 1 / _HUGE < -at[_REAL] < _HUGE and abs(at[_IMAG]) < -at[_REAL] and count < len(found):
        found[count, 0], found[count, 1] = -1 / at[_REAL], poles if at[_TURN] < 0 else -poles
        return count + 1
    return count


@kernel
def _walk(
    N: Vector, D: Vector, lag: int, integrators: int, work: Matrix, found: Matrix, out: Vector
) -> int:
    """Record the critical gains in `found` and return their number.

    `out` gets the nearest phase margin, the delay margin in rows, the least |1 + L|², and the
    number of closed-loop poles inside the circle.
    """
    here, there, turn, root = work[0], work[1], work[2], work[3]
    _look(N, D, lag, 0, 0.0, here)
    count = _note(found, 0, here, 1) if integrators == 0 else 0
    least = (1 + here[_REAL]) ** 2 if integrators == 0 else (1.0 if integrators < 0 else np.inf)
    t = 1e-3 / here[_RATE]
    if integrators:
        t = max(min(t, 0.02 * abs(here[_REAL]) ** (1 / integrators)), 1e-14)
    _look(N, D, lag, integrators, t, here)
    phase, delay, inside, stride = np.inf, np.inf, 0, 2 * t
    while t < 1e6:
        # A stride is in ω, and may only double, in case the pulls of two roots cancel.
        stride = max(min(_STRIDE / here[_RATE], 4 * stride if t < 0.01 else 2 * stride), 1e-10 * t)
        end = (t + 0.5 * stride) / (1 - 0.5 * stride * t) if stride * t < 1.999998 else 1e6
        end = min(end, 1e6)
        _look(N, D, lag, integrators, end, there)
        for of in (_IMAG, _EXCESS):
            middle, value, by = end, there[of], of + _TURN
            near = abs(here[of]) < 0.5 * (abs(here[_REAL]) if of == _IMAG else 2.0)
            if near and here[by] * there[by] < 0 and here[of] * there[of] > 0:
                middle = _zero(N, D, lag, integrators, by, t, end, here[by], there[by], turn)
                value = turn[of]
            for a, b, fa, fb in ((t, middle, here[of], value), (middle, end, value, there[of])):
                if (fa > 0) == (fb > 0) or (of == _IMAG and min(here[_REAL], there[_REAL]) > 0):
                    continue
                at = _zero(N, D, lag, integrators, of, a, b, fa, fb, root)
                if of == _IMAG:
                    count = _note(found, count, root, 2)
                else:
                    lead = math.atan2(-root[_IMAG], -root[_REAL])
                    phase = min(phase, abs(lead))
                    delay = min(delay, (lead % (2 * np.pi)) / (2 * math.atan(at)))
        if here[_CLOSED_RISE] < 0 < there[_CLOSED_RISE]:
            slopes = here[_CLOSED_RISE], there[_CLOSED_RISE]
            _zero(N, D, lag, integrators, _CLOSED_RISE, t, end, slopes[0], slopes[1], root)
            least = min(least, (1 + root[_REAL]) ** 2 + root[_IMAG] ** 2)
        if (here[_CLOSED_REAL] > 0) != (there[_CLOSED_REAL] > 0):
            upper = here[_CLOSED_IMAG] + there[_CLOSED_IMAG] > 0
            inside += 1 if upper == (here[_CLOSED_REAL] > 0) else -1
        t, here, there = end, there, here
    _look(N, D, lag, integrators, 1e100, here)
    out[PHASE], out[DELAY], out[STABLE] = math.degrees(phase), delay, inside
    out[PEAK] = min(least, (1 + here[_REAL]) ** 2)
    return _note(found, count, here, 1)


@kernel
def _gain_limits(found: Matrix, unstable: int, out: Vector) -> None:
    """Set the ends of the range of stable gains that holds 1 or, if none does, is nearest to it."""
    out[GAIN], out[LOWER_GAIN], nearest = np.nan, np.nan, np.inf
    for i in range(-1, len(found)):
        low, high, poles = 0.0 if i < 0 else found[i, 0], np.inf, unstable
        for gain, change in found:
            high = min(high, gain) if gain > low else high
            poles += int(change) * (int(gain <= low) - int(gain <= 1))
        if poles == 0 and max(low, 1 / high, 1.0) < nearest:
            out[GAIN], out[LOWER_GAIN], nearest = high, low, max(low, 1 / high, 1.0)


@kernel
def _multiply(out: Vector, plant: Vector, controller: Vector) -> tuple[int, int]:
    """Put the product without its roots at 1 in `out`; return its length, and their number."""
    first, second = plant.copy(), controller.copy()
    ours, theirs = _deflate(first), _deflate(second)
    for i in range(len(out)):
        out[i] = 0.0
    for i in range(len(first) - ours):
        for j in range(len(second) - theirs):
            out[i + j] += first[i] * second[j]
    return len(out) - ours - theirs, ours + theirs


@kernel
def margins(tops: Matrix, bottoms: Matrix, top: Vector, bottom: Vector) -> Matrix:
    """Return (plants, 6): the margins in `NAMES`, the delay in rows, and 1 for a stable loop.

    Each plant is a row of `tops` over one of `bottoms`, and the controller `top` over `bottom`, in
    falling powers of z and of equal lengths. No upper margin is inf, and no lower margin 0.
    """
    degree = tops.shape[1] + len(top) - 2
    N, D, out = np.empty(degree + 1), np.empty(degree + 1), np.empty((len(tops), 6))
    work, found = np.empty((4, 9)), np.empty((2 * degree + 2, 2))
    for i in range(len(tops)):
        row, repeated = out[i], i > 0
        for j in range(tops.shape[1] * repeated):
            repeated &= tops[i, j] == tops[i - 1, j] and bottoms[i, j] == bottoms[i - 1, j]
        if repeated:
            for j in range(6):
                row[j] = out[i - 1, j]
            continue
        # A delay is kept out of the polynomials, where it would cost its length at each frequency.
        lag, size = 0, tops.shape[1]
        while lag < size - 1 and tops[i, lag] == 0 and bottoms[i, size - 1 - lag] == 0:
            lag += 1
        n, zeros = _multiply(N[: len(N) - lag], tops[i, lag:], top)
        d, poles = _multiply(D[: len(D) - lag], bottoms[i, : size - lag], bottom)
        count = _walk(N[:n], D[:d], lag, poles - zeros, work, found, row)
        # A root at 1 that N and D share stays in the closed loop, and so is never counted inside.
        unstable = degree - int(row[STABLE])
        _gain_limits(found[:count], unstable, row)
        row[STABLE] = unstable == 0 and row[PEAK] > 1e-24
        if row[STABLE]:
            row[PEAK] = 1 / math.sqrt(row[PEAK])
        else:
            row[PHASE], row[DELAY], row[PEAK] = -row[PHASE], np.nan, np.nan
    return out
