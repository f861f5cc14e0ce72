"""Values that are no measurement of the plant: outliers, and copies of an earlier reading."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtri

from core.arrays import Mask, Vector

# Hampel's (1974) identifier: an outlier lies this many robust standard deviations from the median
# of so many rows about it. Gaussian noise does so in about one row of a million.
_DEVIATIONS, _WINDOW = 5.0, 11
# A jump is so many standard deviations of the usual change from row to row.
_JUMP = 2.0
# The scale is read at this quantile, above the zeros that a running median leaves.
_QUANTILE = 0.8
# More outliers than this share are a fault of the model, and none is set aside.
_MOST_OUTLIERS = 0.12
# A sensor holds its value if at least so many readings are repeated, and over half of all.
_LEAST_HOLDS = 10
# A residual below this share of the output's range is rounding, or a trifle of misfit.
_NEGLIGIBLE = 1e-3


def outliers(y: Vector, residuals: Vector, spans: Sequence[slice]) -> Mask:
    """Return the rows whose residual from a simulation stands alone, far from its neighbours.

    A smooth disturbance leaves its median too, at each turn. So a run of outliers must also begin
    and end with a jump, beside the usual change from row to row both there and in the whole record.
    """
    distance, jump = np.full((2, len(y)), np.nan)
    parts = [span.start + np.flatnonzero(np.isfinite(residuals[span])) for span in spans]
    for known in (parts := [known for known in parts if len(known) > _WINDOW]):
        values = residuals[known]
        distance[known] = np.abs(values - median_filter(values, _WINDOW, mode="nearest"))
        jump[known[1:]] = np.abs(np.diff(values) - np.median(np.diff(values)))
    found, count = np.zeros(len(y), bool), sum(map(len, parts))
    if count < 2 * _WINDOW:
        return found
    # A coarse sensor's last digit flickers while its other rows are exact.
    least = max(1.5 * resolution(y), _NEGLIGIBLE * np.ptp(np.nanquantile(y, [0.05, 0.95])))
    typical = _scale(jump)
    far = distance > max(_DEVIATIONS * max(_scale(distance), typical / np.sqrt(2)), least)
    for known in parts:
        edges = np.flatnonzero(np.diff(np.r_[False, far[known], False])).reshape(-1, 2)
        jumps = np.r_[np.inf, jump[known[1:]], np.inf]
        usual = np.maximum(median_filter(jumps, 2 * _WINDOW + 1, mode="mirror"), typical)
        for first, last in edges:
            found[known[first:last]] = min(jumps[first], jumps[last]) > _JUMP * usual[first]
    return found if found.sum() <= _MOST_OUTLIERS * count else np.zeros_like(found)


def _scale(sizes: Vector) -> float:
    """Return the standard deviation of a Gaussian with these absolute values, robustly."""
    return float(np.nanquantile(sizes, _QUANTILE) / ndtri((1 + _QUANTILE) / 2))


def resolution(y: Vector) -> float:
    """Return the usual step between the distinct values, if most values recur; else 0."""
    known = y[~np.isnan(y)]
    levels = np.unique(known)
    return float(np.median(np.diff(levels))) if 1 < len(levels) < len(known) / 2 else 0.0


def held(y: Vector, spans: Sequence[slice]) -> Mask:
    """Return the rows that repeat the last reading of a sensor that is slower than the log.

    A coarse sensor repeats itself too, but changes in any row, and comes back to the same values.
    """
    found = np.zeros(len(y), bool)
    for span in spans:
        part = y[span]
        changes = np.flatnonzero(np.r_[True, part[1:] != part[:-1]])
        lengths = np.diff(changes)
        if np.count_nonzero(lengths > 1) < max(_LEAST_HOLDS, len(lengths) / 2):
            continue
        if (period := int(np.gcd.reduce(lengths[1:]))) > 1:
            found[span] = (np.arange(len(part)) - changes[1]) % period != 0
        elif len(np.unique(part[changes])) > 0.9 * len(changes):
            found[span] = ~np.isin(np.arange(len(part)), changes)
    return found & ~np.isnan(y)
