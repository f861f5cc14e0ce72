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
from core.uncertainty.bounds import Z95
from core.uncertainty.corrections import EstimatedNoise, corrections
from core.uncertainty.estimate import Estimate
from core.uncertainty.small_sample import NoiseScale, SmallSample, t_quantile

# The likelihood itself is tried along so many of the least informed axes. On the Box-Jenkins plants
# of benchmarks/random_polynomials.py, two gave most of the gain, and few needed a stretch over 1.3.
_PROBED, _MOST_STRETCH = 4, 3.0
# Up to so many rows the observed information is worth its cost, a gradient for each direction.
SHORT_RECORD = 250


class Sandwich(NamedTuple):
    """M, as `outer` products of the gradient's terms.

    Where the errors are correlated in time, `lags` is the order of the autoregression that gave M,
    and M would be `white` times H if they were not.
    """

    outer: Matrix
    lags: int = 0
    white: float = 1.0


@dataclass(frozen=True)
class Information:
    """What a method knows of θ at its estimate, in local coordinates of its own choice.

    `curvature` is H, and `to_theta` turns columns of local moves into columns of changes of θ.
    A `nuisance` coordinate that others can mimic is held. `precision` is the error of H with its
    diagonal scaled to 1: smaller eigenvalues count as zero. `noise` is None if its size is known.
    `rise`, if it is cheap, gives the loss in log-likelihood after a local move. Where H may be far
    from the loss's own Hessian, `observed` gives that along columns of local moves.
    """

    curvature: Matrix
    to_theta: Callable[[Matrix], Matrix]
    nuisance: Mask
    precision: float = ROUNDING
    sandwich: Sandwich | None = None
    noise: EstimatedNoise | None = None
    rise: Callable[[Vector], float] | None = None
    observed: Callable[[Matrix], Matrix] | None = None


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
    rank, ratios, lags = root.shape[1], None, 0
    if noise is not None and noise.unequal is not None:
        # Directions that different outputs inform are kept apart, to have their own corrections.
        per_count = np.tensordot(1 / noise.unequal.counts, noise.unequal.curvatures, 1)
        root = root @ np.linalg.eigh(root.T @ per_count @ root)[1]
    stretches, probed = np.ones(rank), _PROBED
    if information.observed is not None and sandwich is None and rank:
        values, turn = np.linalg.eigh(information.observed(root))
        root, stretches, probed = root @ turn, _stretch(values), rank
    directions = root
    if sandwich is not None:
        values, turn = np.linalg.eigh(root.T @ sandwich.outer @ root)
        values = np.maximum(values, 0.0)
        if sandwich.lags:
            directions, ratios, lags = root @ turn, values / sandwich.white, sandwich.lags
            root = directions * np.sqrt(values)
        else:
            root = root @ (turn * np.sqrt(values)) @ turn.T
    changes = information.to_theta(np.hstack([root, null]))
    factor, null_space, scale = changes[:, :rank], changes[:, rank:], None
    df = np.full(rank, np.inf)
    if noise is not None:
        inflation, df, scale = corrections(noise, directions, ratios, lags)
        factor = factor if noise.factor is None else np.hstack([factor, noise.factor])
        factor *= np.sqrt(inflation)
        # The errors of a variance grow with it, and its estimate is too small.
        growth = scale.unbiased(np.ones(len(factor)))[:, None]
        factor *= growth
        null_space *= growth
    null_space *= _undetermined(factor, null_space, information.precision)[:, None]
    quantiles = t_quantile(df)
    if information.rise is not None and sandwich is None:
        weakest = (directions * stretches).T[:probed]
        stretches[:probed] *= [_flatness(information.rise, axis) for axis in weakest]
    quantiles[:rank] *= stretches
    return _Covariance(factor, null_space, quantiles, scale)


def _stretch(curvatures: Vector) -> Vector:
    """Return how much further an interval reaches where the curvature is this share of H."""
    return np.asarray(curvatures.clip(_MOST_STRETCH**-2, 1.0) ** -0.5)


def _flatness(rise: Callable[[Vector], float], axis: Vector) -> float:
    """Return how much further than the curvature says an interval reaches along an axis.

    Along a ridge, as where a pole nearly cancels a zero, the likelihood falls more slowly than its
    parabola on one side. The axis is stretched to fit that side (after Geweke, 1989). It is never
    shrunk, since a straight line leaves a curved ridge and so falls too fast.
    """
    least = min(rise(Z95 * axis), rise(-Z95 * axis))
    return float(_stretch(np.array(2 * least / Z95**2)))


def _undetermined(factor: Matrix, null_space: Matrix, precision: float) -> Mask:
    """The null space may hide information as large as `precision`. An entry is undetermined if,
    even with that much, it would get more of its variance from there than from all the rest."""
    return np.asarray(row_norms(null_space) > np.sqrt(precision) * row_norms(factor))
