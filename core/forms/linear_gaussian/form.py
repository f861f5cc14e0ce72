"""What a family supplies to get the exact likelihood, its score and the states."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.forms.linear_gaussian.coordinates import Coordinates
from core.forms.restriction import Restriction
from core.numerics.kalman.smoother import Matrices, Smoothed, log_likelihood, smooth
from core.schema.theta import Parameters, is_semidefinite


@dataclass(slots=True)
class Evaluation:
    """The log-likelihood at θ, -inf if there is none, with each experiment's model and smoother."""

    theta: Vector
    log_likelihood: float
    models: Sequence[Matrices]
    smoothed: Sequence[Smoothed]


class Curvature(NamedTuple):
    """The information along the columns of `basis`, which are moves of a point's entries.

    Unless it is `exact` it only guides a climb, and shows which directions have no information.
    The columns of `apart` are more moves, each of unit information and coupled to no other: the
    covariance of many outputs has thousands.
    """

    basis: Matrix
    information: Matrix
    exact: bool
    apart: Matrix | None = None


class LinearGaussian(ABC):
    """A family needs only `matrices` and `pull_back`. The rest makes estimation faster.

    `free_basis` marks the entries of θ that depend on an arbitrary state basis, if there is one.
    A `restriction` is as for a predictor, on the points of the form's `coordinates`.
    """

    has_m_step = False
    free_basis: Mask | None = None
    restriction: Restriction | None = None
    # The rows that are the user's, where the form has others between them.
    reported: slice | Indices = slice(None)

    def __init__(self, data: Data, parameters: Parameters, states: Sequence[str]) -> None:
        self.data, self.parameters, self.states = data, parameters, states

    @abstractmethod
    def matrices(self, theta: Vector) -> Sequence[Matrices]:
        """Return the model of each experiment."""

    @abstractmethod
    def pull_back(self, at: Evaluation) -> Vector:
        """Return the score, laid out like θ, from the gradients in `at.smoothed`.

        The two mirror entries of a covariance share the derivative of moving both.
        """

    def log_likelihood(self, theta: Vector) -> float:
        """Return the log-likelihood from the filter alone."""
        pairs = zip(self.matrices(theta), self.data.experiments, strict=True)
        return self._total(theta, sum(log_likelihood(model, part.y) for model, part in pairs))

    def evaluate(self, theta: Vector, variances: bool = False) -> Evaluation:
        models = self.matrices(theta)
        pairs = zip(models, self.data.experiments, strict=True)
        smoothed = [smooth(model, part.y, variances) for model, part in pairs]
        total = self._total(theta, sum(part.log_likelihood for part in smoothed))
        return Evaluation(theta, total, models, smoothed)

    def _total(self, theta: Vector, total: float) -> float:
        """Return the log-likelihood, given the sum of the experiments' own."""
        return total if abs(total) < np.inf else -np.inf

    @property
    def is_prediction_error(self) -> bool:
        """Whether the likelihood is that of a constant gain K that may take any value."""
        return False

    def work(self) -> float:
        """Return the rough cost of `evaluate` in nanoseconds, from the sizes alone."""
        size = len(self.states) + len(self.data.outputs)
        return 2e5 + self.data.rows * (500 + 15 * size**2 + size**3 / 5)

    def covariances(self) -> list[Indices]:
        """Return the places in θ of each matrix that must stay positive semidefinite."""
        declared = self.parameters.declared.values()
        return [self.parameters.indices(array.name) for array in declared if array.covariance]

    def noise_powers(self) -> Vector | None:
        """Return the power of s by which each entry grows as all the estimated variances do by s,
        or None if no noise is estimated."""
        powers = np.zeros(self.parameters.size)
        for places in self.covariances():
            powers[places] = self.parameters.free[places]
        return powers if powers.any() else None

    def noise_order(self) -> int:
        """Return how many estimated coefficients shape the noise, for each output: the gain has one
        for each state, and it depends only on the ratios of the variances."""
        powers, outputs = self.noise_powers(), len(self.data.outputs)
        count = 0 if powers is None else np.count_nonzero(powers * self.parameters.independent)
        return min(len(self.states), max(int(count) // outputs - 1, 0))

    def allows(self, theta: Vector) -> bool:
        inside = self.parameters.admits(theta)
        return inside and all(is_semidefinite(theta[at]) for at in self.covariances())

    def free_entries(self, theta: Vector) -> Mask:
        """Return the entries to move from θ."""
        return self.parameters.free

    def coordinates(self, theta: Vector) -> Coordinates:
        return Coordinates(self.parameters, self.free_entries(theta), self.covariances(), theta)

    def slope(self, coordinates: Coordinates, point: Vector, theta: Vector) -> tuple[float, Vector]:
        """Return the log-likelihood at a point, which stands for θ, and its gradient there."""
        at = self.evaluate(theta)
        if at.log_likelihood == -np.inf:
            return at.log_likelihood, point
        return at.log_likelihood, coordinates.pull(point, self.pull_back(at))

    def curvature(self, coordinates: Coordinates, point: Vector, theta: Vector) -> Curvature | None:
        """Return the information at a point, or None to have it found by differences."""
        return None

    def completed(self, theta: Vector) -> Vector:
        """Return the θ of an analysis, with values for what the job has left to the data."""
        return theta

    def completed_draw(self, theta: Vector, centre: Vector, rng: np.random.Generator) -> Vector:
        """Return a draw of θ for an analysis, with draws of what the job has left to the data, and
        with states that mean the same as those of the `centre`."""
        return theta

    def conditioned(self, theta: Vector) -> Vector:
        """Return θ, or one of the same likelihood from which steps lose less to rounding."""
        return theta

    def canonical(self, theta: Vector) -> Vector:
        """Return a θ of the same likelihood, in the form to be reported."""
        return theta

    def maximise(self, at: Evaluation, free: Mask) -> Vector:
        """Return the θ of EM's next iteration, if the form `has_m_step`."""
        raise TypeError(f"{type(self).__name__} has no M-step")
