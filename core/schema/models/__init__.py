"""The model structures that a job may name. Joining `Structure` is what registers a family."""

from typing import Annotated, get_args

from pydantic import Field

from core.schema.models.auto import AutoSpec
from core.schema.models.equations import EquationsSpec
from core.schema.models.fitted import FittedSpec
from core.schema.models.hammerstein_wiener import HammersteinWienerSpec
from core.schema.models.impulse_response import ImpulseResponseSpec
from core.schema.models.polynomial import PolynomialSpec
from core.schema.models.process import ProcessSpec
from core.schema.models.state_space import StateSpaceSpec
from core.schema.models.transfer_function import TransferFunctionSpec

Structure = (
    AutoSpec
    | PolynomialSpec
    | StateSpaceSpec
    | ProcessSpec
    | TransferFunctionSpec
    | ImpulseResponseSpec
    | HammersteinWienerSpec
    | EquationsSpec
)
AnyStructure = Annotated[Structure, Field(discriminator="type")]
AnyModel = Annotated[Structure | FittedSpec, Field(discriminator="type")]
FAMILIES = {family.name: family for spec in get_args(Structure) for family in spec.registrations}
