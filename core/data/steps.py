"""Steps in an output that no input explains, and records with them taken out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.state import State


@dataclass(frozen=True)
class UnmeasuredStep(State):
    """A unit step in `row`, which reaches an output through a ratio of polynomials in q⁻¹."""

    row: int
    numerator: tuple[float, ...]
    denominator: tuple[float, ...]

    def response(self, rows: int) -> Vector:
        from scipy.signal import lfilter

        step = 1.0 * (np.arange(rows) >= self.row)
        return np.asarray(lfilter(self.numerator, self.denominator, step))


def levelled(data: Data, by_output: Sequence[Sequence[UnmeasuredStep]]) -> Data:
    """Return a single experiment as if each step had come long before it. It keeps the level of its
    last row, from which later data go on."""
    if not any(by_output):
        return data
    (record,) = data.experiments
    y = record.y.copy()
    for signal, steps in zip(y.T, by_output, strict=True):
        for step in steps:
            response = step.response(len(y))
            signal += response[-1] - response
    return replace(data, experiments=(replace(record, y=y),))
