"""From the information about θ to an estimate with its covariance: the one way, for every method.

With H the curvature of minus the log-likelihood, or of a loss, and M the covariance of its
gradient, the covariance is H⁻¹ where the model of the noise holds, and otherwise the sandwich
H⁻¹ M H⁻¹ (Huber, 1967; Ljung, 1999, chapter 9).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from core.arrays import Mask, Matrix, Vector, row_norms
from core.numerics.information import ROUNDING, invert_information
from core.uncertainty.estimate import Estimate
from core.uncertainty.small_sample import NoiseScale, SmallSample, t_quantile

# However slow the errors seem, the residuals are taken to hold this share of them.
_LEAST_LEFT = 0.25


class Sandwich(NamedTuple):
    """M, as `outer` products of the gradient's terms.

    Where the errors are correlated in time, `lags` is the order of the autoregression that gave M,
    and M would be `white` times H if they were not.
    """

    outer: Matrix
    lags: int = 0
    white: float = 1.0


class EstimatedNoise(NamedTuple):
    """The size of the noise was estimated too, from `observations` values of `outputs` channels.

    When every variance is multiplied by s, θ is multiplied by s ** `powers`. If the noise has no
    part in H, `factor` is a factor of its own covariance, in θ, for white errors.
    `squared_correlations` is the sum of the errors' ρ² over all lags, and `order` the number of
    estimated coefficients, for each output, of a filter that whitens the errors and the Jacobian.
    """

    observations: int
    outputs: int
    powers: Vector
    factor: Matrix | None = None
    squared_correlations: float = 1.0
    order: int = 0


@dataclass(frozen=True)
class Information:
    """What a method knows of θ at its estimate, in local coordinates of its own choice.

    `curvature` is H, and `to_theta` turns columns of local moves into columns of changes of θ.
    A `nuisance` coordinate that others can mimic is held. `precision` is the error of H with its
    diagonal scaled to 1: smaller eigenvalues count as zero. `noise` is None if its size is known.
    """

    curvature: Matrix
    to_theta: Callable[[Matrix], Matrix]
    nuisance: Mask
    precision: float = ROUNDING
    sandwich: Sandwich | None = None
    noise: EstimatedNoise | None = None


def placing(entries: Mask, basis: Matrix | None = None) -> Callable[[Matrix], Matrix]:
    """Return `to_theta` for coordinates that are the `entries` of θ, or a `basis` of those."""

    def to_theta(moves: Matrix) -> Matrix:
        changes = np.zeros((len(entries), moves.shape[1]))
        changes[entries] = moves if basis is None else basis @ moves
        return changes

    return to_theta


def estimate_from(
    theta: Vector,
    stages: Sequence[Information],
    log_likelihood: float,
    algorithm: str,
    free_basis: Mask | None = None,
) -> Estimate:
    """Return θ with its covariance; the caller adds how the search went.

    Most fits have one stage. An entry that several have estimated takes its error from the last.
    `free_basis` marks the entries that depend on an arbitrary state basis.
    """
    parts = [_covariance(information) for information in reversed(stages)]
    taken, undetermined = np.zeros((2, len(theta)), bool)
    for part in parts:
        part.factor[taken] = part.null_space[taken] = 0.0
        undetermined |= part.null_space.any(axis=1)
        taken |= part.factor.any(axis=1)
    factor = parts[0].factor if len(parts) == 1 else np.hstack([part.factor for part in parts])
    null_space = np.hstack([part.null_space for part in parts])
    return Estimate(
        theta=theta,
        factor=factor,
        undetermined=undetermined if free_basis is None else undetermined | free_basis,
        log_likelihood=log_likelihood,
        dof=factor.shape[1] if len(parts) == 1 else min(factor.shape[1], int(taken.sum())),
        algorithm=algorithm,
        free_basis=free_basis is not None,
        null_space=null_space,
        small_sample=SmallSample(
            np.concatenate([part.quantiles for part in parts]), parts[0].scale
        ),
    )


class _Covariance(NamedTuple):
    factor: Matrix
    null_space: Matrix
    quantiles: Vector
    scale: NoiseScale | None


def _covariance(information: Information) -> _Covariance:
    noise, sandwich = information.noise, information.sandwich
    root, null, _ = invert_information(
        information.curvature, information.nuisance, information.precision
    )
    rank, colour = root.shape[1], None
    if sandwich is not None:
        ratios, directions = np.linalg.eigh(root.T @ sandwich.outer @ root)
        ratios = np.maximum(ratios, 0.0)
        root = root @ directions * np.sqrt(ratios)
        colour = _Colour(ratios / sandwich.white, sandwich.lags) if sandwich.lags else None
    changes = information.to_theta(np.hstack([root, null]))
    factor, null_space, scale = changes[:, :rank], changes[:, rank:], None
    df = np.full(rank, np.inf)
    if noise is not None:
        if noise.factor is None:
            # One direction for each output is the size of the noise, which absorbs nothing.
            fitted = max(rank - noise.outputs, 0)
        else:
            fitted, factor = rank, np.hstack([factor, noise.factor])
        inflation, df, scale = _small_sample(noise, fitted, factor.shape[1], colour)
        # The errors of a variance grow with it, and it is itself too small by `bias`.
        rows = (scale.bias**scale.powers)[:, None]
        factor, null_space = factor * np.sqrt(inflation) * rows, null_space * rows
    null_space *= _undetermined(factor, null_space, information.precision)[:, None]
    return _Covariance(factor, null_space, t_quantile(df), scale)


def _undetermined(factor: Matrix, null_space: Matrix, precision: float) -> Mask:
    """The null space may hide information as large as `precision`. An entry is undetermined if,
    even with that much, it would get more of its variance from there than from all the rest."""
    return np.asarray(row_norms(null_space) > np.sqrt(precision) * row_norms(factor))


class _Colour(NamedTuple):
    """For each direction, its variance over that under white errors of the same size."""

    ratios: Vector
    lags: int


def _small_sample(
    noise: EstimatedNoise, fitted: int, columns: int, colour: _Colour | None
) -> tuple[Vector, Vector, NoiseScale]:
    """Return each direction's factor of variance and degrees of freedom, and the noise's own.

    Residuals are smaller than the errors by what the fit has absorbed: k of N values. As in linear
    regression, variances are raised by N/(N - k), and each output's has its share of N - k degrees
    of freedom. With a noise model of order p, a variance also rests on its spectrum, whose
    logarithm has on average the variance 2 (1 + p)/N (Ljung, 1999, section 9.4). The degrees of
    freedom are those of a χ² as variable (Satterthwaite, 1946).

    Coloured errors lose Σλ values, not k, for the directions' `ratios` λ. The logarithm of their
    estimated spectrum has the variance 2 (1 + 2λ)/N at the peak of a first-order one (by the delta
    method), and up to 4 p/N with p lags (Berk, 1974). And Yule and Walker's correlation is low by
    3ρ/N (Shaman and Stine, 1988), and so λ by the share 1.5 (λ - 1)/N.
    """
    count, inflation, doubt = noise.observations, np.ones(columns), np.ones(columns)
    left = spare = float(max(count - fitted, 1))
    doubt[: columns if noise.factor is None else fitted] += noise.order
    if colour is not None:
        left = max(count - float(colour.ratios.sum()), _LEAST_LEFT * spare)
        doubt[:fitted] += 2 * np.maximum(colour.ratios, colour.lags)
        inflation[:fitted] += 1.5 * np.maximum(colour.ratios - 1, 0.0) * noise.outputs / count
        inflation[fitted:] = doubt[fitted:] = noise.squared_correlations
    df = np.maximum(spare / noise.outputs / np.append(doubt, noise.squared_correlations), 1.0)
    return inflation * count / left, df[:-1], NoiseScale(noise.powers, count / left, df[-1])
