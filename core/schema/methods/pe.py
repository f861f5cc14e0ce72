"""Prediction error."""

from typing import Literal

from core.schema.methods.base import OptimiserSpec
from core.schema.methods.states import Particles


class PeSpec(OptimiserSpec):
    """Minimise a loss of the prediction errors."""

    type: Literal["pe"]
    loss: Literal["quadratic", "huber", "absolute"] = "quadratic"
    focus: Literal["prediction", "simulation"] = "prediction"
    """Fit one step ahead, or fit the plant to the output simulated from the inputs alone."""
    predictor: Literal["auto", "extended", "particle"] = "auto"
    """For nonlinear models with process noise: the extended Kalman or the particle predictor."""
    particles: Particles | None = None
    """For the particle predictor, which giving this chooses."""
