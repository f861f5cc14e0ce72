"""Independent models of separate stretches of θ, as the samplers see them: one sum of densities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.errors import JobError
from core.forms.bayesian import Bayesian, Likelihood, SampledParameters
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, Density, evaluate, indices, vector
from core.language.distributions import Prior
from core.schema.theta import Parameters

# The parts' handles, and for each part in turn where the entries of its point are in the whole.
_HANDLES, _PLACES = OWN, OWN + 1


def _summed(handle: int, mode: int, key: int) -> float:
    point, slope, places = vector(handle, POINT), vector(handle, SLOPE), indices(handle, _PLACES)
    total, first = 0.0, 0
    for part in indices(handle, _HANDLES):
        own, own_slope = vector(part, POINT), vector(part, SLOPE)
        for j in range(len(own)):
            own[j] = point[places[first + j]]
        total += evaluate(part, mode, key)
        if not total > -np.inf:
            return total
        for j in range(len(own) if mode == GRADIENT else 0):
            slope[places[first + j]] = own_slope[j]
        first += len(own)
    return total


class IndependentBayesian(Bayesian):
    """`scales` multiply the parts' log-likelihoods where they are reported, and only there."""

    def __init__(
        self,
        parameters: Parameters,
        parts: Sequence[Bayesian],
        entries: Sequence[slice],
        scales: Sequence[float],
    ) -> None:
        super().__init__(parameters)
        self._parts, self._scales = list(zip(parts, entries, strict=True)), scales

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        return [p for part, at in self._parts for p in part.default_priors(_own(sampled, at))]

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        found = (text for part, at in self._parts for text in part.assumptions(_own(sampled, at)))
        return list(dict.fromkeys(found))

    def admits(self, theta: Vector) -> bool:
        return all(part.admits(theta[at]) for part, at in self._parts)

    def preferred(self, theta: Vector) -> Sequence[str]:
        """Return the samplers that suit every part, or else the one that needs no gradient."""
        first, *others = (part.preferred(theta[at]) for part, at in self._parts)
        return [name for name in first if all(name in other for other in others)] or ["metropolis"]

    def exact(self, theta: Vector) -> Likelihood | None:
        return self._sum([part.exact(theta[at]) for part, at in self._parts])

    def differentiable(self, theta: Vector) -> Likelihood | None:
        return self._sum([part.differentiable(theta[at]) for part, at in self._parts])

    def log_likelihood(self, theta: Vector) -> float | None:
        values = [part.log_likelihood(theta[at]) for part, at in self._parts]
        return None if None in values else float(np.array(values) @ self._scales)

    def surrogate(self, theta: Vector, index: int) -> Likelihood | None:
        """A part that has run out of surrogates keeps its last, or else is smooth as it is."""
        if all(part.surrogate(theta[at], index) is None for part, at in self._parts):
            return None
        found = []
        for part, at in self._parts:
            earlier = (part.surrogate(theta[at], i) for i in range(index, -1, -1))
            found.append(next(filter(None, earlier), None) or part.differentiable(theta[at]))
        return self._sum(found)

    def impossible(self, point: Vector) -> JobError:
        for part, at in self._parts:
            if part.log_likelihood(point[at]) == -np.inf:
                return part.impossible(point[at])
        return super().impossible(point)

    def _sum(self, found: Sequence[Likelihood | None]) -> Likelihood | None:
        """The hidden values of each part follow θ in turn."""
        parts = [one for one in found if one is not None]
        if len(parts) < len(found):
            return None
        places, size = [], self.parameters.size
        for one, (_, at) in zip(parts, self._parts, strict=True):
            places.append(np.r_[at, size : size + len(one.hidden)])
            size += len(one.hidden)
        densities = [one.density for one in parts]
        arrays = [np.array([density.handle for density in densities]), np.concatenate(places)]
        return Likelihood(
            Density(_summed, size, arrays, densities),
            cost=sum(one.cost for one in parts),
            smooth=all(one.smooth for one in parts),
            hidden=np.concatenate([one.hidden for one in parts]),
            spread=np.concatenate([one.spread for one in parts]),
        )


def _own(sampled: SampledParameters, at: slice) -> SampledParameters:
    return replace(
        sampled,
        theta=sampled.theta[at],
        std=sampled.std[at],
        moving=sampled.moving[at],
        unidentified=sampled.unidentified[at],
        basis=sampled.basis[at],
    )
