"""The law of a time series' initial state, from which `gaps` gives its exact likelihood.

Write A D = Φ Δ, where Δ is a fixed differencing of degree d, or 1. The state x0 of `kernels` is
that of the observer form. For the stationary series Δ y it follows x ← T x + g e, where T has the
poles of Φ and g = C - Φ, so its covariance, in units of e's variance, solves

    Σ = T Σ T' + g g'

(Gardner, Harvey and Phillips, 1980). The first d values β of Δ y are diffuse. They add Φ β to x0,
and are given a huge variance about the values that the data show (Harvey and Phillips, 1979).
"""

import math

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.families.polynomial import kernels as k
from core.families.polynomial.filters import multiply, roots_within
from core.families.polynomial.gaps import FIRST, bridge_gaps, gap_polynomials
from core.families.polynomial.structure import Record, Structure
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import eliminate

# The variance of β. It errs by its inverse, and rounding by 1e-16 times itself: this evens them.
DIFFUSE = 1e8


class StationaryStart:
    """`differenced` marks the entries of θ that make up Δ; `parts` are the others of A and D.

    `conditioned` has, for each experiment, the rows that only tell β. The likelihood is that of
    the other rows, and `log_scale` is what these would add to Σ log f.
    """

    def __init__(self, s: Structure, differenced: Mask, theta: Vector, records: list[Record]):
        self._layout, self.differenced = s.layout, differenced
        self.parts = [part for part in (s.a, s.d) if not differenced[part].any()]
        delta = np.where(differenced, theta, 0.0)
        self.hides_level = abs(1 + gap_polynomials(delta, s.layout)[1].sum()) < 1 / DIFFUSE
        self.conditioned = [self._conditioned(delta, record) for record in records]
        self.count = sum(map(len, self.conditioned))
        self.log_scale = self.count * math.log(DIFFUSE)

    def _conditioned(self, delta: Vector, record: Record) -> Indices:
        """Which rows have a huge variance depends only on Δ and on the gaps."""
        if not self.differenced.any():
            return np.empty(0, np.int64)
        polynomials, rows = gap_polynomials(delta, self._layout), len(record.y)
        trail = np.empty((rows, FIRST + 1 + polynomials.shape[1]))
        law = self.law(delta, record.y)[0]
        bridge_gaps(np.zeros(rows), record.gaps, polynomials, law, trail)
        huge = np.flatnonzero((trail[:, FIRST] > math.sqrt(DIFFUSE)) & ~record.gaps)
        return huge[: self.differenced.sum()]

    def exists(self, theta: Vector) -> bool:
        return is_stationary(theta, self._layout, self.differenced, np.empty(len(theta)))

    def law(self, theta: Vector, deviation: Vector, entries: Indices | None = None) -> Array:
        entries = np.empty(0, np.int64) if entries is None else entries
        return initial_law(theta, self._layout, self.differenced, deviation, entries)


@kernel
def is_stationary(theta: Vector, layout: Indices, differenced: Mask, scratch: Vector) -> bool:
    """Whether the roots of Φ are inside the unit circle; `scratch` is as long as θ."""
    for first, degree in ((0, layout[k.NA]), (layout[k.C_AT] + layout[k.NC], layout[k.ND])):
        tested = degree > 0 and not differenced[first]
        if tested and not roots_within(theta[first : first + degree], 1.0, scratch):
            return False
    return True


@kernel
def initial_law(
    theta: Vector, layout: Indices, differenced: Mask, deviation: Vector, entries: Indices
) -> Array:
    """Return the `start` of `bridge_gaps`, and then its derivative in each of θ's `entries`.

    `deviation` is the experiment's output less its level.
    """
    stationary, delta, d = theta.copy(), theta.copy(), 0
    for i in range(len(theta)):
        stationary[i], delta[i] = (0.0, theta[i]) if differenced[i] else (theta[i], 0.0)
        d += differenced[i]
    both = gap_polynomials(stationary, layout)
    c, phi, n = both[0], both[1], both.shape[1]
    beta = np.zeros(d)
    multiply(beta[: len(deviation)], gap_polynomials(delta, layout)[1], deviation)
    law, source = np.zeros((1 + len(entries), 1 + n, n)), np.empty((n, n))
    inverse, ahead = _first_row_inverse(phi), np.empty(n)
    for i in range(n):
        for j in range(n):
            source[i, j] = (c[i] - phi[i]) * (c[j] - phi[j])
    _solve(law[0, 1:], phi, inverse, source)
    for i in range(n):
        ahead[i] = (law[0, 1, i + 1] if i + 1 < n else 0.0) - phi[i] * law[0, 1, 0]
    monic, change = np.ones(n + 1), np.zeros(n + 1)
    for i in range(n):
        monic[i + 1] = phi[i]
    for e in range(len(entries)):
        # The polynomials are linear in each coefficient.
        moved = stationary.copy()
        moved[entries[e]] += 1.0
        after = gap_polynomials(moved, layout)
        for i in range(n):
            change[i + 1] = after[1, i] - phi[i]
        # dΣ solves the same equation, with the source M + M' for M = dg g' - dΦ (T Σ)[:, 0]'.
        for i in range(n):
            for j in range(n):
                dg = after[0, i] - c[i] - change[i + 1]
                source[i, j] = dg * (c[j] - phi[j]) - change[i + 1] * ahead[j]
        for i in range(n):
            for j in range(i + 1):
                source[i, j] = source[j, i] = source[i, j] + source[j, i]
        _solve(law[1 + e, 1:], phi, inverse, source)
        _add_diffuse(law[1 + e], beta, change, monic, 1.0)
    _add_diffuse(law[0], beta, monic, monic, 0.5)
    return law


@kernel
def _first_row_inverse(phi: Vector) -> Matrix:
    """Return the matrix that takes the sums of a source's diagonals to the first row r of Σ.

    Σ[i, j] = Σ[i+1, j+1] - φ[i] r[j+1] - φ[j] r[i+1] + φ[i] φ[j] r[0] + source[i, j], and the sum
    of that along a diagonal holds r alone.
    """
    n = len(phi)
    equations, inverse = np.zeros((n, n)), np.zeros((n, n))
    for j in range(n):
        equations[j, j], inverse[j, j] = 1.0, 1.0
        for i in range(n - j):
            equations[j, 0] -= phi[i] * phi[i + j]
            if i + j + 1 < n:
                equations[j, i + j + 1] += phi[i]
            if i + 1 < n:
                equations[j, i + 1] += phi[i + j]
    eliminate(equations, inverse)
    return inverse


@kernel
def _solve(X: Matrix, phi: Vector, inverse: Matrix, source: Matrix) -> None:
    """Set X = T X T' + `source`."""
    n = len(phi)
    r = np.zeros(n + 1)
    for j in range(n):
        total = 0.0
        for i in range(n - j):
            total += source[i, i + j]
        for i in range(n):
            r[i] += inverse[i, j] * total
    for i in range(n - 1, -1, -1):
        for j in range(i, n):
            value = source[i, j] - phi[i] * r[j + 1] - phi[j] * r[i + 1] + phi[i] * phi[j] * r[0]
            X[i, j] = X[j, i] = value + (X[i + 1, j + 1] if j + 1 < n else 0.0)


@kernel
def _add_diffuse(law: Matrix, beta: Vector, left: Vector, right: Vector, weight: float) -> None:
    """With L and R the matrices that multiply β by two polynomials, take L β from the mean and add
    `weight` DIFFUSE (L R' + R L') to the covariance."""
    n = law.shape[1]
    for lag in range(len(beta)):
        for i in range(n - lag):
            law[0, lag + i] -= left[i] * beta[lag]
            for j in range(n - lag):
                both = left[i] * right[j] + right[i] * left[j]
                law[1 + lag + i, lag + j] += weight * DIFFUSE * both
