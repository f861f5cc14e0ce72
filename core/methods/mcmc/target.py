"""A likelihood and the priors as one density over unconstrained coordinates."""

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.bayesian import Likelihood
from core.forms.density import Density
from core.methods.mcmc import kernels
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.space import Space

# Up to this many coordinates, hidden values share the parameters' full covariance.
_DENSE = 150
# The nanoseconds that an entry takes if its prior or bounds name others.
_LINK_COST = 60


class Target:
    """The first `dense` of the `size` coordinates are given a full covariance.

    A draw follows from the first `kept` of them. `whole` is the posterior before any folding.
    """

    def __init__(self, space: Space, likelihood: Likelihood) -> None:
        self.space, self.likelihood = space, likelihood
        self.whole, self.kept = self, space.size
        self.size = space.size + len(likelihood.hidden)
        small = self.size <= _DENSE and likelihood.has_mode and not space.effects
        self.dense = self.size if small else max(space.size - space.effects, 1)
        self.cost = 30 + likelihood.cost + 10 * space.size + 0.2 * self.dense**2 + self.size
        inner = likelihood.density
        inner.point[: len(space.sampled.theta)] = space.sampled.theta
        parts = [inner, space.linking.density(inner)] if space.linking else [inner]
        arrays = [np.array([*(part.handle for part in parts), 0]), *space.table()]
        self.density = Density(kernels.log_posterior, self.size, arrays, parts)
        self.cost += _LINK_COST * len(space.parameters.links)

    def first_preconditioner(self, theta: Vector) -> Preconditioner:
        """Return θ and the hidden values' start, with sizes that are right only in their units."""
        x = self.space.coordinates(theta)
        scales = np.concatenate([self.space.guessed_scales(), self.likelihood.spread])
        centre = np.concatenate([x, self.likelihood.hidden])
        return Preconditioner(centre, np.diag(scales[: self.dense]), scales[self.dense :])

    def natural(self, rows: Matrix) -> Matrix:
        """Return the drawn entries of θ for rows of x."""
        return kernels.natural(
            self.density.handle, np.ascontiguousarray(rows[:, : self.space.size])
        )

    def place(self, theta: Vector) -> Vector:
        """Return the coordinates, without any hidden values, that can give θ as a draw."""
        return self.space.coordinates(theta)

    def admits(self, x: Vector) -> bool:
        return bool(np.isfinite(self.density(x)))

    def point(self, x: Vector) -> Vector:
        """Return θ and the hidden values."""
        return np.concatenate([self.theta(x), x[self.space.size :]])

    def theta(self, x: Vector) -> Vector:
        return self.space.full(self.natural(x[None])[0])
