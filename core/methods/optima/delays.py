"""Leads for a survey where a parameter delays an input.

Along a delay the likelihood is the cross-correlation of the data with the model's response. That is
noise but for one narrow peak, or for a trough if the response has the wrong sign, and a climb from
anywhere else only shrinks the response. So a delay is scanned row by row, and from the user's start
too, whose response no such climb has spoilt.
"""

import numpy as np

from core.arrays import Indices, Vector
from core.forms.nonlinear.form import Nonlinear
from core.methods.optima.landscape import Landscape
from core.methods.optima.region import Region

# A scan has a point for each row, within a time in nanoseconds; but at least so many.
_WORK, _LEAST_POINTS = 2e8, 48
# A delay with no upper bound is searched to about this multiple of its value.
_REACH = 10.0


def delay_places(form: Nonlinear, free: Indices) -> Indices:
    """Return the places among the `free` entries of θ of those that move a delay."""
    return np.flatnonzero(np.isin(free, form.model.delaying))


def longest_delay(form: Nonlinear, theta: Vector, upper: Vector) -> int:
    """Return the rows that the delays may reach, if their parameters are times."""
    ends = np.where(upper < np.inf, upper, _REACH * np.abs(theta))[[*form.model.delaying]]
    return int(min(ends.max(initial=0.0) / form.data.sample_time, form.data.rows))


def delay_leads(level: Landscape, region: Region, optimum: Vector, first: bool) -> list[Vector]:
    """The `first` scan of a survey also goes through the user's start."""
    count, leads = max(int(min(level.rows, _WORK / level.cost)), _LEAST_POINTS), []
    for x in (region.start, optimum) if first else (optimum,):
        for place in level.delays:
            heights = level.values(line := region.line(x, place, count))
            order = [i for i in np.argsort(-heights) if heights[i] > -np.inf]
            leads += list(line[order[:1] + order[-1:]])
    return leads
