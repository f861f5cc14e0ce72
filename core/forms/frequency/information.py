"""The covariance of a fit to lines.

The weights need not be right. With J the Jacobian of the weighted response and V the variances
that the errors suggest for the weighted lines, it is the sandwich (J'J)⁻¹ J'V J (J'J)⁻¹ / 2. Powers
of s are nearly dependent, so J'J is never formed: the work is done where J is orthonormal.
"""

from collections.abc import Sequence

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.frequency.blocks import Coefficients
from core.forms.frequency.noise import Noise
from core.numerics.signals import triangle
from core.uncertainty.covariance import Information, Sandwich

# With the columns of J scaled alike, a singular value below this share of the largest is rounding.
_SINGULAR = 1e-12


def triangle_of(criterion: Coefficients, point: Vector) -> Matrix:
    """Return an R for which R'R is the criterion's curvature."""
    R = np.zeros((len(point), len(point)))
    for channel, variance in enumerate(criterion.variances(point)):
        for slopes, _ in criterion.slopes(point, channel):
            R = triangle(np.vstack([R, slopes.T * np.sqrt(2 / variance)]))
    return R


def information(
    criterion: Coefficients, point: Vector, found: Sequence[Noise], variances: Indices, size: int
) -> Information:
    """Return what a group tells of its entries of a θ of this `size`, and of its channels' noise,
    whose places there are `variances`."""
    R, count = triangle_of(criterion, point), len(point)
    units = 1 / (np.linalg.norm(R, axis=0) + 1e-150)
    _, values, turn = np.linalg.svd(R * units)
    seen = values > _SINGULAR * values.max(initial=0.0)
    axes = turn * units / np.where(seen, values, 1.0)[:, None]
    whole = count + len(variances)
    outer, moves = np.eye(whole), np.zeros((size, whole))
    outer[:count, :count], moves[criterion.entries, :count] = 0.0, axes.T
    for k, (variance, noise) in enumerate(zip(criterion.variances(point), found, strict=True)):
        ratios, at = np.square(criterion.channels[k].weights) * noise.variance / variance, 0
        spread = np.sqrt(2 * noise.inflation * ratios / variance).repeat(2)
        for slopes, errors in criterion.slopes(point, k):
            rows, at = axes @ slopes * spread[at : at + len(errors)], at + len(errors)
            outer[:count, :count] += rows @ rows.T
        # A squared error's standard deviation is its mean.
        relative = np.sqrt(noise.inflation * (ratios @ ratios)) / len(ratios)
        moves[variances[k], count + k] = variance * relative
    return Information(
        curvature=np.diag(np.concatenate([seen, np.ones(len(variances))])),
        to_theta=lambda local: moves @ local,
        nuisance=np.zeros(whole, bool),
        sandwich=Sandwich(outer),
    )
