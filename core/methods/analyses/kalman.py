"""The `filter` and `smooth` jobs."""

from abc import abstractmethod

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.errors import EstimationError
from core.families import family_for
from core.families.base import Family
from core.forms.linear_gaussian.form import Evaluation, LinearGaussian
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

    @property
    def draw_work(self) -> float:
        return self.form.work()

    def moments(self, theta: Vector, rng: np.random.Generator) -> Array | None:
        """See `core.methods.analyses.states`."""
        return self._moments(self.form.completed_draw(theta, self.theta, rng))

    @abstractmethod
    def _moments(self, theta: Vector) -> Array | None: ...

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
        (mean, variance), algorithm = self._filtered(self.theta), "square-root Kalman filter"
        return Outcome(states_result(form.states, mean, variance, value, algorithm))

    def _filtered(self, theta: Vector) -> Array:
        pairs = zip(self.form.matrices(theta), self.form.data.experiments, strict=True)
        parts = [filtered(model, experiment.y) for model, experiment in pairs]
        return np.array([self._in_rows(np.concatenate(one)) for one in zip(*parts, strict=True)])

    def _moments(self, theta: Vector) -> Array | None:
        return self._filtered(theta) if self.form.log_likelihood(theta) > -np.inf else None


class KalmanSmoother(_Kalman):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        form, at = self.form, self.form.evaluate(self.theta, variances=True)
        value, algorithm = self._finite(at.log_likelihood), "square-root Kalman smoother"
        mean, variance = self._smoothed(at)
        result = states_result(form.states, mean, variance, value, algorithm)
        result.score = named_score(form.parameters, form.pull_back(at))
        return Outcome(result)

    def _smoothed(self, at: Evaluation) -> Array:
        mean = np.concatenate([part.mean for part in at.smoothed])
        variance = np.concatenate([part.variance for part in at.smoothed])
        return np.array([self._in_rows(mean), self._in_rows(variance)])

    def _moments(self, theta: Vector) -> Array | None:
        at = self.form.evaluate(theta, variances=True)
        return self._smoothed(at) if at.log_likelihood > -np.inf else None
