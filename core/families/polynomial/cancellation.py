"""Poles that a zero may cancel, within the estimate's uncertainty."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from core.arrays import Vector
from core.families.polynomial.structure import Structure, monic
from core.schema.results import Message
from core.uncertainty.propagation import Uncertainty

NOISE_IN_DOUBT = "noise_model_in_doubt"
# A pair is suspect if it is this close, and within this many standard deviations of cancelling.
_NEAR, _DEVIATIONS = 0.15, 3.0
# A denominator, its numerators with whether each is monic, their names, and the orders to lower.
_Ratio = tuple[slice, list[tuple[slice, bool]], str, str]


def has_own_noise(s: Structure) -> bool:
    """Whether there is a plant that shares no parameter with the noise model. Their estimates are
    then independent (Ljung, 1999, section 9.4), and a doubt about the noise is only a note."""
    return any(s.orders.nb) and not s.orders.na


def plant_cancellations(
    s: Structure, estimate: Uncertainty, inputs: Sequence[str]
) -> list[Message]:
    ratios: list[_Ratio] = [
        (f, [(b, False)], f"B and F of {name!r}", "nb and nf")
        for name, b, f in zip(inputs, s.b, s.f, strict=True)
    ]
    numerators = [(b, False) for b in s.b if b.stop > b.start] + [(s.c, True)]
    ratios.append((s.a, numerators, "A and every numerator", "na, nb and nc"))
    return _suspects(estimate, ratios, "pole_zero_cancellation")


def noise_cancellations(s: Structure, estimate: Uncertainty) -> list[Message]:
    code = NOISE_IN_DOUBT if has_own_noise(s) else "pole_zero_cancellation"
    return _suspects(estimate, [(s.d, [(s.c, True)], "C and D", "nc and nd")], code)


def _suspects(estimate: Uncertainty, ratios: list[_Ratio], code: str) -> list[Message]:
    found = []
    for bottom, tops, which, remedy in ratios:
        if bottom.start == bottom.stop:
            continue
        poles, pole_slopes = _roots(estimate, bottom, True)
        cancelled = poles.imag >= 0
        for top in tops:
            if cancelled.any():
                cancelled &= _cancelled(estimate, poles, pole_slopes, *_roots(estimate, *top))
        for pole in poles[cancelled][:1]:
            place = f"{pole.real:.3f}" + (f" ± {pole.imag:.3f}j" if pole.imag else "")
            message = (
                f"{which} have roots near {place} that the data cannot tell from cancelling. "
                f"The order is probably too high: lower {remedy}."
            )
            found.append(Message(code=code, message=message))
    return found


def _roots(
    estimate: Uncertainty, part: slice, is_monic: bool
) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
    """Return a polynomial's roots, and their derivatives with respect to θ."""
    polynomial: Vector = monic(estimate.theta[part]) if is_monic else estimate.theta[part]
    roots = np.roots(polynomial).astype(complex)
    slopes = np.zeros((len(roots), len(estimate.theta)), complex)
    if len(roots):
        powers = np.vander(roots, part.stop - part.start)
        slopes[:, part] = -powers / np.polyval(np.polyder(polynomial), roots)[:, None]
    return roots, slopes


def _cancelled(
    estimate: Uncertainty,
    poles: NDArray[np.complex128],
    pole_slopes: NDArray[np.complex128],
    zeros: NDArray[np.complex128],
    zero_slopes: NDArray[np.complex128],
) -> NDArray[np.bool_]:
    if not len(zeros):
        return np.zeros(len(poles), bool)
    nearest = np.abs(poles[:, None] - zeros).argmin(axis=1)
    gap = poles - zeros[nearest]
    along = ((pole_slopes - zero_slopes[nearest]) * np.exp(-1j * np.angle(gap))[:, None]).real
    std = np.linalg.norm(along @ estimate.factor, axis=1)
    doubtful = (np.abs(gap) < _DEVIATIONS * std) | (np.abs(gap) < 1e-6)
    return np.asarray(doubtful & (np.abs(gap) < _NEAR))
