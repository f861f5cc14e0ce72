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
from core.compiled import kernel
from core.forms.linear_gaussian.algebra import (
    NEGLIGIBLE,
    absorb,
    add,
    assign,
    cross,
    product,
    transpose,
)
from core.signals import semidefinite_factor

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


@kernel
def _leave_out(top: Matrix, rows: Matrix, used: int, i: int) -> None:
    """Make output i an independent variable of variance 1, moving its row of `top` to `used`."""
    for j in range(len(top)):
        rows[used, j], top[i, j], top[j, i] = top[i, j], 0.0, 0.0
    for k in range(used + 1):
        rows[k, i] = 0.0
    top[i, i] = 1.0


@kernel
def _unchanged(new: Matrix, old: Matrix, scale: Vector) -> bool:
    for i in range(len(new)):
        for j in range(i + 1):
            if not abs(new[i, j] - old[i, j]) <= _SETTLED * scale[i] * scale[j]:
                return False
    return True


@kernel
def _same_gaps_until(y: Matrix, first: int) -> int:
    """Return the first later row in which other outputs are missing, or the number of rows."""
    for t in range(first + 1, len(y)):
        for i in range(y.shape[1]):
            if np.isnan(y[t, i]) != np.isnan(y[first, i]):
                return t
    return len(y)


@kernel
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


@kernel
def filter_gains(G: Array, noise: Array, covariance: Matrix, y: Matrix) -> Gains:
    """Run the covariance recursion from the initial `covariance`; only y's gaps matter."""
    rows, p = y.shape
    n = len(covariance)
    size, constant_model = n + p, len(G) == 1 and len(noise) == 1
    room = min(rows, 16) if constant_model else rows
    slot = np.empty(rows, np.int64)
    P, whiten, kick = np.empty((room, n, n)), np.empty((room, p, p)), np.empty((room, p, n))
    root, ahead = np.empty((n, n)), np.empty((n, n))
    turned, base = np.empty((n, size)), np.empty((size, size))
    top, spread, work = np.empty((size, size)), np.empty((size, size)), np.empty((1, size))
    scale, peak = np.empty(n), np.zeros(n)
    transpose(root, semidefinite_factor(covariance, RANK_FLOOR))
    cross(ahead, root, root)
    s, t, constant = -1, 0, 0.0
    while t < rows:
        s, until = s + 1, t + 1
        if s == room:
            room = min(4 * room, rows)
            P, whiten, kick = _grown(P, room), _grown(whiten, room), _grown(kick, room)
        if t < len(G):
            for i in range(n):
                for j in range(size):
                    turned[i, j] = G[t, j + n if j < p else j - p, i]
        if t < len(noise):
            _noise_root(base, noise[t], n)
        assign(P[s], ahead)
        assign(top, base)
        product(spread[:n], root, turned)
        used = n
        for i in range(p):
            if np.isnan(y[t, i]):
                _leave_out(top, spread, used, i)
                used += 1
        absorb(top, spread[:used], work)
        share = _read_gain(whiten[s], kick[s], root, top, y[t])
        cross(ahead, root, root)
        if constant_model:
            for j in range(n):
                variance = ahead[j, j]
                for i in range(p):
                    variance += top[i, p + j] * top[i, p + j]
                # A variance that decays to zero never stops changing relative to itself.
                peak[j] = max(peak[j], variance)
                scale[j] = np.sqrt(variance + _SETTLED * peak[j])
            if _unchanged(ahead, P[s], scale):
                until = _same_gaps_until(y, t)
        constant += (until - t) * share
        while t < until:
            slot[t] = s
            t += 1
    return Gains(slot, P[: s + 1], whiten[: s + 1], kick[: s + 1], constant)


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


@kernel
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
    slot, rows = gains.slot, len(gains.slot)
    size, n = G.shape[1], G.shape[2]
    by_G, by_noise = np.zeros((len(G), size, n)), np.zeros((len(noise), size, size))
    V, root, lost = np.zeros((len(G), n, n)), np.zeros((n, n)), np.zeros((n, n))
    H, W, before = np.zeros((size, size)), np.empty((size, size)), np.zeros((size, size))
    Y, Z, term = np.empty((size, n)), np.empty((size, n)), np.empty((size, n))
    scale, work = np.empty(size), np.empty((1, n))
    t, N = rows - 1, lost
    while t >= 0:
        s, g, first = slot[t], min(t, len(G) - 1), t
        at_once = t == rows - 1 and not len(variance) and t > 8 and slot[t - 8] == s
        if at_once:
            # All that is summed below is linear in N, so its mean stands for the settled rows.
            while first > 0 and slot[first - 1] == s:
                first -= 1
            mean, N = _settled_sums(G[0], gains.whiten[s], gains.kick[s], rows - first)
            transpose(root, semidefinite_factor(mean, RANK_FLOOR))
        _pull_root(H, root, gains.whiten[s], gains.kick[s])
        cross(W, H, H)
        if t < rows - 1 and slot[t + 1] == s:
            for i in range(size):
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
        add(by_noise[min(t, len(noise) - 1)], -0.5 * count, W)
        add(lost, -1.0, gains.P[s])
        add(V[g], -count, lost)
        for row in range(first, min(t + 1, len(variance))):
            for i in range(n):
                variance[row, i] = -lost[i, i]
        if at_once:
            transpose(root, semidefinite_factor(N, RANK_FLOOR))
        else:
            for i in range(n):
                for j in range(n):
                    root[i, j] = 0.0
            absorb(root, Y, work)
        W, before, t = before, W, first - 1
    cross(lost, root, root)
    return by_G, by_noise, V, lost
