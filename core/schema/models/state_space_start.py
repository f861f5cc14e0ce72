"""The initial state of a state-space model: given moments, and the choice for a time series."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.data.stationarity import looks_stationary
from core.errors import SpecError
from core.schema.base import Spec
from core.schema.methods import MethodSpec
from core.schema.methods.pe import PeSpec
from core.schema.models.base import (
    UNIT_ROOT,
)
from core.schema.parameters import Number, Numbers
from core.schema.theta import Parameters, is_semidefinite

if TYPE_CHECKING:
    from core.schema.models.state_space import StateSpaceSpec


class InitialMoments(Spec):
    """The distribution of the state in the first row of each experiment."""

    mean: Number | list[Number] = 0.0
    covariance: Numbers
    """A matrix, its diagonal, or one variance for every state."""

    def arrays(self, order: int) -> tuple[Vector, Matrix]:
        try:
            mean = np.broadcast_to(np.array(self.mean, float), order).copy()
            covariance = np.array(self.covariance, float)
            if covariance.ndim < 2:
                covariance = np.diag(np.broadcast_to(covariance, order))
        except ValueError:
            covariance = np.empty(0)
        if covariance.shape != (order, order):
            raise SpecError(
                "model.initial_state",
                f"Its mean or covariance does not have the shape of {order} states.",
                f"Give {order} means and a {order} by {order} matrix, or one number for each.",
            )
        if not np.allclose(covariance, covariance.T, atol=0) or not is_semidefinite(covariance):
            raise SpecError(
                "model.initial_state.covariance",
                "It is not symmetric and positive semidefinite.",
                "Give a covariance matrix.",
            )
        return mean, (covariance + covariance.T) / 2


def uses_likelihood(method: MethodSpec) -> bool:
    plain = ("quadratic", "prediction")
    return not isinstance(method, PeSpec) or (method.loss, method.focus) == plain


def series_start(
    model: "StateSpaceSpec", data: Data, method: MethodSpec
) -> Literal["estimate", "diffuse", "stationary"]:
    parameters = Parameters(model.declare(data), model.parameters)
    A, Q = (parameters.view(parameters.given, name) for name in "AQ")
    free = parameters.free & method.estimates
    moves, varies = (free[parameters.indices(name)] for name in "AQ")
    reaches = _reaches(moves | (np.nan_to_num(A) != 0))
    # A state that no noise reaches has a free response alone, which stationarity rules out.
    if not reaches[:, (varies | (Q > 0)).diagonal()].any(axis=1).all():
        return "estimate"
    for block in np.unique(reaches & reaches.T, axis=0):
        own = np.ix_(block, block)
        if np.isfinite(A[own]).all() and np.abs(np.linalg.eigvals(A[own])).max() > UNIT_ROOT:
            return "diffuse" if method.estimates and not moves[own].any() else "estimate"
    signals = ([part.y[:, i] for part in data.experiments] for i in range(len(data.outputs)))
    return "stationary" if all(map(looks_stationary, signals)) else "estimate"


def _reaches(links: Mask) -> Mask:
    """Return whether state j affects state i in any number of rows, given that for one row."""
    reaches = links | np.eye(len(links), dtype=bool)
    for _ in range(len(links).bit_length()):
        reaches = reaches @ reaches
    return reaches
