"""The margins of loops L = N exp(-jω delay)/D, by a walk up the frequencies: along the unit circle
from z = 1 to z = -1, or along the imaginary axis from s = 0 to beyond every root.

Each stride is a fraction of the distance to the nearest root of N, D or D (1 + L), so no resonance
is stepped over, and a curve that turns within a stride is split there. The turns that D (1 + L)
makes about zero count the stable poles of the closed loop (the argument principle), and each
crossing of the negative real axis changes that count for higher gains. No roots are computed: those
of a plant that is sampled fast are too ill-conditioned, and a dead time has infinitely many.

A delay makes L spiral. Where |L| is too small to change any margin, the spiral is not followed:
1 + L then stays to the right of zero, and only the turns of D count.
"""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.compiled import bare, inline, kernel

NAMES = ("gain_margin", "lower_gain_margin", "phase_margin", "delay_margin", "peak_sensitivity")
GAIN, LOWER_GAIN, PHASE, DELAY, PEAK, STABLE, CROSSOVER = range(7)
# What is known at a frequency: Im L, |L|² - 1, and the slopes of arg L, log |L| and log |1 + L|
# are followed for their zeros.
_IMAG, _EXCESS, _TURN, _RISE, _CLOSED_RISE, _REAL = range(6)
# Then come D (1 + L) and D, two places each, and how fast things change with and without the delay.
_CLOSED, _OPEN, _RATE, _SLOW_RATE, _KNOWN = 6, 8, 10, 11, 12
_STRIDE = 0.35
# A loop gain beyond this, or below its inverse, is a pole or a zero on the path itself.
_HUGE = 1e9
# A continuous loop that crosses the negative real axis more often than this is taken as unstable.
_MOST_CROSSINGS = 2000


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


@inline
def _frequency(t: float, continuous: bool) -> float:
    return t if continuous else 2 * math.atan(t)


@kernel
def _look(
    N: Vector, D: Vector, delay: float, integrators: int, continuous: bool, t: float, out: Vector
) -> None:
    """Fill `out` at t = tan(ω/2), or t = ω if `continuous`; slopes are in ω.

    N and D lack the factors z - 1, or s, of which D has `integrators` more than N.
    """
    if continuous:
        z = less = complex(0.0, t)
        along = 1 + 0j
    else:
        scale = 2 * t / (1 + t * t)
        less = complex(-t * scale, scale)
        z = along = 1 + less
    top, top_slope = _horner(N, z)
    bottom, bottom_slope = _horner(D, z)
    for _ in range(integrators):
        bottom, bottom_slope = bottom * less, bottom_slope * less + bottom
    for _ in range(-integrators):
        top, top_slope = top * less, top_slope * less + top
    if continuous:
        # The squares of high powers of ω would overflow.
        scale = 1 / (abs(bottom.real) + abs(bottom.imag) + abs(top.real) + abs(top.imag))
        top, top_slope = top * scale, top_slope * scale
        bottom, bottom_slope = bottom * scale, bottom_slope * scale
    by_top, by_bottom = _over(top_slope, top), _over(bottom_slope, bottom)
    slow = max(_size(by_top), _size(by_bottom), 0.0 if continuous else 1.0)
    if delay:
        angle, lag = delay * _frequency(t, continuous), delay * along.conjugate()
        turn = complex(math.cos(angle), -math.sin(angle))
        top, top_slope, by_top = top * turn, (top_slope - lag * top) * turn, by_top - lag
        out[_SLOW_RATE] = math.sqrt(slow)
    L, closed = _over(top, bottom), top + bottom
    by_closed, slope = _over(top_slope + bottom_slope, closed), 1j * along * (by_top - by_bottom)
    out[_REAL], out[_IMAG], out[_EXCESS] = L.real, L.imag, _size(L) - 1
    out[_TURN], out[_RISE] = slope.imag, slope.real
    out[_CLOSED_RISE] = (1j * along * (by_closed - by_bottom)).real
    out[_CLOSED], out[_CLOSED + 1] = closed.real, closed.imag
    out[_OPEN], out[_OPEN + 1] = bottom.real, bottom.imag
    out[_RATE] = math.sqrt(max(slow, _size(by_closed), delay * delay))


@kernel
def _zero(
    N: Vector, D: Vector, delay: float, integrators: int, continuous: bool, of: int,
    a: float, b: float, fa: float, fb: float, out: Vector,
) -> float:  # fmt: skip
    """Return the zero of `out[of]` in [a, b] by the Anderson-Björck rule, and leave `out` there."""
    # A turning point is needed only roughly, since the curve is flat there.
    tolerance = 1e-5 if of >= _TURN else 1e-11
    for _ in range(60):
        t = (a * fb - b * fa) / (fb - fa)
        _look(N, D, delay, integrators, continuous, t, out)
        if out[of] == 0 or abs(t - b) * out[_RATE] < tolerance * (1.0 if continuous else 1 + t * t):
            break
        if (out[of] > 0) == (fb > 0):
            fa *= 1 - out[of] / fb if out[of] / fb < 1 else 0.5
        else:
            a, fa = b, fb
        b, fb = t, out[of]
    return t


@inline
def _note(found: Matrix, count: int, at: Vector, poles: int) -> int:
    """Record the gain at which `poles` cross the path, if L is on the negative real axis."""
    if 1 / _HUGE < -at[_REAL] < _HUGE and abs(at[_IMAG]) < -at[_REAL] and count < len(found):
        found[count, 0], found[count, 1] = -1 / at[_REAL], poles if at[_TURN] < 0 else -poles
        return count + 1
    return count


@bare
def _half_turns(first: Vector, i: int, second: Vector, j: int) -> int:
    """Return 1 or -1 if the short way between two numbers crosses the imaginary axis, by whether
    it goes anticlockwise."""
    if (first[i] > 0) == (second[j] > 0):
        return 0
    return 1 if first[i] * second[j + 1] > first[i + 1] * second[j] else -1


@bare
def _gain(at: Vector) -> float:
    return math.sqrt(at[_REAL] ** 2 + at[_IMAG] ** 2)


@kernel
def _negligible(found: Matrix, least: float) -> float:
    """Return the |L| below which no margin changes, given the critical gains and least |1 + L|²."""
    restoring, limit = 1.0, _HUGE
    for i in range(len(found)):
        restoring = max(restoring, found[i, 0]) if found[i, 1] < 0 else restoring
    for i in range(len(found)):
        limit = min(limit, found[i, 0]) if found[i, 0] > restoring else limit
    return max(min(1 / limit, 1 - math.sqrt(least)), 1 / _HUGE) * (1 + 1e-9)


@kernel
def _root_range(N: Vector, D: Vector, delay: float) -> tuple[float, float]:
    """Return bounds on the sizes of the roots (Fujiwara, 1916), widened to take in 1/delay."""
    low, high = (1 / delay, 1 / delay) if delay else (np.inf, 0.0)
    for p in (N, D):
        for i in range(1, len(p)):
            high = max(high, 2 * abs(p[i] / p[0]) ** (1 / i))
            low = min(low, 0.5 * abs(p[-1] / p[-1 - i]) ** (1 / i))
    return (low, high) if high else (1.0, 1.0)


@bare
def _after(t: float, stride: float, continuous: bool) -> float:
    if continuous:
        return t + stride
    return min((t + 0.5 * stride) / (1 - 0.5 * stride * t), 1e6) if stride * t < 1.999998 else 1e6


@kernel
def _walk(
    N: Vector, D: Vector, delay: float, integrators: int, continuous: bool,
    work: Matrix, found: Matrix, out: Vector,
) -> tuple[int, float]:  # fmt: skip
    """Record the critical gains in `found`; return their number, and the gain up to which that is
    all of them.

    `out` gets the nearest phase margin, the delay margin, the least |1 + L|², the highest
    crossover, and the number of stable closed-loop poles, less those that a delay in rows adds.
    """
    here, there, turn, root = work[0], work[1], work[2], work[3]
    _look(N, D, delay, 0, continuous, 0.0, here)
    count = _note(found, 0, here, 1) if integrators == 0 else 0
    least = (1 + here[_REAL]) ** 2 if integrators == 0 else (1.0 if integrators < 0 else np.inf)
    t, early, beyond, last, final = 1e-3 / here[_RATE], 0.01, np.inf, 1e6, 0.0
    order, biproper = len(D) - 1 + max(integrators, 0), len(N) == len(D) + integrators
    if continuous:
        low, high = _root_range(N, D, delay)
        t, early, beyond = min(t, 0.01 * low), 0.05 * low, (order + 1) * high
        final = N[0] / D[0] if biproper else 0.0
        last = 2 * beyond + (0.0 if delay else 500 * high / min(max(abs(1 + final), 1e-9), 1.0))
        least = min(least, (1 - abs(final)) ** 2 if delay else (1 + final) ** 2)
        if delay and final:
            # A chain of infinitely many poles crosses at this gain.
            found[count, 0], found[count, 1] = 1 / abs(final), 2 * _MOST_CROSSINGS
            count += 1
    if integrators and here[_REAL]:
        t = max(
            min(t, 0.02 * abs(here[_REAL]) ** (1 / integrators)), 1e-30 if continuous else 1e-14
        )
    _look(N, D, delay, integrators, continuous, t, here)
    phase, spare, crossover = np.inf, 0.0 if abs(final) >= 1 else np.inf, 0.0
    turns, stride, negligible, horizon, skipped = 0, 2 * t, 0.0, np.inf, False
    while True:
        if t >= last and (
            not continuous or (skipped if delay else _gain(here) < 0.1 + 2 * abs(final))
        ):
            break
        lost = continuous and not (count < len(found) and _gain(here) < np.inf and t < 1e100)
        if lost or (delay and abs(final) >= 1):
            out[PHASE], out[STABLE], out[CROSSOVER] = np.nan, -1.0, np.inf
            return 0, 0.0
        # A stride is in ω, and may only double, in case the pulls of two roots cancel.
        longest, skipped = 4 * stride if t < early else 2 * stride, False
        if delay and _gain(here) <= negligible:
            stride = min(t if t > beyond else _STRIDE / here[_SLOW_RATE], longest)
            stride = max(stride, 1e-10 * t)
            end = _after(t, stride, continuous)
            _look(N, D, delay, integrators, continuous, end, there)
            bulge = math.exp(stride * max(min(here[_RISE], -there[_RISE]), 0.0))
            largest = max(_gain(here), _gain(there)) * bulge
            skipped = largest <= negligible
            if skipped:
                turns += _half_turns(here, _CLOSED, here, _OPEN)
                turns += _half_turns(here, _OPEN, there, _OPEN)
                turns += _half_turns(there, _OPEN, there, _CLOSED)
                t, here, there, horizon = end, there, here, min(horizon, 1 / largest)
                continue
        settled = t > beyond and not delay and not biproper and _gain(here) < 0.1
        stride = max(min(t if settled else _STRIDE / here[_RATE], longest), 1e-10 * t)
        end = _after(t, stride, continuous)
        _look(N, D, delay, integrators, continuous, end, there)
        for of in (_IMAG, _EXCESS):
            middle, value, by = end, there[of], of + _TURN
            near = abs(here[of]) < 0.5 * (abs(here[_REAL]) if of == _IMAG else 2.0)
            if near and here[by] * there[by] < 0 and here[of] * there[of] > 0:
                slopes = here[by], there[by]
                middle = _zero(N, D, delay, integrators, continuous, by, t, end, *slopes, turn)
                value = turn[of]
            for a, b, fa, fb in ((t, middle, here[of], value), (middle, end, value, there[of])):
                if (fa > 0) == (fb > 0) or (of == _IMAG and min(here[_REAL], there[_REAL]) > 0):
                    continue
                at = _zero(N, D, delay, integrators, continuous, of, a, b, fa, fb, root)
                if of == _IMAG:
                    count = _note(found, count, root, 2)
                else:
                    lead = math.atan2(-root[_IMAG], -root[_REAL])
                    phase, crossover = min(phase, abs(lead)), _frequency(at, continuous)
                    spare = min(spare, (lead % (2 * np.pi)) / crossover)
        if here[_CLOSED_RISE] < 0 < there[_CLOSED_RISE]:
            slopes = here[_CLOSED_RISE], there[_CLOSED_RISE]
            _zero(N, D, delay, integrators, continuous, _CLOSED_RISE, t, end, *slopes, root)
            least = min(least, (1 + root[_REAL]) ** 2 + root[_IMAG] ** 2)
        if delay and not _gain(there) > 1:
            negligible = _negligible(found[:count], least)
        turns += _half_turns(here, _CLOSED, there, _CLOSED)
        t, here, there = end, there, here
    if continuous:
        # Each stable root has turned it by 90°, and each other one by -90°.
        place = _OPEN if delay else _CLOSED
        turns += _half_turns(here, _CLOSED, here, place)
        side = 1.0 if here[place] > 0 else -1.0
        angle = turns + math.atan2(side * here[place + 1], abs(here[place])) / np.pi
        turns = math.floor(order / 2 + angle + 0.5)
        if biproper and not delay:
            here[_REAL], here[_IMAG] = final, 0.0
            count = _note(found, count, here, 1)
    else:
        _look(N, D, delay, integrators, continuous, 1e100, here)
        count, least = _note(found, count, here, 1), min(least, (1 + here[_REAL]) ** 2)
    out[PHASE], out[DELAY], out[PEAK] = math.degrees(phase), spare, least
    out[STABLE], out[CROSSOVER] = turns, crossover
    return count, horizon


@kernel
def _gain_limits(found: Matrix, horizon: float, unstable: int, out: Vector) -> None:
    """Set the ends of the range of stable gains that holds 1 or, if none does, is nearest to it."""
    out[GAIN], out[LOWER_GAIN], nearest = np.nan, np.nan, np.inf
    for i in range(-1 if horizon else len(found), len(found)):
        if i >= 0 and found[i, 1] > 0:
            continue
        low, high, poles = 0.0 if i < 0 else found[i, 0], np.inf, unstable
        for j in range(len(found)):
            gain, change = found[j, 0], int(found[j, 1])
            high = min(high, gain) if gain > low else high
            poles += change * (int(gain <= low) - int(gain <= 1))
        known = low <= 1 or high <= horizon * (1 + 1e-6)
        if poles == 0 and known and max(low, 1 / high, 1.0) < nearest:
            out[GAIN], out[LOWER_GAIN], nearest = high, low, max(low, 1 / high, 1.0)


@kernel
def _deflate(p: Vector, continuous: bool) -> int:
    """Divide out in place the roots at s = 0, or at z = 1 but for rounding; return how many."""
    for count in range(len(p)):
        total = size = 0.0
        for i in range(len(p) - count):
            total, size = total + p[i], size + abs(p[i])
        if size == 0 or (p[-1 - count] != 0 if continuous else abs(total) > 2e-15 * size):
            return count
        for i in range(1, 0 if continuous else len(p) - count):
            p[i] += p[i - 1]
    return len(p) - 1


@kernel
def _multiply(
    out: Vector, plant: Vector, controller: Vector, continuous: bool
) -> tuple[Vector, int]:
    """Return the product, as a part of `out`, without its integrators; and their number."""
    first, second, lead = plant.copy(), controller.copy(), 0
    ours, theirs = _deflate(first, continuous), _deflate(second, continuous)
    for i in range(len(out)):
        out[i] = 0.0
    for i in range(len(first) - ours):
        for j in range(len(second) - theirs):
            out[i + j] += first[i] * second[j]
    end = len(first) + len(second) - 1 - ours - theirs
    while lead < end - 1 and out[lead] == 0:
        lead += 1
    return out[lead:end], ours + theirs


@kernel
def margins(
    tops: Matrix, bottoms: Matrix, delays: Vector, continuous: bool, top: Vector, bottom: Vector
) -> Matrix:
    """Return (plants, 7): the margins in `NAMES`, 1 for a stable loop, and the highest frequency at
    which |L| is 1.

    Each plant is a row of `tops` over one of `bottoms`, later by one of `delays`, and the
    controller is `top` over `bottom`. They are in falling powers of z, with time in rows, or of s.
    No upper margin is inf, and no lower margin 0. A plant that is not finite counts as unstable.
    """
    size = tops.shape[1] + max(len(top), len(bottom)) - 1
    whole, work, out = np.empty((2, size)), np.empty((4, _KNOWN)), np.empty((len(tops), 7))
    longest = _MOST_CROSSINGS if continuous else 2 * int(delays.max())
    found = np.empty((2 * size + longest, 2))
    for i in range(len(tops)):
        row, repeated = out[i], i > 0 and delays[i] == delays[i - 1]
        for j in range(tops.shape[1] * repeated):
            repeated &= tops[i, j] == tops[i - 1, j] and bottoms[i, j] == bottoms[i - 1, j]
        if repeated:
            for j in range(7):
                row[j] = out[i - 1, j]
            continue
        N, zeros = _multiply(whole[0], tops[i], top, continuous)
        D, poles = _multiply(whole[1], bottoms[i], bottom, continuous)
        if not abs(N.sum() + D.sum() + delays[i]) < np.inf:
            row[:] = np.nan
            row[STABLE] = 0.0
            continue
        count, horizon = _walk(N, D, delays[i], poles - zeros, continuous, work, found, row)
        # An integrator that N cancels stays in the closed loop, and so is never counted as stable.
        unstable = len(D) - 1 + poles - int(row[STABLE])
        _gain_limits(found[:count], horizon, unstable, row)
        row[STABLE] = unstable == 0 and row[PEAK] > 1e-24
        if row[STABLE]:
            row[PEAK] = 1 / math.sqrt(row[PEAK])
        else:
            row[PHASE], row[DELAY], row[PEAK] = -row[PHASE], np.nan, np.nan
    return out
