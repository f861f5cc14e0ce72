"""The `filter` and `smooth` jobs on a hidden Markov chain."""

import numpy as np

from core.arrays import Matrix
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

    def report(self, log_likelihood: float, chances: Matrix, algorithm: str) -> Result:
        chain, names = chain_of(self.form.model), self.form.reported
        assert chain is not None
        values = np.array(chain.regimes)[:, : len(names)]
        mean = chances @ values
        variance = sum(
            chance[:, None] * (x - mean) ** 2 for chance, x in zip(chances.T, values, strict=True)
        )
        return states_result(names, mean, np.asarray(variance), log_likelihood, algorithm)

    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        return Outcome(self.report(*self.filtered(), "exact forward filter"))


class ChainSmoother(ChainFilter):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        (value, chances), form, theta = self.filtered(), self.form, self.theta
        chances = forward.smoothed(form, theta, chances)
        result = self.report(value, chances, "exact forward-backward smoother")
        score = Likelihood(form, np.arange(len(theta)), "forward").evaluate(theta).gradient
        score[edge_parameters(form.model)] = np.nan
        result.score = named_score(self.family.parameters, score)
        return Outcome(result)
