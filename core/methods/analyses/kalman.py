"""The `filter` and `smooth` jobs."""

import numpy as np

from core.arrays import Matrix
from core.errors import EstimationError
from core.families import family_for
from core.families.base import Family
from core.forms.linear_gaussian.form import LinearGaussian
from core.methods.base import Analysis, Outcome, Seed
from core.numerics.kalman.smoother import filtered
from core.problem.problem import Problem
from core.problem.source import Draws
from core.reports.states import named_score, states_result
from core.uncertainty.propagation import uncertainty_of


class _Kalman(Analysis):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        undelayed = problem.undelayed()
        form = (family if undelayed is problem else family_for(undelayed)).linear_gaussian()
        assert form is not None
        self.form: LinearGaussian = form
        self.theta = form.completed(uncertainty_of(problem).theta)

    def _in_rows(self, values: Matrix) -> Matrix:
        """Return the rows to report, with NaN for those that were lost to a delay."""
        values, data = values[self.form.reported], self.problem.data
        if self.form.data.rows >= data.rows:
            return values
        found = np.full((data.rows, values.shape[1]), np.nan)
        for span, kept in zip(data.spans, self.form.data.spans, strict=True):
            found[span][kept.start - kept.stop :] = values[kept]
        return found

    def _finite(self, log_likelihood: float) -> float:
        if log_likelihood == -np.inf:
            self.family.check_overflow(self.theta)
            raise EstimationError(
                "model.parameters",
                "The likelihood is not finite: an output has no variance, or the states overflow.",
                "Give every output some noise, and check that unstable states are observed.",
            )
        return log_likelihood


class KalmanFilter(_Kalman):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        form, value = self.form, self._finite(self.form.log_likelihood(self.theta))
        pairs = zip(form.matrices(self.theta), form.data.experiments, strict=True)
        parts = [filtered(model, experiment.y) for model, experiment in pairs]
        mean, variance = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        algorithm = "square-root Kalman filter"
        mean, variance = self._in_rows(mean), self._in_rows(variance)
        return Outcome(states_result(form.states, mean, variance, value, algorithm))


class KalmanSmoother(_Kalman):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        form, at = self.form, self.form.evaluate(self.theta, variances=True)
        value, algorithm = self._finite(at.log_likelihood), "square-root Kalman smoother"
        mean = np.concatenate([part.mean for part in at.smoothed])
        variance = np.concatenate([part.variance for part in at.smoothed])
        mean, variance = self._in_rows(mean), self._in_rows(variance)
        result = states_result(form.states, mean, variance, value, algorithm)
        result.score = named_score(form.parameters, form.pull_back(at))
        return Outcome(result)
