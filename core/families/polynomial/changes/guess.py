"""Starting values from the changes in the signals."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.families.polynomial import start
from core.families.polynomial.changes.innovations import OWN_AT
from core.families.polynomial.changes.records import Changes
from core.families.polynomial.guess import Guesser
from core.families.polynomial.kernels import ABSENT
from core.families.polynomial.structure import Record, Structure
from core.schema.theta import Parameters


class ChangesGuesser(Guesser):
    """Rows of zeros go ahead of a plant at rest, so that the regressions see an early step."""

    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        data: Data,
        records: list[Record],
        changes: Sequence[Changes],
    ) -> None:
        super().__init__(structure, parameters, data, records, None)
        self._changes = changes
        ahead = 0 if structure.free_start else self._order + max(structure.orders.nk, default=0)
        self._edges = np.cumsum([0, *(ahead + len(record.y) for record in changes)])
        self._z = z = np.zeros((len(self._z), self._edges[-1]))
        for first, record in zip(self._edges[:-1] + ahead, changes, strict=True):
            rows = slice(first, first + len(record.y))
            y = record.y if structure.orders.drifts else record.y - record.y[0]
            z[start.OUTPUT, rows] = y / data.output_moments[1][0]
            z[start.FIRST_INPUT :, rows] = record.u / data.input_moments[1][:, None]

    def _in_units(self, theta: Vector, constant: float, simulation: bool, keep: bool) -> Vector:
        s, p = self._s, self._parameters
        theta, unstated = super()._in_units(theta, 0.0, simulation, keep), np.isnan(p.given)
        if s.offset == ABSENT:
            return theta
        inputs = slice(s.offset + 1, s.levels.stop)
        if not s.free_start:
            theta[inputs] = np.where(unstated[inputs], self._changes[0].rest, theta[inputs])
        for record in () if s.orders.drifts else self._changes:
            at = s.offset if record.plan[OWN_AT] == ABSENT else record.plan[OWN_AT]
            if unstated[at] and np.isfinite(gap := record.y[0] - record.level(s, theta)):
                theta[at] += gap
        return np.asarray(theta.clip(p.lower, p.upper))
