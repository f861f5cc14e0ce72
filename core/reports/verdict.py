"""The verdict: what a caller may do with a result, given its warnings."""

from collections.abc import Iterable
from typing import get_args

from core.schema.results import Level, Verdict

# By code: the best level that a result with this warning can have, and the summary's words for it.
# The summary names the first that apply, so within a level causes come before their symptoms.
WARNINGS: dict[str, tuple[Level, str]] = {
    "no_input_effect": ("unusable", "the inputs explain next to nothing of an output"),
    "unexcited_loop": ("unusable", "the data are from a closed loop that nothing excites"),
    "controller_fitted": ("unusable", "the fit has taken the controller for the plant"),
    "collinear_inputs": ("unusable", "the data cannot tell the inputs apart"),
    "too_few_frequencies": ("unusable", "an input has too few frequencies to choose a model by"),
    "clipped_output": ("unusable", "a sensor is clipped"),
    "test_too_short": ("unusable", "the record is too short to fix a gain"),
    "response_cut_off": ("unusable", "an impulse response has not died out"),
    "validation_failed": ("unusable", "the model fails on the validation data"),
    "model_does_not_fit": ("unusable", "the model does not fit these data"),
    "unstable_response": ("unusable", "the response is that of an unstable plant"),
    "not_converged": ("unusable", "the estimation did not converge"),
    "unstable_plant": ("unusable", "an unstable plant was fitted by simulating it"),
    "no_controller": ("unusable", "no controller meets the requirements"),
    "prior_only": ("caution", "it shows the priors, and owes nothing to the measurements"),
    "better_optimum": ("caution", "the fit was not at the best optimum"),
    "open_interval": ("caution", "the likelihood does not limit a parameter on both sides"),
    "cut_short": ("caution", "a limit cut the work short"),
    "rival_optimum": ("caution", "other values fit about as well"),
    "several_modes": ("caution", "the posterior has several modes, and its mean is none of them"),
    "unconfirmed_optimum": ("caution", "a better optimum may have been missed"),
    "unstable_loop": ("caution", "the closed loop is unstable"),
    "loop_in_doubt": ("caution", "the closed loop may be unstable or miss its requirements"),
    "gain_unlimited": ("caution", "the model sets no limit on the controller's gain"),
    "fragile_loop": ("caution", "the tuned loop is near to instability"),
    "flat_curve": ("caution", "the plant does not respond at the operating point"),
    "doubtful_input_effect": ("caution", "the inputs may explain nothing of an output"),
    "constant_channel": ("caution", "a channel never changes"),
    "collinear_channels": ("caution", "some channels determine another"),
    "weak_excitation": ("caution", "an input has too little excitation"),
    "feedback": ("caution", "feedback may have biased the estimate"),
    "not_identifiable": ("caution", "the data do not determine every quantity"),
    "uncertain_gain": ("caution", "a gain is poorly determined"),
    "uncertain_response": ("caution", "a response is poorly determined"),
    "nonlinear": ("caution", "the plant is not linear"),
    "plant_changed": ("caution", "the plant changed during the record"),
    "unexplained_step": ("caution", "an output moves when no input does"),
    "close_lags": ("caution", "two lags cannot be told apart"),
    "undamped_pole": ("caution", "a resonance has no damping"),
    "large_errors": ("caution", "the errors are too large to judge the model by"),
    "errors_exceed_std": ("caution", "the errors are larger than was stated"),
    "outlier": ("caution", "the data have outliers"),
    "validation_worse": ("caution", "the model does worse on the validation data"),
    "fit_worse": ("caution", "the model fits these data worse than its own"),
    "missed_resonance": ("caution", "the model misses a resonance"),
    "residuals_depend_on_input": ("caution", "the model misses part of the response"),
    "residuals_not_white": ("caution", "the errors are not white"),
    "no_better_than_naive": ("caution", "the model does no better than repeating the last value"),
    "pole_zero_cancellation": ("caution", "the order is probably too high"),
    "on_bound": ("caution", "an estimate lies on a bound"),
    "divergences": ("caution", "some trajectories diverged"),
    "long_trajectories": ("caution", "trajectories were cut at their greatest length"),
    "weight_collapse": ("caution", "the particles' weights collapsed"),
    "particles_lost": ("caution", "some particles overflowed"),
    "coarse_integration": ("caution", "the integration is too coarse"),
    "errors_accumulate": ("caution", "the model was fitted in pieces"),
    "not_in_every_draw": ("caution", "a quantity exists in only some draws"),
    "undefined": ("caution", "an expression is undefined"),
}
# What a check finds that is no cause for concern. It goes among the notes.
NOTES = frozenset(
    {
        "closed_loop",
        "fitted_in_pieces",
        "from_rest",
        "measured_band",
        "no_power",
        "noise_model_in_doubt",
        "operating_point",
        "periodic_input",
    }
)
_OPENINGS = {
    "caution": "Read the warnings before using this result",
    "unusable": "Do not use this result",
}
_MOST_REASONS = 2


def verdict(codes: Iterable[str], converged: bool | None, source: Verdict | None = None) -> Verdict:
    """Return the worst that the warnings' `codes` allow; one that is not listed means `caution`.

    An analysis is no better than the verdict of its `source`.
    """
    found = {*codes, *(["not_converged"] if converged is False else [])}
    reasons = [reason for code, reason in WARNINGS.items() if code in found]
    reasons += [
        ("caution", f"it is warned of as {code}") for code in sorted(found - WARNINGS.keys())
    ]
    levels: list[Level] = ["good", *(level for level, _ in reasons)]
    level = max(levels, key=_rank)
    if source is not None and _rank(source.level) > _rank(level):
        level, reasons = source.level, [(source.level, "the fit that it rests on is in doubt")]
    if level == "good":
        return Verdict(level=level, summary="The result passed every check.")
    words = [words for own, words in reasons if own == level][:_MOST_REASONS]
    return Verdict(level=level, summary=f"{_OPENINGS[level]}: {', and '.join(words)}.")


def without_result(status: str) -> Verdict:
    """Return the verdict on a job that has `failed` or was `cancelled`."""
    ended = "failed" if status == "failed" else "was cancelled"
    return Verdict(level="unusable", summary=f"The job {ended}, and has no result.")


def _rank(level: Level) -> int:
    return get_args(Level).index(level)
