"""Starts for a dead time, in which the criterion has a minimum for every turn of the phase.

Up to a frequency ω, n stable poles and m zeros lag by between -m π/2 and (n + m) π/2. So the
measured lag there brackets ω τ, and a few values cover the bracket. The phase can be followed only
while it moves little from line to line, so the fit begins there and takes in the rest by octaves.
"""

import math

import numpy as np

from core.arrays import Vector
from core.data.responses import Lines
from core.families.responses.vector_fitting import descended, relocated, spread_poles
from core.forms.frequency.criterion import Weighted
from core.forms.frequency.rational import Rational

# The step of ω τ, the values that are followed up, and the lines and relocations that judge each.
_STEP, _FOLLOWED, _LINES, _RELOCATIONS = math.pi / 3, 2, 150, 2
_MOST_VALUES = 40
# The phase is lost where, over so many lines, the mean cosine of its steps is below this.
_RUN, _LOST = 5, 0.3
# Where lines are dense, each is averaged with so many of all the lines, at most.
_SMOOTHED = 1 / 400


def scanned(criterion: Rational) -> list[Vector]:
    """Return points to start from, for a criterion of one channel."""
    (channel,) = criterion.channels
    count, lag = _followed(channel.lines)
    low = _part(criterion, slice(0, count, count // max(_LINES, 4 * criterion.poles) + 1))
    lines, turns = low.channels[0].lines, (criterion.poles + criterion.zeros + 1) * math.pi / 2
    least, most = max(lag - turns, 0.0), max(lag + (criterion.zeros + 1) * math.pi / 2, 0.0)
    angles = np.linspace(least, most, min(math.ceil((most - least) / _STEP) + 1, _MOST_VALUES))
    poles = spread_poles(lines.frequencies, criterion.poles)
    delays = angles / channel.lines.frequencies[count - 1]
    found = [relocated(low, low.point(poles, [delay]), _RELOCATIONS) for delay in delays]
    found.sort(key=lambda pair: pair[1])
    return [_extended(criterion, low, point) for point, _ in found[:_FOLLOWED]]


def _followed(lines: Lines) -> tuple[int, float]:
    """Return the number of first lines over which the phase can be followed, and its lag there."""
    width = int(_SMOOTHED * len(lines)) + 1
    values = lines.values[: len(lines) // width * width].reshape(-1, width).sum(axis=1)
    steps = np.angle(values[1:] * values[:-1].conj())
    steady = np.convolve(np.cos(steps), np.ones(_RUN) / _RUN)[_RUN - 1 : len(steps)] >= _LOST
    # Noise at the lowest lines, as behind a sensor that passes no steady signal, is passed over.
    first = int(steady.argmax()) if len(steady) else 0
    lost = np.flatnonzero(~steady[first:])
    last = first + int(lost[0]) + _RUN // 2 if len(lost) else len(steps)
    return (last + 1) * width, -float(steps[first:last].sum())


def _part(criterion: Rational, kept: slice) -> Rational:
    (channel,) = criterion.channels
    lines = channel.lines[kept]
    if len(lines) < criterion.poles + criterion.zeros + 2 or lines.frequencies[-1] == 0:
        return criterion
    few = [Weighted(lines, channel.weights[kept])]
    return Rational(few, criterion.poles, criterion.zeros, True, criterion.stable)


def _extended(criterion: Rational, part: Rational, point: Vector) -> Vector:
    frequencies, top = criterion.channels[0].lines.frequencies, part.unit
    while True:
        point = descended(part, point)
        poles, delays, top = part.poles_at(point), part.dead_times_at(point), 2 * top
        if top >= criterion.unit:
            return criterion.point(poles, delays)
        part = _part(criterion, slice(int(np.searchsorted(frequencies, top))))
        point = part.point(poles, delays)
