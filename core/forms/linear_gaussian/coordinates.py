"""Coordinates in which a search keeps covariances positive semidefinite and can reach their
edge."""

from collections.abc import Iterator, Sequence

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.numerics.kalman.algebra import invert_lower
from core.numerics.kalman.filter import RANK_FLOOR
from core.numerics.signals import semidefinite_factor
from core.schema.theta import Parameters

# A bounded entry this close to its bound, as a share of its scale, is a coordinate itself.
_NEAR = 0.05
# The share of a raw variance that is kept for its own column of L, so that L stays smooth.
_MARGIN = 1e-7


class Factored:
    """A covariance Π = L L' at `places` in θ.

    A point holds L's entries in the places of Π's. Where `raw`, as for a fixed entry, it holds
    Π's own entry, and L's follows from it.
    """

    def __init__(self, places: Indices, raw: Mask, theta: Vector | None) -> None:
        # What comes first in a triangular factor is the simplest to constrain.
        order = np.lexsort((-raw.sum(axis=1), ~raw.diagonal()))
        if theta is not None and len(first := order[: raw.diagonal().sum()]) > 1:
            order[: len(first)] = first[_pivots(theta[places[np.ix_(first, first)]])]
        self.places, self.raw = places[np.ix_(order, order)], raw[np.ix_(order, order)]
        self._below = np.tri(len(raw), dtype=bool)
        self._loose = np.tril(~self.raw, -1)
        reached = np.logical_or.accumulate(self._loose.any(axis=1))
        self._covered = np.flatnonzero(self.raw.diagonal() & reached).tolist()
        self._columns = np.flatnonzero((self.raw & self._below).any(axis=0)).tolist()

    def encode(self, theta: Vector) -> Matrix:
        L = semidefinite_factor(theta[self.places], RANK_FLOOR)
        return np.where(self.raw, theta[self.places], np.where(self._below, L, L.T))

    def root(self, point: Vector) -> tuple[Matrix, bool]:
        """Return L, and whether it gives the raw entries; if none does, it comes close."""
        values, possible = point[self.places], True
        L: Matrix = values * self._below
        for j in self._columns:
            left = values[j:, j] - L[j:, :j] @ L[j, :j]
            if self.raw[j, j]:
                possible &= left[0] >= -1e-12 * values[j, j]
                L[j, j] = np.sqrt(left[0]) if left[0] > RANK_FLOOR * values[j, j] else 0.0
            raw = self.raw[j + 1 :, j]
            if L[j, j] == 0:
                met = np.abs(left[1:]) <= 1e-9 * np.abs(values[j + 1 :, j])
                possible &= bool(met[raw].all())
            L[j + 1 :, j][raw] = left[1:][raw] * _reciprocal(L[j, j])
        return L, possible

    def _cover(self, point: Vector, j: int) -> tuple[Matrix, float]:
        """Return the gradient and value of what the rest of L's row leaves of a raw variance."""
        L, variance = self.root(point)[0], point[self.places[j, j]]
        vector = np.zeros(len(L))
        vector[:j], vector[j] = -L[j, :j] @ invert_lower(L[:j, :j].copy()), 1.0
        return self.pull(L, np.outer(vector, vector)), (1 - _MARGIN) * variance - L[j, :j] @ L[
            j, :j
        ]

    def constraints(self, point: Vector) -> Iterator[tuple[Vector, float]]:
        for j in self._covered:
            (gradient, left), normal = self._cover(point, j), np.zeros(len(point))
            normal[self.places] = -gradient
            yield normal, max(left, 0.0)

    def repair(self, point: Vector) -> None:
        """Move L's own entries by Newton steps until each raw variance covers its row."""
        loose = self._loose | self._loose.T
        for j in self._covered * 3:
            gradient, left = self._cover(point, j)
            sizes = np.square(self.root(point)[0]).sum(axis=1)[:, None] * self._loose
            move = (sizes + sizes.T) * gradient
            if left < 0 and (slope := (move * gradient).sum() / 2) > 0:
                point[self.places[loose]] -= left / slope * move[loose]

    def multipliers(self, L: Matrix, gradient: Matrix) -> Matrix:
        """Return the gradient in Π, changed in its raw entries so that theirs in L is zero."""
        M = gradient.copy()
        for j in reversed(self._columns):
            weights = -L[j + 1 :, j] * _reciprocal(L[j, j])
            rows = j + 1 + np.flatnonzero(self.raw[j + 1 :, j])
            M[rows, j] = M[j, rows] = M[rows, j + 1 :] @ weights
            if self.raw[j, j]:
                M[j, j] = M[j, j + 1 :] @ weights
        return M

    def pull(self, L: Matrix, gradient: Matrix) -> Matrix:
        """Return the gradient in the coordinates, from a symmetric one in Π."""
        M = self.multipliers(L, gradient)
        own = (gradient - M) * (2 - np.eye(len(L)))
        pulled = np.where(self.raw, own, 2 * M @ L)
        return np.where(self._below, pulled, pulled.T)

    def push(self, L: Matrix, moves: Array) -> Array:
        """Return the changes of Π for a stack of changes of the coordinates."""
        dL = moves * self._below
        for j in self._columns:
            left = moves[:, j:, j] - dL[:, j:, :j] @ L[j, :j] - dL[:, j, :j] @ L[j:, :j].T
            if self.raw[j, j]:
                dL[:, j, j] = 0.5 * left[:, 0] * _reciprocal(L[j, j])
            left = (left[:, 1:] - dL[:, j, j, None] * L[j + 1 :, j]) * _reciprocal(L[j, j])
            dL[:, j + 1 :, j] = np.where(self.raw[j + 1 :, j], left, dL[:, j + 1 :, j])
        half = dL @ L.T
        return np.where(self.raw, moves, half + half.transpose(0, 2, 1))


class Coordinates:
    """A point is laid out like θ, and only its `entries` move, between `lower` and `upper`.

    A covariance's bounded entries are raw; if `theta` is given, only those near a bound there.
    """

    has_saddles = True

    def __init__(
        self,
        parameters: Parameters,
        free: Mask,
        covariances: Sequence[Indices],
        theta: Vector | None = None,
    ) -> None:
        self.parameters = parameters
        self.lower, self.upper = parameters.lower.copy(), parameters.upper.copy()
        self.entries = np.flatnonzero(free & (parameters.mirror == np.arange(len(free))))
        self.factors = [
            Factored(at, ~free[at] | self._near(theta, at), theta) for at in covariances
        ]
        for factor in self.factors:
            plain = factor.places[~factor.raw]
            self.lower[plain], self.upper[plain] = -np.inf, np.inf

    def _near(self, theta: Vector | None, places: Indices) -> Mask:
        lower = self.lower[places]
        np.fill_diagonal(lower, np.where(lower.diagonal() > 0, lower.diagonal(), -np.inf))
        if theta is None:
            return np.asarray(np.isfinite(lower) | np.isfinite(self.upper[places]))
        values = theta[places]
        scale = np.sqrt(np.abs(values.diagonal()))
        room = np.minimum(values - lower, self.upper[places] - values)
        return np.asarray(room <= _NEAR * np.outer(scale, scale))

    def encode(self, theta: Vector) -> Vector:
        point = theta.copy()
        for factor in self.factors:
            point[factor.places] = factor.encode(theta)
        return point

    def decode(self, point: Vector) -> Vector | None:
        """Return θ, or None if the point stands for none that the bounds allow."""
        theta, possible = self.nearest(point)
        return theta if possible and self.parameters.admits(theta) else None

    def nearest(self, point: Vector) -> tuple[Vector, bool]:
        """Return θ whatever the bounds, and whether its covariances are semidefinite."""
        theta, possible = point[self.parameters.mirror], True
        for factor in self.factors:
            L, found = factor.root(theta)
            theta[factor.places] = np.where(factor.raw, theta[factor.places], L @ L.T)
            possible &= found
        return theta, possible

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        """Return G and s: to first order, a move m leaves the point a model if G m ≤ s."""
        point = point[self.parameters.mirror]
        found = [wall for factor in self.factors for wall in factor.constraints(point)]
        if (walls := self.parameters.enclosure()) is not None:
            found += zip(*walls.constraints(point), strict=True)
        normals = np.array([normal for normal, _ in found]).reshape(len(found), len(point))
        return normals, np.array([slack for _, slack in found])

    def repair(self, point: Vector) -> Vector:
        """Return the point, or one near it if it has gone just past the `constraints`."""
        mended = point[self.parameters.mirror]
        for factor in self.factors:
            factor.repair(mended)
        return mended if (walls := self.parameters.enclosure()) is None else walls.repaired(mended)

    def roots(self, point: Vector) -> list[tuple[Factored, Matrix]]:
        return [(factor, factor.root(point[self.parameters.mirror])[0]) for factor in self.factors]

    def pull(self, point: Vector, score: Vector) -> Vector:
        """Return the gradient in the point, from that in θ."""
        gradient = score.copy()
        for factor, L in self.roots(point):
            gradient[factor.places] = factor.pull(L, symmetric_score(score, factor.places))
        return gradient

    def factor_curvature(self, point: Vector, score: Vector) -> Matrix:
        """Return the size of the curvature in the entries that comes from Π being L L'.

        At a singular Π it is all the curvature that some entries of L have.
        """
        place = np.full(len(point), -1)
        place[self.entries] = np.arange(len(self.entries))
        place, curvature = place[self.parameters.mirror], np.zeros((len(self.entries),) * 2)
        for factor, L in self.roots(point):
            M = factor.multipliers(L, symmetric_score(score, factor.places))
            scale = np.sqrt(np.abs(M.diagonal()))
            scale = np.where(
                L.any(axis=1), np.linalg.norm(L, axis=1), 1 / np.where(scale > 0, scale, 1.0)
            )
            values, vectors = np.linalg.eigh(M * scale * scale[:, None])
            size = 2 * (vectors * np.abs(values) @ vectors.T) / scale / scale[:, None]
            for j in range(len(L)):
                rows = j + np.flatnonzero(~factor.raw[j:, j])
                own = place[factor.places[rows, j]]
                curvature[np.ix_(own, own)] = size[np.ix_(rows, rows)]
        return curvature

    def push(self, point: Vector, moves: Matrix) -> Matrix:
        """Return the changes of θ for changes of the entries, one in each row."""
        changes, twins = np.zeros((len(moves), len(point))), np.arange(len(point))
        np.maximum.at(twins, self.parameters.mirror, np.arange(len(point)))
        changes[:, self.entries] = moves
        changes[:, twins[self.entries]] = moves
        for factor, L in self.roots(point):
            touched = np.flatnonzero(moves[:, np.isin(self.entries, factor.places)].any(axis=1))
            some = touched[:, None, None]
            changes[some, factor.places] = factor.push(L, changes[some, factor.places])
        return changes


def symmetric_score(score: Vector, places: Indices) -> Matrix:
    """Return the gradient in a symmetric matrix, some of whose mirror entries share one place."""
    shared = (places == places.T) & ~np.eye(len(places), dtype=bool)
    gradient = score[places] / (1 + shared)
    return np.asarray((gradient + gradient.T) / 2)


def _pivots(covariance: Matrix) -> Indices:
    """Order variables so that each is the least explained by those before: L divides by pivots."""
    scale = np.sqrt(covariance.diagonal())
    left, order = covariance / np.maximum(np.outer(scale, scale), 1e-300), list[int]()
    for _ in scale:
        shares = left.diagonal().copy()
        shares[order] = -np.inf
        order.append(i := int(shares.argmax()))
        left = left - np.outer(left[i], left[i]) / max(left[i, i], 1e-12)
    return np.array(order)


def _reciprocal(value: float) -> float:
    return 1 / value if value else 0.0
