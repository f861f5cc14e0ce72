"""Ways to hold a curvature H and to solve with H + λ diag(H) (Marquardt, 1963)."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
from scipy.linalg import lapack

from core.arrays import Matrix, Vector
from core.numerics.compiled import kernel
from core.numerics.optimiser.objective import LEAST_DAMPING, Inverse
from core.numerics.signals import solve_normal

# A pivot or an eigenvalue of H's correlation form below this is rounding.
_SINGULAR = 10 * LEAST_DAMPING
# A basis is held sparse if it has this many entries, of which at most this share are not zero.
_LARGE, _SPARSE = 2**17, 0.2
# From this many coordinates on, LAPACK's blocked Cholesky is quicker than the kernel's.
_BLOCKED = 400


@kernel
def _damped_solve(matrix: Matrix, gradient: Vector, damping: float) -> Vector:
    damped = matrix.copy()
    for i in range(len(matrix)):
        damped[i, i] *= 1 + damping
    return solve_normal(damped, gradient, _SINGULAR)


@dataclass(slots=True)
class Dense:
    """A semidefinite matrix, as Gauss-Newton and Fisher scoring give, solved by Cholesky."""

    matrix: Matrix
    # The last damping, and the factor and units that go with it.
    _kept: tuple[float, tuple[Matrix, Vector] | None] | None = field(default=None, init=False)

    def solve(self, gradient: Vector, damping: float) -> Vector:
        if (steps := self._solve_large(gradient, damping)) is not None:
            return steps
        return _damped_solve(self.matrix, gradient, damping)

    def _solve_large(self, rows: Matrix, damping: float) -> Matrix | None:
        """Solve by a factor that all right-hand sides share, unless H is small or singular."""
        if len(self.matrix) < _BLOCKED:
            return None
        if self._kept is None or self._kept[0] != damping:
            scaled, units = self._correlation()
            np.fill_diagonal(scaled, 1 + damping)
            factor, failed = lapack.dpotrf(scaled.T, clean=False, overwrite_a=True)
            regular = not failed and factor.diagonal().min() ** 2 > _SINGULAR * (1 + damping)
            self._kept = damping, (factor, units) if regular else None
        if self._kept[1] is None:
            return None
        factor, units = self._kept[1]
        return np.asarray(lapack.dpotrs(factor, (rows * units).T)[0].T * units)

    def _correlation(self) -> tuple[Matrix, Vector]:
        """Return H scaled to a unit diagonal, and each coordinate's unit: zero if it is flat."""
        diagonal = self.matrix.diagonal()
        units = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
        scaled = self.matrix * units * units[:, None]
        np.fill_diagonal(scaled, 1.0)
        return scaled, units

    def solve_rows(self, rows: Matrix, damping: float) -> Matrix:
        if (steps := self._solve_large(rows, damping)) is not None:
            return steps
        scaled, units = self._correlation()
        np.fill_diagonal(scaled, 1 + damping)
        return np.asarray(np.linalg.solve(scaled, (rows * units).T).T * units)

    def directions(self, gradient: Vector, count: int) -> Matrix:
        return Spectral(np.eye(len(gradient)), self.matrix).directions(gradient, count)


class Spectral:
    """A symmetric matrix along the columns of `basis`, held by its eigenvalues.

    It may be indefinite, as a Hessian is far from a minimum. Each eigenvalue counts by its size,
    so that steps lead downhill (Greenstadt, 1967). The columns of `apart` are more directions, each
    of unit curvature and coupled to no other.
    """

    def __init__(self, basis: Matrix, matrix: Matrix, apart: Matrix | None = None) -> None:
        scale = np.sqrt(np.abs(matrix.diagonal()))
        kept = (scale > 0) & np.isfinite(scale)
        scaled = matrix[np.ix_(kept, kept)] / scale[kept] / scale[kept, None]
        values, self._vectors = np.linalg.eigh(np.nan_to_num(scaled, copy=False))
        self._values = np.abs(values)
        self._seen = self._values > _SINGULAR
        self._basis = _compact(basis[:, kept] / scale[kept])
        self._apart = None if apart is None else _compact(apart)

    def solve(self, gradient: Vector, damping: float) -> Vector:
        return self._apply(gradient, self._seen / (self._values + damping), damping)

    def solve_rows(self, rows: Matrix, damping: float) -> Matrix:
        return self._apply(rows, 1 / (self._values + damping), damping)

    def _apply(self, rows: Matrix, gains: Vector, damping: float) -> Matrix:
        steps = self._basis @ (self._vectors @ (rows @ self._basis @ self._vectors * gains).T)
        if self._apart is not None:
            steps += self._apart @ (rows @ self._apart).T / (1 + damping)
        return np.asarray(steps).T

    def directions(self, gradient: Vector, count: int) -> Matrix:
        slopes, units = gradient @ self._basis, self._seen / np.sqrt(self._values.clip(_SINGULAR))
        coordinates = np.argsort(-np.abs(slopes))[:count]
        axes = np.argsort(-np.abs(slopes @ self._vectors * units))[:count]
        alone = (np.arange(len(slopes))[:, None] == coordinates) * 1.0
        return np.asarray(self._basis @ np.hstack([alone, self._vectors[:, axes] * units[axes]])).T


@dataclass(slots=True)
class Secant:
    """A `base` curvature corrected by limited-memory BFGS (Nocedal, 1980).

    Row i of `steps` changed the gradient by row i of `changes`.
    """

    base: Inverse
    steps: Matrix
    changes: Matrix

    def solve(self, gradient: Vector, damping: float) -> Vector:
        rest, weights = self._unwind(gradient[None])
        return np.asarray(self._rewind(self.base.solve(rest[0], damping)[None], weights)[0])

    def solve_rows(self, rows: Matrix, damping: float) -> Matrix:
        rest, weights = self._unwind(rows)
        return self._rewind(self.base.solve_rows(rest, damping), weights)

    @property
    def _curvatures(self) -> Vector:
        return np.asarray(np.einsum("ij,ij->i", self.steps, self.changes))

    def _unwind(self, rows: Matrix) -> tuple[Matrix, Matrix]:
        """The first loop of the two-loop recursion."""
        rest, curvatures = rows.copy(), self._curvatures
        weights = np.empty((len(curvatures), len(rows), 1))
        for i in reversed(range(len(curvatures))):
            weights[i, :, 0] = rest @ self.steps[i] / curvatures[i]
            rest -= weights[i] * self.changes[i]
        return rest, weights

    def _rewind(self, solved: Matrix, weights: Matrix) -> Matrix:
        for i, curvature in enumerate(self._curvatures):
            solved += (weights[i] - (solved @ self.changes[i])[:, None] / curvature) * self.steps[i]
        return solved


def _compact(matrix: Matrix) -> Matrix:
    """Most directions of a large model move one entry each."""
    if matrix.size < _LARGE or np.count_nonzero(matrix) > _SPARSE * matrix.size:
        return matrix
    from scipy.sparse import csr_array

    return cast(Matrix, csr_array(matrix))
