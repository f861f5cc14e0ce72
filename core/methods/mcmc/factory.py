"""The sampler that a job's choices describe, built again wherever a run resumes."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from core.errors import SpecError
from core.forms.bayesian import Bayesian, Likelihood, SampledParameters
from core.methods.mcmc.direct import Direct
from core.methods.mcmc.folding import Folded, Mode
from core.methods.mcmc.gibbs import Gibbs
from core.methods.mcmc.metropolis import Metropolis
from core.methods.mcmc.nuts import Nuts
from core.methods.mcmc.pgas import HeldParticleGibbs, ParticleGibbs
from core.methods.mcmc.sampler import AnySampler
from core.methods.mcmc.smc import Smc
from core.methods.mcmc.space import Space
from core.methods.mcmc.target import Target
from core.schema.methods.mcmc import McmcSpec

# The particles that each begins with. To the user, both kinds of particle Gibbs are `pgas`.
PARTICLE_SAMPLERS = {"pmmh": 128, "pgas": 32, "pgas/joint": 32}
_GUIDE_PARTICLES, _SMC_PARTICLES = 500, 256
_NEEDS = {
    "metropolis": "a likelihood that can be computed exactly",
    "nuts": "a likelihood with a gradient",
    "gibbs": "a linear Gaussian model",
    "smc": "a likelihood with no missing values to draw, and noise covariances that are diagonal",
    "pmmh": "a model with process noise",
    "pgas": "a model with process noise",
}


def public_name(name: str) -> Any:
    """Return a sampler's name as a job gives it."""
    return name.partition("/")[0]


class SamplerFactory:
    """`modes` are the posterior's, if it has several."""

    def __init__(
        self,
        spec: McmcSpec,
        model: Bayesian,
        sampled: SampledParameters,
        modes: Sequence[Mode] = (),
    ) -> None:
        self.spec, self.model, self.sampled, self.modes = spec, model, sampled, modes
        self._samplers: dict[tuple[str, int], AnySampler | None] = {}

    @cached_property
    def space(self) -> Space:
        return Space(self.model, self.sampled, plain=self.spec.proposal == "plain")

    def candidates(self) -> list[str]:
        """Return the samplers to try, the cheapest first. The last is taken without a trial."""
        names = self._wanted()
        # Where NUTS has failed on the states, it would fail beside the particles too.
        if names[-1] == "pgas" and "nuts" not in names:
            names.insert(-1, "pgas/joint")
        return names

    def _wanted(self) -> list[str]:
        spec = self.spec
        if spec.sampler != "auto":
            return [spec.sampler]
        if spec.particles is not None:
            return ["pmmh"]
        if spec.proposal is not None or (spec.target_acceptance or 1) < 0.6:
            return ["metropolis" if self.offered("metropolis") else "pmmh"]
        plain = not (self._has_covariances or self.sampled.limited)
        if spec.prior_only and plain and spec.target_acceptance is None:
            # Where few draws are stable, trajectories too would soon end at that limit.
            return ["direct" if self.offered("direct") else "metropolis"]
        names = self.model.preferred(self.sampled.theta)
        if self.modes and self.model.exact(self.sampled.theta) is None:
            # A sampler that draws the states cannot take them along to another mode.
            return ["pmmh", *(name for name in names if name == "pgas")]
        if spec.target_acceptance is not None and "nuts" in names and self.offered("nuts"):
            return ["nuts"]
        return list(names)

    def sampler(self, name: str, particles: int = 0) -> AnySampler:
        """Raise SpecError if the model lacks what the sampler needs."""
        if (found := self.offered(name, particles)) is None:
            raise SpecError(
                "method.sampler",
                f"{name!r} needs {_NEEDS[name]}, and this job has none.",
                "Use 'auto', 'nuts', 'pmmh' or 'pgas'." if name == "metropolis" else "Use 'auto'.",
            )
        return found

    def offered(self, name: str, particles: int = 0) -> AnySampler | None:
        if (name, particles) not in self._samplers:
            self._samplers[name, particles] = self._build(name, particles)
        return self._samplers[name, particles]

    def target(self, likelihood: Likelihood | None) -> Target | None:
        return None if likelihood is None else self._target(likelihood)

    def _target(self, likelihood: Likelihood) -> Target:
        return Target(
            self.space, self.model.limited(likelihood) if self.sampled.limited else likelihood
        )

    @property
    def _has_covariances(self) -> bool:
        return bool(self.space.blocks or self.space.checked or self.sampled.rank)

    def _folded(self, target: Target) -> Target:
        return Folded(target, self.modes) if self.modes else target

    @cached_property
    def _estimated(self) -> Callable[[int], Likelihood | None]:
        """The likelihood of PMMH, for a number of particles."""
        # Only a graph family gets here, so a linear job loads none of this.
        from core.methods.mcmc.lookahead import looking_ahead

        # One path cannot serve several modes.
        ahead = None if self.modes else looking_ahead(self.model, self.sampled.theta)
        return ahead or partial(self.model.estimated, self.sampled.theta)

    def _build(self, name: str, particles: int) -> AnySampler | None:
        spec, model, theta = self.spec, self.model, self.sampled.theta
        acceptance = spec.target_acceptance
        if name == "nuts":
            target = self.target(model.differentiable(theta))
            if target is None:
                return None
            return Nuts(self._folded(target) if target.likelihood.has_mode else target, acceptance)
        if name == "direct":
            target = self.target(model.exact(theta))
            return direct if target and (direct := Direct(target)).is_practical else None
        if name == "smc":
            exact = model.exact(theta)
            if exact is None or len(exact.hidden):
                exact = model.estimated(theta, spec.particles or _SMC_PARTICLES)
            target = self.target(exact)
            return Smc(target, model) if target and not self._has_covariances else None
        if name == "gibbs":
            target, regression = self.target(model.exact(theta)), model.regression(theta)
            return Gibbs(target, regression) if target and regression else None
        if name == "pgas/joint":
            if (paths := model.latent_paths(theta, particles)) is None:
                return None
            return ParticleGibbs(self._target(paths.likelihood), paths, particles, acceptance)
        if name == "pgas":
            paths = model.paths(theta, particles)
            guide = self.target(model.estimated(theta, max(particles, _GUIDE_PARTICLES)))
            if paths is None or guide is None:
                return None
            target = self._target(paths.likelihood)
            held = HeldParticleGibbs(target, paths, particles, acceptance)
            held.guide = guide
            return held
        walks = spec.sampler == "metropolis" or acceptance is not None
        proposal = spec.proposal or ("adaptive" if walks else "mixed")
        target = self.target(self._estimated(particles) if name == "pmmh" else model.exact(theta))
        if target is None:
            return None
        return Metropolis(self._folded(target), proposal, acceptance, spec.step_size)
