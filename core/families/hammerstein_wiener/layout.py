"""Where the blocks lie in θ, and their values for NumPy."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.language.calculus import gradient
from core.language.evaluate import evaluate
from core.language.graph import Node, variable
from core.numerics.roots import drawn_in
from core.schema.models.blocks import Blocks, Channel
from core.schema.models.nonlinearities import Linear
from core.schema.theta import Parameters
from core.systems.linear import LinearSystem, propagate
from core.systems.plants import Plants

_X = variable("#x")


def companion(a: Vector) -> Matrix:
    """Return the A of the observer form."""
    A = np.eye(len(a), k=1)
    A[:, 0] = -a
    return A


def stabilised(a: Vector, radius: float = 0.999) -> Vector:
    """Return the denominator with each pole beyond `radius` drawn in to it."""
    return drawn_in(a, radius)


class Static:
    """One channel's curve. `entries` are its parameters in θ, with an output's offset the last."""

    def __init__(self, blocks: Blocks, channel: Channel, parameters: Parameters) -> None:
        self.name, self.kind, self.signal = channel.name, channel.kind, channel.signal
        self._parameters, self._node = parameters, blocks.curve(channel, _X)
        own = [i for a in channel.arrays for i in parameters.indices(a.name).flat]
        self.own: Indices = np.array(own, np.int64)
        self.offset: Indices = self.own[:0]
        if blocks.spec.offset and channel in blocks.outputs:
            self.offset = parameters.indices("offset").ravel()[[blocks.outputs.index(channel)]]
        self.entries: Indices = np.r_[self.own, self.offset]
        self._names = [parameters.names[i] for i in self.entries]

    def places(self, name: str) -> Indices:
        name = f"{self.name}.{name}"
        declared = name in self._parameters.slices
        return self._parameters.indices(name).ravel() if declared else self.own[:0]

    @property
    def is_identity(self) -> bool:
        return isinstance(self.kind, Linear) and not self.kind.gain

    @cached_property
    def _slopes(self) -> list[Node]:
        return gradient(self._node, [*map(variable, self._names), _X])

    def _at(self, roots: Sequence[Node], theta: Vector, x: Vector) -> Matrix:
        values = dict(zip(self._names, theta[self.entries], strict=True)) | {_X.value: x}
        return np.array([np.broadcast_to(part, x.shape) for part in evaluate(roots, values)])

    def __call__(self, theta: Vector, x: Vector) -> Vector:
        return np.asarray(self._at([self._node], theta, x)[0])

    def over(self, thetas: Matrix, x: Vector) -> Matrix:
        """Return the curve for each row of `thetas`."""
        values = dict(zip(self._names, thetas.T[self.entries, :, None], strict=True))
        found = evaluate([self._node], values | {_X.value: x})[0]
        return np.broadcast_to(found, (len(thetas), len(x)))

    def at_each(self, thetas: Matrix, x: Vector) -> Matrix:
        """Return the curve and its slope, each row of `thetas` at its own entry of `x`."""
        return self._at([self._node, self._slopes[-1]], thetas.T, x)

    def slope(self, theta: Vector, x: Vector) -> Vector:
        return np.asarray(self._at(self._slopes[-1:], theta, x)[0])

    def linearised(self, theta: Vector, x: Vector, moving: Mask) -> tuple[Indices, Vector, Matrix]:
        """Return the entries that are `moving` in θ, the curve, and its slopes (x, entries)."""
        kept = np.flatnonzero(moving[self.entries])
        rows = self._at([self._node, *(self._slopes[i] for i in kept)], theta, x)
        return self.entries[kept], rows[0], rows[1:].T


class Layout:
    """Each array holds places in θ, and is empty if the model lacks that part.

    `fixed` entries keep the user's value, and `open` ones are the family's to guess.
    """

    def __init__(self, blocks: Blocks, parameters: Parameters) -> None:
        self.blocks, self.parameters = blocks, parameters
        self.n, self.m, self.p = n, m, p = blocks.n, len(blocks.inputs), len(blocks.hidden)
        self.a = self._places(*(f"a{k + 1}" for k in range(n)))
        self.B = self._places(*(f"b{k + 1}" for k in range(n))).reshape(n, m)
        self.C, self.x0 = self._places("C").reshape(-1, n), self._places("x0").reshape(-1, n)
        self.D = self._places("D").reshape(p, -1)
        self.c = self._places(*(f"c{k + 1}" for k in range(n)))
        self.K, self.doubts = self._places("K").reshape(n, -1), self._places("x0_variance")
        self.mixing, self.q = self._places("c0"), self._places("process_variance")
        self.r, self.level = self._places("noise_variance"), self._places("level")
        self.input_level = self._places("input_level")
        self.inputs = [Static(blocks, channel, parameters) for channel in blocks.inputs]
        self.outputs = [Static(blocks, channel, parameters) for channel in blocks.outputs]
        self.weights = self._places(*(f"{curve.name}.weights" for curve in self.outputs))
        self.open: Mask = np.isnan(parameters.given)

    def _places(self, *names: str) -> Indices:
        known = self.parameters.slices
        found = [i for name in names if name in known for i in self.parameters.indices(name).flat]
        return np.array(found, np.int64)

    def sensors(self, signal: int) -> list[Static]:
        return [curve for curve in self.outputs if curve.signal == signal]

    def matrices(self, theta: Vector) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        C = theta[self.C] if self.C.size else np.eye(1, self.n)
        D = theta[self.D] if self.D.size else np.zeros((self.p, self.m))
        return companion(theta[self.a]), theta[self.B], C, D

    def levels(self, theta: Vector) -> tuple[Vector, Vector]:
        """Return the levels of v and of z."""
        if not len(self.level):
            return np.zeros(self.m), np.zeros(self.p)
        return theta[self.input_level], theta[self.level]

    def settles(self, theta: Vector, rows: float) -> bool:
        """Whether the block has no pole too near 1 to settle within so many rows."""
        return bool(np.abs(np.roots([1, *theta[self.a]]) - 1).min() > 5 / rows)

    def integrated(self, theta: Vector, data: Data) -> Indices:
        """Return the level of the strongest input if the block has a pole too near 1 to settle in
        the record. The input that holds it steady can then be estimated, and z's level cannot."""
        if not self.input_level.size or self.settles(theta, data.rows):
            return self.input_level[:0]
        reach = np.abs(theta[self.B].sum(axis=0)) * self.driven(theta, data.u).std(axis=0)
        return self.input_level[[reach.argmax()]]

    def driven(self, theta: Vector, u: Matrix) -> Matrix:
        """Return v, (rows, m)."""
        curves = [curve(theta, u[:, curve.signal]) for curve in self.inputs]
        return np.array(curves).reshape(self.m, len(u)).T - self.levels(theta)[0]

    def states(self, theta: Vector, data: Data, v: Matrix) -> Matrix:
        A, drive = companion(theta[self.a]), np.dot(v, theta[self.B].T)
        starts = theta[self.x0] if self.x0.size else np.zeros((len(data.spans), self.n))
        pairs = zip(data.spans, starts, strict=True)
        return np.concatenate([propagate(A, drive[span], start) for span, start in pairs])

    def hidden(self, theta: Vector, data: Data) -> Matrix:
        """Return z without process noise, (rows, p)."""
        v, (_, _, C, D) = self.driven(theta, data.u), self.matrices(theta)
        # For so few columns `dot` is several times as fast as `@`.
        z = np.dot(self.states(theta, data, v), C.T) + np.dot(v, D.T)
        return np.asarray(z + self.levels(theta)[1])

    def hidden_along(self, theta: Vector, data: Data, path: Matrix) -> Matrix:
        """Return z for the graph's states in each row, (rows, states)."""
        u, z, parts = self.blocks.linear_block(noisy=True)
        nodes = zip([*u, *(x for x, _, _ in parts)], [*data.u.T, *path.T], strict=True)
        values: dict[str, Array | float] = dict(zip(self.parameters.names, theta, strict=True))
        return np.array(evaluate(z, values | {node.value: value for node, value in nodes})).T

    def rescale(self, theta: Vector, signal: int, factor: float, level: float) -> None:
        """Multiply a z's deviations from its level by `factor`, and give it a new level."""
        factor = factor or 1e-6
        theta[self.C[signal] if self.C.size else np.r_[self.B.ravel(), self.x0.ravel()]] *= factor
        theta[self.D[signal]] *= factor
        theta[self.K[:, signal : signal + 1]] /= factor
        rows, columns = (ends[: len(self.mixing)] for ends in np.tril_indices(self.p, -1))
        theta[self.mixing] *= factor ** ((rows == signal) * 1.0 - (columns == signal))
        theta[self.q[signal : signal + 1]] *= factor**2
        own = [self.n + signal] if self.C.size else range(self.n + 1)
        theta[self.doubts[own if self.doubts.size else []]] *= factor**2
        theta[self.level[signal : signal + 1]] = level

    def system(self, theta: Vector) -> LinearSystem:
        """Return the block from f(u) to each output's z; without inputs, from white noise of unit
        variance. An output with no nonlinearity is that z, offset included."""
        A, B, C, D = self.matrices(theta) if self.m else self._from_noise(theta)
        rows, (v0, z0) = [curve.signal for curve in self.outputs], self.levels(theta)
        z0 = z0[rows] + [theta[c.offset].sum() * c.is_identity for c in self.outputs]
        K, unknown = np.zeros((len(A), len(rows))), np.full((len(rows), len(rows)), np.nan)
        return LinearSystem(A, B, C[rows], D[rows], K, unknown, v0 if self.m else 0 * B[0], z0)

    def plants(self, thetas: Matrix) -> Plants:
        """Return the block from v to each output's z, for each row of `thetas`."""
        A, _, C, D = (np.tile(M, (len(thetas), 1, 1)) for M in self.matrices(thetas[0]))
        A[:, :, 0], rows = -thetas[:, self.a], [curve.signal for curve in self.outputs]
        C, D = thetas[:, self.C] if self.C.size else C, thetas[:, self.D] if self.D.size else D
        return Plants(A, thetas[:, self.B], C[:, rows], D[:, rows])

    def _from_noise(self, theta: Vector) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        (A, _, C, _), root = self.matrices(theta), np.sqrt(np.abs(theta[self.q]))
        K, L = self.noise_gains(theta)
        if self.p == 1 and len(self.c) < self.n:
            # With fewer zeros than poles, the noise can be taken to enter a row earlier.
            K, L = np.r_[1.0, (K[:, 0] + theta[self.a])[:-1]][:, None], 0 * L
        return A, K * root, C, L * root

    def noise_gains(self, theta: Vector) -> tuple[Matrix, Matrix]:
        """Return K and L."""
        L = np.eye(self.p)
        L[np.tril_indices(self.p, -1)] = theta[self.mixing]
        if self.p > 1:
            return theta[self.K], L
        return (np.pad(theta[self.c], (0, self.n - len(self.c))) - theta[self.a])[:, None], L
