"""The `frequency_response` and `step_response` jobs."""

import numpy as np

from core.families.roles import linearised
from core.methods.base import Analysis, Outcome, Seed
from core.problem.source import Draws
from core.reports.curves import FrequencyCurves, StepCurves, plants_of
from core.reports.export import export_tangent
from core.schema.methods.responses import FrequencyResponseSpec, StepResponseSpec
from core.schema.results import Result
from core.uncertainty.propagation import uncertainty_of


class Response(Analysis):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        spec = self.problem.method
        uncertainty = uncertainty_of(self.problem).without(self.family.parameters.nuisance)
        theta, result = uncertainty.theta, Result(uncertainty=uncertainty.kind)
        family = linearised(self.family, theta)
        curves: FrequencyCurves | StepCurves
        if isinstance(spec, FrequencyResponseSpec):
            if family.continuous(theta[None]) is None:
                spec.check_discrete(family.data)
            asked = None if spec.frequencies is None else np.array(spec.frequencies)
            curves = FrequencyCurves(family, theta, asked)
        else:
            assert isinstance(spec, StepResponseSpec)
            curves = StepCurves(family, theta, spec.steps)
        bounds = uncertainty.bounds(lambda thetas: curves.of(plants_of(family, thetas)))
        setattr(result, spec.type, curves.result(bounds))
        export_tangent(result, family, theta)
        return Outcome(result)
