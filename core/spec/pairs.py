"""Which methods go with which family of models."""

from core.errors import SpecError

_OUTPUTS = ("simulate", "predict", "functional")
_RESPONSES = ("frequency_response", "step_response", "margins")

METHODS: dict[str, tuple[str, ...]] = {
    "polynomial": ("pe", "mcmc", *_OUTPUTS, *_RESPONSES),
    "state_space": ("pe", "em", "mcmc", "filter", "smooth", *_OUTPUTS, *_RESPONSES),
    "bilinear": ("pe", "em", "mcmc", "filter", "smooth", *_OUTPUTS),
    "hammerstein_wiener": ("pe", "em", "mcmc", "filter", "smooth", *_OUTPUTS, *_RESPONSES),
    "equations": ("pe", "em", "mcmc", "filter", "smooth", *_OUTPUTS),
}

_LINEAR, _NONLINEAR = ("metropolis", "nuts", "gibbs"), ("metropolis", "nuts", "pmmh", "pgas")
SAMPLERS = {
    "polynomial": ("metropolis", "nuts"),
    "state_space": _LINEAR,
    "bilinear": _LINEAR,
    "equations": _NONLINEAR,
    "hammerstein_wiener": _NONLINEAR,
}

_NOTHING_LATENT = "A polynomial model has no hidden state."
REASONS = {("polynomial", method): _NOTHING_LATENT for method in ("em", "filter", "smooth")}
REASONS |= {("bilinear", method): "Its response depends on the input." for method in _RESPONSES}
REASONS |= {("equations", method): "They need not be linear." for method in _RESPONSES}


def check_pair(family: str, method: str) -> None:
    """Raise SpecError if the method makes no sense for the family."""
    if method not in METHODS[family]:
        reason = REASONS.get((family, method), "")
        raise SpecError(
            "method.type",
            f"{method!r} does not apply to {family} models. {reason}".rstrip(),
            f"Use one of {', '.join(METHODS[family])}.",
        )


def check_sampler(family: str, sampler: str) -> None:
    if sampler != "auto" and sampler not in SAMPLERS[family]:
        raise SpecError(
            "method.sampler",
            f"{sampler!r} does not apply to {family} models.",
            f"Use one of auto, {', '.join(SAMPLERS[family])}.",
        )
