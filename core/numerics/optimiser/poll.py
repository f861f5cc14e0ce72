"""A look at the cost itself, for when the quadratic model promises a reduction that no step gets.

That happens at a minimum where the model is wrong: on a kink, or where a Gauss-Newton curvature is
singular and the true one is not. It also happens far from one, beside a region where the cost is
undefined. The two are told apart as in a direct search (Kolda, Lewis and Torczon, 2003).

The test is ours. Along a direction of slope s, a convex cost that has not fallen at the length t
can nowhere fall by more than s t, and a parabola by no more than s t / 4. So one probe, of the
length for which s t is four tolerances, either gains or shows that at most one tolerance is to be
had.
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Vector
from core.numerics.optimiser.line_search import doubled
from core.numerics.optimiser.objective import LEAST_DAMPING, Constraints, Expansion, Trial
from core.numerics.optimiser.step import Proposal, projected

# So many coordinates are probed, and so many principal axes: those that promise the most.
_DIRECTIONS = 12
_PROBE_TOLERANCES = 4.0
# A probe that leaves the cost's domain is cut by this factor, up to so many times.
_CUT, _MOST_CUTS = 0.1, 12


class Poll(NamedTuple):
    """The `best` probe, and constraints that hold each coordinate in which the way is `blocked`.

    `at_edge` says that in some direction the cost falls until it is undefined.
    """

    best: Trial
    blocked: Constraints
    at_edge: bool


def poll(model: Expansion, constraints: Constraints, newton: Proposal, tolerance: float) -> Poll:
    """`newton` is the undamped step within the constraints."""
    best, blocked, at_edge = model.origin, [], False
    # The constraints that are met bear part of the gradient; this is the Lagrangian's.
    borne = 0.0 if newton.multipliers is None else newton.multipliers @ constraints.normals
    gradient = model.gradient + borne
    for direction in model.curvature.directions(gradient, _DIRECTIONS):
        free = -(gradient @ direction) * direction
        step = projected(free, model.curvature, LEAST_DAMPING, constraints)[0]
        if not (slope := -float(model.gradient @ step)) > tolerance:
            continue
        found, undefined = _probe(model, step * min(_PROBE_TOLERANCES * tolerance / slope, 1.0))
        best, at_edge = min(best, found, key=lambda trial: trial.cost), at_edge or undefined
        if model.origin.cost - found.cost < tolerance and np.count_nonzero(free) == 1:
            blocked += [np.sign(free), -np.sign(free)]
    normals = np.array(blocked).reshape(len(blocked), len(gradient))
    return Poll(best, Constraints(normals, np.zeros(len(normals))), at_edge)


def _probe(model: Expansion, step: Vector) -> tuple[Trial, bool]:
    """Return the best trial along a step, and whether the cost falls until it is undefined."""
    here = model.origin
    for cuts in range(_MOST_CUTS):
        if (there := model.trial(here.x + step, repair=True)) is not None:
            if cuts:
                # A cost that has turned upwards before the edge has its minimum inside.
                half = model.trial(here.x + step / 2, repair=True) or here
                return there, there.cost <= half.cost
            return doubled(model, here, step, there) if there.cost < here.cost else there, False
        step = _CUT * step
    return here, True
