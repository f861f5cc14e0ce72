"""What a spectrum leaves open, and whether it shows anything at all."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import fdtri

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.methods.spectrum.estimate import Estimate
from core.methods.spectrum.inputs import about_copies
from core.methods.spectrum.output import Finding
from core.numerics.regression import LEVEL
from core.reports.warnings import about_channels
from core.schema.results import Message
from core.wording import listed

# A response is poorly known if half its band is everywhere over this share of the largest effect of
# any input on that output.
_WIDE = 0.25
# Distortion matters from this share of the response in root mean square, if mostly above the noise.
_DISTORTED = 0.05
_MOST_RANGES = 3
_REASONS = {
    "closed_loop": "An input reacts to {}, as in a closed loop, where a local fit would be drawn "
    "to the controller's inverse. So the estimate is a long ARX predictor's, for a plant that "
    "takes at least a row to respond.",
    "from_rest": "An input is a few steps or blows, whose response a local fit could not tell from "
    "leakage. So the estimate for {} is a long ARX predictor's, for a plant that began at rest.",
}


def _size(estimate: Estimate) -> Matrix:
    return np.asarray(np.hypot(estimate.real, estimate.imaginary))


def _significant(estimate: Estimate) -> Mask:
    limit = fdtri(2, estimate.freedom, 1 - LEVEL / max(estimate.variance.size, 1))
    return np.asarray(_size(estimate) ** 2 > limit * estimate.variance)


def determined(data: Data, output: int, finding: Finding) -> Finding:
    """Leave out the points whose standard error is over the largest response of their channel, and
    over the gain by which that input would explain all of the output."""
    one, data = finding.estimate, data.with_rest()
    peaks = np.where(_significant(one), _size(one), 0.0).max(axis=0)
    limits = np.maximum(peaks, data.output_moments[1][output] / data.input_moments[1])
    known = (one.variance <= limits**2) & (np.ptp(data.u, axis=0) > 0)
    parts = {
        name: np.where(known, getattr(one, name), np.nan)
        for name in ("real", "imaginary", "variance", "radial")
    }
    signal = np.where(known.any(axis=1), one.signal, np.nan if data.inputs else 0.0)
    return replace(finding, estimate=replace(one, signal=signal, **parts))


def about_spectrum(
    data: Data,
    findings: Mapping[str, Finding],
    frequencies: Vector,
    period: int | None,
    asked: bool,
) -> Iterator[Message]:
    """`asked` says that the user chose the `frequencies`, and so expects an answer at each."""
    yield from about_channels(data)
    yield from about_copies(data)
    for code, text in dict.fromkeys(pair for one in findings.values() for pair in one.messages):
        yield Message(code=code, message=text)
    for code, text in _REASONS.items():
        if outputs := [name for name, finding in findings.items() if finding.reason == code]:
            yield Message(code=code, message=text.format(listed(outputs)))
    if period:
        message = f"The inputs repeat every {period} rows, and the last whole periods were used."
        yield Message(code="periodic_input", message=message)
    if data.inputs:
        estimates = {name: finding.estimate for name, finding in findings.items()}
        yield from _about_power(data.with_rest(), estimates, frequencies, asked)
        yield from _about_effects(data.with_rest(), estimates, asked)
        yield from _about_distortion(estimates)


def _about_power(
    data: Data, estimates: Mapping[str, Estimate], frequencies: Vector, asked: bool
) -> Iterator[Message]:
    unknown = np.any([np.isnan(one.variance) for one in estimates.values()], axis=0)
    places: dict[tuple[str, str], list[str]] = {}
    for name, u, own in zip(data.inputs, data.u.T, unknown.T, strict=True):
        if not np.ptp(u):
            message = (
                f"The input {name!r} never changes, so it has no response. If it was stepped as "
                "the log began, give its earlier value in `inputs_before`. Otherwise leave it out."
            )
            yield Message(code="constant_channel", message=message)
        elif own.any():
            code = "weak_excitation" if asked or own.all() else "no_power"
            places.setdefault((code, _ranges(frequencies, own)), []).append(name)
    for (code, where), names in places.items():
        message = (
            f"The input {listed(names)} has too little power of its own {where} radians per unit "
            "of time, so its response is null there. To see it, excite those frequencies for "
            "several of their periods, apart from any other input."
        )
        yield Message(code=code, message=message)


def _ranges(frequencies: Vector, marked: Mask) -> str:
    runs = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    longest = np.sort(np.argsort(runs[:, 0] - runs[:, 1], kind="stable")[:_MOST_RANGES])
    words = [
        f"at {frequencies[a]:.4g}"
        if b == a + 1
        else f"from {frequencies[a]:.4g} to {frequencies[b - 1]:.4g}"
        for a, b in runs[longest]
    ]
    return "among others " * (len(runs) > _MOST_RANGES) + ", ".join(words)


def _about_effects(data: Data, estimates: Mapping[str, Estimate], asked: bool) -> Iterator[Message]:
    absent, wide = [], []
    for output, one in estimates.items():
        largest = (np.where(_significant(one), _size(one), 0.0) * data.input_moments[1]).max()
        halves = np.fmin.reduce(np.sqrt(2 * one.variance), axis=0) * data.input_moments[1]
        if not largest:
            absent.append(output)
        else:
            wide += [
                f"{data.inputs[j]} → {output}" for j in np.flatnonzero(halves > _WIDE * largest)
            ]
    if absent:
        yield Message(
            code="no_input_effect" if len(absent) == len(estimates) else "doubtful_input_effect",
            message=f"At none of these frequencies can a response of {listed(absent)} be told from "
            f"zero. Check the columns{' and the `frequencies`' * asked}, and mark any dead "
            "sensor's codes as missing; or move the inputs further "
            "and independently, or record more rows.",
        )
    if wide:
        yield Message(
            code="uncertain_response",
            message=f"The band of {listed(wide)} is too wide to use at every frequency. Move the "
            "inputs further and independently, or record more rows.",
        )


def _about_distortion(estimates: Mapping[str, Estimate]) -> Iterator[Message]:
    for output, one in estimates.items():
        if one.distortion is not None:
            distortion, signal = np.nansum(one.distortion), np.nansum(one.signal)
            if distortion > _DISTORTED**2 * signal and np.median(one.distortion / one.noise) > 1:
                yield Message(
                    code="nonlinear",
                    message=f"A part of {output!r} repeats with the inputs and is no linear "
                    f"response: {np.sqrt(distortion / signal):.0%} of that response, in root mean "
                    "square. The estimate is the best linear approximation for inputs of this "
                    "size. Use smaller ones, or a nonlinear model.",
                )
