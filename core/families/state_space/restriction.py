"""The restricted likelihood of the innovations form, for points that hold K in the places of S."""

import numpy as np

from core.arrays import Matrix, Vector
from core.families.state_space.layout import Layout
from core.forms.restriction import Complex, Restriction


class StateRestriction(Restriction):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.data, bool(layout.parameters.free[layout.y0].any()))
        self._layout, n = layout, layout.n
        self._A, self._C, self._K = layout.G[:n], layout.G[n:], layout.noise[:n, n:]

    def encode(self, theta: Vector) -> Vector:
        point = theta.copy()
        point[self._K] = self._layout.innovations(theta)[0]
        return point

    def _closed(self, point: Vector) -> Matrix:
        return np.asarray(point[self._A] - point[self._K] @ point[self._C])

    def poles(self, point: Vector) -> Complex:
        return np.linalg.eigvals(self._closed(point)).astype(complex)

    def slopes(self, point: Vector) -> Vector:
        """For L = A - K C, C(z) = det(I - z L), and its logarithm has the slope -z (I - z L')⁻¹."""
        closed, slopes = self._closed(point), np.zeros(len(point))
        by_closed, identity = np.zeros(closed.shape), np.eye(len(closed))
        for z, weight in zip(*self._moving_terms(self.poles(point)), strict=True):
            by_closed += weight * (z * np.linalg.inv(identity - z * closed.T)).real
        slopes[self._A], slopes[self._C] = by_closed, -point[self._K].T @ by_closed
        slopes[self._K] = -by_closed @ point[self._C].T
        return slopes
