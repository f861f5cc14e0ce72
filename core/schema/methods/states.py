"""The hidden states and the likelihood at given parameter values."""

from typing import Annotated, Literal

from pydantic import Field

from core.schema.base import NOT_BOOLEAN
from core.schema.methods.base import MethodSpec

Particles = Annotated[int, Field(ge=2, le=10**7), NOT_BOOLEAN]
Smoother = Literal["auto", "exact", "linear"]


class FilterSpec(MethodSpec):
    """Each row's states given the outputs up to that row, and the log-likelihood."""

    type: Literal["filter"]
    particles: Particles | None = None
    """For models that are not linear and Gaussian. Others use them only if this is given."""


class SmoothSpec(MethodSpec):
    """Each row's states given all outputs, the log-likelihood and its gradient."""

    type: Literal["smooth"]
    particles: Particles | None = None
    """For models that are not linear and Gaussian. Others use them only if this is given."""
    smoother: Smoother = "auto"
    """With particles: `exact` weighs all pairs, and `linear`, the default, draws paths."""
