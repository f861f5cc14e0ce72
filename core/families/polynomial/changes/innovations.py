"""The exact innovations of a plant that starts at rest, or whose disturbance drifts.

From rest, `kernels` is given the inputs less their values at rest, and the output less its level
at rest, so that the plant's state is zero. Under a drift it is given the differences of both from
row to row. Either way the noise starts from its `stationary` law, and `gaps` filters that out.

Under a drift a missing output reaches e through A D (1 - q⁻¹)/C. But up to and including the first
measurement it is the differences themselves that are missing, and they reach e through A D / C.
That is the exact diffuse start of the level (Ansley and Kohn, 1985), with no large variance.
"""

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.families.polynomial import kernels as k
from core.families.polynomial.filters import roots_within
from core.families.polynomial.gaps import (
    FIRST,
    bridge_gaps,
    bridge_slopes,
    gap_polynomials,
    polynomial_slopes,
)
from core.families.polynomial.stationary import initial_law
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import transpose

# The kinds of row, each with its polynomial in `gaps`. LEADING rows tell only the level.
MEASURED, MISSING, LEADING = range(3)
# An experiment's plan is one array of integers: its number, whether the noise drifts, whether the
# noise's start is random, and the places in θ of `offset` and of its own level, or ABSENT.
NUMBER, DRIFTS, RANDOM, OFFSET_AT, OWN_AT = range(5)
# Noise through 1/(A D) has no stationary law if the plant integrates or is unstable. Its past is
# then discounted until the variance is this many times e's, which leaves the filter ten digits.
_LARGEST_VARIANCE = 1e6
# The step of a difference of that law, whose digits end near 1e-10.
_STEP = 1e-6


@kernel
def level_at_rest(
    theta: Vector, layout: Indices, plan: Indices, inputs: Vector, slopes: Vector
) -> float:
    """Return the output at rest at these `inputs`, y₀ + Σ gain (u - u₀) unless it is a parameter
    of its own, and set its `slopes` in θ."""
    for j in range(len(slopes)):
        slopes[j] = 0.0
    if plan[DRIFTS]:
        return 0.0
    if plan[OWN_AT] != k.ABSENT:
        slopes[plan[OWN_AT]] = 1.0
        return float(theta[plan[OWN_AT]])
    at, na, level = plan[OFFSET_AT], layout[k.NA], 0.0
    if at != k.ABSENT:
        level, slopes[at] = theta[at], 1.0
    a, b_at, f_at = 1 + theta[:na].sum(), na, layout[k.F_AT]
    for i in range(len(inputs)):
        nb, nf, _ = k.input_orders(layout, i)
        b, f = theta[b_at : b_at + nb].sum(), 1 + theta[f_at : f_at + nf].sum()
        change = inputs[i] - (0.0 if at == k.ABSENT else theta[at + 1 + i])
        if at != k.ABSENT and a * f != 0:
            slopes[at + 1 + i] = -b / (a * f)
        if change != 0:
            part = change * b / (a * f)
            level += part
            for j in range(na):
                slopes[j] -= part / a
            for j in range(nb):
                slopes[b_at + j] = change / (a * f)
            for j in range(nf):
                slopes[f_at + j] = -part / f
        b_at, f_at = b_at + nb, f_at + nf
    return float(level)


@kernel
def _by_kind(both: Matrix, drifts: bool, leading: float) -> Matrix:
    """Return the polynomial of each kind of row, from C and A D. Their first coefficient is
    `leading`: 1, or 0 for slopes."""
    n = both.shape[1]
    found = np.zeros((3, n + drifts))
    for j in range(n):
        found[MEASURED, j], found[LEADING, j] = both[0, j], both[1, j]
    for j in range(n + drifts):
        before = found[LEADING, j - 1] if j else leading
        found[MISSING, j] = found[LEADING, j] - drifts * before
    return found


@kernel
def _is_tame(phi: Vector, discount: float, work: Vector) -> bool:
    """Whether e/Φ has a variance within the limit, with the roots of Φ times `discount`.

    That is 1/Π (1 - k²) over the reflection coefficients, which `roots_within` leaves in `work`.
    """
    if not roots_within(phi, 1 / discount, work):
        return False
    share = 1.0
    for j in range(len(phi)):
        share *= 1 - work[j] ** 2
    return share * _LARGEST_VARIANCE > 1


@kernel
def _discounted(theta: Vector, layout: Indices) -> Vector:
    """Return θ with the roots of A, C and D shrunk alike, just enough to be tame."""
    phi, low, high = gap_polynomials(theta, layout)[1], 0.0, 1.0
    work, shrunk = np.empty(len(phi)), theta.copy()
    for _ in range(52):
        middle = 0.5 * (low + high)
        low, high = (middle, high) if _is_tame(phi, middle, work) else (low, middle)
    c, d = k.noise_model(shrunk, layout, len(layout) == 0)
    for part in (shrunk[: layout[k.NA]], c, d):
        power = 1.0
        for j in range(len(part)):
            power *= low
            part[j] *= power
    return shrunk


@kernel
def noise_law(theta: Vector, layout: Indices, entries: Indices) -> Array:
    """Return the `start` of `bridge_gaps`, and then its derivative in each of θ's `entries`."""
    phi, unmarked, none = (
        gap_polynomials(theta, layout)[1],
        np.zeros(len(theta), np.bool_),
        theta[:0],
    )
    if _is_tame(phi, 1.0, np.empty(len(phi))):
        return initial_law(theta, layout, unmarked, none, entries)
    law = np.zeros((1 + len(entries), 1 + len(phi), len(phi)))
    for e in range(-1, len(entries)):
        for side in range(2 if e >= 0 else 1):
            moved, weight = theta.copy(), 1.0
            if e >= 0:
                moved[entries[e]] += (1 - 2 * side) * _STEP
                weight = (0.5 - side) / _STEP
            part = initial_law(_discounted(moved, layout), layout, unmarked, none, entries[:0])[0]
            for i in range(len(part)):
                for j in range(len(phi)):
                    law[1 + e, i, j] += weight * part[i, j]
    return law


@kernel
def innovations(
    theta: Vector,
    layout: Indices,
    simulation: bool,
    plan: Indices,
    rest: Vector,
    u: Matrix,
    y: Vector,
    kinds: Indices,
    entries: Indices,
    recipes: Indices,
) -> tuple[Vector, float, Matrix, Vector, Matrix]:
    """Return v/√f for the innovations v of relative variance f, which is 0 in rows that are not
    MEASURED; Σ log f; the slopes of both in θ's `entries`; and the trail of `gaps`.

    `rest` holds the inputs at rest, and `recipes` those of the entries. The filter's own raw errors
    are the trail's last column.
    """
    rows, size, count = len(y), len(theta), len(entries)
    # The kernels read the level at rest, and the inputs' levels of zero, from after θ's end.
    inner, placed, by_level = np.zeros(size + 1 + len(u)), layout.copy(), np.empty(size)
    for j in range(size):
        inner[j] = theta[j]
    inner[size], placed[k.OFFSET_AT] = level_at_rest(theta, layout, plan, rest, by_level), size
    work = np.empty((k.PER_INPUT + 2 * len(u), rows))
    k.prediction_errors(inner, placed, simulation, plan[NUMBER], u, y, work)
    J = np.empty((rows, count))
    if count:
        levels = np.zeros(1 + len(u), np.bool_)
        levels[0] = not plan[DRIFTS]
        signals = np.empty((k.BY_INPUT + k.EACH_INPUT * len(u), rows))
        lengths = np.empty(len(signals), np.int64)
        k.sensitivities(inner, placed, simulation, levels, work, signals, lengths)
        columns = k.gather(signals, lengths, recipes, len(y[:0]), rows)
        for j in range(count):
            weight = by_level[entries[j]]
            if weight != 0:
                for t in range(rows):
                    columns[j, t] += weight * signals[k.BY_LEVEL, t]
        transpose(J, columns)
    # A simulation's errors are white, whatever the noise model.
    noise = layout.copy()
    if simulation:
        noise[k.NA] = noise[k.NC] = noise[k.ND] = 0
    polynomials = _by_kind(gap_polynomials(theta, noise), plan[DRIFTS] != 0, 1.0)
    e, trail = work[k.E].copy(), np.zeros((rows, FIRST + 2 + polynomials.shape[1]))
    log_scale, by_scale = 0.0, np.zeros(count)
    if plan[DRIFTS] or noise[k.NA] + noise[k.NC] + noise[k.ND]:
        noisy, places, found = np.empty(count, np.int64), np.empty(count, np.int64), len(y[:0])
        for j in range(count):
            late = entries[j] - noise[k.C_AT]
            if entries[j] < noise[k.NA] or 0 <= late < noise[k.NC] + noise[k.ND]:
                noisy[found], places[found], found = entries[j], j, found + 1
        noisy, places = noisy[:found], places[:found]
        law = noise_law(theta, noise, noisy) if plan[RANDOM] else np.empty((1, 0, 0))
        log_scale = bridge_gaps(e, kinds, polynomials, law[0], trail)
        if count:
            slopes, changes = (
                polynomial_slopes(theta, noise, noisy),
                np.empty((found, *polynomials.shape)),
            )
            for j in range(found):
                change = _by_kind(slopes[j], plan[DRIFTS] != 0, 0.0)
                for kind in range(3):
                    for i in range(change.shape[1]):
                        changes[j, kind, i] = change[kind, i]
            by_scale = bridge_slopes(
                J, work[k.E], kinds, polynomials, trail, places, changes, law[1:]
            )
    for t in range(rows):
        trail[t, -1] = work[k.E, t]
        if kinds[t] != MEASURED:
            e[t] = 0.0
    return e, log_scale, J, by_scale, trail
