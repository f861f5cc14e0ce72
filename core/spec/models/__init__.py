"""The model structures that a job may name."""

from typing import Annotated

from pydantic import Field

from core.spec.models.fitted import FittedSpec
from core.spec.models.polynomial import PolynomialSpec

Structure = PolynomialSpec
AnyStructure = Annotated[Structure, Field(discriminator="type")]
AnyModel = Annotated[Structure | FittedSpec, Field(discriminator="type")]
