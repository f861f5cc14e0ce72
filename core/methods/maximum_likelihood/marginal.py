"""Maximum likelihood with random effects: on Laplace's approximation, and then by quadrature."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families.base import Family
from core.families.roles import WithEffects
from core.forms.effects.marginal import Marginal
from core.forms.effects.quadrature import LAPLACE, Cubature, integrate
from core.methods.base import Context
from core.methods.maximum_likelihood.marginal_information import estimate_at
from core.methods.maximum_likelihood.method import MaximumLikelihood
from core.methods.maximum_likelihood.phases import Phase
from core.numerics.optimiser.descent import Descent, Iterate
from core.numerics.optimiser.scoring import Quadratic, Scoring
from core.problem.problem import Problem
from core.uncertainty.estimate import Estimate

# In log-likelihood: the tolerance of the fit, and that of the approximation that leads up to it.
_TOLERANCE, _START_TOLERANCE = 2e-4, 1e-3
_START_ITERATIONS = 200


@dataclass(frozen=True, slots=True)
class Ruled(Iterate):
    """An iterate on the `Cubature` with these fields."""

    order: int = 0
    points: int = 0
    peaks: int = 1


class _Phase(Phase):
    """Points are the marginal likelihood's free entries. A `fit` chooses its rule in its first
    iteration, and is until then on Laplace's approximation."""

    name = "scoring"

    def __init__(self, marginal: Marginal, held: Vector, tolerance: float) -> None:
        self._marginal, self._held, self._tolerance = marginal, held, tolerance
        self._descents: dict[Cubature, Descent] = {}

    def _descent(self, rule: Cubature) -> Descent:
        def evaluate(x: Vector) -> Quadratic:
            return self._marginal.quadratic(self._whole(x), rule)

        if rule not in self._descents:
            objective = Scoring(evaluate, self._marginal.box(self._held))
            self._descents[rule] = Descent(objective, self._tolerance)
        return self._descents[rule]

    def _whole(self, x: Vector) -> Vector:
        return np.asarray(self._marginal.thetas(self._held, x[None])[0])

    def begin(self, theta: Vector) -> Iterate:
        if not len(self._marginal.free):
            cost = -self._marginal.quadratic(theta, LAPLACE).value
            return Iterate(np.empty(0), cost, 0.0, termination="converged")
        return self._descent(LAPLACE).begin(theta[self._marginal.free])

    def iterate(self, at: Iterate) -> Iterate:
        if self.role == "start":
            return self._descent(LAPLACE).iterate(at)
        if isinstance(at, Ruled):
            at = self._descent(rule := Cubature(at.order, at.points, at.peaks)).iterate(at)
        else:
            rule = integrate(self._marginal.joint, self._whole(at.point)).enough
            at = self._descent(rule).begin(at.point)
        return Ruled(*(getattr(at, field.name) for field in fields(Iterate)), *rule)  # type: ignore[call-arg]

    def theta(self, at: Iterate) -> Vector:
        theta, joint = self._whole(at.point), self._marginal.joint
        return joint.with_modes(theta, joint.modes(theta[None]))


class MarginalLikelihood(MaximumLikelihood):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(family, WithEffects)
        self._marginal, held = Marginal(family.joint), self.first_start(Context(seed=0))
        rough = _Phase(self._marginal, held, _START_TOLERANCE)
        rough.role, rough.most_iterations = "start", _START_ITERATIONS
        self.phases = [rough, _Phase(self._marginal, held, self.spec.tolerance or _TOLERANCE)]

    def failure(self, theta: Vector, cause: str) -> EstimationError:
        self.family.check_overflow(theta)
        return EstimationError(
            "model.parameters",
            "At the starting values no random effects were found that can give some experiment's "
            "outputs, or the slopes there are not finite.",
            "Start every spread above zero, and the other parameters nearer the truth.",
        )

    def estimate_at(self, thetas: Sequence[Vector], log_likelihood: float) -> Estimate:
        return estimate_at(self._marginal, thetas[-1])
