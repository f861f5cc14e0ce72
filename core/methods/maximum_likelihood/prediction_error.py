"""Prediction error on the predictor form (Ljung, 1999, chapters 7 and 10)."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Vector
from core.families import family_for
from core.families.base import Family
from core.forms.predictor import Predictor
from core.forms.restriction import Restriction
from core.methods.maximum_likelihood.exact import exact_phase
from core.methods.maximum_likelihood.least_squares import LeastSquares
from core.methods.maximum_likelihood.least_squares_information import information
from core.methods.maximum_likelihood.method import Fitting, MaximumLikelihood
from core.methods.maximum_likelihood.phases import DescentPhase, Phase, Role
from core.methods.own_likelihood import with_own_likelihood
from core.numerics.optimiser.descent import Iterate
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.uncertainty.covariance import estimate_from
from core.uncertainty.estimate import Estimate

TOLERANCE = 1e-4
# The multiplications in one step of the method, which is never less than one iteration.
_STEP_WORK, _MOST_PER_STEP = 1e7, 50
# Fitting the noise gains half a unit for each nuisance entry, and prepares nothing. So a phase that
# only finds a start has this tolerance for each.
_START_TOLERANCE = 0.02


class _Phase(DescentPhase):
    def __init__(
        self,
        problem: Problem,
        predictor: Predictor,
        role: Role,
        per_step: int,
        restriction: Restriction | None = None,
    ) -> None:
        spec = problem.method
        assert isinstance(spec, PeSpec)
        self.objective = LeastSquares(predictor, spec.loss, problem.data, restriction)
        tolerance = spec.tolerance or TOLERANCE
        if role == "start":
            tolerance = max(TOLERANCE, _START_TOLERANCE * predictor.nuisance.sum())
        super().__init__(self.objective, tolerance)
        self.predictor, self.role, self.per_step = predictor, role, per_step

    def begin(self, theta: Vector) -> Iterate:
        return super().begin(self.predictor.encode(theta))

    def theta(self, at: Iterate) -> Vector:
        noise = self.objective.at(at.point)[1].noise
        return self.predictor.decode(self.predictor.canonical(at.point), noise)

    def log_likelihood(self, at: Iterate) -> float:
        errors, loss = self.objective.at(at.point)
        return loss.log_likelihood(errors) - self.objective.added(at.point)

    def comparable(self, one: Iterate, other: Iterate) -> bool:
        return self.predictor.chart(one.point).size == self.predictor.chart(other.point).size


class PredictionError(MaximumLikelihood):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, PeSpec)
        work = problem.data.y.size * (10 + problem.model.unknowns(problem.data, problem.parameters))
        per_step, phases = max(1, min(_MOST_PER_STEP, int(_STEP_WORK / work))), list[_Phase]()
        for predictor in family.predictors(problem.method):
            fitted = bool(phases) and phases[-1].role != "start"
            role: Role = "start" if predictor.interim else "noise" if fitted else "fit"
            phases.append(_Phase(problem, predictor, role, per_step))
        self._least_squares, self.phases = phases, phases
        self.conditioned = phases[-1].predictor.conditioned
        self.restriction = phases[-1].predictor.restriction
        if not phases[-1].predictor.settles_noise:
            self.phases = [*phases, self._noise_phase()]

    def _noise_phase(self) -> Phase:
        """Fit the noise's covariances alone, by the exact likelihood."""
        exact, held = self.family.linear_gaussian(), self.family.parameters.free.copy()
        assert exact is not None
        for places in exact.covariances():
            held[places] = False
        form = family_for(self.problem.holding(np.flatnonzero(held))).linear_gaussian()
        assert form is not None
        phase = exact_phase(form, self.spec.tolerance)
        phase.role = "noise"
        return phase

    def restricted_phase(self, restriction: Restriction) -> _Phase:
        (plain,) = self._least_squares
        return _Phase(self.problem, plain.predictor, "fit", plain.per_step, restriction)

    def estimate(self, state: Fitting) -> Estimate:
        return super().estimate(state).scaled(self._least_squares[-1].predictor.likelihood_scale)

    def estimate_at(self, thetas: Sequence[Vector], log_likelihood: float) -> Estimate:
        return self._estimate(self._least_squares, thetas)

    def restricted_estimate(self, theta: Vector, log_likelihood: float) -> Estimate:
        assert self.restriction is not None
        return self._estimate([self.restricted_phase(self.restriction)], [theta])

    def _estimate(self, phases: Sequence[_Phase], thetas: Sequence[Vector]) -> Estimate:
        stages, theta, last = [], thetas[-1], phases[-1].predictor
        for phase, optimum in zip(phases, thetas, strict=False):
            if phase.role != "start":
                errors, loss = phase.objective.at(point := phase.predictor.encode(optimum))
                stages.append(information(phase.objective, point))
        algorithm = "Gauss-Newton with Levenberg-Marquardt damping"
        estimate = estimate_from(
            theta, stages, loss.log_likelihood(errors), algorithm, last.free_basis
        )
        for phase in phases:
            estimate.warnings += phase.predictor.warnings(theta)
        return (
            estimate if last.gives_likelihood(point) else with_own_likelihood(estimate, self.family)
        )
