"""Values with their 95% limits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.schema.results import Band, Summary

# From rows of θ to an array with an entry for each row.
Function: TypeAlias = Callable[[Matrix], Array]

Z95 = 1.959963984540054
# The values of θ, or of a function of it, that are handled at once.
_BATCH = 2**16


def each(function: Callable[[Vector], Array]) -> Function:
    return lambda thetas: np.array(list(map(function, thetas)))


def batches(rows: Matrix, values: int) -> Iterator[Matrix]:
    """Split rows of θ for a function that gives so many values for each."""
    size = max(_BATCH // max(values, rows.shape[1], 1), 1)
    return (rows[first : first + size] for first in range(0, len(rows), size))


@dataclass(frozen=True)
class Bounds:
    """Values with their standard deviations and 95% limits, all of one shape; NaN if unknown."""

    value: Array
    std: Array
    lower: Array
    upper: Array

    @classmethod
    def normal(cls, value: Array, std: Array) -> Self:
        return cls(value, std, value - Z95 * std, value + Z95 * std)

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> Self:
        return type(self)(self.value[index], self.std[index], self.lower[index], self.upper[index])

    def reaching(self, lower: Array, upper: Array) -> Self:
        """Return the bounds, widened where they fall short of those limits."""
        return replace(
            self, lower=np.minimum(self.lower, lower), upper=np.maximum(self.upper, upper)
        )

    def band(self, brief: bool = False) -> Band:
        """Return a curve; a `brief` one is rounded and has no `std`."""
        if np.isnan(self.std).all():
            return Band(value=self.value.tolist(), std=None, lower=None, upper=None)
        if brief:
            value, lower, upper = rounded(np.stack([self.value, self.lower, self.upper]))
            return Band(value=value, lower=lower, upper=upper)
        return Band(**{name: curve.tolist() for name, curve in vars(self).items()})

    def summaries(self, names: Sequence[str]) -> dict[str, Summary]:
        columns = (array.tolist() for array in (self.value, self.std, self.lower, self.upper))
        return {
            name: Summary(value=value, std=std, interval=(low, high))
            if std < math.inf
            else Summary(value=value if math.isfinite(value) else None, std=None, interval=None)
            for name, value, std, low, high in zip(names, *columns, strict=True)
        }


def rounded(curves: Array) -> Any:
    """Return lists with six digits of each value's size, or of the first curve's range if less."""
    size = np.fmin(np.abs(curves), np.fmax.reduce(curves[0]) - np.fmin.reduce(curves[0]))
    scale = 10 ** np.clip(5 - np.floor(np.log10(size + 1e-100)), 0, 200)
    return (np.rint(curves * scale) / scale).tolist()
