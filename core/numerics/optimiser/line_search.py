"""The one line search: a step is shortened until it gains, or doubled while it gains more."""

from core.arrays import Vector
from core.numerics.optimiser.objective import Expansion, Trial

# Armijo's condition: a step must gain this share of what its slope foretells.
_SUFFICIENT = 1e-3
# Along a parabola, doubling a Newton step pays if it gained over 4/3 of its predicted reduction.
UNDERVALUED = 1.5
# A step is cut by no more than this at a time, and changed in length at most so often.
_SHARPEST_CUT, _MOST_CUTS, _MOST_DOUBLINGS = 0.15, 6, 8


def line_search(model: Expansion, here: Trial, step: Vector, slope: float) -> Trial | None:
    """Return a trial along `step` that gains, where `slope` is the reduction to first order.

    Each cut goes to the minimum of the parabola through what is known (Dennis and Schnabel, 1983).
    """
    length = 1.0
    for _ in range(_MOST_CUTS):
        there, foretold = model.trial(here.x + length * step, repair=True), length * slope
        if there is None:
            length *= _SHARPEST_CUT
        elif (reduction := here.cost - there.cost) > _SUFFICIENT * foretold:
            undervalued = length == 1 and reduction > UNDERVALUED * slope / 2
            return doubled(model, here, step, there) if undervalued else there
        else:
            length *= max(0.5 * foretold / (foretold - reduction), _SHARPEST_CUT)
    return None


def doubled(model: Expansion, here: Trial, step: Vector, there: Trial) -> Trial:
    """Return the best of `there`, which `step` led to, and of ever longer steps."""
    for _ in range(_MOST_DOUBLINGS):
        step = 2 * step
        further = model.trial(here.x + step, repair=False)
        if further is None or not further.cost < there.cost:
            break
        there = further
    return there
