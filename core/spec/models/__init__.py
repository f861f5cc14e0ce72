"""The model structures that a job may name."""

from typing import Annotated

from pydantic import Field

from core.spec.models.equations import EquationsSpec
from core.spec.models.fitted import FittedSpec
from core.spec.models.hammerstein_wiener import HammersteinWienerSpec
from core.spec.models.polynomial import PolynomialSpec
from core.spec.models.state_space import StateSpaceSpec

Structure = PolynomialSpec | StateSpaceSpec | HammersteinWienerSpec | EquationsSpec
AnyStructure = Annotated[Structure, Field(discriminator="type")]
AnyModel = Annotated[Structure | FittedSpec, Field(discriminator="type")]
