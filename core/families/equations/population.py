"""Equations with random effects.

Each experiment is run by itself on the model of one experiment, so the work grows with their
number. In its own fit an experiment has the effects that θ gives it. In any other job they are
unknown again, and follow their prior given that experiment's outputs.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from core.arrays import Array, Mask, Vector
from core.data.records import Data, Experiment
from core.families.equations.family import Equations
from core.families.equations.integration import Integrator
from core.families.roles import WithEffects
from core.forms.effects.bayesian import EffectsBayesian
from core.forms.effects.dynamics import EffectsDynamics, Mixture, mixtures
from core.forms.effects.joint import Joint
from core.forms.effects.quadrature import Cubature, integrate, orders
from core.forms.nonlinear.form import Nonlinear
from core.problem.problem import Problem
from core.schema.models.equations import EquationsSpec
from core.schema.models.graph_checks import without_zero_noise
from core.schema.models.hierarchy import Individuals

# A grid for the outputs' moments has at least this order, whatever the likelihood needs.
_LEAST_ORDER = 5
# A draw of an experiment's effects is one of so many weighted points.
_POINTS_TO_DRAW = 128


def equations(problem: Problem) -> Equations:
    """Return the family of equations that may have random effects."""
    return Population(problem) if problem.parameters.effects.any() else Equations(problem)


class _Unknown:
    """Experiments whose effects are unknown, and are inferred from the rows that `settle`."""

    def __init__(self, form: Nonlinear, population: "Population") -> None:
        experiments = form.data.experiments
        told = tuple(one.head(one.settle) if one.settle else one for one in experiments)
        self.forms = list(map(form.on, experiments))
        self._joint = Joint(
            Nonlinear(form.model, replace(form.data, experiments=told)), population.parameters
        )
        self._rule: Cubature | None = None

    def mixtures(self, theta: Vector) -> list[Mixture]:
        """The first θ chooses the nodes, so that bands do not straddle two rules."""
        joint = self._joint
        if self._rule is None:
            rule = integrate(joint, theta).enough
            coarse = 0 < rule.order < _LEAST_ORDER and _LEAST_ORDER in orders(len(joint.effects))
            self._rule = rule._replace(order=_LEAST_ORDER) if coarse else rule
        return mixtures(joint, self.forms, theta, self._rule)


class Population(Equations, WithEffects):
    """Its `form` reads each experiment's effects from θ, at a cost that grows with their number."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._each = Individuals(self.parameters)
        assert isinstance(problem.model, EquationsSpec)
        self._one = problem.model.parsed(self.data, self._each.parameters)
        alone = replace(problem, parameters=self._each.parameters)
        self._of_all, self._integrator = (
            self._integrator,
            Integrator(alone, self._one, problem.model.substeps),
        )
        self._unknown: dict[tuple[int, ...], _Unknown] = {}

    @cached_property
    def joint(self) -> Joint:
        return Joint(self._form_of_one, self.parameters)

    @cached_property
    def form(self) -> Nonlinear:
        used = self.integration
        return super().form if used is None else self._of_all.form(used, self.data)

    @cached_property
    def _form_of_one(self) -> Nonlinear:
        if self.integration is not None:
            return self._integrator.form(self.integration, self.data)
        model = without_zero_noise(self._one.model(), self._each.parameters, self.problem.method)
        return Nonlinear(model, self.data)

    def _as_integrated(self, thetas: Array) -> Array:
        """Return each θ as the rows of its experiments, or as the first if states have noise."""
        places = self._each.places
        return thetas[..., places[0] if self._one.model().has_process_noise else places]

    def bayesian(self) -> EffectsBayesian:
        return EffectsBayesian(self.joint)

    @cached_property
    def is_linear(self) -> bool:
        """Each experiment would be a system of its own."""
        return False

    @property
    def smooth(self) -> bool:
        return True

    def unused_by_mean(self, theta: Vector, simulation: bool) -> Mask:
        return self.parameters.effects

    def known_state(self, theta: Vector, experiment: int) -> None:
        return None

    def check_overflow(self, theta: Vector) -> None:
        typical = self.joint.natural(
            np.where(self.joint.own.effects, 0.0, theta[self.joint.entries])
        )
        self._form_of_one.check_overflow(typical[0][0])

    def for_tests(self, theta: Vector) -> Vector:
        """Fitted effects absorb some noise, and leave errors that are not white. A draw from their
        conditional distribution leaves errors like the noise (Lavielle and Ribba, 2016)."""
        rng, theta = np.random.default_rng(0), theta.copy()
        found = mixtures(self.joint, self._own_forms, theta, Cubature(points=_POINTS_TO_DRAW))
        theta[self._each.places] = [rng.choice(one.rows, p=one.weights) for one in found]
        return theta

    def dynamics(self, theta: Vector) -> EffectsDynamics:
        known: dict[int, Mixture] = {}

        def mixture_of(experiment: Experiment) -> Mixture:
            if id(experiment) not in known:
                data = self._record_of(experiment)
                known.update(
                    zip(map(id, data.experiments), self._mixtures(data, theta), strict=True)
                )
            return known[id(experiment)]

        return EffectsDynamics(mixture_of)

    def _record_of(self, experiment: Experiment) -> Data:
        for data in (self.data, self.problem.validation):
            if data is not None and any(experiment is one for one in data.experiments):
                return data
        return replace(self.data, experiments=(experiment,))

    @cached_property
    def _own_forms(self) -> list[Nonlinear]:
        return list(map(self._form_of_one.on, self.data.experiments))

    def _mixtures(self, data: Data, theta: Vector) -> list[Mixture]:
        if data is self.data and self.problem.method.estimates:
            pairs = zip(self._own_forms, theta[self._each.places], strict=True)
            return [Mixture(form, row[None], np.ones(1)) for form, row in pairs]
        if (key := tuple(map(id, data.experiments))) not in self._unknown:
            self._unknown[key] = _Unknown(Nonlinear(self._form_of_one.model, data), self)
        return self._unknown[key].mixtures(theta)
