"""The uncertainty of a stretch of θ, as if that were all of it."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.uncertainty.bounds import Bounds, Function
from core.uncertainty.propagation import Uncertainty


@dataclass(frozen=True)
class PartOf:
    whole: Uncertainty
    entries: slice

    @property
    def kind(self) -> Literal["asymptotic", "draws", "none"]:
        return self.whole.kind

    @property
    def theta(self) -> Vector:
        return self.whole.theta[self.entries]

    @property
    def factor(self) -> Matrix:
        return self.whole.factor[self.entries]

    def bounds(self, function: Function) -> Bounds:
        return self.whole.bounds(lambda thetas: function(thetas[:, self.entries]))

    def sample(self, function: Function, rng: np.random.Generator) -> Array:
        return self.whole.sample(lambda thetas: function(thetas[:, self.entries]), rng)

    def without(self, entries: Mask) -> Self:
        unread = np.ones(len(self.whole.theta), bool)
        unread[self.entries] = entries
        return type(self)(self.whole.without(unread), self.entries)
