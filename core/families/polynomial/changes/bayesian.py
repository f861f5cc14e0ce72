"""A plant that starts at rest, or whose disturbance drifts, as the samplers see it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from core.arrays import Vector
from core.data.records import Data
from core.families.polynomial import density as d
from core.families.polynomial.bayesian import PolynomialBayesian
from core.families.polynomial.changes import density
from core.families.polynomial.changes.innovations import MEASURED
from core.families.polynomial.changes.records import Changes, directions
from core.families.polynomial.structure import Record, Structure
from core.forms.bayesian import Likelihood, SampledParameters, weak_normal
from core.forms.density import Density
from core.language.distributions import Prior
from core.schema.theta import Parameters


class ChangesBayesian(PolynomialBayesian):
    def __init__(
        self,
        structure: Structure,
        parameters: Parameters,
        data: Data,
        records: list[Record],
        changes: Sequence[Changes],
        noise: str,
    ) -> None:
        super().__init__(structure, parameters, data, records, noise, None)
        self._changes, self._spreading = changes, False

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        priors, ((mean,), (scale,)) = super().default_priors(sampled), self._data.output_moments
        own = self.parameters.slices.get("rest_output", slice(0, 0))
        priors[own] = [weak_normal(mean, scale, value) for value in sampled.theta[own]]
        return priors

    def _likelihood(
        self, theta: Vector, noise: int, bridged: bool = False, power: float = 0.0
    ) -> Likelihood:
        s, size = self._s, self.parameters.size
        count = sum(np.count_nonzero(record.kinds == MEASURED) for record in self._changes)
        settings = [noise, power, d.BRIDGED, self._radius, len(self._changes), count, s.variance]
        arrays: list[Any] = [s.layout, np.array(settings), np.empty(size)]
        for record in self._changes:
            arrays += [record.plan, record.rest, record.u, record.y, record.kinds]
            arrays += directions(s, record, self.parameters.free)
        cost = 2000 * len(self._changes) + self._data.rows * (15 + 2 * s.coefficients)
        return Likelihood(Density(density.log_likelihood, size, arrays), cost, noise != d.UNIFORM)
