"""The log-likelihood over a form's coordinates, and its curvature."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.linear_gaussian.coordinates import symmetric_score
from core.forms.linear_gaussian.form import Curvature, LinearGaussian
from core.forms.restriction import Restriction
from core.numerics.differences import STEP, Differences


@dataclass(slots=True)
class Spot:
    """The moving entries of a point, its θ, and the log-likelihood and its gradient there."""

    x: Vector
    theta: Vector
    value: float
    gradient: Vector


class Surface:
    """The log-likelihood in the coordinates that the form chooses at `theta`, less any
    `restriction`."""

    def __init__(
        self, form: LinearGaussian, theta: Vector, restriction: Restriction | None = None
    ) -> None:
        self.form, self.coordinates, self.restriction = form, form.coordinates(theta), restriction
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
        if self.restriction is not None:
            value -= self.restriction.value(point)
            gradient = gradient - self.restriction.slopes(point)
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

    def constraints(self, x: Vector) -> tuple[Matrix, Vector]:
        normals, slack = self.coordinates.constraints(self.point(x))
        return normals[:, self.coordinates.entries], slack

    def _score(self, spot: Spot) -> Vector:
        return self.form.pull_back(self.form.evaluate(spot.theta))

    def curvature(self, spot: Spot) -> Curvature:
        point = self.point(spot.x)
        if (found := self.form.curvature(self.coordinates, point, spot.theta)) is not None:
            if self.coordinates.has_saddles:
                extra = self.coordinates.factor_curvature(point, self._score(spot))
                found.information[...] += found.basis.T @ extra @ found.basis
            return found
        basis = np.diag(list(map(self._differences(spot).deviation, range(len(spot.x)))))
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
        return self._differences(spot).hessian(basis, central)

    def is_on_edge(self, spot: Spot, basis: Matrix) -> bool:
        """Whether `observed` would meet the edge of the models, and so measure only rounding."""
        normals, slack = self.constraints(spot.x)
        return bool((slack < STEP * np.linalg.norm(normals @ basis, axis=1)).any())

    def _differences(self, spot: Spot) -> Differences:
        def gradient_at(x: Vector) -> Vector | None:
            return None if (other := self.spot(x)) is None else -other.gradient

        return Differences(gradient_at, spot.x, -spot.gradient)
