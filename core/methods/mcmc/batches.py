"""A rough effective sample size by batch means (Geyer, 1992), kept up as a chain runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from core.arrays import Matrix, Vector
from core.state import State

# So many parameters are followed, through up to so many batches.
_FOLLOWED, _BATCHES = 16, 64


@dataclass(frozen=True)
class Batches(State):
    """Of `count` draws less their `origin`: the `sums` of each batch, and the sum of all `squares`.

    The batches double in `length` whenever all are full.
    """

    origin: Vector
    sums: Matrix
    squares: Vector
    length: int = 1
    count: int = 0

    @classmethod
    def about(cls, draw: Vector) -> Self:
        origin = draw[:_FOLLOWED].copy()
        return cls(origin, np.zeros((_BATCHES, len(origin))), np.zeros(len(origin)))

    def added(self, draws: Matrix) -> Self:
        sums, length, count = self.sums.copy(), self.length, self.count
        while count + len(draws) > _BATCHES * length:
            sums[: _BATCHES // 2] = sums[::2] + sums[1::2]
            sums[_BATCHES // 2 :] = 0.0
            length *= 2
        values = np.subtract(draws[:, :_FOLLOWED].T, self.origin[:, None], order="C")
        starts = np.arange(-(count % length), len(draws), length).clip(0)
        sums[count // length :][: len(starts)] += np.add.reduceat(values, starts, axis=1).T
        squares = self.squares + np.einsum("ij,ij->i", values, values)
        return type(self)(self.origin, sums, squares, length, count + len(draws))

    def efficiency(self) -> float | None:
        """Return the least ESS of one draw, once the batches are long enough to tell."""
        if self.count < 4 * _BATCHES:
            return None
        variance = self.squares / self.count - (self.sums.sum(axis=0) / self.count) ** 2
        between = (self.sums[: self.count // self.length] / self.length).var(axis=0, ddof=1)
        return float(np.nan_to_num(variance / between).min() / self.length)
