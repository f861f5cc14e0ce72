"""The predictor form: prediction errors and their Jacobian."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.forms.restriction import Restriction
from core.schema.results import Message


class Block(NamedTuple):
    """∂errors[rows] / ∂coordinate[columns], as (columns, rows, ny); other columns are zero there.

    Blocks come in the order of their rows, and the reader may overwrite them.
    """

    rows: slice
    columns: Indices
    values: Array


class Chart(NamedTuple):
    """Local coordinates δ about a point, and the Jacobian in them, to be read once.

    The point moves by `basis @ δ` in its `entries`, or by δ itself if there is no basis.
    """

    entries: Indices
    basis: Matrix | None
    blocks: Iterable[Block]
    reach: Vector | None = None
    """How far each coordinate can sensibly move in a step, where the errors may barely tell."""

    @property
    def size(self) -> int:
        return len(self.entries) if self.basis is None else self.basis.shape[1]


class Predictor(ABC):
    """A least-squares problem over points, which are θ unless `encode` and `decode` say otherwise.

    `lower`, `upper` and `nuisance` are laid out like a point. `coloured` says that the plant's
    estimate holds whatever the errors' colour, as in a simulation. `interim` marks a problem that
    only prepares the start of the next. `diagonal` keeps the errors' covariance diagonal.
    `free_basis` marks the entries of θ that depend on an arbitrary state basis. Unless it
    `settles_noise`, `decode` cannot give the errors their covariance, and the likelihood must.
    The likelihood is `conditioned` on so many measured values, whose errors are NaN. A
    `restriction` is offered for the case that the optimum lies on the edge of stability.
    """

    lower: Vector
    upper: Vector
    nuisance: Mask
    coloured = False
    # For each output, the estimated coefficients of the filter that whitens the errors.
    noise_order = 0
    interim = False
    diagonal = False
    settles_noise = True
    conditioned = 0
    # The reported likelihood is multiplied by this, to credit values that a dead time has cost.
    likelihood_scale = 1.0
    free_basis: Mask | None = None
    restriction: Restriction | None = None

    @abstractmethod
    def errors(self, point: Vector) -> Matrix | None:
        """Return (rows, ny) errors, NaN for a missing output, or None if the predictor is unstable.

        Where their variance changes from row to row, scale them to a common one, and then by the
        geometric mean of the factors removed, so that their sum of squares gives the likelihood.
        """

    @abstractmethod
    def chart(self, point: Vector) -> Chart: ...

    def encode(self, theta: Vector) -> Vector:
        return theta

    @abstractmethod
    def decode(self, point: Vector, noise: Matrix) -> Vector:
        """Return θ for a point whose errors have the covariance `noise`."""

    def noise(self, sample: Matrix) -> Matrix:
        """Return the errors' covariance that the model allows, given their sample covariance."""
        return sample

    def canonical(self, point: Vector) -> Vector:
        """Return a point with the same errors, in the coordinates to be reported."""
        return point

    def regular(self, point: Vector, noise: Matrix) -> Vector:
        """Return the point whose Jacobian gives the covariance: this one, unless the coordinates
        are singular near it."""
        return point

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        """Return G and s: to first order, a move m keeps the predictor stable if G m ≤ s."""
        return np.empty((0, len(point))), np.empty(0)

    def repair(self, point: Vector) -> Vector:
        """Return a stable point near one just past the `constraints`, if any is known."""
        return point

    def gives_likelihood(self, point: Vector) -> bool:
        """Whether the Gaussian likelihood of these errors is the model's own."""
        return True

    def warnings(self, theta: Vector) -> list[Message]:
        """Return what this way of fitting has to say of its estimate."""
        return []
