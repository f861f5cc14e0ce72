"""Exact innovations where outputs are missing, from errors computed with guesses of them.

An error in a guess reaches e through A D / C. A Kalman filter on the state of that ratio, in
observer form, integrates the missing values out. With T the state's transition, a row gives

    P ← T P T' + w q q',    mean ← T mean - q s.

In a gap, T has the poles of A D, q = A D - C, w = 1 and s is the raw error. Elsewhere T has the
poles of C, q = T P[0], w = -1/f and s = v/f, for the innovation v of variance f = 1 + P[0, 0].
`polynomials` is (2, n): C and then A D, without their leading 1. A `start` is (1 + n, n): the
mean in the first row, which is minus that of a random x0, and then P. A known x0 has no rows.
Where gaps differ in their poles, `missing` gives the row of `polynomials` for each.
"""

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.families.polynomial import kernels as k
from core.numerics.compiled import inline, kernel
from core.numerics.kalman.algebra import NEGLIGIBLE

# A trail has these for each row, and then the first row of P.
LIVE, MEAN, FIRST = range(3)
_ONE = np.uint64(1)


@kernel
def gap_polynomials(theta: Vector, layout: Indices) -> Matrix:
    na, (c, d) = layout[k.NA], k.noise_model(theta, layout, False)
    both = np.zeros((2, max(na + len(d), len(c), 1)))
    for j in range(len(c)):
        both[0, j] = c[j]
    for i in range(-1, na):
        for j in range(-1 if i >= 0 else 0, len(d)):
            both[1, i + j + 1] += (theta[i] if i >= 0 else 1.0) * (d[j] if j >= 0 else 1.0)
    return both


@kernel
def polynomial_slopes(theta: Vector, layout: Indices, entries: Indices) -> Array:
    """Return the slopes of `gap_polynomials` in θ's `entries`, in each of which it is linear."""
    before = gap_polynomials(theta, layout)
    changes = np.empty((len(entries), 2, before.shape[1]))
    for e in range(len(entries)):
        moved = theta.copy()
        moved[entries[e]] += 1.0
        after = gap_polynomials(moved, layout)
        for i in range(2):
            for j in range(before.shape[1]):
                changes[e, i, j] = after[i, j] - before[i, j]
    return changes


@inline
def _flushed(value: float) -> float:
    return 0.0 if abs(value) < NEGLIGIBLE else value


@kernel
def bridge_gaps(
    e: Vector, missing: Mask | Indices, polynomials: Matrix, start: Matrix, trail: Matrix
) -> float:
    """Turn e into v/√f in place, and return Σ log f. Fill `trail`, if it has rows."""
    n = np.uint64(polynomials.shape[1])
    # One spare row and column of zeros is what the shift brings in. Only j ≥ i of P is kept.
    mean, P = np.zeros(n + _ONE), np.zeros((n + _ONE, n + _ONE))
    h, q = np.empty(n), np.empty(n)
    log_scale, scale, live = 0.0, 1.0, len(start) > 0
    for j in range(start.shape[1] if live else 0):
        mean[j] = start[0, j]
        for i in range(j + 1):
            P[i, j] = start[1 + i, j]
    for t in range(len(e)):
        raw, head, gap = e[t], _flushed(mean[0]), np.uint64(missing[t])
        e[t], live = raw + head, live or bool(gap)
        if len(trail):
            trail[t, LIVE], trail[t, MEAN] = live, head
            for i in range(n + _ONE):
                trail[t, np.uint64(FIRST) + i] = P[0, i] * live
        if not live:
            for i in range(n):
                mean[i] = mean[i + _ONE] - polynomials[0, i] * head
            continue
        w, s, variance, size = 1.0, raw, P[0, 0], 0.0
        if not gap:
            w = -1 / (1 + variance)
            s, e[t], scale = -w * e[t], e[t] * np.sqrt(-w), scale * (1 + variance)
            if scale > 1e50:
                log_scale, scale = log_scale + np.log(scale), 1.0
        for i in range(n):
            half = 0.5 * polynomials[gap, i] * variance
            h[i] = P[0, i + _ONE] - half
            q[i] = polynomials[gap, i] - polynomials[0, i] if gap else h[i] - half
            mean[i] = mean[i + _ONE] - polynomials[gap, i] * head - q[i] * s
        for i in range(n):
            for j in range(i, n):
                turn = polynomials[gap, i] * h[j] + polynomials[gap, j] * h[i]
                P[i, j] = P[i + _ONE, j + _ONE] - turn + w * q[i] * q[j]
            size += P[i, i]
        live = size > 1e-15
    return float(log_scale + np.log(scale))


@kernel
def bridge_slopes(
    J: Matrix,
    raw: Vector,
    missing: Mask | Indices,
    polynomials: Matrix,
    trail: Matrix,
    columns: Indices,
    changes: Array,
    start_changes: Array,
) -> Vector:
    """Turn J (rows, directions) from the Jacobian of the `raw` errors into that of v/√f, in place,
    and return the slopes of Σ log f. The directions `columns` also bring `changes` of the
    polynomials and, if it has any, `start_changes`."""
    n, count = np.uint64(polynomials.shape[1]), J.shape[1]
    mean, P = np.zeros((n + _ONE, count)), np.zeros((len(columns), n + _ONE, n + _ONE))
    heads, kicks, by_scale = np.empty(count), np.empty(count), np.zeros(count)
    h, q, dh, r = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for d in range(len(start_changes)):
        for j in range(start_changes.shape[2]):
            mean[j, columns[d]] = start_changes[d, 0, j]
            for i in range(j + 1):
                P[d, i, j] = start_changes[d, 1 + i, j]
    # After n rows with no mean and no variance, the filter changes nothing until the next gap.
    quiet = 0
    for t in range(len(J)):
        gap, live = np.uint64(missing[t]), trail[t, LIVE]
        if not live and quiet > polynomials.shape[1]:
            continue
        head, variance = trail[t, MEAN], trail[t, FIRST]
        quiet = 0 if live or head else quiet + 1
        w = 1.0 if gap else -1 / (1 + variance)
        v, root = raw[t] + head, np.sqrt(abs(w))
        s = raw[t] if gap else -w * v
        for c in range(count):
            heads[c] = _flushed(mean[0, c])
            quiet *= heads[c] == 0
            kicks[c] = J[t, c] if gap else -w * (J[t, c] + heads[c])
            J[t, c] = root * (J[t, c] + heads[c])
        for i in range(n):
            feedback = polynomials[gap, i]
            h[i] = trail[t, np.uint64(FIRST + 1) + i] - 0.5 * feedback * variance
            q[i] = pull = feedback - polynomials[0, i] if gap else h[i] - 0.5 * feedback * variance
            for c in range(count):
                mean[i, c] = mean[i + _ONE, c] - feedback * heads[c] - pull * kicks[c]
        for d in range(len(columns)):
            own, spread = np.uint64(columns[d]), P[d, 0, 0] * live
            share = 0.0 if gap else w * spread
            J[t, own] += 0.5 * share * root * v
            by_scale[own] -= share
            for i in range(n):
                half = 0.5 * (changes[d, gap, i] * variance + polynomials[gap, i] * spread)
                dh[i] = P[d, 0, i + _ONE] * live - half
                dq = changes[d, gap, i] - changes[d, 0, i] if gap else dh[i] - half
                mean[i, own] -= changes[d, gap, i] * head + (dq + share * q[i]) * s
                r[i] = w * (dq + 0.5 * share * q[i])
            for i in range(n if live else np.uint64(0)):
                for j in range(i, n):
                    turn = changes[d, gap, i] * h[j] + polynomials[gap, i] * dh[j]
                    turn += changes[d, gap, j] * h[i] + polynomials[gap, j] * dh[i]
                    P[d, i, j] = P[d, i + _ONE, j + _ONE] - turn + r[i] * q[j] + q[i] * r[j]
    return by_scale
