"""A user's own equations."""

from functools import cached_property

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.errors import SpecError
from core.families.base import RngFactory
from core.families.equations.base import GraphFamily
from core.families.equations.integration import Integrator
from core.families.equations.tangent import EquationsTangent
from core.families.roles import Integrated, Linearisable, Refinement
from core.forms.nonlinear.form import Nonlinear
from core.language.evaluate import evaluate
from core.language.graph import ZERO
from core.language.model import Model
from core.language.slopes import Slopes
from core.numerics.quantiles import QUANTILES, prior_quantiles
from core.problem.problem import Problem
from core.schema.links import is_closed, require_inside, values_for
from core.schema.models.equations import EquationsSpec
from core.schema.results import Integration, Message
from core.uncertainty.posterior import Posterior
from core.uncertainty.propagation import Uncertainty

# The integration is checked at about so many draws of a posterior.
_DRAWS_CHECKED = 16
# A guess is unlikely in so many of its prior's outer quantiles.
_TAIL = QUANTILES // 20


class Equations(GraphFamily, Integrated, Linearisable):
    has_blind_start = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, EquationsSpec)
        self._written = problem.model.parsed(self.data, self.parameters)
        self._integrator = Integrator(problem, self._written, problem.model.substeps)

    @cached_property
    def integration(self) -> Integration | None:
        if not self._written.differential.rates:
            return None
        return self._integrator.first(self._as_integrated(self._values))

    def _as_integrated(self, thetas: Array) -> Array:
        """Return θ, or rows of it, as the integrator's model takes it."""
        return thetas

    def refined(self, thetas: Matrix) -> Refinement | None:
        if self.integration is None:
            return None
        found = self._integrator.refined(self.integration, self._as_integrated(thetas))
        return found if found is None or found.start is None else found._replace(start=thetas[0])

    @property
    def overcautious(self) -> bool:
        return self.integration is not None and self._integrator.overcautious(self.integration)

    def cheapest(self, thetas: Matrix) -> Integration:
        return self._integrator.cheapest(self._as_integrated(thetas))

    def graph(self) -> Model:
        return self._written.model() if self.integration is None else self.form.model

    @cached_property
    def form(self) -> Nonlinear:
        if self.integration is None:
            return super().form
        return self._integrator.form(self.integration, self.data)

    @cached_property
    def _values(self) -> Vector:
        """The user's values; for the rest 1, the middle of the bounds, or a tenth of a variance.

        Where its prior makes such a guess unlikely, the prior's median takes its place.
        """
        parameters, scale = self.parameters, self.data.output_moments[1]
        low, high = parameters.lower, parameters.upper
        guess = np.where(low >= 1, 2 * low, 1.0)
        below, between = (low < 1) & (high <= 1), np.isfinite(low) & np.isfinite(high)
        guess[below] = high[below] - np.maximum(np.abs(high[below]), 1)
        guess[between] = (low[between] + high[between]) / 2
        for name, size in zip(self.data.outputs, scale, strict=True):
            for entry in map(parameters.index.get, ("noise_variance", f"noise_variance[{name}]")):
                if entry is not None:
                    guess[entry] = 0.1 * size**2 * self.problem.method.estimates
        for entry, prior in parameters.priors.items():
            if np.isnan(parameters.given[entry]):
                table = prior_quantiles(prior, low[entry], high[entry])
                if table is not None and not table[_TAIL] < guess[entry] < table[-_TAIL]:
                    guess[entry] = np.median(table)
        theta = parameters.impose(guess)
        for entry, link in parameters.links.items():
            rule, parents, _ = link
            if np.isnan(parameters.given[entry]):
                middle = evaluate([rule.placed(ZERO).value], values_for(rule, parents, theta))[0]
                if is_closed(link) and low[entry] < middle < high[entry]:
                    theta[entry] = middle
        require_inside(parameters, theta := parameters.impose(theta))
        return theta

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        theta, parameters = self._values, self.parameters
        if index == 0:
            return np.array(self.problem.start.theta if self.problem.start else theta)
        z, low, high = make_rng().standard_normal(len(theta)), parameters.lower, parameters.upper
        span = np.where(np.isfinite(high - low), high - low, 2.0)
        moved = np.where(theta == 0, 0.1 * span * z, theta * np.exp(0.5 * z))
        inside = moved.clip(theta + 0.9 * (low - theta), theta + 0.9 * (high - theta))
        inside = np.where(parameters.free, inside, theta)
        return inside if (walls := parameters.enclosure()) is None else walls.repaired(inside, True)

    @cached_property
    def _slopes(self) -> Slopes:
        return Slopes.of(self._written)

    @cached_property
    def is_linear(self) -> bool:
        if not self._slopes.is_linear:
            return False
        # Some linear equations have no form as matrices, whatever their values.
        theta = np.random.default_rng(0).uniform(1, 2, self.parameters.size)
        theta = np.where(self.parameters.free, theta, self._values)
        try:
            self.tangent(theta).plants(theta[None])
        except SpecError:
            return False
        return True

    def tangent(self, theta: Vector) -> EquationsTangent:
        return EquationsTangent(self, self._written, self._slopes, theta)

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        if self.integration is None:
            return []
        thetas = [uncertainty.theta[None]]
        if isinstance(uncertainty, Posterior):
            chains = range(uncertainty.draws.shape[0])
            thetas += [part for c in chains for part in uncertainty.thetas(c, _DRAWS_CHECKED)]
        checked = self._as_integrated(np.concatenate(thetas))
        if (error := self._integrator.error(self.integration, checked)) is None:
            return []
        size = f"up to {error:.2g} standard errors" if np.isfinite(error) else "any amount"
        message = (
            f"With {self.integration.substeps} steps a row, the error of integration may move an "
            f"estimate by {size}. Raise `substeps`, or smooth any jump in a rate with tanh."
        )
        return [Message(code="coarse_integration", message=message)]
