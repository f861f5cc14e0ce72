"""How much a covariance must be raised, and how far trusted, when the noise was estimated too.

Residuals are smaller than the errors by what the fit has absorbed: k of N values. As in linear
regression, variances are raised by N/(N - k) and have N - k degrees of freedom, for each output by
its own share of both. A variance that rests on an estimated spectrum is less sure, and has the
degrees of freedom of a χ² that is as variable (Satterthwaite, 1946).
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.uncertainty.small_sample import NoiseScale

# However slow the errors seem, the residuals are taken to hold this share of them.
_LEAST_LEFT = 0.25


class Unequal(NamedTuple):
    """For outputs that have different `counts` of values: each one's part of the curvature, and for
    each entry of θ the output whose noise it describes, if any."""

    counts: Vector
    curvatures: Array
    owners: Indices


class EstimatedNoise(NamedTuple):
    """The size of the noise was estimated too, from `observations` values of `outputs` channels.

    When every variance is multiplied by s, θ is multiplied by s ** `powers`. If the noise has no
    part in the curvature, `factor` is a factor of its own covariance, in θ, for white errors.
    `squared_correlations` is the sum of the errors' ρ² over all lags, and `order` the number of
    estimated coefficients, for each output, of a filter that whitens the errors and the Jacobian.
    """

    observations: int
    outputs: int
    powers: Vector
    factor: Matrix | None = None
    squared_correlations: float = 1.0
    order: int = 0
    unequal: Unequal | None = None


class Corrections(NamedTuple):
    """For each direction and then each column of the noise's factor: the number to multiply its
    variance by, and its degrees of freedom."""

    inflation: Vector
    df: Vector
    scale: NoiseScale


def corrections(
    noise: EstimatedNoise, directions: Matrix, ratios: Vector | None, lags: int
) -> Corrections:
    """`directions` have unit curvature. If the errors are an autoregression with `lags`, `ratios`
    has each one's variance λ over that under white errors of the same size.

    The logarithm of a spectrum with p coefficients has on average the variance 2 (1 + p)/N (Ljung,
    1999, section 9.4). An autoregression's has up to 4 p/N (Berk, 1974), and at a first-order peak
    2 (1 + 2λ)/N, by the delta method. A direction absorbs λ values of coloured errors. And Yule and
    Walker's correlation is low by 3ρ/N (Shaman and Stine, 1988), so λ by the share 1.5 (λ - 1)/N.
    """
    counts, shares, owners = _by_output(noise, directions)
    # If the noise is among the directions, its size is one for each output, and absorbs nothing.
    left = spare = np.maximum(counts - shares.sum(axis=1) + (noise.factor is None), 1.0)
    inflation, doubt = np.ones(shares.shape[1]), np.full(shares.shape[1], 1.0 + noise.order)
    if ratios is not None:
        left = np.maximum(counts - shares @ ratios, _LEAST_LEFT * spare)
        inflation += 1.5 * np.maximum(ratios - 1, 0.0) * (1 / counts @ shares)
        doubt += 2 * np.maximum(ratios, lags)
    bias = np.maximum(counts / left, 1.0)
    scale = NoiseScale(
        noise.powers, owners, bias, np.maximum(spare / noise.squared_correlations, 1)
    )
    own = np.empty(0, int)
    if noise.factor is not None and noise.factor.size:
        own = owners[np.argmax(noise.factor != 0, axis=0)]
    return Corrections(
        np.concatenate([inflation * (bias @ shares), bias[own] * noise.squared_correlations]),
        np.concatenate([np.maximum(1 / (doubt * (1 / spare @ shares)), 1.0), scale.df[own]]),
        scale,
    )


def _by_output(noise: EstimatedNoise, directions: Matrix) -> tuple[Vector, Matrix, Indices]:
    """Return the outputs' counts, their shares of each direction's information, and the owners."""
    if (unequal := noise.unequal) is not None:
        shares = (unequal.curvatures @ directions * directions).sum(axis=1)
        return unequal.counts, shares / shares.sum(axis=0), unequal.owners
    outputs = noise.outputs
    shares = np.full((outputs, directions.shape[1]), 1 / outputs)
    return np.full(outputs, noise.observations / outputs), shares, np.zeros(len(noise.powers), int)
