"""The `frequency_response` and `step_response` jobs."""

import numpy as np

from core.families.roles import Linear
from core.methods.base import Analysis, Outcome, Seed
from core.problem.source import Draws
from core.reports.curves import FrequencyCurves, StepCurves
from core.schema.methods.responses import FrequencyResponseSpec, StepResponseSpec
from core.schema.results import Result
from core.uncertainty.propagation import uncertainty_of


class Response(Analysis):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        spec, family = self.problem.method, self.family
        assert isinstance(family, Linear)
        uncertainty = uncertainty_of(self.problem).without(family.parameters.nuisance)
        plant, result = family.plant(uncertainty.theta), Result(uncertainty=uncertainty.kind)
        curves: FrequencyCurves | StepCurves
        if isinstance(spec, FrequencyResponseSpec):
            asked = None if spec.frequencies is None else np.array(spec.frequencies)
            curves = FrequencyCurves(plant, family, asked)
        else:
            assert isinstance(spec, StepResponseSpec)
            curves = StepCurves(plant, family, spec.steps)
        bounds = uncertainty.bounds(lambda thetas: curves.of(family.plants(thetas)))
        setattr(result, spec.type, curves.result(bounds))
        return Outcome(result)
