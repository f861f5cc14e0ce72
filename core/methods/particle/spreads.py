"""Process noise that vanishes. Near none the score is all Monte Carlo error, and at none it has the
least. So a small spread is tried at zero, and tried above it again before the end."""

import math
from dataclasses import replace

import numpy as np

from core.methods.particle.climb import Climb, Spreads
from core.methods.particle.estep import Steps
from core.methods.particle.filters import PLAINLY, Filter, best_filter
from core.methods.particle.information import whitening_within
from core.methods.particle.promise import bounded_step
from core.numerics.optimiser.scoring import Quadratic
from core.numerics.random import split

# A spread is tried at zero within this many standard errors of it, and set free again if the
# likelihood is higher at this many: then its maximum is more than 0.02 above that at zero.
_NEARLY_NONE, _RELEASE = 3.0, 0.3
_FILTERS = 12


def zeroed(steps: Steps, climb: Climb, filter: Filter, model: Quadratic, key: int) -> Climb | None:
    """Return the climb with one more spread at zero, if the step leads there and loses nothing."""
    spreads, x = climb.spreads, climb.theta[steps.free]
    basis = whitening_within(model.information, ~spreads.zeroed, 1e-16)
    step, errors = bounded_step(steps, climb, model), np.linalg.norm(basis, axis=1)
    near = (x < _NEARLY_NONE * errors) & (x + step < _RELEASE / 3 * errors)
    for j in np.flatnonzero(near & steps.process & (steps.box.lower == 0) & ~spreads.released):
        zeros, theta = spreads.zeroed.copy(), steps.at(climb.theta, x + step)
        zeros[j], theta[steps.free[j]] = True, 0.0
        there = best_filter(steps.without(zeros).form, theta, key, climb.tuning.path).filter
        if not filter.estimate(key, _FILTERS).falls_to(there.estimate(key, _FILTERS)):
            # The others follow along the ridge. Entry j may be a variance, or the root of one.
            along, root = basis @ basis[j] / errors[j], np.arange(len(x)) == j
            moves = (
                _RELEASE * along,
                np.where(root, math.sqrt(2 * _RELEASE * x[j] * errors[j]), _RELEASE * along),
            )
            spreads = replace(spreads, zeroed=zeros, releases=spreads.releases + moves)
            return climb.in_another_model(theta, there.tuning, spreads)
    return None


def released(steps: Steps, climb: Climb, filter: Filter, margin: float, key: int) -> Climb | None:
    """Return the climb with a spread above zero again, if that gains more than `margin`."""
    spreads, x = climb.spreads, climb.theta[steps.free]
    for i, move in enumerate(spreads.releases):
        freed = spreads.zeroed & (move > 0)
        theta, form = steps.at(climb.theta, x + move), steps.without(spreads.zeroed & ~freed).form
        there = best_filter(form, theta, split(key, i), climb.tuning.path).filter
        if there.estimate(key, _FILTERS).exceeds(filter.estimate(key, _FILTERS), PLAINLY, margin):
            spreads = Spreads(spreads.zeroed & ~freed, spreads.released | freed)
            return climb.in_another_model(theta, there.tuning, spreads)
    return None
