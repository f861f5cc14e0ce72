"""The summary of one quantity's draws, with ArviZ's diagnostics, in bounded memory and time."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from core.arrays import Array, Matrix
from core.schema.results import Density, Summary

# ArviZ ranks and transforms whole arrays. Longer runs reach it thinned, or as means of batches.
_WHOLE = 50_000
_TAILS = (0.05, 0.95)
_DENSITY_POINTS = 128
# Shorter chains have no diagnostics.
LEAST_DRAWS = 8


class Diagnostics(NamedTuple):
    """NaN where the chains are too short, or never move."""

    ess_bulk: float
    ess_tail: float
    r_hat: float


def _arviz() -> Any:
    # It takes a second to import, which only jobs with draws should pay.
    from arviz_stats.base.array import array_stats

    return array_stats


def summarise(draws: Matrix) -> Summary:
    """Return the summary of (chains, draws) values.

    NaN stands for a draw in which the quantity does not exist: the others are summarised, with no
    diagnostics. Infinite values count in the quantiles, and leave no mean.
    """
    whole = not np.isnan(draws).any()
    values = draws.ravel() if whole else draws[~np.isnan(draws)]
    if not len(values):
        return Summary(value=None, std=None, interval=None)
    least, low, median, high, most = np.quantile(
        values, (0, 0.025, 0.5, 0.975, 1), method="inverted_cdf"
    ).tolist()
    summary = Summary(value=None, std=None, interval=(low, high), median=median)
    if least == most:
        summary.value, summary.std = median, 0.0
        return summary
    size = float(len(values))
    if whole:
        summary.ess_bulk, summary.ess_tail, summary.r_hat = found = diagnose(draws)
        size = min(size, found.ess_bulk)
    if np.isfinite([least, most]).all():
        summary.value, summary.std = mean, std = float(values.mean()), float(values.std(ddof=1))
        if whole and draws.shape[1] >= LEAST_DRAWS:
            summary.mcse = std / np.sqrt(_ess((draws - mean) / std))
    summary.density = _density(values[:: -(-len(values) // _WHOLE)], size)
    return summary


def diagnose(draws: Matrix) -> Diagnostics:
    """Return the rank-normalised ESS and split R-hat of Vehtari and others (2021)."""
    if draws.shape[1] < LEAST_DRAWS or (draws == draws[:, :1]).all():
        return Diagnostics(np.nan, np.nan, np.nan)
    sample = draws[:, :: _stride(draws)].clip(-1e300, 1e300)
    # ArviZ would rank the draws again for each figure, by a slower sort.
    half = sample.shape[1] // 2
    halves = np.vstack([sample[:, :half], sample[:, -half:]])
    ranked, folded = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves)))
    r_hat = max(float(_arviz().rhat(z, method="identity")) for z in (ranked, folded))
    if sample.size == draws.size:
        bulk = float(_arviz().ess(ranked, method="identity"))
    else:
        scores = np.linspace(-4, 4, 65)
        ranks = np.rint((sample.size - 1) * ndtr(scores)).astype(int)
        bulk = _ess(np.interp(draws, np.sort(sample, axis=None)[ranks], scores))
    tail = min(_ess(draws <= quantile) for quantile in np.quantile(sample, _TAILS))
    return Diagnostics(bulk, tail, r_hat)


def _normal_scores(values: Matrix) -> Matrix:
    """Return Blom's normal quantile for each value's rank, which equal values share."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = counts.cumsum() - (counts - 1) / 2
    scores: Matrix = ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[places]
    return scores


def _stride(draws: Array) -> int:
    return max(min(-(-draws.size // _WHOLE), draws.shape[1] // 100), 1)


def _ess(draws: "np.ndarray[Any, Any]") -> float:
    """Return the ESS of the mean. Batches keep the mean, and so the error of its estimate."""
    if (batch := _stride(draws)) == 1:
        return float(_arviz().ess(draws, method="mean"))
    length = draws.shape[1] // batch
    means = draws[:, : length * batch].reshape(len(draws), length, batch).mean(axis=2)
    if not means.var():
        return float(draws.size)
    return float(_arviz().ess(means, method="mean") * draws.var() / means.var())


def _density(values: Array, ess: float) -> Density | None:
    """Return a kernel estimate over all but the farthest tails, of Silverman's bandwidth."""
    levels = (0.0005, 0.25, 0.75, 0.9995)
    low, first, third, high = np.quantile(values, levels, method="inverted_cdf")
    spread = third - first
    if not 0 < spread < np.inf or len(values) < 20:
        return None
    low, high = max(low, first - 10 * spread), min(high, third + 10 * spread)
    inside = (values[(values >= low) & (values <= high)] - low) / (high - low)
    width = 0.9 * min(inside.std(), spread / (high - low) / 1.34) * max(ess, 20.0) ** -0.2
    x, y, _ = _arviz().kde(inside, grid_len=_DENSITY_POINTS, bw=float(width))
    y *= len(inside) / len(values) / (high - low)
    return Density(x=(low + (high - low) * x).tolist(), y=y.tolist())
