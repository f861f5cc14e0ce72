"""One channel of many plants as ratios of polynomials, which is what a loop's margins need."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.systems.continuous import ContinuousPlants
from core.systems.margins import CROSSOVER, DELAY, margins
from core.systems.plants import Complex, convolve, eigenvalues, from_roots

# A pole or a coefficient this small beside what it was computed from is zero.
_ROUNDING = 1e-13
# A coefficient that is less than this share of its terms is computed another way too.
_CANCELLED = 1e-5


@dataclass(frozen=True)
class Transfers:
    """Each row of `tops` over that of `bottoms`, later by its entry of `delays`.

    They are of one length, in falling powers of z or, if `continuous`, of s. Their time is counted
    in `unit`s: the sample time, or a time that keeps the coefficients moderate.
    """

    tops: Matrix
    bottoms: Matrix
    delays: Vector
    unit: float
    continuous: bool

    @classmethod
    def in_z(cls, tops: Matrix, bottoms: Matrix, sample_time: float) -> Self:
        """Take the shared delay out of the polynomials, where it would cost its length."""
        empty = ~(tops.any(axis=0) | bottoms[:, ::-1].any(axis=0))
        lag = int(empty.argmin())
        tops, bottoms = tops[:, lag:].copy(), bottoms[:, : bottoms.shape[1] - lag].copy()
        return cls(tops, bottoms, np.full(len(tops), float(lag)), sample_time, False)

    @classmethod
    def in_s(cls, plants: ContinuousPlants) -> Self:
        """Convert plants that have one input and one output. No dead time is below zero."""
        A, b, c = plants.A, plants.B[:, :, 0], plants.C[:, 0]
        poles = _roots(A)
        sizes = np.abs(poles[0][poles[0] != 0])
        unit = float(np.exp(-np.log(sizes).mean())) if len(sizes) else 0.0
        unit = unit or float(plants.dead_times[0, 0, 0].clip(0)) or 1.0
        bottoms = from_roots(poles * unit)
        tops = _numerators(A * unit, b * unit, c, poles * unit) + plants.D[:, 0] * bottoms
        return cls(tops, bottoms, plants.dead_times[:, 0, 0].clip(0) / unit, unit, True)

    def __len__(self) -> int:
        return len(self.tops)

    def __getitem__(self, models: slice | Indices) -> Self:
        tops, bottoms, delays = self.tops[models], self.bottoms[models], self.delays[models]
        return replace(self, tops=tops, bottoms=bottoms, delays=delays)

    def undelayed_response(self, frequencies: Vector) -> Complex:
        """Return that of the first plant, at frequencies in radians per unit of time."""
        at = 1j * frequencies * self.unit
        at = at if self.continuous else np.exp(at)
        return np.asarray(np.polyval(self.tops[0], at) / np.polyval(self.bottoms[0], at))

    def margins(self, top: Vector, bottom: Vector) -> Matrix:
        """Return `core.systems.margins` under a controller in the same variable, with times and
        frequencies in the dataset's unit."""
        if self.continuous:
            top, bottom = (p * self.unit ** np.arange(1.0 - len(p), 1) for p in (top, bottom))
        found = margins(self.tops, self.bottoms, self.delays, self.continuous, top, bottom)
        found[:, DELAY] *= self.unit
        found[:, CROSSOVER] /= self.unit
        return found

    def relative_degree(self) -> int:
        """Return the number of poles less that of zeros, for the first plant."""
        return int(np.argmax(np.r_[self.tops[0] != 0, True]))


def _roots(A: Matrix) -> Complex:
    roots = eigenvalues(A)
    roots[np.abs(roots) <= _ROUNDING * np.abs(roots).max(axis=1, keepdims=True, initial=0.0)] = 0
    return roots


def _numerators(A: Matrix, b: Matrix, c: Matrix, poles: Complex) -> Matrix:
    """Return the coefficients of c adj(sI - A) b, with a zero ahead of them.

    They are those of det(sI - A) times the series in 1/s whose terms are c Aᵏ b, which keeps the
    relative degree exact but may cancel in the low powers if the poles lie decades apart. They are
    also det(sI - A + b c) - det(sI - A), which cancels in the high ones. Each is taken from the sum
    that has the smaller terms.
    """
    n, bottoms, bottom_terms = A.shape[1], from_roots(poles), from_roots(-np.abs(poles))
    series, x = np.zeros((2, len(A), n + 1)), b
    for k in range(1, n + 1):
        series[:, :, k] = np.einsum("mi,mi->m", c, x), np.einsum("mi,mi->m", abs(c), abs(x))
        x = np.einsum("mij,mj->mi", A, x)
    tops = convolve(bottoms, series[0])[:, : n + 1]
    terms = convolve(bottom_terms, series[1])[:, : n + 1]
    if (np.abs(tops) < _CANCELLED * terms).any():
        # The feedback is made about as strong as the poles, which have been scaled to about 1.
        at = np.linalg.solve((0.6 + 0.8j) * np.eye(n) - A, b[:, :, None])[:, :, 0]
        size = np.abs(np.einsum("mi,mi->m", c, at))[:, None] + 1e-300
        moved = eigenvalues(A - (b / size)[:, :, None] * c[:, None])
        other_terms = size * (from_roots(-np.abs(moved)) + bottom_terms)
        tops = np.where(other_terms < terms, size * (from_roots(moved) - bottoms), tops)
        terms = np.minimum(terms, other_terms)
    return np.where(np.abs(tops) <= _ROUNDING * terms, 0.0, tops)
