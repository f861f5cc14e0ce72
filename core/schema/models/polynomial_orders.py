"""The orders of a polynomial model, and the states and delays that follow from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

MAX_ORDER = 500


@dataclass(frozen=True)
class Orders:
    """Degrees of A, C and D; for each input the length of B, the degree of F and the delay.

    If the noise `drifts`, it is integrated, and `states` are those of the differenced signals.
    """

    na: int
    nc: int
    nd: int
    nb: tuple[int, ...]
    nf: tuple[int, ...]
    nk: tuple[int, ...]
    drifts: bool = False

    @property
    def reach(self) -> int:
        """The number of first rows that depend on earlier signals other than through an F."""
        lags = zip(self.nb, self.nf, self.nk, strict=True)
        return max([self.na, *(nb + nk - 1 - nf for nb, nf, nk in lags if nb)])

    @property
    def states(self) -> int:
        """The order of the predictor."""
        return sum(self.nf) + max(self.nc, self.nd + self.reach)

    @cached_property
    def undelayed(self) -> Self:
        """These orders with only as much of each delay as costs no state."""
        least = replace(self, nk=tuple(min(nk, 1) for nk in self.nk))
        room = max(least.reach, self.nc - self.nd)
        lags = zip(self.nb, self.nf, self.nk, strict=True)
        return replace(self, nk=tuple(min(nk, room + 1 + nf - nb) for nb, nf, nk in lags))

    @cached_property
    def delays(self) -> tuple[int, ...]:
        """The rest of each delay."""
        lags = zip(self.nb, self.nk, self.undelayed.nk, strict=True)
        return tuple(nk - kept if nb else 0 for nb, nk, kept in lags)
