"""The particle filter, as kernels that serve every model.

A cloud is (states + 1, lanes), with the log weights in its last row. `code` is `Proposal.code`, and
`constants` and `signals` are those of `timeline`. What is drawn at a step depends on the key and on
the step's number alone, so a run may be cut anywhere.
"""

import math

import numpy as np
from numpy.typing import NDArray

from core.arrays import Array, Indices, Matrix, Vector
from core.forms.nonlinear.lineage import follow_groups
from core.forms.nonlinear.weights import gather, moments, normalise, rank, systematic
from core.numerics.codegen.loops import WIDTH
from core.numerics.codegen.native import call
from core.numerics.compiled import bare, counted, kernel
from core.numerics.random import draw, fill_normal, split, uniform

# The columns of a trace: log p(y | earlier y), the effective sample size, the number of
# particles that were lost to an overflow or to an argument out of range, and the variance of the
# log-likelihood over a block of steps that ended here (see `lineage`).
GAIN, SIZE, BROKEN, VARIANCE = range(COLUMNS := 4)
# The entries of `code`.
_MOVE, _ARGUMENTS, _NORMALS, _FORECASTS, _DRAWS = range(5)


@kernel
def workspace(code: Indices, lanes: int) -> tuple[Vector, Matrix]:
    """Return the `noise` and `scratch` arrays of `propagate`."""
    draws = (len(code) - _DRAWS) // 2
    noise = np.zeros((code[_NORMALS] + draws) * lanes + 32)
    return noise, np.zeros((max(3 * draws, code[_FORECASTS]), lanes))


@bare
def propagate(
    code: Indices,
    constants: Vector,
    signal: Vector,
    key: int,
    before: Matrix,
    after: Matrix,
    noise: Vector,
    scratch: Matrix,
) -> None:
    """Move a cloud into the step of one row of signals, and weigh it; `after` may be `before`."""
    lanes = before.shape[1]
    normals = code[_NORMALS] * lanes
    # A length that the vector loop divides leaves nothing for its slow tail.
    fill_normal(key, 1, noise[: (normals + 31) // 32 * 32])
    if len(code) > _DRAWS:
        call(code[_ARGUMENTS], 1, lanes, (constants, signal, before, scratch))
    for j in range((len(code) - _DRAWS) // 2):
        law, own = code[_DRAWS + 2 * j + (signal[0] == 0)], split(key, j)
        for i in range(lanes if law >= 0 else 0):
            a, b, c = scratch[3 * j, i], scratch[3 * j + 1, i], scratch[3 * j + 2, i]
            noise[normals + j * lanes + i] = draw(law, own, i, a, b, c)
    call(code[_MOVE], 1, lanes, (constants, signal, before, noise, after, scratch))


@counted
def _resample_in_order(
    values: Vector, weights: Vector, count: int, total: float, u: float, parents: Indices
) -> None:
    order, ranked = rank(values, weights, count, total), np.zeros(len(weights))
    for i in range(count):
        ranked[i] = weights[order[i]]
    systematic(ranked, count, total, u, parents)
    for i in range(len(weights)):
        parents[i] = order[parents[i]]


@kernel
def sweep(
    code: Indices,
    constants: Vector,
    signals: Matrix,
    offset: int,
    key: int,
    count: int,
    sort: int,
    cloud: Matrix,
    groups: Indices,
    trace: Matrix,
    states: Array,
    forecasts: Array,
    history: Array,
    ancestors: NDArray[np.int32],
) -> int:
    """Take `count` particles through `signals`, whose first is step `offset`, in place in `cloud`.

    Return the number of steps passed before all weights vanished. Particles are resampled when
    half their weight is wasted; with `sort` ≥ 0 at every step, in the order of that state, which
    makes the outcome nearly continuous in θ. The last four arrays are filled unless they are empty:
    means and variances (steps, 2, n) of states and of outputs before they are measured, each cloud,
    and each particle's parent. The edges of `groups`, unless empty, follow their particles.
    """
    lanes = cloud.shape[1]
    noise, scratch = workspace(code, lanes)
    parents, even = np.empty(2 * lanes + WIDTH, np.int64), np.zeros(lanes)
    for i in range(count):
        even[i] = 1.0
    written = trace, states, forecasts, history, ancestors
    work = noise, scratch, np.zeros(cloud.shape), parents, np.empty(lanes), even
    return _steps(code, constants, signals, offset, key, count, sort, cloud, groups, written, work)


@bare
def _steps(
    code: Indices,
    constants: Vector,
    signals: Matrix,
    offset: int,
    key: int,
    count: int,
    sort: int,
    cloud: Matrix,
    groups: Indices,
    written: tuple[Matrix, Array, Array, Array, NDArray[np.int32]],
    work: tuple[Vector, Matrix, Matrix, Indices, Vector, Vector],
) -> int:
    """The loop of `sweep`, which takes many slices and so must not count references."""
    trace, states, forecasts, history, ancestors = written
    noise, scratch, spare, parents, weights, even = work
    n, lanes = len(cloud) - 1, cloud.shape[1]
    normals = noise[: (code[_NORMALS] * lanes + 31) // 32 * 32]
    logs, moved, ends, even_level = cloud[n], spare[:n], parents[lanes + WIDTH :], math.log(count)
    total, level, size, _ = normalise(logs, count, weights)
    for t in range(len(signals)):
        own = split(key, offset + t)
        fresh = signals[t, 0] != 0 or sort >= 0 or size < 0.5 * count
        if fresh:
            if sort < 0:
                systematic(weights, count, total, uniform(own, 0), parents)
                if len(groups) and offset + t:
                    trace[t, VARIANCE] = follow_groups(groups, ends, weights, total)
            else:
                _resample_in_order(cloud[sort], weights, count, total, uniform(own, 0), parents)
            gather(cloud, parents, moved)
            total, level = count, even_level
        before = spare if fresh else cloud
        if len(code) == _DRAWS:
            # The usual case of `propagate`, without the cost of passing its arrays.
            fill_normal(own, 1, normals)
            call(code[_MOVE], 1, lanes, (constants, signals[t], before, noise, cloud, scratch))
        else:
            propagate(code, constants, signals[t], own, before, cloud, noise, scratch)
        if len(forecasts):
            _forecast(scratch, logs, even if fresh else weights, forecasts[t])
        last = level
        total, level, size, trace[t, BROKEN] = normalise(logs, count, weights)
        trace[t, GAIN], trace[t, SIZE] = level - last, size
        if total == 0:
            return t
        for j in range(n if len(states) else 0):
            states[t, 0, j], states[t, 1, j] = moments(cloud[j], weights, total)
        if len(history):
            for j in range(n + 1):
                for i in range(lanes):
                    history[t, j, i] = cloud[j, i]
            for i in range(lanes):
                ancestors[t, i] = parents[i] if fresh else i
    return len(signals)


@counted
def _forecast(rows: Matrix, logs: Vector, weights: Vector, out: Matrix) -> None:
    outputs, sound, total = out.shape[1], np.empty(len(weights)), 0.0
    for i in range(len(weights)):
        sound[i] = weights[i] if logs[i] < math.inf else 0.0
        total += sound[i]
    for j in range(outputs):
        out[0, j], spread = moments(rows[j], sound, total)
        out[1, j] = spread + moments(rows[outputs + j], sound, total)[0]


@kernel
def log_likelihood(
    code: Indices, constants: Vector, signals: Matrix, key: int, count: int, states: int
) -> float:
    """Return the log of an unbiased estimate of the likelihood, or -inf."""
    cloud = np.zeros((states + 1, (count + WIDTH - 1) // WIDTH * WIDTH))
    trace, none = np.empty((len(signals), COLUMNS)), np.empty((0, 0, 0))
    # `count * 0` is an integer like any other, where a literal would compile `sweep` again.
    zero, unset = count * 0, np.empty((0, 0), np.int32)
    passed = sweep(
        code, constants, signals, zero, key, count, zero - 1, cloud, np.empty(0, np.int64), trace,
        none, none, none, unset,
    )  # fmt: skip
    total = 0.0
    for t in range(min(passed + 1, len(signals))):
        total += trace[t, GAIN]
    return total
