"""One experiment's standardised innovations, and their slopes by central differences.

Signals are (channels, rows). A difference in a block's coefficient runs that block alone, and one
in the noise only the filter. With a relative step of 1e-6 about ten digits are right.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.families.continuous import realisation as r
from core.families.continuous.noise import whiten
from core.families.continuous.simulation import respond
from core.numerics.compiled import inline, kernel

STEP = 1e-6
# An experiment's plan has the places in θ of its state, its operating point and its outputs'
# levels, or -1; and then for each output the row at which that state holds.
STATE_AT, POINT_AT, LEVEL_AT, FIRST_ROWS = range(4)
# An entry of θ belongs to a block, by its number, or to one of these.
EVERY_BLOCK, LEVEL, NOISE = -1, -2, -3


class Model(NamedTuple):
    """`table` and `waits` are a `Realisation`'s, and `noises` has each output's places in θ. For
    each entry, `owners` says what it belongs to, and `limits` has its lower and upper bound and the
    least size that a step is relative to."""

    table: Indices
    waits: Vector
    noises: Indices
    owners: Indices
    limits: Matrix
    sample_time: float


class Record(NamedTuple):
    """`times` is empty for even rows. Row j of `levels` has the value that input j is measured
    from, unless θ has that, and its value before row 0, or NaN for the same."""

    plan: Indices
    levels: Matrix
    times: Vector
    u: Matrix
    y: Matrix


# Kernels are given both as plain tuples, which are quicker to pass.
Packed: TypeAlias = tuple[
    Indices, Vector, Indices, Indices, Matrix, float, Indices, Matrix, Vector, Matrix, Matrix
]


@kernel
def simulate(theta: Vector, packed: Packed, owner: int, out: Matrix) -> None:
    """Set `out` to the outputs, or to the part of them that an `owner` makes."""
    table, waits, _, _, _, step, plan, stated, times, u, _ = packed
    for i in range(len(out)):
        level = theta[plan[LEVEL_AT] + i] if plan[LEVEL_AT] >= 0 and owner < 0 else 0.0
        for t in range(out.shape[1]):
            out[i, t] = level
    for number in range(len(table)):
        if owner == LEVEL or 0 <= owner != number:
            continue
        block = table[number]
        n, p, m = block[r.STATES], block[r.OUTPUTS], block[r.INPUTS]
        M, dead_times = np.empty((n + p, n + m)), np.empty(m)
        levels, state = np.empty((m, 2)), np.empty(n)
        r.realise(theta, block, M)
        for j in range(m):
            at = block[r.INPUT] + j
            dead_times[j] = r.dead_time(theta, block, j) + waits[at]
            levels[j, 0] = theta[plan[POINT_AT] + at] if plan[POINT_AT] >= 0 else stated[at, 0]
            levels[j, 1] = levels[j, 0] if np.isnan(stated[at, 1]) else stated[at, 1]
        for i in range(n):
            state[i] = (
                theta[plan[STATE_AT] + block[r.FIRST_STATE] + i] if plan[STATE_AT] >= 0 else 0
            )
        source, output = block[r.INPUT], block[r.OUTPUT]
        first = plan[FIRST_ROWS + output]
        if first < out.shape[1]:
            inputs, outputs = u[source : source + m], out[output : output + p]
            respond(M, dead_times, step, times, inputs, levels, first, state, outputs)


@kernel
def _whiten_each(theta: Vector, packed: Packed, v: Matrix, log_scales: Vector) -> None:
    _, _, noises, _, _, step, _, _, times, _, y = packed
    no_trail = np.empty((0, 0))
    for i in range(len(v)):
        log_scales[i] = whiten(theta, noises[i], step, times, y[i], v[i], no_trail)


@kernel
def _difference(out: Matrix, left: Matrix, right: Matrix, factor: float) -> None:
    for i in range(out.shape[0]):
        for t in range(out.shape[1]):
            out[i, t] = factor * (left[i, t] - right[i, t])


@kernel
def innovations(theta: Vector, packed: Packed, out: Matrix, log_scales: Vector) -> None:
    """Fill `out`, with zeros where nothing is predicted, and each output's sum of the logarithms
    of the innovations' relative variances."""
    # A literal would have `simulate` compiled a second time.
    simulate(theta, packed, EVERY_BLOCK + 0 * len(out), out)
    _difference(out, packed[-1], out, 1.0)
    _whiten_each(theta, packed, out, log_scales)


@inline
def ends(at: float, limits: Vector) -> tuple[float, float]:
    """Return the two values of a difference, which keep within the limits."""
    step = STEP * max(abs(at), limits[2])
    return max(at - step, limits[0]), min(at + step, limits[1])


@kernel
def slopes(theta: Vector, packed: Packed, entries: Indices, J: Array, by_scale: Matrix) -> None:
    """Fill in, for each of the `entries`, the slopes of both results of `innovations`."""
    owners, limits, y = packed[3], packed[4], packed[-1]
    moved, other, log_scales = theta.copy(), np.empty(y.shape), np.empty(len(y))
    for k in range(len(entries)):
        entry, column = entries[k], J[k]
        owner, (low, high) = owners[entry], ends(theta[entry], limits[entry])
        if owner == NOISE:
            moved[entry] = high
            innovations(moved, packed, column, by_scale[k])
            moved[entry] = low
            innovations(moved, packed, other, log_scales)
            _difference(column, column, other, 1 / (high - low))
        else:
            moved[entry] = high
            simulate(moved, packed, owner, other)
            moved[entry] = low
            simulate(moved, packed, owner, column)
            _difference(column, column, other, 1 / (high - low))
            _whiten_each(theta, packed, column, log_scales)
        for i in range(len(y)):
            by_scale[k, i] = (
                (by_scale[k, i] - log_scales[i]) / (high - low) if owner == NOISE else 0
            )
        moved[entry] = theta[entry]
