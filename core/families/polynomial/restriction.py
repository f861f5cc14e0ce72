"""The restricted likelihood of a polynomial model, whose noise filter has the roots of C."""

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.families.polynomial.filters import roots_within
from core.families.polynomial.structure import monic
from core.forms.restriction import Complex, Restriction


class PolynomialRestriction(Restriction):
    """`c` is the place of C in θ."""

    def __init__(self, data: Data, level: bool, c: slice) -> None:
        super().__init__(data, level)
        self._c = c

    def poles(self, point: Vector) -> Complex:
        return np.roots(monic(point[self._c])).astype(complex)

    def has_poles_within(self, theta: Vector, radius: float) -> bool:
        """Every fit asks this, and it needs no roots."""
        return roots_within(theta[self._c], radius, np.empty(len(theta)))

    def slopes(self, point: Vector) -> Vector:
        (places, weights), c = self._moving_terms(self.poles(point)), monic(point[self._c])
        powers, slopes = np.vander(places, len(c), increasing=True), np.zeros(len(point))
        slopes[self._c] = -(weights / (powers @ c) @ powers[:, 1:]).real
        return slopes
