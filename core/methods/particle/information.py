"""The observed information of a particle likelihood, from differences of each row's share of it.

It is the sum over rows of the outer product of each row's score. A step that is small for one row
is several standard errors for the record, so the differences stand clear of the filter's noise.
Unlike Louis's formula, this loses nothing when the states hold most of the complete information.
"""

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.nonlinear.filter import GAIN
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.scoring import Box

# The change that a difference should make in a row's log-likelihood, from the middle to either end.
_SIGNAL = 0.1
# In one revision no direction is stretched by more than this.
_STRETCH = 6.0
# Along a direction in which less than this share of the differences repeats, nothing is known.
_REPEATS = 0.35


def first_basis(complete: Matrix, rows: int) -> Matrix:
    """Return steps as columns; none is too long, since the complete information is larger."""
    scale = np.sqrt(complete.diagonal())
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(complete / np.outer(scale, scale))
    return np.asarray(vectors / scale[:, None] * _SIGNAL * np.sqrt(rows / values.clip(1e-8)))


def difference(
    form: Nonlinear, theta: Vector, free: Indices, box: Box, step: Vector, key: int, count: int
) -> tuple[Vector, Vector]:
    """Return half the move in θ and in each row's log-likelihood, from θ - step to θ + step."""
    low, high = box.room(theta[free])
    for shrink in 0.25 ** np.arange(8):
        ends = np.array([theta, theta])
        ends[:, free] += np.clip([shrink * step, -shrink * step], low, high)
        ahead, behind = (form.filter(end, key, count, sort=True) for end in ends)
        if ahead.failed is None and behind.failed is None:
            change = (ahead.trace - behind.trace)[form.timeline.measured, GAIN]
            return (ends[0] - ends[1])[free] / 2, (change - change.mean()) / 2
    return step, np.zeros(form.data.rows)


def slopes(basis: Matrix, moves: Matrix, changes: Matrix) -> Matrix:
    """Return the change of each row's log-likelihood along each column of `basis`."""
    return np.asarray(changes @ np.linalg.pinv(np.linalg.solve(basis, moves), rcond=1e-6))


def revised(basis: Matrix, rows: Matrix) -> tuple[Matrix, bool]:
    """Return steps closer to giving the wanted signal, and whether the last were close enough."""
    values, vectors = np.linalg.eigh(rows.T @ rows / len(rows))
    stretch = (_SIGNAL / np.sqrt(values.clip(1e-300))).clip(1 / _STRETCH, _STRETCH)
    # The symmetric root turns the steps as little as it can.
    return basis @ (vectors * stretch) @ vectors.T, bool(np.abs(np.log(stretch)).max() < 1.0)


def in_theta(basis: Matrix, information: Matrix) -> Matrix:
    inverse = np.linalg.inv(basis)
    return np.asarray(inverse.T @ information @ inverse)


def covariance(basis: Matrix, whole: Matrix, half: Matrix) -> tuple[Matrix, Matrix]:
    """Return a factor of the covariance, and the directions of which the data say nothing.

    `whole` and `half` are `slopes` from independent filters, the second with steps half as long.
    Noise does not repeat between them, and neither does the bend of a ridge.
    """
    values, vectors = np.linalg.eigh(whole.T @ whole)
    white = vectors / np.sqrt(values.clip(1e-12 * values.max(initial=0.0) + 1e-200))
    cross = (whole @ white).T @ (half @ white)
    repeats, turn = np.linalg.eigh((cross + cross.T) / 2)
    directions, seen = basis @ white @ turn, repeats > _REPEATS
    return directions[:, seen] / np.sqrt(repeats[seen]), directions[:, ~seen]
