"""The Jacobian of the prediction errors, by one filter for each direction (the paper's §4.1)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.families.state_space.layout import Layout
from core.forms.predictor import Block
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import NEGLIGIBLE, product
from core.numerics.kalman.filter import Gains
from core.numerics.kalman.steady import lyapunov

# The numbers in a block of the Jacobian, which should stay in the cache.
_BLOCK = 2**16


class Pass(NamedTuple):
    """A filter's run over one experiment: `x` are its predicted states, `errors` are 0 in gaps."""

    G: Array
    gains: Gains
    v: Matrix
    x: Matrix
    errors: Matrix
    y: Matrix


@kernel
def _closing(out: Matrix, whiten: Matrix, kick: Matrix, y: Vector) -> None:
    """Set `out` to the map from a change of [A; C] x + drive to that of [x'; ē]."""
    p, n = kick.shape
    for j in range(p):
        for i in range(p):
            out[n + i, n + j] = 0.0 if np.isnan(y[j]) else -whiten[i, j]
        for i in range(n):
            value = 0.0
            for k in range(p):
                value += kick[k, i] * out[n + k, n + j]
            out[i, i], out[i, n + j] = 1.0, value


@kernel
def _sensitivities(
    G: Array,
    gains: Gains,
    y: Matrix,
    first: int,
    picked: Matrix,
    vectors: Matrix,
    extra: Array,
    states: Matrix,
) -> Array:
    """Return ∂ē as (rows, p, directions) from row `first`, and advance ∂x = `states`.

    Direction c adds vectors[:, c] picked[t, c] to [x'; ŷ]; the next ones add `extra[t]`.
    """
    (n, count), p, (rows, sourced) = states.shape, y.shape[1], picked.shape
    values, joint = np.empty((rows, p, count)), np.empty((n + p, count))
    closing, closed = np.zeros((n + p, n + p)), np.empty((n + p, n))
    pushed, slot = np.empty(vectors.shape), gains.slot
    for t in range(rows):
        row = first + t
        changed = t == 0 or len(G) > 1 or slot[row] != slot[row - 1]
        for i in range(p):
            changed = changed or np.isnan(y[row, i]) != np.isnan(y[row - 1, i])
        if changed:
            _closing(closing, gains.whiten[slot[row]], gains.kick[slot[row]], y[row])
            product(closed, closing, G[min(row, len(G) - 1)])
            product(pushed, closing, vectors)
        product(joint, closed, states)
        for c in range(extra.shape[2]):
            for i in range(n + p):
                for j in range(n + p):
                    joint[i, sourced + c] += closing[i, j] * extra[t, j, c]
        for i in range(n):
            for c in range(sourced):
                joint[i, c] += pushed[i, c] * picked[t, c]
            for c in range(count):
                # Far above the subnormal numbers, since these values are squared.
                states[i, c] = 0.0 if joint[i, c] ** 2 < NEGLIGIBLE else joint[i, c]
        for i in range(p):
            for c in range(sourced):
                joint[n + i, c] += pushed[n + i, c] * picked[t, c]
            for c in range(count):
                values[t, i, c] = joint[n + i, c]
    return values


class Tangents:
    """Directions in the `free` entries of a point that holds the gain K in the places of S.

    They come in the order: [A; C], the rest of Γ and y₀, K, u₀, and each experiment's `states`.
    `moved` is the entry that each moves by one unit, except for the first `local` directions:
    these are the data-driven local coordinates, `complement` X for X (p, n), which take the place
    of the entries of [A; C] when the basis is free.
    """

    def __init__(
        self, layout: Layout, theta: Vector, free: Mask, complement: Matrix | None, states: Mask
    ) -> None:
        n, p = layout.n, layout.p
        self._layout, self._theta, self._complement, self._states = (
            layout,
            theta,
            complement,
            states,
        )
        constant = np.full((n + p, 1), -1)
        constant[n : n + len(layout.y0), 0] = layout.y0
        gain = np.vstack([layout.noise[:n, n:], np.full((p, p), -1)])
        places = np.hstack([layout.gamma, constant, gain])
        wanted = (places >= 0) & free[places]
        wanted[:, :n] &= complement is None
        source, rows = np.nonzero(wanted.T)
        self._source, self._vectors = source.copy(), np.eye(n + p)[:, rows].copy()
        self.local = 0 if complement is None else n * p
        if complement is not None:
            self._source = np.concatenate([np.arange(n).repeat(p), source])
            self._vectors = np.hstack([np.tile(complement, n), self._vectors]).copy()
        self._inputs = np.flatnonzero(free[layout.u0])
        self.shared = len(self._source) + len(self._inputs)
        self.size = self.shared + int(states.sum())
        own = layout.x0[states] if len(layout.x0) else np.empty(0, np.int64)
        self.moved = np.concatenate([places[rows, source], layout.u0[self._inputs], own])

    def basis(self, entries: Indices) -> Matrix:
        """Return the directions as moves of `entries`, a sorted superset of what they move."""
        n, basis = self._layout.n, np.zeros((len(entries), self.local + len(self.moved)))
        basis[np.searchsorted(entries, self.moved), self.local + np.arange(len(self.moved))] = 1.0
        if self._complement is not None:
            rows = np.searchsorted(entries, self._layout.G.T.ravel())
            basis[rows, : self.local] = np.kron(np.eye(n), self._complement)
        return basis

    def blocks(self, passes: Sequence[Pass]) -> Iterator[Block]:
        layout, column = self._layout, self.shared
        for run, span, own in zip(passes, layout.data.spans, self._states, strict=True):
            columns = np.concatenate([np.arange(self.shared), column + np.arange(own.sum())])
            column += own.sum()
            states = np.hstack([np.zeros((layout.n, self.shared)), np.eye(layout.n)[:, own]])
            states = np.ascontiguousarray(states)
            length = max(_BLOCK // max(layout.p * len(columns), 1), 1024 // layout.p + 1)
            for first in range(0, len(run.y) if len(columns) else 0, length):
                rows = slice(first, min(first + length, len(run.y)))
                x = run.x[rows]
                signals = np.hstack([layout.signals(x, run.v[rows]), run.errors[rows]])
                picked, extra = signals.take(self._source, axis=1), self._input_levels(x)
                values = _sensitivities(
                    run.G, run.gains, run.y, first, picked, self._vectors, extra, states
                )
                place = slice(span.start + first, span.start + rows.stop)
                yield Block(place, columns, values.transpose(2, 0, 1))

    def information(self, passes: Sequence[Pass]) -> Matrix:
        gram = np.zeros((self.size, self.size))
        for _, columns, values in self.blocks(passes):
            J = values.reshape(len(columns), -1)
            if len(columns) == self.size:
                gram += J @ J.T
            else:
                gram[np.ix_(columns, columns)] += J @ J.T
        return gram

    def _input_levels(self, x: Matrix) -> Array:
        """Return what a unit of each free u₀ adds to [x'; ŷ] in each row."""
        layout = self._layout
        extra = np.empty((len(x), len(layout.gamma), len(self._inputs)))
        for c, j in enumerate(self._inputs):
            extra[:, :, c] = -self._theta[layout.gamma[:, layout.modulated + j]]
            if layout.bilinear:
                block = layout.gamma[:, (j + 1) * layout.n : (j + 2) * layout.n]
                extra[:, :, c] -= x @ self._theta[block].T
        return extra


class Normal(NamedTuple):
    """In the basis `root` x, [(A - K C)/shrink; C], C whitened, has orthonormal columns.

    `skew` is the condition number of that change of basis, whatever the states' units.
    """

    root: Matrix
    inverse: Matrix
    shrink: float
    skew: float


def normal_basis(G: Matrix, K: Matrix, variances: Vector) -> Normal:
    n = len(K)
    L, C = G[:n] - K @ G[n:], G[n:] / np.sqrt(variances[:, None])
    # A pole on the unit circle would leave no Gramian, nor might one that rounding can move there.
    for shrink in np.array([1, 2, 1e3]) * max(1.0, np.abs(np.linalg.eigvals(L)).max() / 0.999):
        if np.isfinite(gramian := lyapunov(L / shrink, C.T @ C)).all():
            break
    else:
        raise FloatingPointError("the predictor's Gramian overflowed")
    size = np.sqrt(np.where(gramian.diagonal() > 0, gramian.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(gramian / size / size[:, None])
    values = np.sqrt(np.abs(values) + 1e-11)
    root, inverse = (vectors * values).T * size, vectors / values / size[:, None]
    return Normal(root, inverse, shrink, values.max() / values.min())


def complement(G: Matrix, K: Matrix, variances: Vector) -> Matrix:
    """Return U (n + p, p) such that the moves U X of [A; C] are orthogonal to changes of basis.

    In the `normal_basis`, U spans what the predictor's [A - K C; C] does not.
    """
    n, scale = len(K), np.sqrt(variances[:, None])
    root, inverse, shrink, _ = normal_basis(G, K, variances)
    stacked = np.vstack([root @ (G[:n] - K @ G[n:]) / shrink, G[n:] / scale]) @ inverse
    rest = np.linalg.qr(stacked, mode="complete")[0][:, n:]
    outputs = rest[n:] * scale
    return np.vstack([shrink * inverse @ rest[:n] + K @ outputs, outputs])
