"""One output's parameters and their covariance, from the posterior of its parts."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.data.records import Data
from core.methods.impulse_response.kernel import Posterior
from core.methods.impulse_response.noise import filter_factor
from core.methods.impulse_response.regression import Regression
from core.numerics.optimiser.objective import Termination
from core.numerics.signals import triangle
from core.state import State

# Taps go on until the rest would explain this share of the noise's variance in all rows together.
# So large a share of that number will do.
REST_OF_TAPS, ENOUGH = 1.0, 0.9


@dataclass(frozen=True)
class Fitted(State):
    """Each input's taps, D's coefficients, the offset about the mean inputs and the noise's
    variance, as one vector of `values` in the data's units, with the `factor` of its covariance.

    Where an input needed more taps, `cut_off` is its prior's size at the last over that at the
    first.
    """

    nk: Indices
    taps: Indices
    values: Vector
    factor: Matrix
    freedom: float
    cut_off: Vector
    iterations: int = 0
    termination: Termination = "converged"


def fitted(
    data: Data, regression: Regression, posterior: Posterior, whitening: Vector, errors: Vector
) -> Fitted:
    shape, lags, noise = regression.shape, len(whitening) - 1, posterior.noise
    (level,), (scale,) = data.output_moments
    parts = [shape.inputs == j for j in range(len(data.inputs))]
    nk = np.array([shape.nk[own].min() for own in parts])
    taps = np.array([(shape.nk + shape.taps)[own].max() for own in parts]) - nk
    own_factor, count = posterior.factor(), int(taps.sum())
    # The first column holds the values, and the others the factor.
    table = np.zeros((count + lags + 2, 1 + own_factor.shape[1] + lags + 2))
    law = np.column_stack([posterior.s * posterior.mean, own_factor])
    firsts = (np.cumsum(taps) - taps - nk)[shape.inputs] + shape.nk
    for first, unit, part in zip(
        firsts, regression.scales, np.split(law, np.cumsum(shape.taps)[:-1]), strict=True
    ):
        table[first : first + len(part), : law.shape[1]] += unit * part
    if lags:
        table[count:-2, 0] = whitening[1:]
        table[count:-2, law.shape[1] : -2] = filter_factor(errors, data.spans, lags, noise)
    # The offset is the errors' mean, which under drift is no surer than one of them.
    table[-2, 1 : law.shape[1]] = -scale * regression.mean_regressors() @ own_factor
    table[-2, 0] = level + scale * np.nanmean(errors)
    table[-2] += (
        np.repeat(data.input_moments[0] - data.with_rest().input_moments[0], taps) @ table[:count]
    )
    table[-2, -2] = scale * np.sqrt(
        min(noise / posterior.rows / whitening.sum() ** 2, np.nanvar(errors))
    )
    table[-1, [0, -1]] = (
        scale**2 * noise * np.array([1, np.sqrt(2 / max(posterior.rows - posterior.freedom, 1))])
    )
    factor = table[:, 1:] if len(shape.inputs) == len(parts) else triangle(table[:, 1:].T).T
    short = shape.taps < ENOUGH * posterior.needed_taps(REST_OF_TAPS)
    ends = np.cumsum(shape.taps)
    left = (
        short
        * posterior.s[ends - 1]
        / [posterior.s[ends - shape.taps][parts[j]].max() for j in shape.inputs]
    )
    cut_off = np.array([left[own].max() for own in parts])
    return Fitted(
        nk, taps, table[:, 0].copy(), factor.copy(), posterior.freedom + lags + 2, cut_off
    )
