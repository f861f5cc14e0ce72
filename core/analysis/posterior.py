"""Stored draws as the uncertainty of θ."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from core.analysis.bounds import Bounds, Function
from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.parameters import Parameters
from core.source import Draws

# A function of many θ at once sees at most this many draws, evenly spaced.
MOST_DRAWS = 1_000_000
# A curve is computed for this many, or for as few as 200 if their values would exceed _ROOM.
CURVE_DRAWS = 2000
_ROOM = 20_000_000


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
        (chains, length), (entries, columns), seen = self.draws.shape, self._places, 0
        stride = math.ceil(chains * length / max(most, chains))
        for block in self.draws.blocks(chain):
            kept, seen = block[-seen % stride :: stride], seen + len(block)
            thetas = np.tile(self.theta, (len(kept), 1))
            thetas[:, entries] = kept[:, columns]
            if len(kept):
                yield thetas

    def sample(self, function: Callable[[Matrix], Matrix], rng: np.random.Generator) -> Array:
        most = min(MOST_DRAWS, _ROOM // function(self.theta[None]).size)
        chains = range(self.draws.shape[0])
        return np.stack([np.concatenate(list(map(function, self.thetas(c, most)))) for c in chains])

    def bounds(self, function: Function) -> Bounds:
        """Return means and quantiles; for a curve too long to hold, normal limits."""
        centre = function(self.theta)
        room = _ROOM // max(centre.size, 1)
        most = min(self.curves, max(room, 200))
        chains = range(self.draws.shape[0])
        curves = (function(t) for c in chains for block in self.thetas(c, most) for t in block)
        if room >= 200:
            stack = np.array(list(curves))
            lower, upper = np.quantile(stack, [0.025, 0.975], axis=0)
            return Bounds(stack.mean(axis=0), stack.std(axis=0), lower, upper)
        count, (total, squares) = 0, np.zeros((2, *centre.shape))
        for curve in curves:
            count, total, squares = (
                count + 1,
                total + (curve - centre),
                squares + (curve - centre) ** 2,
            )
        return Bounds.normal(
            centre + total / count, np.sqrt(squares / count - (total / count) ** 2)
        )
