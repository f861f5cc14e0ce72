"""What a survey explores: a log-likelihood or a log posterior over the free entries of θ."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.language.distributions import Prior
from core.numerics.compiled import kernel
from core.numerics.densities import encode, log_prior
from core.numerics.optimiser.scoring import Quadratic, Scoring, Walls
from core.schema.theta import Parameters

# The step of a difference of a prior's slope, as a share of the distance to zero or to a bound.
_STEP = 1e-4


class Landscape(ABC):
    """A value takes about `cost` nanoseconds, rests on so many `rows`, and has an error of `noise`.

    `objective` is for the optimiser, and is None where there are only values. `delays` are the
    entries that delay an input. There is no value beyond the `walls`.
    """

    cost: float
    rows: int
    noise = 0.0
    delays: Indices = np.empty(0, int)
    objective: Scoring | None = None
    walls: Walls | None = None

    @abstractmethod
    def values(self, points: Matrix) -> Vector:
        """Return the height at each row, or -inf."""


@kernel
def _log_priors(
    codes: Indices, arguments: Matrix, lower: Vector, upper: Vector, points: Matrix, slopes: Matrix
) -> Vector:
    values = np.empty(len(points))
    for i in range(len(points)):
        values[i] = log_prior(codes, arguments, points[i], slopes[i])
        for j in range(len(codes)):
            for gap, sign in ((points[i, j] - lower[j], 1.0), (upper[j] - points[i, j], -1.0)):
                if gap < np.inf:
                    values[i] += np.log(gap)
                    slopes[i, j] += sign / gap
    return values


class LogPrior:
    """The priors' log density in the samplers' coordinates, as a function of θ itself.

    Those coordinates are logarithms and logits, whose Jacobian is the distance to each bound. With
    it the density has no pole on a bound, and its modes are those that the samplers meet.
    """

    def __init__(
        self, parameters: Parameters, free: Indices, priors: Mapping[int, Prior | None]
    ) -> None:
        self._lower, self._upper = parameters.lower[free], parameters.upper[free]
        self._encoded = encode([priors[entry] for entry in free.tolist()])

    def values(self, points: Matrix, slopes: Matrix | None = None) -> Vector:
        slopes = np.empty_like(points) if slopes is None else slopes
        return _log_priors(*self._encoded, self._lower, self._upper, points, slopes)

    def added_to(self, likelihood: Quadratic, x: Vector) -> Quadratic:
        """The priors are independent, so one difference gives every curvature."""
        room = np.minimum(x - self._lower, self._upper - x)
        steps = _STEP * np.minimum(room, np.where(x == 0, 1.0, np.abs(x)))
        value = self.values(np.array([x, x + steps]), slopes := np.empty((2, len(x))))[0]
        return Quadratic(
            likelihood.value + value,
            likelihood.gradient + slopes[0],
            likelihood.information + np.diag(np.abs(slopes[1] - slopes[0]) / steps),
        )


def standard_errors(information: Matrix) -> Vector:
    """They are enormous for entries that the information does not determine."""
    units = np.maximum(information.diagonal(), 1e-200) ** -0.5
    values, axes = np.linalg.eigh(information * units * units[:, None])
    return np.asarray(units * np.sqrt(np.square(axes) @ (1 / np.maximum(values, 1e-14))))
