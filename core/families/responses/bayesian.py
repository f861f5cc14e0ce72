"""The posterior given measured responses. The lines keep the weights of the point estimate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Indices, Mask, Vector
from core.forms.bayesian import Bayesian, Likelihood, SampledParameters, weak_normal, weak_variance
from core.forms.density import PythonDensity
from core.forms.frequency.blocks import OMEGA, TAU1, Coefficients, is_stable
from core.forms.frequency.noise import noises
from core.language.distributions import Prior
from core.schema.models.continuous import ABSENT, PROCESS
from core.schema.theta import Parameters
from core.uncertainty.estimate import Estimate

# The time of a value, in nanoseconds: for each block, and for each line and coefficient.
_CALL, _EACH = 30_000, 5


class ResponsePosterior(Bayesian):
    """`criteria` are those of the groups, whose channels in turn have their `variances` in θ."""

    def __init__(
        self, parameters: Parameters, criteria: list[Coefficients], variances: Indices, basis: Mask
    ) -> None:
        super().__init__(parameters)
        self._criteria, self._variances, self._basis = criteria, variances, basis
        self._blocks = [block for one in criteria for block in one.paths[0].blocks]
        self._channels = [
            (channel, path, one.entries)
            for one in criteria
            for channel, path in zip(one.channels, one.paths, strict=True)
        ]

    def sampled(self, theta: Vector, estimate: Estimate | None, sampler: str) -> SampledParameters:
        sampled = super().sampled(theta, estimate, sampler)
        if not self._basis.any():
            return sampled
        moving = sampled.moving & ~self._basis
        moving[self._criteria[0].entries] = True
        unidentified = sampled.unidentified & ~self._basis
        return replace(sampled, moving=moving, unidentified=unidentified, basis=self._basis)

    def default_priors(self, sampled: SampledParameters) -> Sequence[Prior | None]:
        """Only the data give a coefficient of a power of s a scale."""
        sizes = np.abs(sampled.theta) + sampled.std
        priors = [weak_normal(0.0, size or 1.0, 0.0) for size in sizes]
        for entry in self._variances:
            priors[entry] = weak_variance(math.sqrt(sizes[entry] or 1.0), 0.0)
        return priors

    def admits(self, theta: Vector) -> bool:
        for block in self._blocks:
            if block.kind == PROCESS:
                lags = [theta[at] for at in block.places[TAU1:OMEGA] if at != ABSENT]
                if lags != sorted(lags, reverse=True):
                    return False
            elif self._criteria[0].stable and not is_stable(block, theta):
                return False
        return True

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        return ["The plant is taken to be stable."] * self._criteria[0].stable

    @cached_property
    def _shares(self) -> list[float]:
        """What each channel's lines count for, given how their errors hang together."""
        found = (noises(one, one.origin) for one in self._criteria)
        return [1 / noise.inflation for own in found for noise in own]

    def _log_likelihood(self, theta: Vector, slope: Vector | None, key: int) -> float:
        if not (np.isfinite(theta).all() and self.admits(theta)):
            return -math.inf
        total = 0.0
        if slope is not None:
            slope[:] = 0.0
        each = zip(self._channels, self._variances, self._shares, strict=True)
        for (channel, path, entries), place, share in each:
            lines, variance, wanted = channel.lines, theta[place], slope is not None
            response, rows = path.with_slopes(theta, lines.frequencies, entries if wanted else None)
            errors = channel.weights * (lines.values - response)
            ratio = channel.variance(errors) / variance
            if not 0 < ratio < math.inf:
                return -math.inf
            total -= share * (channel.cost(variance) + len(lines) * (ratio - 1))
            if slope is not None:
                slope[entries] += (
                    (rows @ (channel.weights * errors.conj())).real * 2 * share / variance
                )
                slope[place] = share * len(lines) * (ratio - 1) / variance
        return total

    def exact(self, theta: Vector) -> Likelihood:
        work = sum(len(channel.lines) * len(entries) for channel, _, entries in self._channels)
        cost = _CALL * len(self._blocks) + _EACH * work
        return Likelihood(PythonDensity(self._log_likelihood, len(theta)), cost, smooth=True)
