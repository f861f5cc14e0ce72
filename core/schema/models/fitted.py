"""The model of an earlier job."""

from typing import Literal

from pydantic import Field

from core.schema.base import Name, Spec
from core.schema.parameters import ParameterBlock


class FittedSpec(Spec):
    """A job's model with its estimate, covariance or draws: a start, or an analysis's subject."""

    type: Literal["fitted"]
    job: Name
    """The ID of an estimation that has succeeded."""
    parameters: ParameterBlock = Field(default={}, max_length=100_000)
    """Changes to that model's values, fixed entries, bounds and priors."""
