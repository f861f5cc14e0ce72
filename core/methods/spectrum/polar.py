"""The bands of magnitude and phase about a complex estimate."""

import numpy as np

from core.arrays import Array
from core.uncertainty.bounds import Bounds
from core.uncertainty.small_sample import t_quantile

# The radius that holds 95% of a circular error, over the half-width that holds 95% of one part.
_CIRCLE = 1.25


def polar_bands(
    size: Array, phase: Array, variance: Array, radial: Array, freedom: Array
) -> tuple[Bounds, Bounds]:
    """Return the bounds of the magnitude, and of the phase in degrees, given it in radians.

    Of the error's `variance`, the part `radial` lies along the estimate. If zero is within the
    error's reach, the magnitude may be zero and the phase anything.
    """
    quantile, std, across = t_quantile(freedom), np.sqrt(radial), np.sqrt(variance - radial)
    vague = size <= _CIRCLE * quantile * np.sqrt(variance / 2)
    lower = np.where(vague, 0.0, np.maximum(size - quantile * std, 0.0))
    reach = np.where(vague, np.pi, np.arcsin(np.minimum(quantile * across / size, 1.0)))
    angles = np.degrees([phase, np.minimum(across / size, np.pi), phase - reach, phase + reach])
    return Bounds(size, std, lower, size + quantile * std), Bounds(*angles)
