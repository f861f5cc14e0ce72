"""The `filter` and `smooth` jobs on a hidden Markov chain."""

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.families.base import Family
from core.forms.nonlinear import forward
from core.forms.nonlinear.likelihood import Likelihood
from core.language.chain import chain_of
from core.methods.base import Analysis, Outcome, Seed
from core.problem.problem import Problem
from core.problem.source import Draws
from core.reports.states import named_score, states_result
from core.schema.models.graph_checks import edge_parameters
from core.schema.results import Result
from core.uncertainty.propagation import uncertainty_of


class ChainFilter(Analysis):
    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form = family.nonlinear()
        assert form is not None
        self.form, self.theta = form, uncertainty_of(problem).theta

    def filtered(self) -> tuple[float, Matrix]:
        gains, chances = forward.filtered(self.form, self.theta)
        if not np.isfinite(gains).all():
            raise forward.failure(self.form, self.theta)
        return float(gains.sum()), chances

    @property
    def draw_work(self) -> float:
        return 1e5 + 100.0 * self.form.work

    def moments(self, theta: Vector, rng: np.random.Generator) -> Array | None:
        """See `core.methods.analyses.states`."""
        gains, chances = forward.filtered(self.form, theta)
        return self._moments(self.given(theta, chances)) if np.isfinite(gains).all() else None

    def given(self, theta: Vector, chances: Matrix) -> Matrix:
        """Return the regimes' probabilities given all that the job sees, from the filter's."""
        return chances

    def _moments(self, chances: Matrix) -> Array:
        chain, names = chain_of(self.form.model), self.form.reported
        assert chain is not None
        values = np.array(chain.regimes)[:, : len(names)]
        mean = chances @ values
        variance = sum(
            chance[:, None] * (x - mean) ** 2 for chance, x in zip(chances.T, values, strict=True)
        )
        return np.array([mean, variance])

    def report(self, log_likelihood: float, chances: Matrix, algorithm: str) -> Result:
        mean, variance = self._moments(chances)
        return states_result(self.form.reported, mean, variance, log_likelihood, algorithm)

    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        return Outcome(self.report(*self.filtered(), "exact forward filter"))


class ChainSmoother(ChainFilter):
    def given(self, theta: Vector, chances: Matrix) -> Matrix:
        return forward.smoothed(self.form, theta, chances)

    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        (value, chances), form, theta = self.filtered(), self.form, self.theta
        result = self.report(value, self.given(theta, chances), "exact forward-backward smoother")
        score = Likelihood(form, np.arange(len(theta)), "forward").evaluate(theta).gradient
        score[edge_parameters(form.model)] = np.nan
        result.score = named_score(self.family.parameters, score)
        return Outcome(result)
