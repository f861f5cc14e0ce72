"""Intervals that allow for a structure having been chosen from the data."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from core.families.base import Family
from core.reports.derived import invariants
from core.schema.results import Summary
from core.uncertainty.estimate import Estimate

Z95 = float(ndtri(0.975))
# The step of a difference, in standard deviations.
_STEP = 1e-4
# A doubt is added only if it widens an interval by this share.
_WORTH = 0.02
# θ moves at most so many of its own standard errors, beyond which a gain is not linear in it.
_FURTHEST = 3.0


def widened(estimate: Estimate, family: Family, gain_stds: Mapping[str, float]) -> Estimate:
    """Return the estimate with more covariance, until each gain has at least its standard error.

    It is added along θ's regression on that gain, so that responses, margins and any later analysis
    inherit the doubt.
    """
    if not gain_stds or (found := invariants(family, estimate.theta)) is None:
        return estimate
    (names, function), factor, theta = found, estimate.factor, estimate.theta
    values = function(np.vstack([theta, theta + _STEP * factor.T]))
    columns = []
    for name, slopes in zip(names, (values[1:] - values[0]).T / _STEP, strict=True):
        own = float(np.linalg.norm(slopes))
        if 0 < own < gain_stds.get(name, 0.0) / (1 + _WORTH):
            more = min(np.sqrt((gain_stds[name] / own) ** 2 - 1), _FURTHEST)
            columns.append(factor @ slopes * more / own)
    if not columns:
        return estimate
    small = estimate.small_sample
    return replace(
        estimate,
        factor=np.column_stack([factor, *columns]),
        small_sample=small
        and replace(small, quantiles=np.r_[small.quantiles, [Z95] * len(columns)]),
    )


def at_least(summary: Summary, std: float) -> Summary:
    """Return a gain's summary with at least that standard error."""
    if summary.value is None or summary.std is None or not summary.std < std / (1 + _WORTH):
        return summary
    interval = summary.value - Z95 * std, summary.value + Z95 * std
    return summary.model_copy(update={"std": std, "interval": interval})
