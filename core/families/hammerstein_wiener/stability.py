"""How unstable the linear block of a long simulation may be.

A pole to spare can leave the unit circle unseen: a zero hides it from the input, and the initial
state cancels what is left. On an excerpt that costs nothing. Over the whole record its growth
makes every other parameter bend to the cancellation, and the model simulates no other record.
"""

import math

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.families.hammerstein_wiener.guesses import is_long
from core.families.hammerstein_wiener.layout import Layout
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.pieces import Segments
from core.forms.nonlinear.shooting import PlainNoise, Shooting
from core.numerics.roots import drawn_in, radius, root_constraints

# The outputs' early changes are those in the first of so many stretches.
_STRETCHES = 10
# An output grows if its whole range is this many times that of the first stretch; a random walk's
# is three times. If none does, a mode may still grow e times, as an estimated integrator's can.
_GROWING = 2
# A step aims this share of the way from the unit circle to the limit, and may overshoot a little.
_AIM = 0.99


def largest_pole(data: Data) -> float:
    """Return the size of pole that the outputs allow.

    A mode that shows in an output multiplies what early rows put into it. So it cannot have grown
    by more than the output's whole range over its early change in a row.
    """
    y, growth = max((experiment.y for experiment in data.experiments), key=len), math.e
    for signal in y.T:
        if len(known := signal[~np.isnan(signal)]) >= 2 * _STRETCHES:
            early = known[: len(known) // _STRETCHES]
            if np.ptp(known) > _GROWING * np.ptp(early):
                change = np.abs(np.diff(early if np.ptp(early) else known)).mean()
                growth = max(growth, np.ptp(known) / change)
    return float(growth ** (1 / len(y)))


class Simulator(Shooting):
    """One simulation for each experiment: multiple shooting is for a poor start, and the
    initialiser's already simulates well. On a long record, poles keep within `largest_pole`
    if they `start` there."""

    def __init__(self, form: Nonlinear, layout: Layout, start: Vector) -> None:
        parameters, whole = layout.parameters, Segments(form, form.timeline.spans)
        super().__init__(form, parameters, PlainNoise.of(form, parameters, start), whole, "needed")
        self._a, limit = layout.a, largest_pole(form.data)
        self._limited = (
            parameters.free[self._a].all() and is_long(form.data) and radius(start[self._a]) < limit
        )
        self._limit, self._rim = limit, 1 + _AIM * (limit - 1)

    def errors(self, point: Vector) -> Matrix | None:
        if self._limited and radius(point[self._a]) > self._limit:
            return None
        return super().errors(point)

    def constraints(self, point: Vector) -> tuple[Matrix, Vector]:
        if not self._limited:
            return super().constraints(point)
        own, slack = root_constraints(point[self._a], self._rim)
        normals = np.zeros((len(slack), len(point)))
        normals[:, self._a] = own
        return normals, slack

    def repair(self, point: Vector) -> Vector:
        if self._limited and np.isfinite(point[self._a]).all():
            point = point.copy()
            point[self._a] = drawn_in(point[self._a], self._rim)
        return point
