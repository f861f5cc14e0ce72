"""The square-root Kalman filter and its adjoint, the square-root Bryson-Frazier smoother.

With n states and p outputs, `G` = [A; C] is (1 or rows, n + p, n), `noise` = [[Q, S], [S', R]] is
(1 or rows, n + p, n + p) and may be singular, `drive` is (rows, n + p), and `y` is (rows, p) with
NaN for a missing value. Neither a state covariance nor `noise` is ever inverted.

Covariances do not depend on the measured values, so each pass has a kernel for them and one for
the means. Once the covariances of a time-invariant model have settled, rows share one `slot`.
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.numerics.compiled import bare, kernel
from core.numerics.kalman.algebra import (
    NEGLIGIBLE,
    absorb,
    add,
    assign,
    cross,
    product,
    transpose,
)
from core.numerics.signals import semidefinite_factor

# A covariance has settled when its entries change by less than this share.
_SETTLED = 1e-13
# A variance is zero if all but this share of it is explained by the variables before it.
RANK_FLOOR = 4e-15
# Unsigned indices need no test for wrapping round, which is much of the cost of a short loop.
_ONE = np.uint64(1)
_LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


class Gains(NamedTuple):
    """Row t uses entry `slot[t]` of the others.

    `P` is the covariance of the predicted state. `whiten` (p, p) turns the prediction error into
    ē ~ N(0, I), and is zero for missing outputs. The next predicted state gains `kick`' ē, where
    `kick` is (p, n). The log-likelihood is `constant` - ½ Σ ē²; it is not finite if some output
    has no variance.
    """

    slot: Indices
    P: Array
    whiten: Array
    kick: Array
    constant: float


@kernel
def _grown(stack: Array, size: int) -> Array:
    larger = np.empty((size, stack.shape[1], stack.shape[2]))
    for s in range(len(stack)):
        assign(larger[s], stack[s])
    return larger


@kernel
def _noise_root(out: Matrix, noise: Matrix, n: int) -> None:
    """Set out to an upper triangular U with U'U = `noise`, its outputs put before its states."""
    size = len(noise)
    for i in range(size):
        for j in range(size):
            out[i, j] = noise[(i + n) % size, (j + n) % size]
    transpose(out, semidefinite_factor(out, RANK_FLOOR))


@bare
def _leave_out(top: Matrix, rows: Matrix, used: int, i: int) -> None:
    """Make output i an independent variable of variance 1, moving its row of `top` to `used`."""
    for j in range(len(top)):
        rows[used, j], top[i, j], top[j, i] = top[i, j], 0.0, 0.0
    for k in range(used + 1):
        rows[k, i] = 0.0
    top[i, i] = 1.0


@bare
def _unchanged(new: Matrix, old: Matrix, scale: Vector) -> bool:
    for i in range(len(new)):
        for j in range(i + 1):
            if not abs(new[i, j] - old[i, j]) <= _SETTLED * scale[i] * scale[j]:
                return False
    return True


@bare
def _same_gaps_until(y: Matrix, first: int) -> int:
    """Return the first later row in which other outputs are missing, or the number of rows."""
    for t in range(first + 1, len(y)):
        for i in range(y.shape[1]):
            if np.isnan(y[t, i]) != np.isnan(y[first, i]):
                return t
    return len(y)


@bare
def _read_gain(whiten: Matrix, kick: Matrix, root: Matrix, top: Matrix, y: Vector) -> float:
    """Split the triangularised array into its blocks; return the row's share of `constant`."""
    p, n = kick.shape
    constant = 0.0
    for i in range(p):
        seen = not np.isnan(y[i])
        for j in range(p):
            value = 1.0 if seen and i == j else 0.0
            for k in range(i):
                value -= top[k, i] * whiten[k, j]
            whiten[i, j] = value / top[i, i]
        for j in range(n):
            kick[i, j] = top[i, p + j]
        if seen:
            constant -= np.log(abs(top[i, i])) + _LOG_ROOT_TWO_PI
    for i in range(n):
        for j in range(n):
            root[i, j] = top[p + i, p + j]
    return constant


@bare
def _gain_rows(
    G: Array, roots: Array, y: Matrix, gains: Gains, s: int, t: int, work: Array, states: Array
) -> tuple[int, int, float]:
    """Fill `gains` from entry s and row t on, while there is room; return these and the constant.

    `states` carries the root of the predicted covariance, the covariance and its peaks.
    """
    (slot, P, whiten, kick, constant), (rows, p), n = gains, y.shape, G.shape[2]
    top, spread, turned, row = work[0], work[1], work[2, :n], work[3, :1]
    root, ahead, peak, scale = states[0], states[1], states[2], work[4, 0]
    while t < rows and s < len(P):
        if t < len(G):
            for i in range(n):
                for j in range(n + p):
                    turned[i, j] = G[t, j + n if j < p else j - p, i]
        assign(P[s], ahead)
        assign(top, roots[min(t, len(roots) - 1)])
        product(spread[:n], root, turned)
        used, until = n, t + 1
        for i in range(p):
            if np.isnan(y[t, i]):
                _leave_out(top, spread, used, i)
                used += 1
        absorb(top, spread[:used], row)
        share = _read_gain(whiten[s], kick[s], root, top, y[t])
        cross(ahead, root, root)
        if len(G) == 1 and len(roots) == 1:
            for j in range(n):
                variance = ahead[j, j]
                for i in range(p):
                    variance += top[i, p + j] * top[i, p + j]
                # A variance that decays to zero never stops changing relative to itself.
                peak[0, j] = max(peak[0, j], variance)
                scale[j] = np.sqrt(variance + _SETTLED * peak[0, j])
            if _unchanged(ahead, P[s], scale):
                until = _same_gaps_until(y, t)
        constant += (until - t) * share
        while t < until:
            slot[t] = s
            t += 1
        s += 1
    return s, t, constant


@kernel
def filter_gains(G: Array, noise: Array, covariance: Matrix, y: Matrix) -> Gains:
    """Run the covariance recursion from the initial `covariance`; only y's gaps matter."""
    (rows, p), n = y.shape, len(covariance)
    room = min(rows, 16) if len(G) == 1 and len(noise) == 1 else rows
    slot, roots = np.empty(rows, np.int64), np.empty(noise.shape)
    P, whiten, kick = np.empty((room, n, n)), np.empty((room, p, p)), np.empty((room, p, n))
    work, states = np.empty((5, n + p, n + p)), np.zeros((3, n, n))
    for t in range(len(noise)):
        _noise_root(roots[t], noise[t], n)
    transpose(states[0], semidefinite_factor(covariance, RANK_FLOOR))
    cross(states[1], states[0], states[0])
    # A literal 0 would have the kernel compiled a second time.
    s, t, constant = len(P[:0]), len(P[:0]), 0.0
    while t < rows:
        if s == room:
            room = min(4 * room, rows)
            P, whiten, kick = _grown(P, room), _grown(whiten, room), _grown(kick, room)
        gains = Gains(slot, P, whiten, kick, constant)
        s, t, constant = _gain_rows(G, roots, y, gains, s, t, work, states)
    return Gains(slot, P[:s], whiten[:s], kick[:s], constant)


@kernel
def filter_means(
    G: Array, gains: Gains, drive: Matrix, mean: Vector, y: Matrix
) -> tuple[Matrix, Matrix, float]:
    """Return the predicted states (rows + 1, n), ē (rows, p) and the log-likelihood."""
    rows, p, n = len(y), np.uint64(y.shape[1]), np.uint64(len(mean))
    slot, whiten, kick = gains.slot, gains.whiten, gains.kick
    a, white, error = np.empty((rows + 1, len(mean))), np.empty(y.shape), np.empty(y.shape[1])
    for i in range(n):
        a[0, i] = mean[i]
    squares = 0.0
    for t in range(rows):
        g, s = np.uint64(min(t, len(G) - 1)), np.uint64(slot[t])
        for i in range(p):
            value = y[t, i] - drive[t, n + i]
            for j in range(n):
                value -= G[g, n + i, j] * a[t, j]
            error[i] = 0.0 if np.isnan(y[t, i]) else value
            value = 0.0
            for j in range(i + _ONE):
                value += whiten[s, i, j] * error[j]
            white[t, i] = value
            squares += value * value
        for i in range(n):
            value = drive[t, i]
            for j in range(n):
                value += G[g, i, j] * a[t, j]
            for j in range(p):
                value += kick[s, j, i] * white[t, j]
            a[t + 1, i] = 0.0 if abs(value) < NEGLIGIBLE else value
    return a, white, gains.constant - 0.5 * squares


@kernel
def adjoint_means(G: Array, gains: Gains, a: Matrix, white: Matrix) -> tuple[Matrix, Vector]:
    """Turn the predicted states `a` into smoothed ones, in place.

    Return λ (rows, n + p) and r, the gradients of the log-likelihood with respect to `drive` and
    to the initial mean. The smoothed noise is Π λ.
    """
    rows, p, n = len(white), np.uint64(white.shape[1]), np.uint64(a.shape[1])
    slot, P, whiten, kick = gains.slot, gains.P, gains.whiten, gains.kick
    pull, r, left = np.empty((rows, G.shape[1])), np.zeros(a.shape[1]), np.empty(white.shape[1])
    turned = np.empty((G.shape[2], G.shape[1]))
    for row in range(rows - 1, -1, -1):
        t, s = np.uint64(row), np.uint64(slot[row])
        if len(G) > 1 or row == rows - 1:
            transpose(turned, G[min(row, len(G) - 1)])
        for j in range(n):
            pull[t, j] = r[j]
        for back in range(p):
            k = p - _ONE - back
            value = white[t, k]
            for j in range(n):
                value -= kick[s, k, j] * r[j]
            left[k], value = value, 0.0
            for j in range(k, p):
                value += whiten[s, j, k] * left[j]
            pull[t, n + k] = value
        for i in range(n):
            value = 0.0
            for j in range(n + p):
                value += turned[i, j] * pull[t, j]
            r[i] = 0.0 if abs(value) < NEGLIGIBLE else value
        for i in range(n):
            value = a[t, i]
            for j in range(n):
                value += P[s, i, j] * r[j]
            a[t, i] = value
    return pull, r


@bare
def _pull_root(H: Matrix, root: Matrix, whiten: Matrix, kick: Matrix) -> None:
    """Set H so that H'H is the covariance of λ, given root' root, that of its state part."""
    p, n = kick.shape
    for i in range(n):
        for j in range(n):
            H[i, j] = root[i, j]
        for j in range(p):
            H[i, n + j] = 0.0
        for k in range(p):
            value = 0.0
            for j in range(n):
                value += root[i, j] * kick[k, j]
            for j in range(p):
                H[i, n + j] -= value * whiten[k, j]
    for i in range(p):
        for j in range(p):
            H[n + i, n + j] = whiten[i, j]


@kernel
def _settled_sums(G: Matrix, whiten: Matrix, kick: Matrix, rows: int) -> tuple[Matrix, Matrix]:
    """Return the mean of N over the last `rows`, which share their gains, and N before them.

    Over k rows N(k) = Σ L'ʲ C'F⁻¹C Lʲ for j < k. Each binary digit of `rows` doubles k.
    """
    p, n = kick.shape
    seen, L, source = np.empty((p, n)), np.empty((n, n)), np.empty((n, n))
    product(seen, whiten, G[n:])
    cross(source, seen, seen)
    cross(L, kick, seen)
    N, total, power = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    half, term = np.empty((n, n)), np.empty((n, n))
    for i in range(n):
        power[i, i] = 1.0
        for j in range(n):
            L[i, j] = G[i, j] - L[i, j]
    k = 0
    for digit in range(int(np.log2(rows + 0.5)), -1, -1):
        product(half, total, power)
        cross(term, power, half)
        add(total, 1.0, term)
        add(total, float(k), N)
        product(half, N, power)
        cross(term, power, half)
        add(N, 1.0, term)
        product(half, power, power)
        k *= 2
        if (rows >> digit) & 1:
            add(total, 1.0, N)
            product(power, N, L)
            cross(N, L, power)
            add(N, 1.0, source)
            product(term, half, L)
            half, term, k = term, half, k + 1
        for i in range(n):
            for j in range(n):
                power[i, j] = 0.0 if half[i, j] ** 2 < NEGLIGIBLE else half[i, j]
    for i in range(n):
        for j in range(n):
            total[i, j] /= rows
    return total, N


@bare
def _adjoint_rows(
    G: Array,
    gains: Gains,
    variance: Matrix,
    sums: tuple[Array, Array, Array],
    work: tuple[Array, Array, Array],
    end: int,
    stride: int,
    start: int,
) -> None:
    """Add rows start:end to the `sums`, from the last; each N stands for `stride` of them.

    `work[2][0]` carries the root of N.
    """
    (by_G, by_noise, V), (joint, tall, states), slot, t = sums, work, gains.slot, end - 1
    H, W, before, scale, Y, Z, term = (
        joint[0], joint[1], joint[2], joint[3, 0], tall[0], tall[1], tall[2]
    )  # fmt: skip
    root, lost, row = states[0], states[1], states[2, :1]
    while t >= start:
        s, g, first = slot[t], min(t, len(G) - 1), t + 1 - stride
        _pull_root(H, root, gains.whiten[s], gains.kick[s])
        cross(W, H, H)
        if t < end - 1 and slot[t + 1] == s:
            for i in range(len(W)):
                scale[i] = np.sqrt(W[i, i])
            if _unchanged(W, before, scale):
                while first > 0 and slot[first - 1] == s:
                    first -= 1
        count = float(t - first + 1)
        product(Y, H, G[g])
        product(Z, Y, gains.P[s])
        cross(term, H, Z)
        cross(lost, Z, Z)
        add(by_G[g], -count, term)
        add(by_noise[min(t, len(by_noise) - 1)], -0.5 * count, W)
        for i in range(len(root)):
            for j in range(len(root)):
                V[g, i, j] += count * (gains.P[s, i, j] - lost[i, j])
                root[i, j] = 0.0
            for same in range(first, min(t + 1, len(variance))):
                variance[same, i] = gains.P[s, i, i] - lost[i, i]
        absorb(root, Y, row)
        W, before, t = before, W, first - 1


@kernel
def adjoint_covariances(
    G: Array, noise: Array, gains: Gains, variance: Matrix
) -> tuple[Array, Array, Array, Matrix]:
    """Return the parts of the gradient that do not depend on the measured values, V and N.

    With x̂ the smoothed states, the gradient with respect to G is λ x̂' plus the first array, and
    that with respect to Π is ½ λ λ' plus the second. V is the covariance of the smoothed states,
    laid out like G: where a matrix is the same in all rows, these are sums over rows. N is minus
    the Hessian in the initial mean. V's diagonals go to `variance` unless it has no rows.
    """
    slot, (size, n) = gains.slot, G.shape[1:]
    sums = np.zeros((len(G), size, n)), np.zeros((len(noise), size, size)), np.zeros((len(G), n, n))
    work = np.zeros((4, size, size)), np.empty((3, size, n)), np.zeros((3, n, n))
    root, N, rows = work[2][0], np.empty((n, n)), len(slot)
    left = rows
    if not len(variance) and rows > 9 and slot[rows - 9] == slot[rows - 1]:
        # All that is summed is linear in N, so its mean stands for the settled rows.
        s = slot[rows - 1]
        while left > 0 and slot[left - 1] == s:
            left -= 1
        mean, N = _settled_sums(G[0], gains.whiten[s], gains.kick[s], rows - left)
        transpose(root, semidefinite_factor(mean, RANK_FLOOR))
        _adjoint_rows(G, gains, variance, sums, work, rows, rows - left, left)
        transpose(root, semidefinite_factor(N, RANK_FLOOR))
    _adjoint_rows(G, gains, variance, sums, work, left, min(rows, 1), rows - rows)
    cross(N, root, root)
    return sums[0], sums[1], sums[2], N
