"""The log-likelihood over a form's coordinates, and its curvature."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.forms.linear_gaussian.coordinates import symmetric_score
from core.forms.linear_gaussian.form import Curvature, LinearGaussian

# The step of a difference, in standard deviations.
_STEP = 1e-3
# Eigenvalues of the information's correlation form below this count as zero.
_FLAT = 1e-12


@dataclass(slots=True)
class Spot:
    """The moving entries of a point, its θ, and the log-likelihood and its gradient there."""

    x: Vector
    theta: Vector
    value: float
    gradient: Vector


class Surface:
    """The log-likelihood in the coordinates that the form chooses at `theta`."""

    def __init__(self, form: LinearGaussian, theta: Vector) -> None:
        self.form, self.coordinates = form, form.coordinates(theta)
        self._point, entries = self.coordinates.encode(theta), self.coordinates.entries
        self.origin = self._point[entries]
        self.lower, self.upper = self.coordinates.lower[entries], self.coordinates.upper[entries]

    def point(self, x: Vector) -> Vector:
        point = self._point.copy()
        point[self.coordinates.entries] = x
        return point

    def spot(self, x: Vector) -> Spot | None:
        """Return None where there is no model, or no finite likelihood or gradient."""
        point = self.point(x)
        if (theta := self.coordinates.decode(point)) is None:
            return None
        value, gradient = self.form.slope(self.coordinates, point, theta)
        gradient = gradient[self.coordinates.entries]
        finite = value > -np.inf and np.isfinite(gradient).all()
        return Spot(x, theta, value, gradient) if finite else None

    def spot_near(self, x: Vector) -> Spot | None:
        """Return the spot at x, or on the bounds and constraints that x lies beyond."""
        x = x.clip(self.lower, self.upper)
        if (found := self.spot(x)) is not None:
            return found
        mended = self.coordinates.repair(self.point(x))[self.coordinates.entries]
        return None if np.array_equal(mended, x) else self.spot(mended)

    def constraints(self, spot: Spot) -> tuple[Matrix, Vector]:
        normals, slack = self.coordinates.constraints(self.point(spot.x))
        return normals[:, self.coordinates.entries], slack

    def _score(self, spot: Spot) -> Vector:
        return self.form.pull_back(self.form.evaluate(spot.theta))

    def pinned(self, spot: Spot) -> Mask:
        """Return the entries that the gradient presses against a bound."""
        return np.asarray(np.where(spot.gradient > 0, spot.x >= self.upper, spot.x <= self.lower))

    def curvature(self, spot: Spot) -> Curvature:
        point = self.point(spot.x)
        if (found := self.form.curvature(self.coordinates, point, spot.theta)) is not None:
            if self.coordinates.has_saddles:
                bend = self.coordinates.bend(point, self._score(spot))
                found.information[...] += found.basis.T @ bend @ found.basis
            return found
        basis = np.diag([self._deviation(spot, i) for i in range(len(spot.x))])
        return Curvature(basis, self.observed(spot, basis), False)

    def escape(self, spot: Spot, tolerance: float) -> tuple[Vector, float] | None:
        """Return a better θ and its likelihood if more noise in some direction gives one.

        Where a covariance is singular, its factor has no gradient even though it should grow.
        """
        if not self.coordinates.has_saddles:
            return None
        form, theta, score = self.form, spot.theta, self._score(spot)
        for factor in self.coordinates.factors:
            places, free = factor.places, form.parameters.free[factor.places]
            gradient = symmetric_score(score, places) * free
            scale = np.sqrt(theta[places].diagonal())
            top = np.linalg.eigh(gradient * scale * scale[:, None])[1][:, -1] * scale
            for vector in (top, *np.eye(len(places))):
                if not (slope := vector @ gradient @ vector) > 0:
                    continue
                best, move = (theta, spot.value + tolerance), np.zeros(len(theta))
                move[places] = 3 * tolerance / slope * np.outer(vector, vector) * free
                while (
                    form.allows(theta + move)
                    and (value := form.log_likelihood(theta + move)) > best[1]
                ):
                    best, move = (theta + move, value), 10 * move
                if best[0] is not theta:
                    return best
        return None

    def observed(self, spot: Spot, basis: Matrix, central: bool = False) -> Matrix:
        """Return minus the Hessian along columns of about one standard deviation."""
        changes = np.zeros(basis.shape)
        for i, column in enumerate(basis.T):
            changes[:, i] = self._change(spot, _STEP * column, central) / _STEP
        hessian = basis.T @ changes
        return np.asarray(-(hessian + hessian.T) / 2)

    def _change(self, spot: Spot, move: Vector, central: bool = False) -> Vector:
        """Return the change of the gradient over `move`, from whichever sides are allowed."""
        changes = []
        for sign in (1, -1):
            if (other := self.spot(spot.x + sign * move)) is not None:
                changes.append(sign * (other.gradient - spot.gradient))
                if not central:
                    break
        # The gradient jumps at a corner, which lies on one side only and says nothing of width.
        bends = np.abs([change @ move for change in changes])
        if len(changes) == 2 and bends.max() > 2 * bends.min():
            return np.asarray(changes[bends.argmin()])
        return np.mean(changes, axis=0) if changes else np.zeros(len(move))

    def _deviation(self, spot: Spot, i: int) -> float:
        """Return an entry's standard deviation given the others, whatever its units."""
        size = abs(spot.x[i]) or 1.0
        deviation, unit = 0.01 * size, np.eye(1, len(spot.x), i)[0]
        for _ in range(4):
            step = _STEP * deviation
            bend = abs(self._change(spot, step * unit)[i]) / step
            found = min(bend**-0.5 if bend else np.inf, 1e4 * deviation)
            if 0.1 < found / deviation < 10:
                return float(found)
            deviation = found
        # The likelihood is flat in this entry.
        return float(min(deviation, size))


class Metric:
    """The damped inverse of a curvature, over the directions that have information and that leave
    `pinned` entries alone."""

    def __init__(self, curvature: Curvature, pinned: Mask) -> None:
        basis, information = curvature.basis, curvature.information
        scale = np.sqrt(np.abs(information.diagonal()))
        kept = ~basis[pinned].any(axis=0) & (scale > 0) & np.isfinite(scale)
        scaled = information[np.ix_(kept, kept)] / scale[kept] / scale[kept, None]
        values, vectors = np.linalg.eigh(np.nan_to_num(scaled, copy=False))
        seen = np.abs(values) > _FLAT
        self.pinned, self._values = pinned, np.abs(values[seen])
        self._basis = _compact(basis[:, kept] / scale[kept])
        self._vectors = vectors[:, seen]
        self._apart = None if curvature.apart is None else _compact(curvature.apart)

    def __call__(self, gradients: Matrix, damping: float) -> Matrix:
        """Return the Newton step for a gradient, or for one in each row."""
        weights = gradients @ self._basis @ self._vectors / (self._values + damping)
        steps = self._basis @ (self._vectors @ weights.T)
        if self._apart is not None:
            steps += self._apart @ (gradients @ self._apart).T / (1 + damping)
        return np.asarray(steps).T


def _compact(matrix: Matrix) -> Matrix:
    """Most directions of a large model move one entry each."""
    if matrix.size < 2**17 or np.count_nonzero(matrix) > matrix.size / 5:
        return matrix
    from scipy.sparse import csr_array

    return cast(Matrix, csr_array(matrix))
