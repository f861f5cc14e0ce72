"""Values that are no measurement of the plant: outliers, and copies of an earlier reading."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtri

from core.arrays import Mask, Vector

# Hampel's (1974) identifier: an outlier lies this many robust standard deviations from the median
# of so many rows about it. Coloured Gaussian noise does so in about one row of 50,000. Beyond so
# many rows the limit grows like the largest of N Gaussians, √(2 log N), so that chance finds none.
_DEVIATIONS, _WINDOW, _USUAL_ROWS = 5.0, 11, 2000
# A jump is so many standard deviations of the usual change from row to row.
_JUMP = 2.0
# The scale is read at this quantile, above the zeros that a running median leaves.
_QUANTILE = 0.8
# More outliers than this share are a fault of the model, and none is set aside.
_MOST_OUTLIERS = 0.12
# A sensor holds its value if at least so many readings are repeated, and over half of all.
_LEAST_HOLDS = 10
# It has frozen if it holds for over so many rows, though under this share of its readings repeat.
_FROZEN, _RARE = 10, 0.1
# Rows lie on a line if its slope changes by under this share. A compressed log has many such lines.
_STRAIGHT, _LEAST_KINKS = 1e-6, 50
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
    typical = robust_scale(jump)
    scale = max(robust_scale(distance), typical / np.sqrt(2))
    far = distance > max(beyond_chance(count) * scale, least)
    for known in parts:
        edges = np.flatnonzero(np.diff(np.r_[False, far[known], False])).reshape(-1, 2)
        jumps = np.r_[np.inf, jump[known[1:]], np.inf]
        usual = np.maximum(median_filter(jumps, 2 * _WINDOW + 1, mode="mirror"), typical)
        for first, last in edges:
            found[known[first:last]] = min(jumps[first], jumps[last]) > _JUMP * usual[first]
    return found if found.sum() <= _MOST_OUTLIERS * count else np.zeros_like(found)


def beyond_chance(rows: int) -> float:
    """Return a number of standard deviations that noise reaches in none of so many rows."""
    return float(_DEVIATIONS * np.sqrt(max(np.log(rows) / np.log(_USUAL_ROWS), 1)))


def robust_scale(sizes: Vector) -> float:
    """Return the standard deviation of a Gaussian with these absolute values, robustly."""
    return float(np.nanquantile(sizes, _QUANTILE) / ndtri((1 + _QUANTILE) / 2))


def resolution(y: Vector) -> float:
    """Return the usual step between the distinct values, if most values recur; else 0."""
    known = y[~np.isnan(y)]
    levels = np.unique(known)
    return float(np.median(np.diff(levels))) if 1 < len(levels) < len(known) / 2 else 0.0


def held(y: Vector, spans: Sequence[slice]) -> Mask:
    """Return the rows that only repeat a reading, or lie on a line drawn between two."""
    found = np.concatenate([_repeats(y[span]) | _interpolated(y[span]) for span in spans])
    return np.asarray(found & ~np.isnan(y))


def _repeats(y: Vector) -> Mask:
    """Mark the repeats of a sensor that is slower than the log, or that froze for a while.

    A coarse sensor repeats itself too, but changes in any row, and comes back to the same values.
    One that stays at an end of its range is clipped, or the plant is at rest.
    """
    repeated = np.r_[False, y[1:] == y[:-1]]
    changes = np.flatnonzero(~repeated)
    lengths = np.diff(changes, append=len(y))
    if np.count_nonzero(lengths[:-1] > 1) >= max(_LEAST_HOLDS, (len(lengths) - 1) / 2):
        if (period := int(np.gcd.reduce(lengths[1:-1]))) > 1:
            return np.asarray((np.arange(len(y)) - changes[1]) % period != 0)
        return np.asarray(repeated & (len(np.unique(y[changes])) > 0.9 * len(changes)))
    long = lengths > _FROZEN
    if not long.any() or np.mean(lengths > 1) > _RARE:
        return np.zeros(len(y), bool)
    inside = (y[changes] > np.nanmin(y)) & (y[changes] < np.nanmax(y))
    return np.asarray(repeated & np.repeat(long & inside, lengths))


def _interpolated(y: Vector) -> Mask:
    """Mark the rows that a historian has filled in between the values that it kept."""
    found, slopes = np.zeros(len(y), bool), np.diff(y)
    found[1:-1] = np.abs(np.diff(slopes)) < _STRAIGHT * np.abs(slopes[1:])
    kinks = np.count_nonzero(found[:-1] & ~found[1:])
    return found & (found.mean() > 1 / 3 and kinks >= _LEAST_KINKS and not resolution(y))
