"""The methods that a job may name."""

from typing import Annotated

from pydantic import Field

from core.spec.methods.base import MethodSpec
from core.spec.methods.decisions import FunctionalSpec, MarginsSpec
from core.spec.methods.em import EmSpec
from core.spec.methods.mcmc import McmcSpec
from core.spec.methods.pe import PeSpec
from core.spec.methods.responses import (
    FrequencyResponseSpec,
    PredictSpec,
    SimulateSpec,
    StepResponseSpec,
)
from core.spec.methods.states import FilterSpec, SmoothSpec

__all__ = ["AnyMethod", "MethodSpec"]

Method = (
    PeSpec
    | McmcSpec
    | EmSpec
    | FilterSpec
    | SmoothSpec
    | SimulateSpec
    | PredictSpec
    | FrequencyResponseSpec
    | StepResponseSpec
    | MarginsSpec
    | FunctionalSpec
)  # fmt: skip
AnyMethod = Annotated[Method, Field(discriminator="type")]
