"""A search for every optimum that matters, by many starts that are screened and stopped early.

    the first estimate → scans and images of each new best → starts drawn from the region

Each start is the best of several draws, judged by values alone. The optimiser climbs from it only
until it is plainly bound for a known optimum, or has no hope. Starts go on until the best optimum
is confirmed, and for longer the more optima they find (Boender and Rinnooy Kan, 1987). On a long
record all this happens on an excerpt, whose best optima are then carried to the whole.

The thresholds were set on `benchmarks/modes.py`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Indices, Vector
from core.methods.optima.delays import delay_leads
from core.methods.optima.landscape import Landscape, standard_errors
from core.methods.optima.region import Region
from core.methods.optima.scans import COARSE, scan
from core.numerics.optimiser.descent import Descent, Iterate
from core.numerics.optimiser.restarts import SAME_OPTIMUM, Restarts, Standings
from core.state import State

MOST_STARTS, MOST_MODES = 200, 24
# Starts that must reach the best optimum, and the number after which lesser optima no longer count.
_CONFIRMATIONS, _PLENTY = 3, 12
# Where all starts agree, so many are tried. Each further optimum calls for so many more.
_LEAST_STARTS, _STARTS_EACH = 5, 6
# So many more are tried if a scan has shown another peak, or if no mode at all may be missed.
_STARTS_IF_WARY = 10
# An optimum matters if it is within this of the best, and this more for each parameter: a posterior
# mode that is lower but wider may still hold the most.
_MARGIN, _MARGIN_EACH = 10.0, 1.0
# A start is the best of so many draws, and of more as the search goes on, within a time in
# nanoseconds that is about that of a short climb.
_LEAST_SCREENED, _MOST_SCREENED, _SCREENING_WORK = 6, 48, 1.5e6
# A spread has no effect if its standard error is this many times its size.
_NO_EFFECT = 100.0
# The images that are tried of an optimum, where values are cheap and where they are not.
_IMAGES, _DEAR_IMAGES = 128, 16
# So many exchanges in the best optimum are climbed, however poor they seem.
_EXCHANGES = 3
# The most optima that are scanned, where they can be climbed and where they cannot.
_SCANNED, _DEAR_SCANNED = MOST_MODES, 3
_TOLERANCE, _MOST_ITERATIONS = 2e-3, 100
# A climb has no hope if so many more legs like its last, of so many iterations, would not do.
_LEGS, _LEG = 10, 4
# A climb is bound for an optimum if each entry has come this share of the way, or is within so many
# standard errors, and the straight line there only rises.
_APPROACHED, _NEAR = 0.6, 3.0
# Among flat optima it must also be within this of that height.
_ALMOST = 1.0
_ALONG = np.linspace(0, 1, 9)[1:-1, None]
# Distinct optima have a valley this deep between them. Some entry differs by this many standard
# errors, or by `_NEAR` if either may be only a point on a ridge.
_VALLEY, _APART = 0.3, 0.5
# Noisy values differ if they are so many of their standard deviations apart.
_SURE = 3.0
# The nanoseconds of work in a step, and those that an iteration takes outside of compiled code.
_STEP_WORK, _OVERHEAD = 3e7, 2e5


@dataclass(frozen=True)
class Optimum(State):
    """A summit `x` with its standard `errors`, which so many drawn starts have reached.

    It is `stationary` unless its climb ended on a kink, a ridge or a limit.
    """

    x: Vector
    value: float
    errors: Vector
    stationary: bool
    hits: int = 0
    scanned: bool = False


@dataclass(frozen=True)
class Ascent(State):
    """A climb from `start`, which was `drawn` or else a lead. Its last leg began at `mark`."""

    start: Vector
    drawn: bool
    at: Iterate
    mark: float


@dataclass(frozen=True)
class Surveying(State):
    """The `optima` of one `level` so far, the best first, and the `leads` that wait for a climb.

    So many drawn starts have been `tried`. `confirmed` and `complete` are the first level's: the
    best optimum was reached often enough, and no more of its rivals are likely to be left.
    `first` is the height at which the level's first climb ended. It is `rough` if a scan has shown
    another peak, and `flat` if one has shown a parameter that ceases to have any effect.
    """

    leads: tuple[Vector, ...]
    level: int = 0
    optima: tuple[Optimum, ...] = ()
    ascent: Ascent | None = None
    tried: int = 0
    confirmed: bool = False
    complete: bool = False
    first: float = -math.inf
    rough: bool = False
    flat: bool = False
    done: bool = False


class Survey:
    """Points are the free entries of θ, of which `spreads` only widen noises.

    It begins at `home`, and draws at `most` so many starts. If `exhaustive` it must find every
    optimum that matters, and otherwise only the best and whether that has a rival.
    """

    def __init__(
        self,
        levels: list[Landscape],
        region: Region,
        home: Vector,
        spreads: Indices,
        most: int = MOST_STARTS,
        exhaustive: bool = False,
    ) -> None:
        self._levels, self._region, self._home, self._spreads = levels, region, home, spreads
        self._most, self._exhaustive = most, exhaustive
        self._shaping = np.setdiff1d(np.arange(len(home)), spreads)
        self._descents = [
            Descent(level.objective, _TOLERANCE) if level.objective else None for level in levels
        ]
        self.climbs = self._descents[0] is not None
        self._margin = _MARGIN + _MARGIN_EACH * len(home)
        self._margin += _SURE * max(level.noise for level in levels)

    def step(self, state: Surveying, rng: np.random.Generator) -> Surveying:
        work = 0.0
        while work < _STEP_WORK and not state.done:
            cost = self._levels[state.level].cost
            work += _OVERHEAD + cost * (2 + len(self._home)) * (1 if state.ascent else COARSE)
            state = self._advance(state, rng)
        return state

    def modes(self, state: Surveying) -> list[Optimum]:
        """Return the distinct optima that matter, the best first."""
        found: list[Optimum] = []
        for optimum in self._contenders(state):
            if all(self.distinct(state, higher, optimum) for higher in found):
                found.append(optimum)
        return found

    def distinct(self, state: Surveying, higher: Optimum, lower: Optimum) -> bool:
        """A straight line leaves a curved ridge, so a valley along it does not suffice."""
        apart = _APART if higher.stationary and lower.stationary else _NEAR
        if (np.abs(higher.x - lower.x) <= apart * higher.errors).all():
            return False
        level = self._levels[state.level]
        lowest = level.values(lower.x + _ALONG * (higher.x - lower.x)).min()
        return bool(lowest < min(higher.value, lower.value) - _VALLEY - _SURE * level.noise)

    def _contenders(self, state: Surveying) -> list[Optimum]:
        least = state.optima[0].value - self._margin if state.optima else math.inf
        return [optimum for optimum in state.optima if optimum.value > least]

    def _rivals(self, state: Surveying) -> list[Optimum]:
        """Return the summits that are likely to hold some of a posterior, the best among them."""
        near = (one for one in state.optima if one.value > state.optima[0].value - _MARGIN)
        return [one for one in near if one.stationary]

    def _advance(self, state: Surveying, rng: np.random.Generator) -> Surveying:
        if state.ascent is not None:
            return self._climb(state, state.ascent)
        if state.leads:
            return self._enter(replace(state, leads=state.leads[1:]), state.leads[0], drawn=False)
        if state.level == 0:
            if (place := self._unscanned(state)) is not None:
                return self._scan(state, place)
            state = self._judged(state)
            standings = Standings[None](tried=state.tried, confirmations=self._hits(state))
            if self._policy(state).wants_another(standings):
                start = self._draw(state, rng)
                return self._enter(replace(state, tried=state.tried + 1), start, drawn=True)
        if state.level + 1 == len(self._levels):
            return replace(state, done=True)
        leads = [self._home] * (state.level + 2 == len(self._levels))
        leads += [optimum.x for optimum in self.modes(state)]
        return replace(state, level=state.level + 1, optima=(), leads=tuple(leads))

    def _hits(self, state: Surveying) -> int:
        least = state.optima[0].value - SAME_OPTIMUM if state.optima else math.inf
        return sum(optimum.hits for optimum in state.optima if optimum.value > least)

    def _judged(self, state: Surveying) -> Surveying:
        """Among n modes that are equally easy to reach, n (ln n + c) hits miss one with a
        probability of about exp(-c), as in the coupon collector's problem."""
        if not self.climbs:
            return replace(state, confirmed=True, complete=True)
        found = self._rivals(state)
        count = max(len(found), 1)
        wanted = count * (math.log(count) + _CONFIRMATIONS)
        complete = count == 1 or sum(one.hits for one in found) >= wanted
        return replace(state, confirmed=self._hits(state) >= _CONFIRMATIONS, complete=complete)

    def _policy(self, state: Surveying) -> Restarts:
        if not self.climbs:
            return Restarts(least=2, most=min(2, self._most))
        lost = state.tried > sum(optimum.hits for optimum in state.optima)
        least = _LEAST_STARTS + _STARTS_EACH * (len(state.optima) - 1 + lost)
        least += _STARTS_IF_WARY * (state.rough or self._exhaustive)
        if len(self._rivals(state)) > MOST_MODES:
            return Restarts()
        if self._exhaustive and not state.complete:
            least = self._most
        elif self._hits(state) >= _PLENTY:
            least = 0
        return Restarts(least, self._most, _CONFIRMATIONS)

    def _draw(self, state: Surveying, rng: np.random.Generator) -> Vector:
        """Every fourth start lies about the user's. Once starts have disagreed, another fourth keep
        half of the best optimum, since what it has right is often hard to find."""
        most = min(
            max(int(_SCREENING_WORK / self._levels[0].cost), _LEAST_SCREENED), _MOST_SCREENED
        )
        count, kind = min(_LEAST_SCREENED + state.tried, most), state.tried % 4
        points = self._region.draws(rng, count, near=kind == 3)
        best = state.optima[0].x if state.optima else None
        if best is not None:
            if kind == 1 and state.tried > _LEAST_STARTS:
                kept = rng.permutation(len(best))[: len(best) // 2]
                points[:, kept] = best[kept]
            if len(self._shaping):
                # Otherwise the draw with the widest noise would win.
                points[:, self._spreads] = self._usable_spreads(state.optima[0])
        return self._with_spreads(points[self._levels[0].values(points).argmax()])

    def _usable_spreads(self, optimum: Optimum) -> Vector:
        """A spread that has no effect, as that of a regime which is out of use, may be so wide as
        to keep it so. It takes its starting value, grown as the other spreads have."""
        x, start = optimum.x[self._spreads], self._region.start[self._spreads]
        idle = optimum.errors[self._spreads] > _NO_EFFECT * np.maximum(np.abs(x), np.abs(start))
        if not (idle.any() and (others := ~idle & (start > 0) & (x > 0)).any()):
            return x
        grown = start * np.median(x[others] / start[others])
        return np.where(idle, np.clip(grown, np.minimum(x, start), np.maximum(x, start)), x)

    def _with_spreads(self, x: Vector) -> Vector:
        """Return x with noises that suit its errors, which scoring would reach only slowly."""
        if not (self.climbs and len(self._spreads) and len(self._shaping)):
            return x
        objective, lines = self._levels[0].objective, []
        assert objective is not None
        for entry in self._spreads:
            lines.append(line := self._region.line(x, entry, COARSE // 2))
            if objective.box.lower[entry] >= 0 < x[entry]:
                wider = x[entry] * 5.0 ** np.arange(len(line))
                line[:, entry] = np.where(wider < objective.box.upper[entry], wider, line[:, entry])
        values = self._levels[0].values(np.concatenate(lines)).reshape(len(lines), -1)
        x = x.copy()
        for entry, line, own in zip(self._spreads, lines, values, strict=True):
            x[entry] = line[own.argmax(), entry]
        return x

    def _unscanned(self, state: Surveying) -> int | None:
        most = _SCANNED if self.climbs else _DEAR_SCANNED
        if sum(optimum.scanned for optimum in state.optima) >= most:
            return None
        for place, optimum in enumerate(state.optima):
            equal = self.climbs and optimum.value > state.optima[0].value - SAME_OPTIMUM
            if (place == 0 or (equal and self._exhaustive)) and not optimum.scanned:
                return place
        return None

    def _scan(self, state: Surveying, place: int) -> Surveying:
        """Take as leads an optimum's images that matter, and the peaks along each of its axes."""
        level, optimum, optima = self._levels[0], state.optima[place], list(state.optima)
        optima[place] = replace(optimum, scanned=True)
        images = self._region.images(optimum.x, _IMAGES if self.climbs else _DEAR_IMAGES)
        leads = list(images[level.values(images) > optimum.value - self._margin])
        if place == 0:
            first = not any(one.scanned for one in state.optima)
            leads += map(self._with_spreads, delay_leads(level, self._region, optimum.x, first))
            peaks, limits, flat = scan(level, self._region, optimum.x, optimum.value, self._shaping)
            others = self._region.exchanges(optimum.x, self._shaping, _EXCHANGES * self.climbs)
            leads += map(self._with_spreads, [*peaks, *others, *limits])
            state = replace(state, rough=state.rough or bool(peaks), flat=state.flat or flat)
        return replace(state, optima=tuple(optima), leads=tuple(leads))

    def _enter(self, state: Surveying, x: Vector, drawn: bool) -> Surveying:
        if (descent := self._descents[state.level]) is None:
            value = float(self._levels[state.level].values(x[None])[0])
            return self._record(state, Optimum(x, value, np.zeros(len(x)), True))
        at = descent.begin(x)
        return replace(state, ascent=Ascent(x, drawn, at, at.cost)) if at.cost < np.inf else state

    def _climb(self, state: Surveying, ascent: Ascent) -> Surveying:
        descent, objective = self._descents[state.level], self._levels[state.level].objective
        assert descent is not None and objective is not None
        state = replace(state, ascent=None)
        try:
            at = descent.iterate(ascent.at)
            if at.termination is not None or at.iterations >= _MOST_ITERATIONS:
                errors = standard_errors(objective.at(at.point).information)
                stationary = Descent(objective, SAME_OPTIMUM / 5).is_minimum(at.point)
                end = Optimum(at.point, -at.cost, errors, stationary, int(ascent.drawn))
                return self._record(state, end)
        except (FloatingPointError, np.linalg.LinAlgError):
            return state
        if (place := self._destination(state, ascent.start, at)) is not None:
            optima = list(state.optima)
            optima[place] = replace(optima[place], hits=optima[place].hits + ascent.drawn)
            return replace(state, optima=tuple(optima))
        if at.iterations % _LEG:
            return replace(state, ascent=replace(ascent, at=at))
        hope = _LEGS * (ascent.mark - at.cost) - at.cost
        if state.optima and hope < state.optima[0].value - self._margin:
            return state
        return replace(state, ascent=replace(ascent, at=at, mark=at.cost))

    def _destination(self, state: Surveying, start: Vector, at: Iterate) -> int | None:
        """Return the place of the known optimum that a climb is plainly bound for.

        Every point is near a flat optimum by its standard errors, and the line to it often rises
        although the climb will turn elsewhere. So then the climb must have all but arrived.
        """
        if not (known := [one for one in state.optima if one.value >= -at.cost - _TOLERANCE]):
            return None
        xs, errors = np.array([one.x for one in known]), np.array([one.errors for one in known])
        allowed = np.maximum((1 - _APPROACHED) * np.abs(start - xs), _NEAR * errors)
        close = (np.abs(at.point - xs) <= allowed)[:, self._shaping].all(axis=1)
        if state.flat:
            close = close & np.array([one.value < _ALMOST - at.cost for one in known])
        for place in np.flatnonzero(close)[:2].tolist():
            between = self._levels[state.level].values(at.point + _ALONG * (xs[place] - at.point))
            if (np.diff(np.r_[-at.cost, between, known[place].value]) > -_TOLERANCE).all():
                return int(place)
        return None

    def _record(self, state: Surveying, end: Optimum) -> Surveying:
        """Add where a climb has ended to the optima, or to the one that it is."""
        if end.value == -np.inf:
            return state
        state, optima = (
            state if state.optima else replace(state, first=end.value),
            list(state.optima),
        )
        matters = not optima or end.value > optima[0].value - self._margin
        for place, known in enumerate(optima):
            higher, lower = (end, known) if end.value > known.value else (known, end)
            same = SAME_OPTIMUM if end.stationary and known.stationary else 1.0
            if (higher.value - lower.value < same or not self.climbs) and not (
                matters and self.distinct(state, higher, lower)
            ):
                gain = end.value - known.value - _SURE * self._levels[state.level].noise
                better = end if gain > _TOLERANCE else known
                scanned = known.scanned and gain < same
                optima[place] = replace(better, hits=known.hits + end.hits, scanned=scanned)
                break
        else:
            optima.append(end)
        return replace(state, optima=tuple(sorted(optima, key=lambda one: -one.value)))
