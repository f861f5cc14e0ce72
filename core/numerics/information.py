"""From an information matrix to a covariance, where the data may not determine everything."""

from typing import NamedTuple

import numpy as np

from core.arrays import Mask, Matrix
from core.numerics.signals import semidefinite_factor


class Inverse(NamedTuple):
    """The covariance is `factor @ factor.T`. The columns of `blind` are the directions with no
    information, and `undetermined` marks the coordinates that take part in them."""

    factor: Matrix
    blind: Matrix
    undetermined: Mask


def invert_information(information: Matrix, nuisance: Mask, floor: float = 1e-13) -> Inverse:
    """Invert, in a way that does not depend on the coordinates' units.

    A `nuisance` coordinate that later ones can mimic is held: its row of the factor is zero.
    Eigenvalues of the correlation form below `floor` times the largest count as zero.
    """
    kept = np.ones(len(information), bool)
    backward = np.flatnonzero(nuisance)[::-1]
    pivots = semidefinite_factor(information[np.ix_(backward, backward)], 1e3 * floor).diagonal()
    kept[backward[pivots == 0]] = False
    scale = np.sqrt(np.abs(information.diagonal()[kept]))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(information[np.ix_(kept, kept)] / scale / scale[:, None])
    seen = values > floor * values.max(initial=0.0)
    directions, undetermined = np.zeros((len(kept), len(values))), np.zeros(len(kept), bool)
    directions[kept] = vectors / scale[:, None]
    undetermined[kept] = np.square(vectors[:, ~seen]).sum(axis=1) > 1e-6
    blind = directions[:, ~seen] * undetermined[:, None]
    return Inverse(directions[:, seen] / np.sqrt(values[seen]), blind, undetermined)
