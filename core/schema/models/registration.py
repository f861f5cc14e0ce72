"""All that the rest of the program knows of a family before it loads the family's code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from core.errors import SpecError

ANALYSES = ("simulate", "predict", "functional")
RESPONSES = ("frequency_response", "step_response", "margins", "tune")
WITH_STATES = ("pe", "em", "mcmc", "filter", "smooth")
PARTICLE_MCMC = ("pmmh", "pgas")


@dataclass(frozen=True)
class Registration:
    """`implementation` names the family's class, so that a job imports only its own.

    Every family takes the samplers `auto` and `smc`, besides its own `samplers`.
    `reasons` say why some methods are not among `methods`. `examples` are small models of an input
    `u` and an output `y`, which between them call every kernel; they are run to compile ahead.
    One with a stationary start is given no input.
    """

    name: str
    implementation: str
    methods: tuple[str, ...]
    samplers: tuple[str, ...]
    examples: tuple[dict[str, Any], ...]
    reasons: Mapping[str, str] = field(default_factory=dict)

    def check(self, method: str, sampler: str) -> None:
        """Raise SpecError if the method or the sampler makes no sense for the family."""
        if method not in self.methods:
            reason = self.reasons.get(method, "")
            raise SpecError(
                "method.type",
                f"{method!r} does not apply to {self.name} models. {reason}".rstrip(),
                f"Use one of {', '.join(self.methods)}.",
            )
        if sampler not in ("auto", "smc", *self.samplers):
            raise SpecError(
                "method.sampler",
                f"{sampler!r} does not apply to {self.name} models.",
                f"Use one of auto, smc, {', '.join(self.samplers)}.",
            )
