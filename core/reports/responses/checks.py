"""What the lines have to say of a model that was fitted to them."""

import math
from collections.abc import Iterator

import numpy as np

from core.arrays import Vector
from core.data.responses import Complex, Lines, ResponseData
from core.families.responses.family import ResponseFamily
from core.forms.frequency.blocks import poles_of
from core.forms.frequency.criterion import Weighted, squared
from core.forms.frequency.noise import Noise, noises
from core.forms.frequency.rational import least_decay
from core.reports.responses.rivals import Rivals
from core.schema.results import Message, Summary
from core.wording import listed

# Errors below this share of the response are the rounding of a file or of a computation.
_EXACT = 1e-5
# A model does not fit if its errors are this share of the response, and this correlated.
_GROSS, _SYSTEMATIC = 0.5, 0.5
# Errors of this share of the response may hide a misfit, and so may these with fewer lines.
_NOISY, _NOISY_IF_FEW, _FEW_LINES = 0.3, 0.1, 15
# A response is more than noise if its energy, in noise variances, is this many for each unknown.
_SIGNAL = 5.0
# The factor on the stated variances that is put down to how `std` was meant, or was estimated.
_STATED = 4.0
# A line is an outlier if noise would give any as large in only one record of e to this power.
_OUTLIER = 9.0
# A pair is at the edge of stability within this factor of its least decay.
_UNDAMPED = 2.0
# Half the interval of a gain is too wide at this share of the largest response.
_WIDE = 0.25
# Validation is worse at this many times the fit's error and this much more, and fails at this.
_TIMES, _MORE, _FAILED = 2.0, 0.05, 0.7

_ADVICE = {
    "no_input_effect": "The response {} is no more than noise. Check the columns, or excite the "
    "plant harder.",
    "model_does_not_fit": "The model is far from the response {}. Give it more poles or a dead "
    "time; check that `phase` is in degrees and negative for a lag; or, if the plant is unstable, "
    "set `stable` to false.",
    "residuals_not_white": "Neighbouring lines of the response {} err alike. Either the model "
    "misses something, and needs more poles or a dead time, or the analyser's window has smeared "
    "the lines. The intervals are widened for it, but cannot allow for a missing part.",
    "large_errors": "The errors of the response {} are large. They look like noise, but so would "
    "a dead time or resonances that the lines are too far apart to follow. Give `std`, or measure "
    "more lines.",
    "errors_exceed_std": "The errors of the response {} are well above its `std`. Either the model "
    "misses something, or `std` is too small. The intervals follow the errors.",
    "outlier": "The response {} has lines far from the model, as mains hum or a sharp resonance "
    "would give. Remove them, or give the model more poles.",
    "undamped_pole": "The model of the response {} has a resonance with no damping, which is held "
    "at the edge of stability. It peaks where no line shows it. Use fewer poles, or more lines.",
    "unstable_response": "An unstable model fits the response {} far better. Check that a lag has "
    "a negative phase. If the plant is unstable, name a model with `stable` set to false.",
    "pole_zero_cancellation": "Fewer poles fit the response {} as well. Lower the order, or leave "
    'it "auto".',
    "uncertain_gain": "The interval of the gain {} is too wide to use. Measure at lower "
    "frequencies, or lower the order.",
}


def about_fit(
    family: ResponseFamily, theta: Vector, derived: dict[str, Summary]
) -> Iterator[Message]:
    found: dict[str, list[str]] = {code: [] for code in _ADVICE}
    for group in family.groups:
        criterion = family.criterion(group, theta)
        poles = np.concatenate([poles_of(one, theta) for one in family.paths[group[0]].blocks])
        for i, (k, noise) in enumerate(
            zip(group, noises(criterion, criterion.origin), strict=True)
        ):
            channel, (output, name) = family.weighted[k], family.data.pairs[k]
            response, unknowns = criterion.response(criterion.origin, i), len(criterion.origin)
            codes = list(_about_errors(channel, response, noise, unknowns / len(group)))
            if not family.shares_states or len(group) == 1:
                rivals = Rivals(family, theta, k, poles)
                codes += ["unstable_response"] * rivals.has_unstable(noise)
                codes += ["pole_zero_cancellation"] * rivals.has_simpler(noise)
            codes += _about_poles(channel.lines, poles, derived.get(f"gain[{output},{name}]"))
            for code in codes:
                found[code].append(f"{name} → {output}")
    for code, names in found.items():
        if names:
            yield Message(code=code, message=_ADVICE[code].format(listed(names)))
    bands = np.array([lines.band for lines in family.data.lines])
    yield Message(
        code="measured_band",
        message=f"The lines reach from {bands.min():.4g} to {bands.max():.4g} rad/s. Beyond them, "
        "and so in its gain and its step response, the model rests on its structure alone. "
        f"`system`, and any controller in z, have the sample time {family.data.sample_time:g}.",
    )


def _about_errors(
    channel: Weighted, response: Complex, noise: Noise, unknowns: float
) -> Iterator[str]:
    lines = channel.lines
    if (plain := lines.relative_error(response)) < _EXACT:
        return
    weighted = Lines(lines.frequencies, channel.weights * lines.values)
    error = max(plain, weighted.relative_error(channel.weights * response))
    if error > _GROSS and noise.correlation > _SYSTEMATIC:
        yield "model_does_not_fit"
    elif (squared(response) / noise.variance).sum() < _SIGNAL * unknowns:
        yield "no_input_effect"
    elif noise.correlation:
        yield "residuals_not_white"
    elif lines.std is None and plain > (_NOISY if len(lines) >= _FEW_LINES else _NOISY_IF_FEW):
        yield "large_errors"
    if lines.std is not None and noise.variance[0] > _STATED * lines.std[0] ** 2:
        yield "errors_exceed_std"
    if squared(noise.errors).max() > math.log(len(lines)) + _OUTLIER:
        yield "outlier"


def _about_poles(lines: Lines, poles: Complex, gain: Summary | None) -> Iterator[str]:
    sizes, (lowest, highest) = np.abs(poles), lines.band
    if ((np.abs(poles.real) < _UNDAMPED * least_decay(sizes, highest)) & (lowest < sizes)).any():
        yield "undamped_pole"
    # A pole below all the lines acts as an integrator, which has no gain.
    if gain is not None and not gain.fixed and sizes.min() > lowest / 2:
        low, high = np.array(gain.interval or (None, None), float)
        if not (high - low) / 2 <= _WIDE * np.abs(lines.values).max():
            yield "uncertain_gain"


def about_validation(
    data: ResponseData, own: list[Complex], validation: ResponseData, other: list[Complex]
) -> Iterator[Message]:
    """Other lines may be noisier, so only errors that their neighbours share count against it."""
    for k, (output, name) in enumerate(data.pairs):
        lines = validation.lines[k]
        before, after = data.lines[k].relative_error(own[k]), lines.relative_error(other[k])
        errors = lines.values - other[k]
        shared = max(np.vdot(errors[:-1], errors[1:]).real, 0.0) / squared(errors).sum()
        if not (systematic := after * math.sqrt(shared)) <= max(_TIMES * before, before + _MORE):
            yield Message(
                code="validation_worse" if systematic < _FAILED else "validation_failed",
                message=f"The response {name} → {output} errs by {after:.1%} on the validation "
                f"lines, and by {before:.1%} on its own. Fit over all the frequencies that matter, "
                "or check that both were measured alike.",
            )
