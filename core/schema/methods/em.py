"""Expectation-maximisation."""

from typing import Literal

from core.schema.methods.base import OptimiserSpec
from core.schema.methods.states import Particles, Smoother


class EmSpec(OptimiserSpec):
    """Maximise the likelihood by alternating a smoother with a regression on its states."""

    type: Literal["em"]
    accelerate: bool = True
    """Extrapolate, and finish with gradient steps. False is the textbook iteration."""
    particles: Particles | None = None
    """For models that are not linear and Gaussian. Others use them only if this is given."""
    smoother: Smoother = "auto"
    """With particles: `exact` weighs all pairs, and `linear`, the default, draws paths."""
    averaging: bool = False
    """With particles: stochastic approximation in place of acceleration. The steps of the second
    half of the iterations shrink, so that their noise averages out."""
