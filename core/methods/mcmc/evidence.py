"""The mean of independent, unbiased estimates of the evidence, and its error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core.arrays import Vector
from core.methods.mcmc.sampler import TALLY

# What follows the tally of a chain that estimates Z: the passes, log Σ Z and log Σ Z².
NO_PASSES = np.array([0.0, -np.inf, -np.inf])
# The scatter of fewer passes says too little of the error.
LEAST_PASSES = 16
# The error that is wanted of log Z; and that which will do in a run of a set length.
WANTED_MCSE, TOLERABLE_MCSE = 0.025, 0.1


class Evidence(NamedTuple):
    """log Z and its Monte Carlo error, from so many `passes`."""

    value: float
    mcse: float
    passes: int

    def shortfall(self, wanted: float) -> float:
        """Return the factor by which the passes are likely to be too few."""
        return max(LEAST_PASSES / max(self.passes, 1), (self.mcse / wanted) ** 2)


def added(tally: Vector, log_evidence: float) -> Vector:
    sums = np.logaddexp(tally[TALLY + 1 :], [log_evidence, 2 * log_evidence])
    return np.concatenate([tally[:TALLY], [tally[TALLY] + 1], sums])


def pooled(tallies: Sequence[Vector]) -> Evidence | None:
    """Return None unless the chains estimate Z. With one pass or none, the error is infinite."""
    if not (own := np.array(tallies)[:, TALLY:]).size:
        return None
    count, (total, squares) = int(own[:, 0].sum()), np.logaddexp.reduce(own[:, 1:], axis=0)
    if count < 2 or total == -np.inf:
        return Evidence(float(total), math.inf, count)
    variance = max(count * math.exp(squares - 2 * total) - 1, 0.0) / (count - 1)
    return Evidence(float(total) - math.log(count), math.sqrt(variance), count)
