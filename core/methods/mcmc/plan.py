"""The sampler that a job's choices describe, built again wherever a run resumes."""

from functools import cached_property

from core.errors import SpecError
from core.forms.bayesian import Bayesian, Frame, Likelihood
from core.methods.mcmc.gibbs import Gibbs
from core.methods.mcmc.metropolis import Metropolis
from core.methods.mcmc.nuts import Nuts
from core.methods.mcmc.pgas import HeldParticleGibbs, ParticleGibbs
from core.methods.mcmc.posterior import Posterior
from core.methods.mcmc.sampler import Sampler
from core.methods.mcmc.space import Space
from core.schema.methods.mcmc import McmcSpec

# The particles that each begins with. To the user, both kinds of particle Gibbs are `pgas`.
PARTICLE_SAMPLERS = {"pmmh": 128, "pgas": 32, "pgas/joint": 32}
_GUIDE_PARTICLES = 500
_NEEDS = {
    "metropolis": "a likelihood that can be computed exactly",
    "nuts": "a likelihood with a gradient",
    "gibbs": "a linear Gaussian model",
    "pmmh": "a model with process noise",
    "pgas": "a model with process noise",
}


class Plan:
    def __init__(self, spec: McmcSpec, model: Bayesian, frame: Frame) -> None:
        self.spec, self.model, self.frame = spec, model, frame
        self._samplers: dict[tuple[str, int], Sampler | None] = {}

    @cached_property
    def space(self) -> Space:
        return Space(self.model, self.frame, plain=self.spec.proposal == "plain")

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
        names = self.model.preferred(self.frame.theta)
        if spec.target_acceptance is not None and "nuts" in names and self.offered("nuts"):
            return ["nuts"]
        return list(names)

    def sampler(self, name: str, particles: int = 0) -> Sampler:
        """Raise SpecError if the model lacks what the sampler needs."""
        if (found := self.offered(name, particles)) is None:
            raise SpecError(
                "method.sampler",
                f"{name!r} needs {_NEEDS[name]}, and this job has none.",
                "Use 'auto', 'nuts', 'pmmh' or 'pgas'." if name == "metropolis" else "Use 'auto'.",
            )
        return found

    def offered(self, name: str, particles: int = 0) -> Sampler | None:
        if (name, particles) not in self._samplers:
            self._samplers[name, particles] = self._build(name, particles)
        return self._samplers[name, particles]

    def posterior(self, likelihood: Likelihood | None) -> Posterior | None:
        return None if likelihood is None else self._posterior(likelihood)

    def _posterior(self, likelihood: Likelihood) -> Posterior:
        return Posterior(
            self.space, self.model.limited(likelihood) if self.frame.limited else likelihood
        )

    def _build(self, name: str, particles: int) -> Sampler | None:
        spec, model, theta = self.spec, self.model, self.frame.theta
        target = spec.target_acceptance
        if name == "nuts":
            posterior = self.posterior(model.differentiable(theta))
            return Nuts(posterior, target) if posterior else None
        if name == "gibbs":
            posterior, regression = self.posterior(model.exact(theta)), model.regression(theta)
            return Gibbs(posterior, regression) if posterior and regression else None
        if name == "pgas/joint":
            if (paths := model.latent_paths(theta, particles)) is None:
                return None
            return ParticleGibbs(self._posterior(paths.likelihood), paths, particles, target)
        if name == "pgas":
            paths = model.paths(theta, particles)
            guide = self.posterior(model.estimated(theta, max(particles, _GUIDE_PARTICLES)))
            if paths is None or guide is None:
                return None
            posterior = self._posterior(paths.likelihood)
            held = HeldParticleGibbs(posterior, paths, particles, target)
            held.guide = guide
            return held
        walks = spec.sampler == "metropolis" or target is not None
        proposal = spec.proposal or ("adaptive" if walks else "mixed")
        posterior = self.posterior(
            model.estimated(theta, particles) if name == "pmmh" else model.exact(theta)
        )
        if posterior is None:
            return None
        return Metropolis(posterior, proposal, target, spec.step_size)
