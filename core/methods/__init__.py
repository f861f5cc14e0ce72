"""Methods. Each asks a family for a form, and never asks which family it is."""

import pkgutil
from typing import TYPE_CHECKING

from core.errors import SpecError

if TYPE_CHECKING:
    from core.families.base import Family
    from core.methods.base import Method
    from core.problem.problem import Problem

# The first way that suits is taken. They are named, not imported, so that a job loads only its own.
METHODS: dict[str, tuple[str, ...]] = {
    "pe": (
        "core.methods.pe.method:PredictionError",
        "core.methods.exact.quasi_newton:QuasiNewton",
        "core.methods.particle.choice:WithParticles",
        "core.methods.scoring:Scoring",
    ),
    "em": (
        "core.methods.exact.em:ExpectationMaximisation",
        "core.methods.particle.em:ParticleEm",
    ),
    "filter": (
        "core.methods.analyses.kalman:KalmanFilter",
        "core.methods.particle.states:ParticleFilter",
    ),
    "smooth": (
        "core.methods.analyses.kalman:KalmanSmoother",
        "core.methods.particle.states:ExactSmoother",
        "core.methods.particle.states:PathSmoother",
    ),
    "mcmc": ("core.methods.mcmc.method:Mcmc",),
    "simulate": ("core.methods.analyses.outputs:Outputs",),
    "predict": ("core.methods.analyses.outputs:Outputs",),
    "frequency_response": ("core.methods.analyses.responses:Response",),
    "step_response": ("core.methods.analyses.responses:Response",),
    "margins": ("core.methods.analyses.margins:Margins",),
    "functional": ("core.methods.analyses.functional:Functional",),
}  # fmt: skip


def method_for(problem: "Problem", family: "Family") -> "Method":
    for name in METHODS[problem.method.type]:
        method: type[Method] = pkgutil.resolve_name(name)
        if method.suits(problem, family):
            return method(problem, family)
    raise SpecError(
        "method.type", f"{problem.method.type!r} cannot run on this model.", "Use another method."
    )
