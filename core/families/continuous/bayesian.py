"""A model in continuous time as the samplers see it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from core.arrays import Vector
from core.families.continuous import density
from core.families.continuous.noise import TIME, VARIANCE
from core.forms.bayesian import (
    WIDE,
    Bayesian,
    Likelihood,
    SampledParameters,
    weak_normal,
    weak_variance,
)
from core.forms.density import Density
from core.language.distributions import Prior
from core.uncertainty.estimate import Estimate

if TYPE_CHECKING:
    from core.families.continuous.family import Continuous


class ContinuousBayesian(Bayesian):
    def __init__(self, family: "Continuous") -> None:
        super().__init__(family.parameters)
        self._family = family

    def sampled(self, theta: Vector, estimate: Estimate | None, sampler: str) -> SampledParameters:
        """A free state basis is held where the estimate has it. The noise's shape is always drawn,
        even if it had no effect there."""
        found, family = super().sampled(theta, estimate, sampler), self._family
        moving = family.identified(
            theta, found.moving | (family.noise_shape & self.parameters.free)
        )
        basis = found.basis if family.free_basis is None else family.free_basis
        unidentified = found.unidentified & ~basis
        return replace(found, moving=moving, basis=basis & moving, unidentified=unidentified)

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        family, theta, p = self._family, sampled.theta, self.parameters
        (y_mean, y_scale), noises = family.data.output_moments, family.kernel_model.noises
        centres, scales = np.zeros(len(theta)), family.prior_scales(theta)
        for name, mean in (
            ("offset", y_mean),
            ("rest_output", y_mean),
            ("input_offset", family.data.input_moments[0]),
        ):
            if name in p.slices:
                centres[p.slices[name]] = np.resize(mean, p.indices(name).size)
        # A disturbance that is slower than the record is a level or a drift.
        scales[noises[noises[:, TIME] >= 0, TIME]] = family.duration / WIDE**2
        priors: list[Prior | None] = list(map(weak_normal, centres, scales, theta))
        for at, scale in zip(noises[:, VARIANCE], y_scale, strict=True):
            priors[at] = weak_variance(scale, theta[at])
        return priors

    def admits(self, theta: Vector) -> bool:
        return self._family.admits(theta)

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        ordered = len(self._family.order_normals)
        return ["The prior keeps tau1 ≥ tau2 ≥ tau3."] if ordered else []

    def exact(self, theta: Vector) -> Likelihood:
        family = self._family
        records, p = family.records, self.parameters
        table, waits, noises, owners, limits, step = records.model
        moving = np.flatnonzero(p.free)
        arrays: list[Any] = [table, waits, noises, owners, limits]
        arrays += [np.array([step, len(records.each), *records.counts]), moving, family.order_pairs]
        for one in records.each:
            arrays += [*one, np.empty(one.y.shape)]
        per_row = (5 + family.realisation.order**2) * (20 if family.data.uneven else 1)
        cost = 3000 * len(table) * len(records.each) + family.data.rows * per_row
        return Likelihood(Density(density.log_likelihood, p.size, arrays), cost, smooth=True)
