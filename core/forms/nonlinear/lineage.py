"""The variance of a filter's log-likelihood, from that one run.

The particles are split into G groups with the shares p of the weight. Each group's descendants are
nearly a filter of their own, so the scatter of their later shares M measures the error of the whole
(Chan and Lai, 2013; Lee and Whiteley, 2018):

    var log Z ≈ -log(1 - Σ (M - p)² / (1 - Σ p²))

In time one group takes all and the estimate saturates. So the groups are formed anew well before
that, and the variances of these blocks of steps are added, much as Olsson and Douc (2019) cut the
genealogy at a lag. Systematic resampling keeps the particles in order, so a group stays a range of
them. `edges` holds the G + 1 ends of those ranges, and following them costs G operations a step.
"""

import math

import numpy as np

from core.arrays import Indices, Vector
from core.numerics.compiled import inline, kernel

# Groups are many, for a precise estimate, but each large enough to act as a filter. A block ends
# when this share of their diversity 1 - Σ M² is left. Set by benchmarks/particle_errors.py.
_MOST_GROUPS, _LEAST_MEMBERS, _DIVERSITY_LEFT = 32, 16, 0.7


def even_groups(count: int) -> Indices:
    """Return the `edges` of groups of one size."""
    groups = min(max(count // _LEAST_MEMBERS, 2), _MOST_GROUPS, count)
    return np.arange(groups + 1) * count // groups


@kernel
def block_variance(edges: Indices, weights: Vector, total: float) -> float:
    """Return the variance that the log-likelihood has gained since the groups were formed."""
    groups, count = len(edges) - 1, edges[-1]
    scatter, diversity = 0.0, 1.0
    for g in range(groups):
        share, first = 0.0, ((g + 1) * count // groups - g * count // groups) / count
        for i in range(edges[g], edges[g + 1]):
            share += weights[i] / total
        scatter, diversity = scatter + (share - first) ** 2, diversity - first * first
    return -math.log(max(1 - scatter / diversity, 1e-12)) if groups > 1 else 0.0


@inline
def follow_groups(edges: Indices, ends: Indices, weights: Vector, total: float) -> float:
    """Move the groups through a resampling in which particle i's offspring end at `ends[i]`.

    Return the `block_variance` if this ends the block, and else 0.
    """
    groups, count = len(edges) - 1, edges[-1]
    squares, last = 0, 0
    for g in range(1, groups + 1):
        edge = _moved(edges[g], ends, count)
        squares, last = squares + (edge - last) * (edge - last), edge
    if (count * count - squares) * groups >= _DIVERSITY_LEFT * (groups - 1) * count * count:
        for g in range(1, groups):
            edges[g] = _moved(edges[g], ends, count)
        return 0.0
    variance = block_variance(edges, weights, total)
    for g in range(1, groups):
        edges[g] = g * count // groups
    return variance


@inline
def _moved(edge: int, ends: Indices, count: int) -> int:
    return edge if edge == 0 or edge == count else min(ends[np.uint64(edge - 1)], count)
