"""A likelihood and the priors as one density over unconstrained coordinates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.bayesian import Likelihood
from core.forms.density import Density
from core.methods.base import State
from core.methods.mcmc import kernels
from core.methods.mcmc.space import Space

# Up to this many coordinates, hidden values share the parameters' full covariance.
_DENSE = 150


@dataclass(frozen=True)
class Shape:
    """A guess at the posterior: x = `centre` + blockdiag(`root`, `scales`) z, for z ~ N(0, I)."""

    centre: Vector
    root: Matrix
    scales: Vector

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(state["centre"], state["root"], state["scales"])

    def whiten(self, rows: Matrix) -> Matrix:
        """Return z for rows of x."""
        z, dense = rows - self.centre, len(self.root)
        # Rows of one size keep the pivoting free of the parameters' units.
        sizes = np.linalg.norm(self.root, axis=1)
        z[:, :dense] = (z[:, :dense] / sizes) @ np.linalg.inv(self.root / sizes[:, None]).T
        z[:, dense:] /= self.scales
        return z

    def move(self, z: Vector) -> Vector:
        return np.concatenate([self.root @ z[: len(self.root)], self.scales * z[len(self.root) :]])


class Posterior:
    """The first `dense` of the `size` coordinates are given a full covariance."""

    def __init__(self, space: Space, likelihood: Likelihood) -> None:
        self.space, self.likelihood = space, likelihood
        self.size = space.size + len(likelihood.hidden)
        self.dense = self.size if self.size <= _DENSE and likelihood.peaked else space.size
        self.cost = 30 + likelihood.cost + 10 * space.size + 0.2 * self.dense**2 + self.size
        inner = likelihood.density
        inner.point[: len(space.frame.theta)] = space.frame.theta
        arrays = [np.array([inner.handle]), *space.table()]
        self.density = Density(kernels.log_posterior, self.size, arrays, [inner])

    def first_shape(self, theta: Vector) -> Shape:
        """Return θ and the hidden values' start, with sizes that are right only in their units."""
        x = self.space.coordinates(theta)
        scales = np.concatenate([self.space.guessed_scales(), self.likelihood.spread])
        centre = np.concatenate([x, self.likelihood.hidden])
        return Shape(centre, np.diag(scales[: self.dense]), scales[self.dense :])

    def natural(self, rows: Matrix) -> Matrix:
        """Return the drawn entries of θ for rows of x."""
        return kernels.natural(
            self.density.handle, np.ascontiguousarray(rows[:, : self.space.size])
        )

    def admits(self, x: Vector) -> bool:
        return bool(np.isfinite(self.density(x)))

    def point(self, x: Vector) -> Vector:
        """Return θ and the hidden values."""
        return np.concatenate([self.theta(x), x[self.space.size :]])

    def theta(self, x: Vector) -> Vector:
        return self.space.full(self.natural(x[None])[0])
