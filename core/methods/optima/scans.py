"""Leads for a survey, from the height along each axis through an optimum."""

from typing import NamedTuple

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.methods.optima.landscape import Landscape
from core.methods.optima.region import Region
from core.numerics.optimiser.restarts import SAME_OPTIMUM

# The points of a scan. If they show it to be rough it has so many for each row, within a time in
# nanoseconds, and so many of its peaks are leads.
COARSE, _FINE_EACH, _FINE_WORK, _PEAKS = 12, 6, 3e7, 3
_MOST_LIMITS = 24


class Scan(NamedTuple):
    """The other `peaks` along the axes, and the `limits`: the ends of the axes, if one is `flat`.

    A rate may grow until its step takes no time, or fall until it never happens, and the height is
    then flat. Such a model has an optimum for many choices of those limits. No scan shows them,
    since the other parameters must make up for the change.
    """

    peaks: list[Vector]
    limits: list[Vector]
    flat: bool = False


def scan(level: Landscape, region: Region, x: Vector, value: float, entries: Indices) -> Scan:
    if not len(entries):
        return Scan([], [])
    climbs, peaks = level.objective is not None, list[Vector]()
    lines = np.array([region.line(x, entry, COARSE) for entry in entries.tolist()])
    heights = level.values(lines.reshape(-1, len(x))).reshape(len(lines), COARSE)
    fine = int(min(_FINE_EACH * level.rows, _FINE_WORK / level.cost))
    for entry, line, own in zip(entries.tolist(), lines, heights, strict=True):
        found = _peaks(line, own, np.searchsorted(line[:, entry], x[entry]), value)
        if climbs and fine > COARSE and len(found) > 1:
            line = region.line(x, entry, fine)
            found = _peaks(
                line, level.values(line), np.searchsorted(line[:, entry], x[entry]), value
            )
        peaks += list(found[:_PEAKS])
    flat = np.abs(heights - value) < SAME_OPTIMUM
    if not (climbs and (flat[:, :2].all(axis=1) | flat[:, -2:].all(axis=1)).any()):
        return Scan(peaks, [])
    ends, falls = lines[:, [0, -1]], value - heights[:, [0, -1]]
    apart = (falls > SAME_OPTIMUM) & (falls < np.inf)
    return Scan(peaks, list(ends[apart][np.argsort(falls[apart])[:_MOST_LIMITS]]), True)


def _peaks(line: Matrix, heights: Vector, own: np.intp, value: float) -> Matrix:
    """Return the peaks of a line, the highest first, but for the optimum before its point `own`."""
    every = np.concatenate([[-np.inf], heights[:own], [value], heights[own:], [-np.inf]])
    above = (every[1:-1] > every[:-2]) & (every[1:-1] > every[2:])
    places = np.flatnonzero(np.concatenate([above[:own], above[own + 1 :]]))
    return line[places[np.argsort(-heights[places])]]
