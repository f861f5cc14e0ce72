"""The exact response of a block to held inputs, at any times and with any dead times.

Over a time t in which the input is constant, z = [x; u] moves to exp(M t) z, for M = [[A, B], 0].
A ladder holds exp(M t) - I for one t and for each of its halvings, down to where a Taylor series
converges quickly (Moler and Van Loan, 2003, method 3). Any other time is a sum of rungs and a short
rest, so it costs only products with a vector.

On even rows, a dead time of d rows less a lead m gives (Åström and Wittenmark, 1997, §2.3)

    x[t+1] = Φ x[t] + Γ(T) u[t-d] + Γ(m) (u[t-d+1] - u[t-d]),    Γ(m) = ∫₀ᵐ exp(A s) ds B
"""

import math

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.numerics.compiled import bare, kernel

# The lowest rung has at most this norm, and a series ends at a term of this size.
_SMALL_NORM, _LAST_TERM = 0.125, 1e-17
# A mode that needs more halvings is faster than any clock can tell.
_MOST_RUNGS = 200
# Times that differ by less than this share of a row are the same.
_ROUNDING = 1e-9
# Added to each state, this keeps a decaying one out of the slow subnormal numbers.
_TINY = 1e-200


@bare
def _series(M: Matrix, n: int, time: float, norm: float, z: Vector, work: Matrix) -> None:
    """Set `work[2]` to the first n entries of (exp(M time) - I) z."""
    width = len(z)
    for j in range(width):
        work[0, j], work[2, j] = z[j], 0.0
    size, k = 1.0, 1
    while size > _LAST_TERM:
        factor = time / k
        for i in range(n):
            total = 0.0
            for j in range(width):
                total += M[i, j] * work[0, j]
            work[1, i] = factor * total
        for i in range(n):
            work[0, i] = work[1, i]
            work[2, i] += work[1, i]
        size, k, width = size * norm * factor, k + 1, n


@bare
def _build(M: Matrix, time: float, norm: float, ladder: Array, z: Vector, work: Matrix) -> None:
    """Fill rung k of `ladder` with the first rows of exp(M time / 2^k) - I."""
    rungs, n, width = ladder.shape
    for j in range(width):
        for i in range(width):
            z[i] = i == j
        _series(M, n, time * 0.5 ** (rungs - 1), norm, z, work)
        for i in range(n):
            ladder[rungs - 1, i, j] = work[2, i]
    for k in range(rungs - 1, 0, -1):
        for i in range(n):
            for j in range(width):
                total = 2 * ladder[k, i, j]
                for between in range(n):
                    total += ladder[k, i, between] * ladder[k, between, j]
                ladder[k - 1, i, j] = total


@bare
def _advance(
    M: Matrix, top: float, norm: float, ladder: Array, time: float, z: Vector, work: Matrix
) -> None:
    """Move z on by `time`, which is less than twice the `top` of the ladder."""
    rungs, n, width = ladder.shape
    for k in range(rungs):
        if time >= top:
            for i in range(n):
                total = 0.0
                for j in range(width):
                    total += ladder[k, i, j] * z[j]
                work[2, i] = total
            for i in range(n):
                z[i] += work[2, i]
            time -= top
        top *= 0.5
    if time > 0:
        _series(M, n, time, norm, z, work)
        for i in range(n):
            z[i] += work[2, i] + _TINY


@bare
def _held(u: Matrix, j: int, row: int, levels: Matrix) -> float:
    return float((u[j, row] if row >= 0 else levels[j, 1]) - levels[j, 0])


@bare
def _on_even_rows(
    M: Matrix,
    E: Matrix,
    leads: Matrix,
    delays: Vector,
    u: Matrix,
    levels: Matrix,
    first: int,
    z: Vector,
    out: Matrix,
    work: Matrix,
) -> None:
    """E is [Φ - I, Γ(T)], and row j of `leads` is Γ(m) of input j."""
    (n, width), rows = E.shape, out.shape[1]
    for t in range(first, rows):
        for i in range(n):
            work[0, i] = _TINY
        for j in range(width - n):
            row = t - int(delays[j])
            z[n + j] = _held(u, j, row, levels)
            change = _held(u, j, min(row + 1, rows - 1), levels) - z[n + j]
            for i in range(n):
                work[0, i] += leads[j, i] * change
        for i in range(len(out)):
            total = 0.0
            for j in range(width):
                total += M[n + i, j] * z[j]
            out[i, t] += total
        for i in range(n):
            total = work[0, i]
            for j in range(width):
                total += E[i, j] * z[j]
            work[0, i] = total
        for i in range(n):
            z[i] += work[0, i]


@bare
def _one_channel(
    M: Matrix,
    E: Matrix,
    leads: Matrix,
    delay: int,
    u: Matrix,
    levels: Matrix,
    first: int,
    z: Vector,
    out: Matrix,
    work: Matrix,
) -> None:
    """`_on_even_rows` for one channel of up to three states, which stay in registers."""
    n, rows = len(E), out.shape[1]
    for i in range(3):
        for j in range(3):
            work[i, j] = E[i, j] + (i == j) if i < n and j < n else 0.0
        work[i, 3], work[i, 4] = (E[i, n] - leads[0, i], leads[0, i]) if i < n else (0.0, 0.0)
        work[i, 5], work[i, 6] = (M[n, i], z[i]) if i < n else (0.0, 0.0)
    a00, a01, a02, old0, new0, c0, x0 = _seven(work, 0)
    a10, a11, a12, old1, new1, c1, x1 = _seven(work, 1)
    a20, a21, a22, old2, new2, c2, x2 = _seven(work, 2)
    direct, now = M[n, n], _held(u, 0, first - delay, levels)
    for t in range(first, rows):
        ahead = _held(u, 0, min(t + 1 - delay, rows - 1), levels)
        out[0, t] += c0 * x0 + c1 * x1 + c2 * x2 + direct * now
        x0, x1, x2 = (
            _TINY + old0 * now + new0 * ahead + a00 * x0 + a01 * x1 + a02 * x2,
            _TINY + old1 * now + new1 * ahead + a10 * x0 + a11 * x1 + a12 * x2,
            _TINY + old2 * now + new2 * ahead + a20 * x0 + a21 * x1 + a22 * x2,
        )
        now = ahead


@bare
def _seven(M: Matrix, i: int) -> tuple[float, float, float, float, float, float, float]:
    return M[i, 0], M[i, 1], M[i, 2], M[i, 3], M[i, 4], M[i, 5], M[i, 6]


@bare
def _at_times(
    M: Matrix,
    top: float,
    norm: float,
    ladder: Array,
    dead_times: Vector,
    times: Vector,
    u: Matrix,
    levels: Matrix,
    first: int,
    z: Vector,
    out: Matrix,
    work: Matrix,
) -> None:
    """Step from each row's time, or arrival of a change in an input, to the next."""
    n, now, waiting = ladder.shape[1], times[first], work[3]
    for j in range(len(u)):
        z[n + j], waiting[j] = levels[j, 1] - levels[j, 0], 0.0
    for t in range(first, len(times)):
        source = 0
        while source >= 0:
            arrival, source = times[t] + _ROUNDING * top, -1
            for j in range(len(u)):
                while waiting[j] <= t and _held(u, j, int(waiting[j]), levels) == z[n + j]:
                    waiting[j] += 1
                if waiting[j] <= t and times[int(waiting[j])] + dead_times[j] <= arrival:
                    arrival, source = times[int(waiting[j])] + dead_times[j], j
            until = max(min(arrival, times[t]), now)
            _advance(M, top, norm, ladder, until - now, z, work)
            now = until
            if source >= 0:
                z[n + source] = _held(u, source, int(waiting[source]), levels)
                waiting[source] += 1
        for i in range(len(out)):
            for j in range(len(z)):
                out[i, t] += M[n + i, j] * z[j]


@kernel
def respond(
    M: Matrix,
    dead_times: Vector,
    step: float,
    times: Vector,
    u: Matrix,
    levels: Matrix,
    first: int,
    state: Vector,
    out: Matrix,
) -> None:
    """Add to `out` (outputs, rows) the response of M = [[A, B], [C, D]], from `state` in row
    `first` on. With no `times`, rows are `step` apart.

    `u` is (inputs, rows). Row j of `levels` has the value that input j is measured from, and its
    value before row 0.
    """
    n, width, norm, top = len(state), M.shape[1], 0.0, step
    for i in range(n):
        for j in range(n):
            norm += M[i, j] ** 2
    for t in range(1, len(times)):
        top = max(top, times[t] - times[t - 1])
    norm = math.sqrt(norm)
    if not norm * top < 2.0**_MOST_RUNGS:
        out[0, first] = np.inf
        return
    ladder = np.empty((1 + max(math.frexp(norm * top / _SMALL_NORM)[1], 0), n, width))
    z, work = np.empty(width), np.empty((4, max(width, 7)))
    _build(M, top, norm, ladder, z, work)
    leads, delays = np.empty((len(u), n)), np.empty(len(u))
    for j in range(0 if len(times) else len(u)):
        rows = min(dead_times[j] / step, out.shape[1] + 1.0)
        delays[j] = math.ceil(rows - _ROUNDING)
        for i in range(width):
            z[i] = i == n + j
        _advance(M, top, norm, ladder, (delays[j] - rows) * step, z, work)
        for i in range(n):
            leads[j, i] = z[i]
    for i in range(n):
        z[i] = state[i]
    if len(times):
        _at_times(M, top, norm, ladder, dead_times, times, u, levels, first, z, out, work)
    elif n <= 3 and len(u) == 1 and len(out) == 1:
        _one_channel(M, ladder[0], leads, int(delays[0]), u, levels, first, z, out, work)
    else:
        _on_even_rows(M, ladder[0], leads, delays, u, levels, first, z, out, work)
