"""A model without its likelihood, so that the samplers draw from its priors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from core.arrays import Indices, Mask, Vector
from core.forms.bayesian import Bayesian, Leaning, Likelihood, SampledParameters
from core.forms.density import PythonDensity
from core.language.distributions import Prior
from core.schema.methods import Method
from core.uncertainty.estimate import Estimate

# The nanoseconds of a call from compiled code into Python.
_CALL = 5000.0


class PriorAlone(Bayesian):
    """The priors are just those of the posterior, with any default that is scaled to the data, and
    any limit of stability."""

    def __init__(self, model: Bayesian) -> None:
        super().__init__(p := model.parameters)
        self._model, self._stated = model, bool(p.stated[p.independent].all())

    def optimiser(self, sampler: str) -> Method | None:
        """Only default priors need a point estimate."""
        return None if self._stated else self._model.optimiser(sampler)

    def sampled(self, theta: Vector, estimate: Estimate | None, sampler: str) -> SampledParameters:
        sampled = self._model.sampled(theta, estimate, sampler)
        return replace(sampled, unidentified=np.zeros(len(theta), bool))

    def default_priors(self, sampled: SampledParameters) -> Sequence[Prior | None]:
        return self._model.default_priors(sampled)

    @property
    def unseen(self) -> Mask:
        return self._model.unseen

    def leaning(self, sampled: SampledParameters) -> Leaning:
        """No data hold an entry away from its prior."""
        entries = np.array(list(self.parameters.links), np.int64)
        nothing, none = np.zeros(len(entries)), np.empty((len(entries), 0))
        return Leaning(entries, nothing, nothing, none.astype(np.int64), none)

    def covariances(self) -> list[Indices]:
        return self._model.covariances()

    def exact(self, theta: Vector) -> Likelihood:
        def flat(theta: Vector, slope: Vector | None, key: int) -> float:
            if slope is not None:
                slope[:] = 0.0
            return 0.0 if self._model.admits(theta) else -np.inf

        return Likelihood(PythonDensity(flat, len(theta)), _CALL, smooth=True)

    def log_likelihood(self, theta: Vector) -> None:
        return None

    def admits(self, theta: Vector) -> bool:
        return self._model.admits(theta)

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        return self._model.assumptions(sampled)

    def limited(self, likelihood: Likelihood) -> Likelihood:
        return self._model.limited(likelihood)
