"""The peaks of an estimated response."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.signal import find_peaks

from core.arrays import Vector
from core.data.records import Data
from core.methods.spectrum.estimate import Estimate
from core.schema.results import Resonance

# A peak counts if, at so many standard errors against it, it has this many times the magnitude of a
# point on each side before any higher peak. That is twice the power.
_ERRORS, _HEIGHT = 3.0, np.sqrt(2.0)
_MOST_PEAKS = 20


def resonances(
    data: Data, estimates: Mapping[str, Estimate], frequencies: Vector
) -> Iterator[Resonance]:
    """Yield each channel's highest peaks, by rising frequency."""
    for output, one in estimates.items():
        sizes, reaches = np.hypot(one.real, one.imaginary), _ERRORS * np.sqrt(one.radial)
        for name, size, reach in zip(data.inputs, sizes.T, reaches.T, strict=True):
            known = ~np.isnan(size)
            size, reach, at = size[known], reach[known], frequencies[known]
            places, bases = find_peaks(size, prominence=0)
            clear = [
                k
                for k, left, right in zip(
                    places, bases["left_bases"], bases["right_bases"], strict=True
                )
                if (size - reach)[left : right + 1].max()
                > _HEIGHT
                * max((size + reach)[left:k].min(), (size + reach)[k + 1 : right + 1].min())
            ]
            for k in sorted(sorted(clear, key=lambda k: -size[k])[:_MOST_PEAKS]):
                yield Resonance(output=output, input=name, **_peak(at, size, k))


def _peak(frequencies: Vector, size: Vector, k: int) -> dict[str, Any]:
    """Near a pole at ω (-ζ ± i), 1/|G|² is the parabola c ((f - ω)² + ζ² ω²). This fits it to the
    points above half the peak's power, and to at least one on each side."""
    low = size < size[k] / _HEIGHT
    first = min(np.flatnonzero(low[:k])[-1] + 1, k - 1)
    last = max(k + int(low[k:].argmax()), k + 2)
    x, relative = frequencies[first:last] / frequencies[k] - 1, size[first:last] / size[k]
    c, b, a = np.polynomial.polynomial.polyfit(x, relative**-2, 2, w=relative**3)
    shift = -b / (2 * a)
    if not (a > 0 and x[0] < shift < x[-1]):
        return {"frequency": frequencies[k], "magnitude": size[k], "damping": None}
    least = c + b * shift / 2
    # A peak that is over twice as high as any point lies between them, and its height is a guess.
    seen = least > 0.25
    return {
        "frequency": frequencies[k] * (1 + shift),
        "magnitude": size[k] / np.sqrt(least) if seen else size[k],
        "damping": np.sqrt(least / a) if seen else None,
    }
