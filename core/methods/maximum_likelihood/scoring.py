"""Prediction error where the errors' variance is part of the model: by Fisher scoring."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families.base import Family
from core.forms.nonlinear.information import information_of
from core.forms.nonlinear.likelihood import Kind, Likelihood
from core.methods.base import Context
from core.methods.maximum_likelihood.method import MaximumLikelihood
from core.methods.maximum_likelihood.phases import DescentPhase
from core.methods.maximum_likelihood.prediction_error import TOLERANCE
from core.methods.own_likelihood import with_own_likelihood
from core.numerics.optimiser.descent import Iterate
from core.numerics.optimiser.scoring import Box, Quadratic, Scoring
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.uncertainty.covariance import estimate_from
from core.uncertainty.estimate import Estimate

# The steps of data that one step of the method goes through, in at most so many iterations.
_STEP_WORK, _MOST_PER_STEP = 50_000, 50
# In the first rows a poor model has less time to lose track of the states, so they are fitted
# first: so many for each parameter, and then this many times more, up to a limit or half of all.
_HEAD_ROWS_EACH, _HEAD_GROWTH, _LONGEST_HEAD = 25, 5, 3000
# Such a fit is rough, and must not drive a spread so low that the next cannot raise it.
_HEAD_TOLERANCE, _HEAD_ITERATIONS, _HEAD_REACH = 0.5, 20, 0.5
# Equations that need the solver are first fitted with fewer digits, in so many iterations.
_ROUGH_ITERATIONS = 100
_PARTICLES_TO_EXPLAIN = 100


class ScoringPhase(DescentPhase):
    """Points are the free entries of θ; the others are `held`, and the same for every start."""

    name = "scoring"

    def __init__(
        self,
        likelihood: Likelihood,
        held: Vector,
        box: Box,
        tolerance: float,
        explores: bool = False,
    ) -> None:
        self._likelihood, self._held = likelihood, held
        aids = (self._value, likelihood.form.data.observations) if explores else (None, 0)
        super().__init__(Scoring(self._evaluate, box, *aids), tolerance)
        self.per_step = int(np.clip(_STEP_WORK // len(likelihood.form.timeline), 1, _MOST_PER_STEP))

    def _whole(self, x: Vector) -> Vector:
        theta = self._held.copy()
        theta[self._likelihood.free] = x
        return theta

    def _value(self, x: Vector) -> float:
        return self._likelihood.value(self._whole(x))

    def _evaluate(self, x: Vector) -> Quadratic:
        return self._likelihood.evaluate(self._whole(x))

    def begin(self, theta: Vector) -> Iterate:
        return super().begin(theta[self._likelihood.free])

    def theta(self, at: Iterate) -> Vector:
        return self._whole(at.point)


class FisherScoring(MaximumLikelihood):
    """On the extended Kalman predictor, or on the exact likelihood of deterministic states."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec = family.nonlinear(), problem.method
        assert form is not None and isinstance(spec, PeSpec)
        free, held = np.flatnonzero(family.parameters.free), self.first_start(Context(seed=0))
        self._random = form.model.has_process_noise or form.model.has_random_start
        kind: Kind = "extended" if self._random else "deterministic"
        self._likelihood = Likelihood(form, free, kind, spec.loss)
        box, phases, rows = form.box(family.parameters, free), [], _HEAD_ROWS_EACH * len(free)
        while 0 < rows < min(form.data.rows // 2, _LONGEST_HEAD):
            head = replace(self._likelihood, form=form.head(rows * form.model.substeps))
            phase = ScoringPhase(head, held, replace(box, reach=_HEAD_REACH), _HEAD_TOLERANCE)
            phase.role, phase.most_iterations = "start", _HEAD_ITERATIONS
            phases.append(phase)
            rows *= _HEAD_GROWTH
        tolerance = spec.tolerance or TOLERANCE
        if (rough := self._likelihood.roughly(held)) is not None:
            phases.append(phase := ScoringPhase(rough, held, box, tolerance, explores=True))
            phase.role, phase.most_iterations = "start", _ROUGH_ITERATIONS
        last = ScoringPhase(self._likelihood, held, box, tolerance, explores=rough is not None)
        self.phases = [*phases, last]

    def failure(self, theta: Vector, cause: str) -> EstimationError:
        form = self._likelihood.form
        if (run := form.filter(theta, 0, _PARTICLES_TO_EXPLAIN)).failed is not None:
            return form.failure(run, theta)
        return EstimationError(
            "model.parameters",
            "The predictor, or its slope, is not finite at the starting values.",
            "Start every spread above zero and nearer the truth, or use 'em'.",
        )

    def estimate_at(self, thetas: Sequence[Vector], log_likelihood: float) -> Estimate:
        theta, likelihood = thetas[-1], self._likelihood
        curvature, outer = likelihood.sandwich(theta)
        what = "the extended Kalman predictor" if self._random else "the exact likelihood"
        robust = likelihood.loss != "quadratic"
        information = information_of(
            likelihood.form, self.family.parameters, curvature, outer if robust else None
        )
        estimate = estimate_from(theta, [information], log_likelihood, f"Fisher scoring on {what}")
        return with_own_likelihood(estimate, self.family) if robust or self._random else estimate
