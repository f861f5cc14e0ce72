"""Whether regressors explain a signal."""

import numpy as np
from scipy.special import fdtrc

from core.arrays import Matrix
from core.numerics.signals import semidefinite_factor

# The chance that a right model fails any one kind of test, on any channel.
LEVEL = 0.001


def f_test(gram: Matrix, rows: int, target: int, given: list[int], added: list[int]) -> float:
    """Return the p-value of: the regressors `added` explain no more of `target` than `given` do.

    It is NaN if there is nothing left to explain.
    """
    order = [*given, *added, target]
    L = semidefinite_factor(gram[np.ix_(order, order)], 1e-9)
    extra = np.count_nonzero(L.diagonal()[len(given) : -1])
    left = rows - np.count_nonzero(L.diagonal()[:-1])
    gained, unexplained = np.square(L[-1, len(given) : -1]).sum(), L[-1, -1] ** 2
    if not extra or left < 1 or not (gained + unexplained) > 1e-7 * gram[target, target]:
        return np.nan
    return float(fdtrc(extra, left, gained / extra / (unexplained / left)))
