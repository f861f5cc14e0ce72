"""A look at the likelihood itself, where the edge of a support moves and no slope can be trusted.

An edge that passes a measurement puts a corner or a cusp in the likelihood. Differences smooth
those over, so Newton steps end at the top of the smoothed likelihood, and not of the real one. As
in the optimiser's `poll`, probes then go out from there: along each entry, with the others
following as the information says, and in a fine comb along an edge.

All probes share their random numbers with the centre. They race as in Maron and Moore (1997): one
is dropped once it is shown to gain less than the tolerance, and one that is shown to gain becomes
the centre. When none is left, the centre is the maximum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Matrix, Vector
from core.methods.particle.estep import Steps
from core.methods.particle.filters import PLAINLY, Filter
from core.numerics.optimiser.objective import Termination
from core.numerics.random import split
from core.state import State

# The thresholds are set by benchmarks/particle_edges.py.
# Lengths to either side of a centre, in standard errors: for an edge, and for any other entry.
_EDGE, _SMOOTH = (0.025, 0.05), (0.25,)
# The further lengths for an edge, about the first centre.
_COMB = *np.linspace(0.1, 0.8, 11), *np.linspace(0.9, 1.5, 7)
# The probes are judged after each so many filters.
_ROUND = 8
# A probe becomes the centre if it gains this share of the tolerance.
_WORTH_A_MOVE = 0.4


@dataclass(frozen=True)
class Probing(State):
    """`points` (probes, free) begin with the centre. `values` (filters, probes) holds the finished
    rounds' log-likelihoods, and `under_way` those of this round, probe by probe. `work` counts
    particle-steps."""

    points: Matrix
    values: Matrix
    key: int
    work: int = 0
    under_way: tuple[Vector, ...] = ()


def begin(steps: Steps, x: Vector, basis: Matrix, key: int) -> Probing:
    """The columns of `basis` whiten the information; an entry that is held has a row of zeros."""
    points = _around(steps, x, basis, _EDGE + _COMB)
    return Probing(points, np.empty((0, len(points))), key)


def _around(steps: Steps, x: Vector, basis: Matrix, edge: Sequence[float]) -> Matrix:
    points, moving = [x[None]], basis.any(axis=1)
    for row, is_edge in zip(basis[moving], steps.edges[moving], strict=True):
        lengths = np.outer([1, -1], edge if is_edge else _SMOOTH)
        moves = np.outer(lengths, basis @ row / np.linalg.norm(row))
        points.append(x + np.clip(moves, *steps.box.room(x)))
    return np.concatenate(points)


def advance(
    state: Probing, steps: Steps, filter: Filter, basis: Matrix, tolerance: float
) -> Probing | Termination:
    """Run a round's filters at one probe."""
    form, count, done = filter.form, filter.tuning.count, len(state.values)
    theta = steps.at(filter.theta, state.points[len(state.under_way)])
    runs = (form.filter(theta, split(state.key, done + i), count, sort=True) for i in range(_ROUND))
    under_way = (*state.under_way, np.array([run.log_likelihood for run in runs]))
    state = replace(state, under_way=under_way, work=state.work + _ROUND * filter.work)
    if len(under_way) < len(state.points):
        return state
    values = np.vstack([state.values, np.column_stack(under_way)])
    if values[:, 0].max() == -np.inf:
        return "stalled"
    gain, error = _gains(values, 0)
    shown = (gain > PLAINLY * error) & (gain > _WORTH_A_MOVE * tolerance)
    centre = int(np.where(shown, gain, 0.0).argmax())
    gain, error = _gains(values, centre)
    left = gain + PLAINLY * error > tolerance
    if centre:
        # It was picked for its luck too, so the race goes on with fresh random numbers.
        points = np.vstack([_around(steps, state.points[centre], basis, _EDGE), state.points[left]])
        return Probing(points, np.empty((0, len(points))), split(~state.key, 0), state.work)
    if not left.any():
        return "converged"
    left[0] = True
    return replace(state, points=state.points[left], values=values[:, left], under_way=())


def _gains(values: Matrix, centre: int) -> tuple[Vector, Vector]:
    """Return the log of each column's mean likelihood over the centre's, and its standard error
    by the delta method. A column of filters that all failed gains -inf."""
    top = np.where(values.max(axis=0) > -np.inf, values.max(axis=0), 0.0)
    means = (likelihoods := np.exp(values - top)).mean(axis=0)
    levels, shares = top + np.log(means), likelihoods / means.clip(1e-300)
    error = (shares - shares[:, [centre]]).std(axis=0, ddof=1) / np.sqrt(len(values))
    return levels - levels[centre], error
