"""From an information matrix to a covariance, where the data may not determine everything."""

from typing import NamedTuple

import numpy as np

from core.arrays import Mask, Matrix
from core.numerics.signals import semidefinite_factor

# The error of an information matrix from exact derivatives, with its diagonal scaled to 1: a few
# hundred roundings.
ROUNDING = 1e-13
# A Cholesky pivot carries the errors of those before it, and so is less sure than an eigenvalue.
_PIVOT_MARGIN = 1e3
# A coordinate takes part in the null space if more than this share of its square lies there.
# Rounding turns a null vector by ROUNDING over the next eigenvalue, which may itself be small.
_LEAST_SHARE = 1e-6


class Inverse(NamedTuple):
    """The covariance is `factor @ factor.T`. There is no information along the columns of
    `null_space`, and `undetermined` marks the coordinates that take part in them."""

    factor: Matrix
    null_space: Matrix
    undetermined: Mask


def invert_information(information: Matrix, nuisance: Mask, precision: float = ROUNDING) -> Inverse:
    """Invert, in a way that does not depend on the coordinates' units.

    A `nuisance` coordinate that later ones can mimic is held: its row of the factor is zero.
    With the diagonal scaled to 1, eigenvalues below `precision` times the largest count as zero.
    """
    kept = np.ones(len(information), bool)
    backward = np.flatnonzero(nuisance)[::-1]
    floor = min(_PIVOT_MARGIN * precision, np.sqrt(precision))
    pivots = semidefinite_factor(information[np.ix_(backward, backward)], floor).diagonal()
    kept[backward[pivots == 0]] = False
    scale = np.sqrt(np.abs(information.diagonal()[kept]))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(information[np.ix_(kept, kept)] / scale / scale[:, None])
    seen = values > precision * values.max(initial=0.0)
    directions, undetermined = np.zeros((len(kept), len(values))), np.zeros(len(kept), bool)
    directions[kept] = vectors / scale[:, None]
    undetermined[kept] = np.square(vectors[:, ~seen]).sum(axis=1) > _LEAST_SHARE
    null_space = directions[:, ~seen] * undetermined[:, None]
    return Inverse(directions[:, seen] / np.sqrt(values[seen]), null_space, undetermined)
