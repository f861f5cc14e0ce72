"""The predictor form of a plant that starts at rest, or whose disturbance drifts."""

from collections.abc import Iterator, Sequence

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.families.polynomial.changes.innovations import MEASURED
from core.families.polynomial.changes.records import Changes, directions
from core.families.polynomial.coordinates import Columns, differences, smooth_signals
from core.families.polynomial.inflation import Inflation
from core.families.polynomial.levels import with_best_level
from core.families.polynomial.predictor import PolynomialPredictor
from core.families.polynomial.structure import Record, Structure
from core.forms.predictor import Block, Chart
from core.schema.theta import Parameters

# The entries that move, their basis, and each experiment's columns.
_Local = tuple[Indices, Matrix | None, list[Columns]]


class ChangesPredictor(PolynomialPredictor):
    """If it `finds_level`, which no error depends on, that is the best constant."""

    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        data: Data,
        records: list[Record],
        changes: Sequence[Changes],
        free: Mask,
        simulation: bool,
        finds_level: bool,
    ) -> None:
        super().__init__(structure, parameters, data, records, free, simulation)
        self._changes, self._bridged, self._finds_level = changes, True, finds_level
        self._locals: dict[tuple[tuple[int, ...], tuple[int, ...]], _Local] = {}
        self._spans = [
            slice(span.start + record.skipped, span.stop)
            for span, record in zip(data.spans, changes, strict=True)
        ]
        self._unseen = np.ones(data.rows, bool)
        for span, record in zip(self._spans, changes, strict=True):
            self._unseen[span] = record.kinds != MEASURED
        count = data.rows - int(np.count_nonzero(self._unseen))
        self.conditioned = data.observations - count
        self._inflation = Inflation(count, self._inflation.lower, self._inflation.upper)

    def _errors(self, point: Vector) -> Vector:
        errors, log_scale = np.zeros(self._data.rows), 0.0
        for span, record in zip(self._spans, self._changes, strict=True):
            errors[span], part = record.innovations(self._structure, point, self._simulation)[:2]
            log_scale += part
        self._evaluated = point
        self._inflation = self._inflation.at(float(errors @ errors), log_scale)
        errors *= np.sqrt(self._inflation.factor)
        errors[self._unseen] = np.nan
        return errors

    def chart(self, point: Vector) -> Chart:
        smooth = smooth_signals(self._structure, point.tolist(), self._simulation)
        choice = smooth, self._held(point) if self._may_hold else ()
        if choice not in self._locals:
            self._locals[choice] = self._local(*choice)
        entries, basis, columns = self._locals[choice]
        return Chart(entries, basis, self._slopes(point, entries, columns))

    def canonical(self, point: Vector) -> Vector:
        if not self._finds_level:
            return point
        s = self._structure
        rests = None if s.free_start else [record.rest for record in self._changes]
        return with_best_level(s, point, self._data, rests)

    def _local(self, smooth: tuple[int, ...], held: tuple[int, ...]) -> _Local:
        s, moving = self._structure, self._moving.copy()
        moving[s.x0].reshape(len(self._changes), s.states)[:, list(held)] = False
        entries, found = np.flatnonzero(moving), []
        basis = np.eye(len(entries)) if smooth else None
        for record in self._changes:
            own, recipes = directions(s, record, moving)
            places, mix = np.searchsorted(entries, own), None
            if basis is not None:
                mix = differences(recipes[:, 0].tolist(), smooth)
                basis[np.ix_(places, places)] = mix.T
            found.append(Columns(places, recipes, mix))
        return entries, basis, found

    def _slopes(self, point: Vector, entries: Indices, columns: list[Columns]) -> Iterator[Block]:
        self._evaluate(point)
        (by_scale, by_squares), found = np.zeros((2, len(entries))), []
        for record, own in zip(self._changes, columns, strict=True):
            white, _, J, slopes, _ = record.innovations(
                self._structure, point, self._simulation, entries[own.places], own.recipes
            )
            by_scale[own.places] += slopes
            by_squares[own.places] += 2 * white @ J
            found.append((J, white))
        s = self._structure
        shared = int(np.searchsorted(entries, s.coefficients))
        return self._inflated(self._spans, columns, found, shared, by_squares, by_scale)
