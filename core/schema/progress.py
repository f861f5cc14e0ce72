"""How far a run has come."""

from pydantic import BaseModel, ConfigDict


class Progress(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    fraction: float = 0.0
    """From 0 to 1. Where the end is set by a stopping rule, this is an estimate."""
    eta_seconds: float | None = None
    """The computing time that is likely to be left."""
    phase: str | None = None
    iteration: int | None = None
    log_likelihood: float | None = None
    draws: int | None = None
    """Kept so far, in each chain."""
    acceptance: float | None = None
    ess: float | None = None
    """The smallest effective sample size at the last check."""
    best: str | None = None
    """The best structure that a search has found so far."""
