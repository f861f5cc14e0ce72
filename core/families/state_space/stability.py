"""The edge of the predictor's stability, for points that hold the gain K in the places of S.

With the initial state estimated, the likelihood of a model with states to spare often rises all
the way to the unit circle, so a search must be able to slide along it.
"""

import numpy as np
from numpy.typing import NDArray

from core.arrays import Mask, Matrix, Vector
from core.families.state_space.layout import Layout

Complex = NDArray[np.complex128]


class Stability:
    def __init__(self, layout: Layout, moving: Mask) -> None:
        self._layout, n = layout, layout.n
        self._A, self._C, self._K = layout.G[:n], layout.G[n:], layout.noise[:n, n:]
        self._rim = 1 - 1e-3 / max(layout.data.rows, 1)
        # The poles are moved through A if it is free, and else through the gain.
        self._through_A = (moving & layout.parameters.free)[self._A].all()

    def _modes(self, point: Vector) -> tuple[Complex, Complex, Complex]:
        """Return the poles near the circle or outside it, with their right and left vectors."""
        poles, right = np.linalg.eig(point[self._A] - point[self._K] @ point[self._C])
        near = np.abs(poles) > 0.8
        try:
            left = np.linalg.inv(right)
        except np.linalg.LinAlgError:
            left = np.linalg.pinv(right)
        return poles[near].astype(complex), right[:, near], left[near]

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        """Return G and s: to first order, a move m keeps the predictor stable if G m ≤ s."""
        poles, right, left = self._modes(point)
        upper = np.flatnonzero(poles.imag >= 0)
        sizes = np.abs(poles[upper])
        left = left[upper] * (poles[upper].conj() / sizes)[:, None]
        slopes = (left[:, :, None] * right.T[upper, None, :]).real
        normals = np.zeros((len(upper), len(point)))
        normals[:, self._A], normals[:, self._C] = slopes, -point[self._K].T @ slopes
        normals[:, self._K] = -slopes @ point[self._C].T
        return normals, np.maximum(self._rim - sizes, 0.0)

    def repair(self, point: Vector) -> Vector:
        """Return the point with each unstable pole as far inside as it was outside, or on the rim.

        A jump to the rim would lose more than a short step along the circle can gain.
        """
        if not np.isfinite(point).all() or self._layout.radius(point, point[self._K]) <= 1:
            return point
        (poles, right, left), mended = self._modes(point), point.copy()
        sizes = np.abs(poles)
        excess = poles * np.maximum(1 - np.maximum(2 - sizes, self._rim) / sizes, 0)
        if self._through_A:
            mended[self._A] -= (right * excess @ left).real
        else:
            outside = excess != 0
            seen = point[self._C] @ right[:, outside]
            moves = right[:, outside] * excess[outside] / (np.abs(seen) ** 2).sum(axis=0)
            mended[self._K] += (moves @ seen.conj().T).real
        return mended
