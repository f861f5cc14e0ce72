"""What the checks of a posterior need of a model: its likelihood by row, and new data."""

from abc import ABC, abstractmethod

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data


class Replicas(ABC):
    """Rows are those of `data`, with its experiments end to end. `work` is the rough time, in
    nanoseconds, of both methods at one θ."""

    data: Data
    work: float

    @abstractmethod
    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector | None:
        """Return log p(a row's measurements | earlier rows, θ), or None if that has no closed form
        and no estimate. It is NaN in a row that the likelihood takes as given, and otherwise 0 in
        one with no measurement."""

    @abstractmethod
    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        """Return the outputs (rows, ny) of the same experiments run again, with new noise."""
