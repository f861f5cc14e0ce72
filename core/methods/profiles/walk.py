"""Where a profile is evaluated: a walk away from the optimum, to one side.

It is steered by the root r = √(2 (top - log-likelihood)), which is a straight line for a Gaussian
and counts standard errors. An interval ends where r passes the normal quantile z.

Each fit starts from the last, so a long step may lose the ridge and find a likelihood that is too
low, which would close an interval too soon. A step that raises r by much is taken back and
shortened, and one is aimed at z itself. The walk goes on past z, as a second peak may lie there.

A ridge may also be overtaken by another, with no sign of it on the way. So the point at z is fitted
again from elsewhere. If that does better, the walk goes on from there, and mends the points behind.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Matrix, Vector
from core.schema.results import ProfileEnd
from core.state import State

# The rise in r that a step aims at, and that for which it is taken back.
AIM, _JUMP = 0.5, 1.0
# The walk has a point this near to z, and ends this far past it.
_NEAR, _PAST = 0.03, 1.2
# The limits on the factor from one step's length to the next: after one that stands, and one that
# was taken back.
_GROWTH, _SHRINKAGE = (0.5, 3.0), (0.1, 0.9)
# The likelihood ends, or falls off a cliff, where a step of this share of the way is too long.
_CLIFF = 1e-4
# Each step goes at most this share of the way to a bound, which counts as reached when all but the
# second share has been gone. On the bound itself, as with no noise, the model would be another.
_TOWARDS_BOUND, _AT_BOUND = 0.9, 1e-5
# A profile is open if it has not fallen at so many times the parameter's size, or its first step.
_FAR = 1e4
# Or at so many times, if no fit then succeeds.
_OUT = 10.0
MOST_FITS = 120
# Optima that differ by less than this in log-likelihood, or by so many Monte Carlo errors, are one.
SAME, SURE = 0.02, 4.0


@dataclass(frozen=True)
class Point(State):
    """The best θ at some value of the parameter, and the log-likelihood there with its `error`.

    It is `sure` unless a limit ended its fit.
    """

    theta: Vector
    log_likelihood: float
    error: float = 0.0
    sure: bool = True

    def is_above(self, other: "Point") -> bool:
        gain = self.log_likelihood - other.log_likelihood
        return gain > SAME + SURE * math.hypot(self.error, other.error)


@dataclass(frozen=True)
class Doubt(State):
    """The point with this `number` is to be fitted again, from `theta`."""

    number: int
    theta: Vector


@dataclass(frozen=True)
class Walk(State):
    """`points` begin with the optimum. `step` is the next move, and has the side's sign.

    `end` says why the walk has ended, if it has. Any `doubts` are settled before it goes on.
    """

    points: tuple[Point, ...]
    step: float
    fits: int = 0
    end: ProfileEnd | None = None
    doubts: tuple[Doubt, ...] = ()

    @property
    def done(self) -> bool:
        return self.end is not None and not self.doubts


def root(top: float, log_likelihood: float) -> float:
    return math.sqrt(2 * max(top - log_likelihood, 0.0))


@dataclass(frozen=True)
class Side:
    """The rules for walking θ's `entry`, which has about that `size`, towards a `bound`.

    The rows of `nudges` lead from a point to the other starts that are tried there.
    """

    entry: int
    bound: float
    size: float
    quantile: float
    nudges: Matrix

    def begin(self, optimum: Point, step: float) -> Walk:
        return self._within_range(Walk((optimum,), step))

    def starts(self, walk: Walk) -> list[Vector]:
        """Return θ for the next fit: along the line through the last two points, then the last."""
        if walk.doubts:
            start, number = walk.doubts[0].theta.copy(), walk.doubts[0].number
            start[self.entry] = walk.points[number].theta[self.entry]
            return [start]
        last, moved = walk.points[-1].theta, walk.points[-1].theta.copy()
        moved[self.entry] += walk.step
        if len(walk.points) < 2:
            return [moved]
        along = last - walk.points[-2].theta
        return [last + along * walk.step / along[self.entry], moved]

    def after(self, walk: Walk, point: Point | None) -> Walk:
        """Return the walk once its next fit has found a point, or none."""
        walk = replace(walk, fits=walk.fits + 1)
        if walk.doubts:
            return self._settled(walk, point)
        walk = self._moved(walk, point)
        if walk.end is None or (number := self._at_limit(walk)) is None:
            return walk
        starts = walk.points[number].theta + self.nudges
        return replace(walk, doubts=tuple(Doubt(number, start) for start in starts))

    def doubted(self, walk: Walk, others: Sequence[Point], top: float) -> Walk:
        """Return the walk with a doubt, if a point of another profile lies past its limit and yet
        is accepted."""
        if (number := self._at_limit(walk)) is None:
            return walk
        limit = walk.points[number]
        past = [
            point
            for point in others
            if (point.theta[self.entry] - limit.theta[self.entry]) * walk.step > 0
            and root(top, point.log_likelihood) < self.quantile
            and point.is_above(limit)
        ]
        best = max(past, key=lambda point: point.log_likelihood, default=None)
        return walk if best is None else replace(walk, doubts=(Doubt(number, best.theta),))

    def _at_limit(self, walk: Walk) -> int | None:
        """Return the number of the point nearest to where the interval closes, if it does."""
        top = max(point.log_likelihood for point in walk.points)
        excess = [root(top, point.log_likelihood) - self.quantile for point in walk.points]
        inner = max(i for i, one in enumerate(excess) if one <= 0)
        if inner + 1 == len(excess):
            return None
        return inner + (inner == 0 or excess[inner + 1] < -excess[inner])

    def _settled(self, walk: Walk, point: Point | None) -> Walk:
        number, points = walk.doubts[0].number, walk.points
        if point is None or not point.is_above(points[number]):
            return replace(walk, doubts=walk.doubts[1:])
        behind = (Doubt(number - 1, point.theta),) if number > 1 else ()
        if walk.end is None:
            return replace(
                walk, points=(*points[:number], point, *points[number + 1 :]), doubts=behind
            )
        step = float(point.theta[self.entry] - points[number - 1].theta[self.entry])
        return self._within_range(Walk((*points[:number], point), step, walk.fits, None, behind))

    def _moved(self, walk: Walk, point: Point | None) -> Walk:
        last = walk.points[-1]
        if point is None:
            return self._shortened(walk, _SHRINKAGE[1] / 3)
        top = max(one.log_likelihood for one in (*walk.points, point))
        before, now = root(top, last.log_likelihood), root(top, point.log_likelihood)
        z, rise = self.quantile, now - before
        noise = 2 * math.hypot(last.error, point.error)
        # Near the top, r magnifies an error in the log-likelihood.
        if root(top, point.log_likelihood + noise) - before > _JUMP:
            return self._shortened(walk, min(AIM / rise, 1 / 2))
        near = _NEAR + noise / z
        if before < z - near and now > z + near:
            return self._shortened(walk, (z - before) / rise)
        walk = replace(walk, points=(*walk.points, point))
        if now > z + _PAST:
            return replace(walk, end="closed")
        aim = z - now if now < z - near and rise > 0 else math.inf
        growth = float(np.clip(AIM / max(self._likely_rise(walk, top), 1e-9), *_GROWTH))
        growth = min(growth, aim / max(rise, 1e-9))
        return self._within_range(replace(walk, step=walk.step * growth))

    def _likely_rise(self, walk: Walk, top: float) -> float:
        """Return how far r may move in another step like the last. At the bottom of a valley its
        last slope alone would let the walk leap over the peak beyond."""
        points = walk.points[-3:]
        roots = [root(top, point.log_likelihood) for point in points]
        slopes = np.diff(roots) / np.diff([point.theta[self.entry] for point in points])
        return float(max(np.abs(slopes).max(), np.ptp(slopes)) * abs(walk.step))

    def _shortened(self, walk: Walk, factor: float) -> Walk:
        step = walk.step * float(np.clip(factor, *_SHRINKAGE))
        if abs(step) < _CLIFF * (self._gone(walk) or _CLIFF * self.size):
            # Far out along a flat ridge it is the arithmetic that gives out, and not the model.
            first, last = walk.points[0], walk.points[-1]
            flat = root(first.log_likelihood, last.log_likelihood) < AIM
            return replace(
                walk, end="open" if flat and self._gone(walk) > _OUT * self.size else "bound"
            )
        return self._within_range(replace(walk, step=step))

    def _gone(self, walk: Walk) -> float:
        return float(abs(walk.points[-1].theta[self.entry] - walk.points[0].theta[self.entry]))

    def _within_range(self, walk: Walk) -> Walk:
        gone, left = self._gone(walk), abs(self.bound - walk.points[-1].theta[self.entry])
        if left <= _AT_BOUND * min(gone or self.size, self.size):
            return replace(walk, end="bound")
        if gone > _FAR * self.size and left == math.inf:
            return replace(walk, end="open")
        if walk.fits >= MOST_FITS:
            return replace(walk, end="unfinished")
        step = min(abs(walk.step), _TOWARDS_BOUND * left)
        return replace(walk, step=math.copysign(step, walk.step))

    def limit(self, walk: Walk, top: float) -> tuple[float | None, ProfileEnd]:
        """Return the farthest value that the test accepts on this side, and what ends it there."""
        values = [float(point.theta[self.entry]) for point in walk.points]
        roots = [root(top, point.log_likelihood) for point in walk.points]
        inner = max((i for i, r in enumerate(roots) if r <= self.quantile), default=-1)
        if inner < 0:
            return values[0], "closed"
        if inner + 1 < len(values):
            if not walk.points[inner + 1].sure:
                return None, "unfinished"
            pair = slice(inner, inner + 2)
            return float(np.interp(self.quantile, roots[pair], values[pair])), "closed"
        if walk.end != "bound":
            return None, "open" if walk.end == "open" else "unfinished"
        reached = abs(self.bound - values[-1]) <= _AT_BOUND * self.size
        return self.bound if reached else values[-1], "bound"
