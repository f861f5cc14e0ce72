"""The methods that a job may name."""

from typing import Annotated, get_args

from pydantic import Field

from core.schema.methods.base import MethodSpec
from core.schema.methods.decisions import FunctionalSpec, MarginsSpec, TuneSpec
from core.schema.methods.em import EmSpec
from core.schema.methods.mcmc import McmcSpec
from core.schema.methods.pe import PeSpec
from core.schema.methods.profile import ProfileSpec
from core.schema.methods.responses import (
    FrequencyResponseSpec,
    PredictSpec,
    SimulateSpec,
    StepResponseSpec,
)
from core.schema.methods.spectrum import SpectrumSpec
from core.schema.methods.states import FilterSpec, SmoothSpec

__all__ = ["AnyMethod", "MethodSpec"]

Method = (
    PeSpec
    | McmcSpec
    | EmSpec
    | FilterSpec
    | SmoothSpec
    | SpectrumSpec
    | SimulateSpec
    | PredictSpec
    | FrequencyResponseSpec
    | StepResponseSpec
    | MarginsSpec
    | TuneSpec
    | FunctionalSpec
    | ProfileSpec
)  # fmt: skip
AnyMethod = Annotated[Method, Field(discriminator="type")]
# The `type` of each method that estimates.
ESTIMATORS = frozenset(
    name
    for spec in get_args(Method)
    if spec.estimates
    for name in get_args(spec.model_fields["type"].annotation)
)
