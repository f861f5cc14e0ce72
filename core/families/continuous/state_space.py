"""State space in continuous time."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.delays import with_delayed_inputs
from core.data.records import Data
from core.families.continuous.family import LINEAR, Continuous
from core.families.continuous.views import thinned, views
from core.families.state_space.matching import matching_basis
from core.families.state_space.subspace import Subspace
from core.problem.problem import Problem
from core.schema.models.state_space_freedom import has_free_basis

# A subspace method sees only some tens of rows, so it is also run on views that are thinned by
# this factor in turn, while they have so many rows for each state and channel.
_THINNING, _ROWS_EACH = 4, 15
# No pole of a guess decays by more than this in a row.
_FASTEST = 3.0


class ContinuousStateSpace(Continuous):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._n = n = self.realisation.order
        rows = n + len(self.data.outputs)
        self._gamma: Indices = np.array(self.blocks[0].places)[: -len(self.data.inputs)].reshape(
            rows, -1
        )
        if has_free_basis(self.parameters):
            self.free_basis = self.entries("A", "B", "C", "x0")

    @cached_property
    def numerators(self) -> Mask:
        return self.entries("B", "D")

    @cached_property
    def start_sizes(self) -> Vector:
        return np.concatenate([np.ones(self._n), self.scales[1]])

    def _scales(self, rate: float) -> Vector:
        """Return the sizes of the entries for states of size 1 that move at this rate."""
        scales, n = np.zeros(self.parameters.size), self._n
        rows, columns = np.r_[np.full(n, rate), self.scales[1]], np.r_[np.ones(n), self.scales[0]]
        scales[self._gamma] = rows[:, None] / columns
        return scales

    def _rate(self, theta: Vector) -> float:
        poles = np.linalg.eigvals(self.parameters.view(theta, "A"))
        return max(float(np.abs(poles).max()), 1 / self.duration)

    def plant_scales(self, theta: Vector) -> Vector:
        own = np.abs(theta) * self.entries(*"ABCD")
        return np.asarray(np.maximum(self._scales(self._rate(theta)), own))

    def plant_sizes(self) -> Vector:
        sizes = self._scales((self.duration * self.data.sample_time) ** -0.5)
        return np.where(self.entries("A"), sizes, LINEAR * sizes)

    def guesses(self, wide: bool) -> Iterator[Vector]:
        """Subspace estimates in discrete time, whose poles are taken into s."""
        least = _ROWS_EACH * (self._n + len(self.data.inputs) + len(self.data.outputs))
        for view in views(self.data):
            while True:
                subspace = Subspace(self._delayed(view), self._n, self._has_feedthrough)
                for recipe in subspace.recipes()[2:] if wide else subspace.recipes()[:2]:
                    try:
                        yield self._matched(self._from_discrete(subspace.estimate(recipe)[0], view))
                    except np.linalg.LinAlgError:
                        yield self.scattered(
                            self._scales(1 / self.duration), np.random.default_rng(0)
                        )
                if view.rows < _THINNING * least * len(view.experiments):
                    break
                view = thinned(view, _THINNING * view.sample_time)

    @property
    def _has_feedthrough(self) -> bool:
        return bool(self.parameters.free[self.entries("D")].any())

    def _delayed(self, view: Data) -> Data:
        rows = np.rint(self.realisation.waits / view.sample_time).astype(int).tolist()
        parts = (with_delayed_inputs(e, rows, e.inputs_at_rest) for e in view.experiments)
        return Data(tuple(parts), view.inputs, view.outputs, view.sample_time)

    def _from_discrete(self, gamma: Matrix, view: Data) -> Matrix:
        """Return [[A, B], [C, D]] in real modal form, with stable poles that the rows can show."""
        n, step = self._n, view.sample_time
        z, vectors = np.linalg.eig(gamma[:n, :n])
        z, vectors = (
            z.astype(complex),
            vectors / np.linalg.norm(gamma[n:, :n] @ vectors / self.scales[1][:, None], axis=0),
        )
        decays = np.abs(np.log(np.abs(z) + 1e-300)).clip(0.1 * step / self.duration, _FASTEST)
        # A negative pole has no logarithm, and is noise. Such poles must still differ.
        decays = np.where((z.imag == 0) & (z.real <= 0), _FASTEST / (1 + np.arange(n)), decays)
        poles = (-decays + 1j * np.angle(z) * (z.imag != 0)) / step
        modes = (
            np.linalg.solve(vectors, gamma[:n, n:]) * (poles / (np.exp(poles * step) - 1))[:, None]
        )
        basis = np.where(z.imag < 0, vectors.imag, vectors.real)
        into = np.linalg.solve(basis, vectors)
        A = (into * poles) @ np.linalg.inv(into)
        return np.block([[A.real, (into @ modes).real], [gamma[n:, :n] @ basis, gamma[n:, n:]]])

    def _matched(self, gamma: Matrix) -> Vector:
        """Return θ for those matrices, in the basis that is nearest to the user's values."""
        theta, stated = np.zeros(self.parameters.size), self.parameters.given[self._gamma]
        theta[self._gamma] = gamma
        if np.isnan(stated[: self._n]).all() and np.isnan(stated[:, : self._n]).all():
            return theta
        units = np.r_[np.full(self._n, self._rate(theta)), np.ones(len(gamma) - self._n)][:, None]
        return self._in_basis(theta, matching_basis(gamma / units, stated / units, self._n))

    def _in_basis(self, theta: Vector, T: Matrix) -> Vector:
        gamma, theta, n = theta[self._gamma], theta.copy(), self._n
        gamma[:n] = T @ gamma[:n]
        gamma[:, :n] = gamma[:, :n] @ np.linalg.inv(T)
        theta[self._gamma] = gamma
        if (own := self.parameters.slices.get("x0")) is not None:
            theta[own] = (theta[own].reshape(-1, n) @ T.T).ravel()
        return theta

    def rebased(self, theta: Vector, rng: np.random.Generator) -> Vector:
        if self.free_basis is None:
            return theta
        turn = rng.normal(size=(self._n, self._n)) / (4 * np.sqrt(self._n))
        return self._in_basis(theta, np.eye(self._n) + turn)

    def scattered(self, theta: Vector, rng: np.random.Generator) -> Vector:
        return (
            theta
            * np.where(self.entries("A"), rng.lognormal(0.0, 1.0), 1.0)
            * rng.lognormal(0.0, 0.2, len(theta))
        )

    def identified(self, theta: Vector, moving: Mask) -> Mask:
        """Hold the n² entries that a change of basis, I + E, moves most independently. They are
        the pivots of the tangents E A - A E, E B and -C E."""
        if self.free_basis is None or not (moving & self.free_basis).any():
            return moving
        n, gamma = self._n, theta[self._gamma]
        tangents = np.zeros((n, n, *gamma.shape))
        for i in range(n):
            tangents[i, :, i] = gamma[:n]
            tangents[:, i, :, i] -= gamma[:, :n].T
        places = self._gamma.ravel()
        scaled = tangents.reshape(n * n, -1) / self._scales(self._rate(theta))[places]
        moving = moving.copy()
        moving[places[qr(scaled, mode="r", pivoting=True)[1][: n * n]]] = False
        return moving
