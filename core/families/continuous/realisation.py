"""From θ to the matrices of a model in continuous time. No time data are needed."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.numerics.compiled import bare, inline
from core.systems.continuous import ContinuousPlants

# The kinds of `Block`, which are repeated here so that a change of the schema compiles nothing.
_PROCESS, _TRANSFER_FUNCTION = 0, 1
# A block's row in the table; its places follow from PLACES on.
KIND, STATES, OUTPUT, OUTPUTS, INPUT, INPUTS, FIRST_STATE, COUNT, PLACES = range(9)
# The places of a process.
GAIN, TAU1, TAU2, TAU3, OMEGA, ZETA, TAU_ZERO, DEAD_TIME = range(8)


@bare
def value(theta: Vector, place: int) -> float:
    return theta[place] if place >= 0 else 0.0


@bare
def dead_time(theta: Vector, block: Indices, j: int) -> float:
    """Return that of the block's input j. A draw from a Gaussian may be negative."""
    return max(value(theta, block[PLACES + block[COUNT] - block[INPUTS] + j]), 0.0)


@inline
def _process(theta: Vector, places: Indices, n: int, M: Matrix) -> None:
    """The factors in series, with the slowest lag last. Each state has the units of the input."""
    state, source = 0, n
    if places[OMEGA] >= 0:
        omega = abs(theta[places[OMEGA]])
        M[0, 0], M[0, 1], M[0, n], M[1, 0] = -2 * theta[places[ZETA]] * omega, -omega, omega, omega
        state, source = 2, 1
    for lag in range(TAU3, TAU1 - 1, -1):
        if places[lag] >= 0:
            rate = 1 / abs(theta[places[lag]])
            M[state, state], M[state, source] = -rate, rate
            state, source = state + 1, state
    if state < n:
        M[state, source] = 1.0
    # The zero adds the rate of the last state.
    gain = theta[places[GAIN]]
    for j in range(n + 1):
        M[n, j] = gain * value(theta, places[TAU_ZERO]) * M[n - 1, j]
    M[n, n - 1] += gain


@inline
def _transfer_function(theta: Vector, places: Indices, n: int, M: Matrix) -> None:
    """The controller form in s/w, whose state k is w^(n-k) s^k/A(s) u.

    w is about the size of the fastest pole, so that no entry of A is larger, and is smooth in θ.
    """
    w = 0.0
    for k in range(n):
        w += abs(theta[places[n + 1 + k]]) ** (2 / (n - k))
    w = np.sqrt(w) if w > 0 else 1.0
    direct = value(theta, places[n])
    for k in range(n):
        a, b = theta[places[n + 1 + k]], value(theta, places[k])
        for _ in range(n - k):
            a, b = a / w, b / w
        M[k, k + 1], M[n - 1, k], M[n, k] = w, -w * a, b - direct * a
    M[n, n] = direct


@bare
def realise(theta: Vector, block: Indices, M: Matrix) -> None:
    """Write [[A, B], [C, D]] of a block into the corner of M."""
    n, places = block[STATES], block[PLACES:]
    rows, columns = n + block[OUTPUTS], n + block[INPUTS]
    for i in range(rows):
        for j in range(columns):
            M[i, j] = theta[places[i * columns + j]] if block[KIND] > _TRANSFER_FUNCTION else 0.0
    if block[KIND] == _PROCESS:
        _process(theta, places, n, M)
    elif block[KIND] == _TRANSFER_FUNCTION:
        _transfer_function(theta, places, n, M)


@bare
def _realise_each(thetas: Matrix, block: Indices, systems: Array, dead_times: Matrix) -> None:
    for model in range(len(thetas)):
        realise(thetas[model], block, systems[model])
        for j in range(block[INPUTS]):
            dead_times[model, j] = dead_time(thetas[model], block, j)


class Realisation:
    """The plant that a model's `blocks` make, with their states in turn. `table` has a row for
    each, and `waits` are the fixed parts of the inputs' dead times."""

    def __init__(
        self, blocks: Sequence[tuple[int, int, range, range, list[int]]], waits: Sequence[float]
    ) -> None:
        width = PLACES + max(len(places) for *_, places in blocks)
        self.table: Indices = np.full((len(blocks), width), -1, np.int64)
        self.waits, self.order, self.outputs = np.array(waits, float), 0, 0
        for row, (kind, states, y, u, places) in zip(self.table, blocks, strict=True):
            head = kind, states, y.start, len(y), u.start, len(u), self.order, len(places)
            row[: PLACES + len(places)] = *head, *places
            self.order, self.outputs = self.order + states, max(self.outputs, y.stop)

    def plants(self, thetas: Matrix) -> ContinuousPlants:
        thetas = np.ascontiguousarray(thetas, float)
        models, n, p, m = len(thetas), self.order, self.outputs, len(self.waits)
        shapes = (n, n), (n, m), (p, n), (p, m), (p, m)
        A, B, C, D, dead_times = (np.zeros((models, *shape)) for shape in shapes)
        for block in self.table:
            _, k, output, outputs, source, inputs, first = block[:COUNT].tolist()
            M, own = np.empty((models, k + outputs, k + inputs)), np.empty((models, inputs))
            _realise_each(thetas, block, M, own)
            x, y = slice(first, first + k), slice(output, output + outputs)
            u = slice(source, source + inputs)
            A[:, x, x], B[:, x, u] = M[:, :k, :k], M[:, :k, k:]
            C[:, y, x], D[:, y, u] = M[:, k:, :k], M[:, k:, k:]
            dead_times[:, y, u] = own[:, None]
        return ContinuousPlants(A, B, C, D, dead_times + self.waits)
