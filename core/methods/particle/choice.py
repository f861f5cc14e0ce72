"""Prediction error where the extended Kalman filter will not do."""

from dataclasses import replace
from functools import cached_property

from core.arrays import Vector
from core.families.base import Family
from core.forms.nonlinear.likelihood import linearises_well
from core.methods.base import Context, Outcome, State, Step
from core.methods.optimiser import Optimiser
from core.methods.particle.em import ParticleEm
from core.methods.particle.predictor import ParticlePrediction
from core.problem.problem import Problem
from core.problem.source import Draws
from core.schema.methods.base import OptimiserSpec
from core.schema.methods.em import EmSpec
from core.schema.methods.pe import PeSpec
from core.schema.models.graph_checks import edge_parameters
from core.uncertainty.estimate import Estimate


class WithParticles(Optimiser):
    """A prediction with several modes is badly summed up by its mean, which tells next to nothing
    of the noises. So by default each measurement is scored by its whole predictive density. The
    sum is the log-likelihood, which EM climbs."""

    @classmethod
    def suits(cls, problem: Problem, family: Family) -> bool:
        form, spec = family.nonlinear(), problem.method
        if form is None or not isinstance(spec, PeSpec):
            return False
        if spec.particles or spec.predictor != "auto":
            random = form.model.has_process_noise or form.model.has_random_start
            return random and (bool(spec.particles) or spec.predictor == "particle")
        theta = family.start(0, Context(0).rng)
        return form.model.has_process_noise and not linearises_well(form, theta)

    @cached_property
    def _means(self) -> Optimiser:
        return ParticlePrediction(self.problem, self.family)

    @cached_property
    def _densities(self) -> Optimiser:
        shared = self.problem.method.model_dump(include=set(OptimiserSpec.model_fields))
        return ParticleEm(replace(self.problem, method=EmSpec(type="em", **shared)), self.family)

    def _owner(self, state: State) -> Optimiser:
        return self._densities if "phase" in state else self._means

    def init(self, context: Context) -> State:
        form, spec = self.family.nonlinear(), self.problem.method
        assert form is not None and isinstance(spec, PeSpec)
        plain = spec.predictor == "auto" and spec.loss == "quadratic" and not spec.particles
        edges = self.family.parameters.free[edge_parameters(form.model)].any()
        by_density = plain and not form.model.mild and not edges
        return (self._densities if by_density else self._means).init(context)

    def step(self, state: State, context: Context) -> Step:
        return self._owner(state).step(state, context)

    def cost(self, state: State) -> float:
        return self._owner(state).cost(state)

    def theta(self, state: State) -> Vector:
        return self._owner(state).theta(state)

    def estimate(self, state: State) -> Estimate:
        return self._owner(state).estimate(state)

    def result(self, state: State, draws: Draws | None) -> Outcome:
        return self._owner(state).result(state, draws)
