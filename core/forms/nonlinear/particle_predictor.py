"""One-step predictions as weighted means over particles, with a Jacobian by differences."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.predictor import Block, Chart, Predictor
from core.parameters import Parameters

# A difference should move the predictions by this share of their errors: well above the roughness
# that resampling leaves, and well within the linear range.
_SIGNAL = 0.1


class ParticlePredictor(Predictor):
    """The random numbers are the same at every θ, and particles are resampled in sorted order, so
    that the cost is nearly continuous."""

    def __init__(self, form: Nonlinear, parameters: Parameters, particles: int) -> None:
        self._form, self._particles, self._free = form, particles, np.flatnonzero(parameters.free)
        self.lower, self.upper, self.nuisance = (
            parameters.lower,
            parameters.upper,
            parameters.nuisance,
        )
        self._box = form.box(parameters, np.arange(parameters.size), reach=0.5)

    def errors(self, point: Vector) -> Matrix | None:
        form = self._form
        run = form.filter(point, 0, self._particles, forecasts=True, sort=True)
        predicted = run.forecasts[form.timeline.measured, 0]
        return form.data.y - predicted if np.isfinite(predicted).all() else None

    def chart(self, point: Vector) -> Chart:
        return Chart(self._free, None, self._blocks(point))

    def _blocks(self, point: Vector) -> Iterator[Block]:
        slopes = np.array([self._slope(point, entry) for entry in self._free.tolist()])
        yield Block(slice(0, slopes.shape[1]), np.arange(len(slopes)), slopes)

    def _slope(self, point: Vector, entry: int) -> Matrix:
        (low, high), size = self._box.room(point), abs(point[entry]) or 1.0
        reach, slope = (
            (0.3 if self._box.soft[entry] else 0.03) * size,
            np.zeros(self._form.data.y.shape),
        )
        for _ in range(3):
            ends = np.array([point, point])
            ends[:, entry] += np.clip([reach, -reach], low[entry], high[entry])
            ahead, behind = map(self.errors, ends)
            if ahead is None or behind is None:
                reach /= 10
                continue
            slope = (ahead - behind) / (ends[0, entry] - ends[1, entry])
            moved = np.sqrt(
                np.nansum((ahead - behind) ** 2, 0) / np.nansum((ahead + behind) ** 2, 0)
            )
            factor = float(np.clip(_SIGNAL / moved.max(), 0.01, 30))
            if 0.4 < factor < 2.5 or (factor > 1 and self._box.soft[entry]):
                break
            reach *= factor
        return slope

    def decode(self, point: Vector, noise: Matrix) -> Vector:
        return point.copy()
