"""Measured frequency responses, as the numerics see them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from core.arrays import Indices, Mask, Vector
from core.data.records import Data

Complex: TypeAlias = NDArray[np.complex128]


@dataclass(frozen=True)
class Lines:
    """One channel's complex `values` at rising `frequencies`, in radians per unit of time.

    `std` is the root of each value's expected squared error, if it is known.
    """

    frequencies: Vector
    values: Complex
    std: Vector | None = None

    def __len__(self) -> int:
        return len(self.frequencies)

    def __getitem__(self, kept: slice | Indices | Mask) -> Self:
        std = None if self.std is None else self.std[kept].copy()
        return type(self)(self.frequencies[kept].copy(), self.values[kept].copy(), std)

    @cached_property
    def distinct(self) -> int:
        """The number of different frequencies."""
        return int(np.count_nonzero(np.diff(self.frequencies, prepend=-1.0)))

    def relative_error(self, response: Complex) -> float:
        return float(np.linalg.norm(self.values - response) / np.linalg.norm(self.values))

    @cached_property
    def band(self) -> tuple[float, float]:
        """The lowest frequency above zero, and the highest."""
        lowest = self.frequencies[np.searchsorted(self.frequencies, 0.0, side="right")]
        return float(lowest), float(self.frequencies[-1])


@dataclass(frozen=True)
class ResponseData(Data):
    """The `lines` of each channel, by output and then by input. There are no rows in time."""

    lines: tuple[Lines, ...] = ()

    @cached_property
    def observations(self) -> int:
        """The number of real and imaginary parts."""
        return 2 * sum(map(len, self.lines))

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The output and the input of each channel."""
        return [(output, name) for output in self.outputs for name in self.inputs]


def sample_time_for(highest: float) -> float:
    """Return the time by which a model of these data is sampled: the longest of 1, 2 or 5 times a
    power of ten in which the `highest` frequency turns by at most a radian."""
    power = math.floor(-math.log10(highest) + 1e-9)
    steps = (float(f"{digit}e{power}") for digit in (5, 2, 1))
    return next(step for step in steps if step * highest <= 1 + 1e-6)
