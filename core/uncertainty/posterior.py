"""Stored draws as the uncertainty of θ."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.problem.source import Draws
from core.schema.theta import Parameters
from core.uncertainty.bounds import Bounds, Function, batches

# A function of many θ at once sees at most this many draws, evenly spaced.
MOST_DRAWS = 1_000_000
# A curve is computed for this many, or for as few as _LEAST_CURVES if they would exceed _ROOM.
CURVE_DRAWS = 2000
_ROOM, _LEAST_CURVES = 10_000_000, 200


@dataclass(frozen=True)
class Posterior:
    """`theta` is a central value. The entries in `drawn` vary as the stored draws do."""

    theta: Vector
    parameters: Parameters
    drawn: Mask
    draws: Draws
    curves: int = CURVE_DRAWS

    @property
    def kind(self) -> Literal["draws"]:
        return "draws"

    @cached_property
    def factor(self) -> Matrix:
        thetas = np.concatenate(list(self.for_curves(len(self.theta))))
        return np.asarray((thetas - thetas.mean(axis=0)).T / np.sqrt(len(thetas)))

    def without(self, entries: Mask) -> Self:
        return self

    @cached_property
    def _places(self) -> tuple[Indices, Indices]:
        """The entries of θ that vary, and their columns in the draws."""
        columns = {name: i for i, name in enumerate(self.draws.names)}
        names = self.parameters.names
        source = np.array([columns.get(names[twin], -1) for twin in self.parameters.mirror])
        entries = np.flatnonzero(self.drawn & (source >= 0))
        return entries, source[entries]

    def thetas(self, chain: int, most: int) -> Iterator[Matrix]:
        """Yield one chain's share of `most` evenly spaced draws."""
        chains, length = self.draws.shape
        return self.numbered(
            chain, range(0, length, math.ceil(chains * length / max(most, chains)))
        )

    def numbered(self, chain: int, numbers: range) -> Iterator[Matrix]:
        """Yield the draws of a chain that have these numbers."""
        (entries, columns), seen = self._places, 0
        for block in self.draws.blocks(chain):
            ahead, left = numbers.start - seen, max(numbers.stop - seen, 0)
            kept = block[max(ahead, ahead % numbers.step) : left : numbers.step]
            seen += len(block)
            thetas = np.tile(self.theta, (len(kept), 1))
            thetas[:, entries] = kept[:, columns]
            if len(kept):
                yield thetas

    def sample(self, function: Function, rng: np.random.Generator) -> Array:
        most = min(MOST_DRAWS, 2 * _ROOM // function(self.theta[None]).size)
        chains = range(self.draws.shape[0])
        return np.stack([np.concatenate(list(map(function, self.thetas(c, most)))) for c in chains])

    def for_curves(self, values: int) -> Iterator[Matrix]:
        """Yield batches of draws for a curve of so many values."""
        most = min(self.curves, max(_ROOM // max(values, 1), _LEAST_CURVES))
        for chain in range(self.draws.shape[0]):
            yield from batches(np.concatenate(list(self.thetas(chain, most))), values)

    def bounds(self, function: Function) -> Bounds:
        centre = function(self.theta[None])[0]
        tally = Tally(centre)
        for thetas in self.for_curves(centre.size):
            tally.add(function(thetas))
        return tally.bounds()


class Tally:
    """The moments of curves about `centre`, with their quantiles if these are wanted and there is
    room for the curves; otherwise the limits are normal."""

    def __init__(self, centre: Array, quantiles: bool = True) -> None:
        self._centre, self._count, self._sums = centre, 0, np.zeros((2, *centre.shape))
        self._kept: list[Matrix] | None = None
        if quantiles and centre.size * _LEAST_CURVES <= _ROOM:
            self._kept = []

    def add(self, curves: Array) -> None:
        deviations = curves - self._centre
        self._count += len(curves)
        self._sums[0] += deviations.sum(axis=0)
        self._sums[1] += np.einsum("i...,i...->...", deviations, deviations)
        if self._kept is not None:
            self._kept.append(deviations.reshape(len(curves), -1))

    def bounds(self) -> Bounds:
        shift, squares = self._sums / self._count
        mean, std = self._centre + shift, np.sqrt(np.maximum(squares - shift**2, 0.0))
        if self._kept is None:
            return Bounds.normal(mean, std)
        limits, places = np.empty((2, mean.size)), np.array([0.025, 0.975]) * (self._count - 1)
        below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
        # A sort is vectorised, and several times quicker than NumPy's selection of quantiles.
        for first in range(0, mean.size, 256):
            part = slice(first, first + 256)
            ranked = np.concatenate([kept[:, part] for kept in self._kept]).T.copy()
            ranked.sort()
            low, high = ranked[:, below], ranked[:, above]
            limits[:, part] = (low + (high - low) * (places - below)).T
        lower, upper = np.where(np.isnan(mean), np.nan, limits.reshape(2, *mean.shape))
        return Bounds(mean, std, self._centre + lower, self._centre + upper)
