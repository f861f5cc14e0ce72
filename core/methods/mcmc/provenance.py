"""What stored draws mean, in records that every later release reads.

A draw holds only the entries of θ that move. Which those are, the values of the others, and the
default priors all follow from a point estimate, which another release would find a little
differently, or in another state basis. Chains can go on after an upgrade only on the same
posterior, so these records are part of the stored format: changing them needs a migration.
"""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from core.forms.bayesian import SampledParameters
from core.methods.mcmc.chain import Kept


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")


class PosteriorRecord(_Record):
    """The lead's: the fields of `SampledParameters`, and two of `Setup`."""

    theta: list[float]
    std: list[float]
    moving: list[bool]
    unidentified: list[bool]
    basis: list[bool]
    rank: int
    limited: bool
    undetermined: tuple[str, ...]
    sampler: str

    @classmethod
    def of(cls, sampled: SampledParameters, undetermined: tuple[str, ...], sampler: str) -> Self:
        return cls(**_plain(sampled), undetermined=undetermined, sampler=sampler)

    def sampled(self) -> SampledParameters:
        theta, std = np.array(self.theta), np.array(self.std)
        moving, unidentified, basis = np.array([self.moving, self.unidentified, self.basis])
        return SampledParameters(theta, std, moving, unidentified, basis, self.rank, self.limited)


class ChainRecord(_Record):
    """A chain's: the fields of `Kept`."""

    count: int
    last: list[float]
    best: list[float]
    best_value: float
    counts: list[float]
    warmup: int

    @classmethod
    def of(cls, kept: Kept) -> Self:
        return cls(**_plain(kept))

    def kept(self) -> Kept:
        last, best, counts = map(np.array, (self.last, self.best, self.counts))
        return Kept(self.count, last, best, self.best_value, counts, self.warmup)


def _plain(state: SampledParameters | Kept) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in vars(state).items()}
