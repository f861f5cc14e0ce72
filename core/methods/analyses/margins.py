"""The `margins` job."""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix
from core.families.roles import linearised
from core.methods.analyses.loop import Loop, with_margins
from core.methods.base import Analysis, Context, Outcome, Seed
from core.problem.source import Draws
from core.reports.export import export_tangent
from core.schema.methods.decisions import Controller, MarginsSpec
from core.systems.margins import CROSSOVER
from core.uncertainty.propagation import Asymptotic, uncertainty_of

# A loop costs the square of its degree. Above this one, fewer are drawn, down to so many.
_HIGH_DEGREE, _FEWEST_DRAWS = 20, 1000


class Margins(Analysis):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        spec = self.problem.method
        assert isinstance(spec, MarginsSpec)
        uncertainty = uncertainty_of(self.problem).without(self.family.parameters.nuisance)
        theta, controller = uncertainty.theta, spec.controller
        family = linearised(self.family, theta)
        in_z = isinstance(controller, Controller) and controller.domain == "z"
        loop = Loop(family, spec, theta, in_z)
        top, bottom = loop.polynomials(controller or Controller(numerator=[1], domain="s"), theta)

        def margins(thetas: Matrix) -> Matrix:
            return loop.transfers(thetas).margins(top, bottom)

        def of_draws(thetas: Matrix) -> Matrix:
            if uncertainty.kind != "asymptotic" or (possible := loop.possible(thetas)).all():
                return margins(thetas)
            found = np.full((len(thetas), CROSSOVER + 1), np.nan)
            if possible.any():
                found[possible] = margins(thetas[possible])
            return found

        degree = loop.transfers(theta[None]).tops.shape[1] - 1
        if isinstance(uncertainty, Asymptotic) and degree > _HIGH_DEGREE:
            fewer = int(uncertainty.counted * (_HIGH_DEGREE / degree) ** 2)
            uncertainty = replace(uncertainty, counted=max(fewer, _FEWEST_DRAWS))
        found = uncertainty.sample(of_draws, Context(state.seed).rng())
        result = with_margins(uncertainty, margins, found, spec.require)
        result.notes = [] if in_z or controller is None else loop.notes()
        export_tangent(result, family, theta)
        return Outcome(result)
