"""The two ways to lay coordinates over the noise, and the directions in which each can move."""

from typing import NamedTuple

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.families.state_space.layout import Layout
from core.families.state_space.stability import Stability
from core.forms.linear_gaussian.coordinates import Coordinates
from core.numerics.kalman.smoother import inverse_root
from core.numerics.kalman.steady import Steady, innovations_noise


class Innovations(Coordinates):
    """Where Q, R and S are free, only the gain K and the innovation covariance Λ matter.

    A point holds K in the places of S and the factor of Λ in those of R; Q follows from them.
    """

    has_saddles = False

    def __init__(self, layout: Layout, free: Mask, theta: Vector) -> None:
        n, free = layout.n, free.copy()
        self._layout, self.K, self.R = layout, layout.noise[:n, n:], layout.noise[n:, n:]
        # An output that others determine has no innovation of its own for a gain to act on.
        free[layout.noise[:n, :n]] = free[self.K[:, layout.redundant]] = False
        super().__init__(layout.parameters, free, [self.R], theta)
        self._stability = Stability(layout, free)

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        return self._stability.constraints(point)

    def repair(self, point: Vector) -> Vector:
        return self._stability.repair(point)

    def encode(self, theta: Vector) -> Vector:
        point = theta.copy()
        layout, (K, F) = self._layout, self._layout.innovations(theta)
        if layout.redundant.any():
            heard = F.diagonal() > 1e-4 * layout.floor.diagonal()[len(K) :]
            F, own = F * heard * heard[:, None], ~layout.redundant
            root = inverse_root(F * own * own[:, None])[0]
            K = K @ F @ root @ root.T
        point[self.K], point[self.R] = K, F
        point[self._layout.noise[: len(self.K), : len(self.K)]] = 0.0
        return super().encode(point)

    def decode(self, point: Vector) -> Vector | None:
        theta = super().decode(point)
        if theta is None or self._layout.radius(theta, point[self.K]) > 1 + 1e-9:
            return None
        theta[self._layout.noise] = innovations_noise(point[self.K], theta[self.R])
        return theta

    def pull(self, point: Vector, score: Vector) -> Vector:
        n, (_, L) = len(self.K), self.roots(point)[0]
        spread = np.vstack([point[self.K], np.eye(len(L))])
        by_noise = score[self._layout.noise]
        by_noise[:n, n:] /= 2
        by_noise[n:, :n] /= 2
        half, gradient = by_noise @ spread, score.copy()
        gradient[self.K], gradient[self.R] = 2 * half[:n] @ L @ L.T, spread.T @ half
        return super().pull(point, gradient)

    def push(self, point: Vector, moves: Matrix) -> Matrix:
        n, (_, L), K = len(self.K), self.roots(point)[0], point[self.K]
        changes = super().push(point, moves)
        turn = changes[:, self.K] @ (L @ L.T)
        changes[:, self.K] = dS = turn + K @ changes[:, self.R]
        changes[:, self._layout.noise[:n, :n]] = dS @ K.T + K @ turn.transpose(0, 2, 1)
        return changes


class SteadyChanges(NamedTuple):
    """The changes of the steady gain and innovation covariance, one for each direction."""

    K: Array
    F: Array


def steady_changes(G: Matrix, steady: Steady, dG: Array, dnoise: Array) -> SteadyChanges:
    """Linearise the Riccati equation for stacks of changes of [A; C] and of Π."""
    n, (P, F, K) = G.shape[1], steady
    half = dG @ (P @ G.T)
    joint = half + half.transpose(0, 2, 1) + dnoise
    spread = np.hstack([np.eye(n), -K])
    dP, power = spread @ joint @ spread.T, spread @ G
    scale = np.sqrt(P.diagonal() + ((K @ F) * K).sum(axis=1))
    scale[scale == 0] = 1.0
    for _ in range(24):
        dP += power @ dP @ power.T
        power = power @ power
        if not 1e-9 < np.abs(power * scale / scale[:, None]).max() < 1e30:
            break
    columns = joint[:, :, n:] + G @ (dP @ G[n:].T)
    whiten = inverse_root(F)[0]
    return SteadyChanges(spread @ columns @ whiten @ whiten.T, columns[:, n:])
