"""The `margins` job."""

import numpy as np

from core.arrays import Matrix
from core.families.roles import linearised
from core.methods.analyses.loop import Loop, with_margins
from core.methods.base import Analysis, Context, Outcome, Seed
from core.problem.source import Draws
from core.reports.export import export_tangent
from core.schema.methods.decisions import Controller, MarginsSpec
from core.systems.margins import CROSSOVER
from core.uncertainty.propagation import uncertainty_of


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

        found = uncertainty.sample(of_draws, Context(state.seed).rng())
        result = with_margins(uncertainty, margins, found, spec.require)
        result.notes = [] if in_z or controller is None else loop.notes()
        export_tangent(result, family, theta)
        return Outcome(result)
