"""Maximum likelihood for a hidden Markov chain: scoring, and then Newton steps.

The forward filter gives the exact score, and the Hessian is taken by differences of that. It
settles the end of the climb and the standard errors, however little the outputs show of the states.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.families.base import Family
from core.forms.nonlinear import forward
from core.forms.nonlinear.information import information_of
from core.forms.nonlinear.likelihood import Likelihood
from core.methods.base import Context
from core.methods.maximum_likelihood.method import MaximumLikelihood
from core.methods.maximum_likelihood.prediction_error import TOLERANCE
from core.methods.maximum_likelihood.scoring import ScoringPhase
from core.numerics.optimiser.scoring import Box, Quadratic
from core.problem.problem import Problem
from core.uncertainty.covariance import estimate_from
from core.uncertainty.estimate import Estimate

# Scoring hands over at this tolerance, or after so many iterations.
_NEAR, _MOST_SCORING = 0.01, 100
# A difference is this share of a standard error with all else held, and at most of an entry's size.
_DIFFERENCE = 1e-4
# Eigenvalues of the Hessian's correlation form below this are its rounding, or a ridge's bend.
_PRECISION = 1e-6


@dataclass(frozen=True, kw_only=True)
class _Observed(Likelihood):
    """Its information is minus the Hessian, in which a negative curvature counts by its size."""

    box: Box

    def evaluate(self, theta: Vector, path: Matrix | None = None) -> Quadratic:
        if not (model := super().evaluate(theta)).finite:
            return model
        x, hessian = theta[self.free], np.zeros(model.information.shape)
        scale = np.sqrt(model.information.diagonal())
        steps = _DIFFERENCE / np.maximum(scale, 1 / (1 + np.abs(x)))
        low, high = self.box.room(x)
        for j, entry in enumerate(self.free):
            ends = np.array([theta, theta])
            ends[:, entry] += np.clip([steps[j], -steps[j]], low[j], high[j])
            ahead, behind = (super(_Observed, self).evaluate(end).gradient for end in ends)
            hessian[j] = (behind - ahead) / (ends[0, entry] - ends[1, entry])
        if not np.isfinite(hessian).all():
            return model
        units = np.outer(scale := np.where(scale > 0, scale, 1.0), scale)
        sizes, axes = np.linalg.eigh((hessian + hessian.T) / 2 / units)
        return model._replace(information=(axes * np.abs(sizes)) @ axes.T * units)


class ChainLikelihood(MaximumLikelihood):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form = family.nonlinear()
        assert form is not None
        free, held = np.flatnonzero(family.parameters.free), self.first_start(Context(seed=0))
        box, tolerance = form.box(family.parameters, free), self.spec.tolerance or TOLERANCE
        self._observed = _Observed(form, free, "forward", box=box)
        scoring = ScoringPhase(Likelihood(form, free, "forward"), held, box, _NEAR)
        scoring.role, scoring.most_iterations = "start", _MOST_SCORING
        newton = ScoringPhase(self._observed, held, box, tolerance)
        newton.name, newton.per_step = "newton", max(newton.per_step // (2 * len(free) + 1), 1)
        self.phases = [scoring, newton]

    def failure(self, theta: Vector, cause: str) -> EstimationError:
        return forward.failure(self._observed.form, theta)

    def estimate_at(self, thetas: Sequence[Vector], log_likelihood: float) -> Estimate:
        theta, form = thetas[-1], self._observed.form
        curvature = self._observed.evaluate(theta).information
        information = information_of(form, self.family.parameters, curvature)
        information = replace(information, precision=_PRECISION)
        algorithm = "Newton steps on the exact forward filter"
        return estimate_from(theta, [information], log_likelihood, algorithm)
