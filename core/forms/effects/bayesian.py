"""A model with random effects as the samplers see it: they draw the effects with the rest of θ."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.forms.bayesian import Bayesian, Leaning, Likelihood, SampledParameters, weak_normal
from core.forms.effects.joint import Joint
from core.forms.effects.quadrature import integrate
from core.language.calculus import gradient
from core.language.distributions import Prior
from core.language.evaluate import evaluate
from core.language.graph import exp, symbols
from core.schema.links import parents_of, sized_by_children, values_for
from core.schema.models.graph_checks import edge_parameters
from core.uncertainty.estimate import Estimate

(_VALUE,) = symbols("effect", 1)


class EffectsBayesian(Bayesian):
    def __init__(self, joint: Joint) -> None:
        super().__init__(joint.parameters)
        self._joint = joint

    @cached_property
    def _edged(self) -> bool:
        model = self._joint.form.model
        bounded = any(law.name == "uniform" for law in model.outputs)
        return bounded or bool(self._joint.own.free[edge_parameters(model)].any())

    @property
    def unseen(self) -> Mask:
        joint, p, read = self._joint, self.parameters, set(self._joint.form.model.nodes)
        seen = parents_of(p, p.effects) | p.effects
        seen[joint.entries[:, [x in read for x in joint.form.model.parameters]]] = True
        return p.free & ~seen

    def sampled(self, theta: Vector, estimate: Estimate | None, sampler: str) -> SampledParameters:
        """An effect has its prior, whatever is left open of the others."""
        theta = self._joint.with_modes(theta, self._joint.modes(theta[None]))
        sampled = super().sampled(theta, estimate, sampler)
        return replace(sampled, unidentified=sampled.unidentified & ~self.parameters.effects)

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        sizes = np.fmax.reduce([np.abs(self.parameters.given), np.abs(sampled.theta), sampled.std])
        sizes = sized_by_children(self.parameters, self.unseen, sampled.theta, sizes)
        return [weak_normal(0.0, size or 1.0, 0.0) for size in sizes]

    def preferred(self, theta: Vector) -> tuple[str, ...]:
        return ("metropolis",) if self._edged else ("nuts",)

    def exact(self, theta: Vector) -> Likelihood:
        subjects = self._joint.subjects
        return Likelihood(subjects.density, 2 * subjects.cost, smooth=not self._edged)

    def log_likelihood(self, theta: Vector) -> float:
        """Return the model's own, with the effects integrated out."""
        return integrate(self._joint, theta).value

    def leaning(self, sampled: SampledParameters) -> Leaning:
        """Each experiment's likelihood is taken as Gaussian in the effects' u and the parameters.

        Its last effect is held as that says, given all else. It is then integrated out with its
        prior, which leaves the same for the one before.
        """
        joint, size = self._joint, self.parameters.size
        rows = sampled.theta[joint.entries]
        _, gradients, informations = joint.subjects.quadratics(np.arange(joint.count), rows)
        centres, rates, priors = self._unbounded(rows)
        gradients, informations = (
            gradients * rates,
            informations * rates[:, None] * rates[:, :, None],
        )
        lost = ~np.isfinite(gradients.sum(axis=1) + informations.sum(axis=(1, 2)))
        gradients[lost], informations[lost] = 0.0, 0.0
        stiffness, pulls = np.zeros((2, joint.count, len(joint.effects)))
        leans = np.zeros((*stiffness.shape, rows.shape[1]))
        for j, place in reversed(list(enumerate(joint.effects))):
            stiffness[:, j], leans[:, j] = informations[:, place, place], -informations[:, place]
            pulls[:, j] = gradients[:, place] - np.einsum("ij,ij->i", leans[:, j], centres)
            leans[:, j, joint.effects[j:]] = 0.0
            slopes, errors = priors[j]
            slopes = slopes * rates
            informations += slopes[:, None] * slopes[:, :, None]
            gradients -= slopes * errors[:, None]
            column = informations[:, place] / informations[:, place, place, None]
            gradients -= column * gradients[:, place, None]
            informations -= column[:, :, None] * informations[:, place, None].copy()
        sources = joint.entries + size * joint.own.effects
        return Leaning(
            joint.entries[:, joint.effects].ravel(),
            np.nan_to_num(stiffness).clip(0).ravel(),
            np.nan_to_num(pulls).ravel(),
            sources.repeat(len(joint.effects), axis=0),
            np.nan_to_num(leans).reshape(-1, rows.shape[1]),
        )

    def _unbounded(self, rows: Matrix) -> tuple[Matrix, Matrix, list[tuple[Matrix, Array]]]:
        """Return the rows with u for each effect; dx/du, which is 1 for the rest; and for each
        effect the slopes and the value of (u - m)/s, where s is held."""
        centres, rates, priors = rows.copy(), np.ones_like(rows), []
        for place, rule, parents in self._joint.rules:
            u, (m, s) = rule.unbounded(_VALUE), rule.shape()
            roots = [u, exp(rule.bounded(u)[1]), (u - m) / s]
            roots += [slope / s for slope in gradient(u - m, [_VALUE, *rule.parents])]
            values = values_for(rule, parents, rows) | {_VALUE.value: rows[:, place]}
            centres[:, place], rates[:, place], errors, *own = evaluate(roots, values)
            slopes = np.zeros_like(rows)
            for at, slope in zip((place, *parents), own, strict=True):
                slopes[:, at] += slope
            priors.append((slopes, errors))
        return centres, rates, priors
