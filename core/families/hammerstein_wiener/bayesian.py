"""Default priors in the units of each block, and the samplers that suit the model."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from math import comb

import numpy as np

from core.arrays import Matrix, Vector
from core.families.hammerstein_wiener.invertible import limited, made_invertible
from core.families.hammerstein_wiener.layout import Layout
from core.forms.bayesian import Likelihood, SampledParameters, weak_normal, weak_variance
from core.forms.linear_gaussian.form import LinearGaussian
from core.forms.nonlinear.bayesian import NonlinearBayesian
from core.forms.nonlinear.form import Nonlinear
from core.language.distributions import Prior
from core.schema.methods import Method
from core.uncertainty.estimate import Estimate


class BlocksBayesian(NonlinearBayesian):
    """`visited` gives a typical path of the hidden signals at the start."""

    def __init__(
        self,
        form: Nonlinear,
        layout: Layout,
        linear: LinearGaussian | None,
        visited: Callable[[], Matrix],
    ):
        # The weights' prior is part of the model, and no default that the data should override.
        parameters, standard = copy(layout.parameters), Prior("normal", (0.0, 1.0))
        parameters.priors = dict.fromkeys(layout.weights.tolist(), standard) | parameters.priors
        super().__init__(form, parameters, linear)
        self._layout, self._visited = layout, visited

    def optimiser(self, sampler: str) -> Method | None:
        # Without its prior a Gaussian process has no useful maximum, and the start used that prior.
        return None if len(self._layout.weights) else super().optimiser(sampler)

    def preferred(self, theta: Vector) -> tuple[str, ...]:
        exact = self._linear or not self._model.has_process_noise
        return super().preferred(theta) if exact else ("pgas",)

    def sampled(self, theta: Vector, estimate: Estimate | None, sampler: str) -> SampledParameters:
        """The noise's zeros are limited unless the user has said where they may lie."""
        layout, p = self._layout, self.parameters
        gains = np.r_[layout.c, layout.K.ravel()]
        stated = (
            p.priors.keys() & gains.tolist() or np.isfinite([p.lower[gains], p.upper[gains]]).any()
        )
        inside = None if stated or not p.free[gains].any() else made_invertible(layout, theta)
        if inside is None:
            return super().sampled(theta, estimate, sampler)
        return replace(super().sampled(inside, estimate, sampler), limited=True)

    def limited(self, likelihood: Likelihood) -> Likelihood:
        return limited(self._layout, likelihood)

    def _units(self, theta: Vector) -> tuple[Vector, Vector]:
        """Return a centre and a size for each entry."""
        layout, data, n = self._layout, self._form.data, self._layout.n
        hidden = self._visited()
        z, v = np.nanstd(hidden, axis=0), layout.driven(theta, data.u).std(axis=0)
        centres, sizes = np.zeros(len(theta)), np.where(theta == 0, 1.0, np.abs(theta))
        x = z / np.abs(layout.matrices(theta)[2]).max(axis=1)
        v, x = np.where(v > 0, v, 1.0), float(np.median(x))
        sizes[layout.a] = [comb(n, k + 1) for k in range(n)]
        sizes[layout.c] = sizes[layout.a][: len(layout.c)]
        sizes[layout.B], sizes[layout.x0], sizes[layout.K] = x / v, x, (x / z)[: layout.K.shape[1]]
        sizes[layout.C] = (z / x)[: len(layout.C), None]
        sizes[layout.D] = (z[:, None] / v)[:, : layout.D.shape[1]]
        sizes[layout.mixing] = (z[:, None] / z)[np.tril_indices(layout.p, -1)][: len(layout.mixing)]
        sizes[layout.q], sizes[layout.r] = z[: len(layout.q)], data.output_moments[1]
        centres[layout.level], sizes[layout.level] = theta[layout.level], z[: len(layout.level)]
        sides = [(c, data.u[:, c.signal]) for c in layout.inputs]
        for curve, seen in sides + [(c, hidden[:, c.signal]) for c in layout.outputs]:
            made, ends = curve(theta, seen), np.r_[curve.places("lower"), curve.places("upper")]
            heights = np.r_[curve.places("values"), curve.places("coefficients")[:1]]
            sizes[np.r_[heights, curve.places("coefficients"), curve.offset]] = np.nanstd(made) or 1
            centres[heights], centres[curve.offset] = np.nanmean(made), theta[curve.offset]
            centres[ends], sizes[ends] = np.nanmean(seen), np.nanstd(seen)
        return centres, sizes

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        layout, theta = self._layout, sampled.theta
        centres, sizes = self._units(theta)
        priors: list[Prior | None] = list(map(weak_normal, centres, sizes, theta))
        for i in np.r_[layout.q, layout.r]:
            priors[i] = weak_variance(sizes[i], theta[i])
        return priors

    def assumptions(self, sampled: SampledParameters) -> list[str]:
        zeros = (
            "The zeros of the process noise's filter are inside the unit circle. Each reflection "
            "coefficient k adds a factor (1 - k²)² to the prior."
        )
        return [zeros] * sampled.limited + [
            f"The curve of {curve.name!r} is a Matérn 5/2 process whose amplitude and length, "
            "unless they were given or freed, are those of the greatest marginal likelihood."
            for curve in self._layout.outputs
            if len(curve.places("weights"))
        ]
