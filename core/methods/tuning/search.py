"""The search for the largest integral gain under a chance constraint.

After a unit load step, the integral of the error is ti/kp. So the controller with the largest
|kp/ti| that is robust enough rejects loads best (Åström, Panagopoulos and Hägglund, 1998). Here it
must be so for a given share of the plants that are drawn from the fit's uncertainty: the sample
approximation of a chance constraint (Luedtke and Ahmed, 2008).

The optimum often lies on a ridge where two frequencies limit it at once, and an unstable plant
has a least gain as well as a greatest. So the search is by differential evolution (Storn and Price,
1997), from a screen of all crossover frequencies and both signs. It runs on a few plants that stand
for all, and its answer is then moved to the constraint's edge over all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq, differential_evolution

from core.arrays import Array, Matrix, Vector
from core.methods.analyses.loop import Loop, shortfalls
from core.schema.methods.decisions import Pid, TuneSpec
from core.systems.controllers import pid
from core.systems.plants import Complex
from core.systems.transfers import Transfers

# The screen tries so many shapes, with crossovers over so many decades below the highest.
_SCREENED, _DECADES = 600, 7
# A controller that fails costs this and its shortfall, which is more than any that does not.
_FAILED = 1000.0
_MEMBERS_PER_SETTING, _MOST_GENERATIONS = 7, 150
# The reach of a search about its first population, and the spread of a later one, in the logs.
_REACH, _SPREAD = 8.0, 0.1


class _Round(NamedTuple):
    """A search on `kept` plants that stand for `ranked`, to a `tolerance` in log |kp/ti|."""

    ranked: int
    kept: int
    tolerance: float


_ROUNDS = _Round(1000, 30, 0.02), _Round(10**6, 100, 0.002)
_ROUNDS_FOR_ONE_PLANT = _Round(1, 1, 1e-3), _Round(1, 1, 1e-6)


@dataclass(frozen=True)
class Scenarios:
    """Plants with their probabilities, of which at most `risk` may fail."""

    plants: Transfers
    weights: Vector
    risk: float

    @classmethod
    def alike(cls, plants: Transfers, risk: float) -> Self:
        return cls(plants, np.full(len(plants), 1 / len(plants)), risk)

    def quantile(self, short: Vector) -> float:
        """Return the shortfall that only `risk` of the plants exceed."""
        order = np.argsort(-short)
        return float(short[order[self.weights[order].cumsum().searchsorted(self.risk, "right")]])

    def thinned(self, short: Vector, count: int) -> Self:
        """Return a stratified sample of plants that are alike, dense among the worst."""
        if len(short) <= count:
            return self
        first = max(self.risk * len(short) / 4, 1)
        edges = np.unique(np.rint([0, *np.geomspace(first, len(short), count)]).astype(int))
        kept = np.argsort(-short)[(edges[:-1] + edges[1:]) // 2]
        return replace(self, plants=self.plants[kept], weights=np.diff(edges) / len(short))


class Tuned(NamedTuple):
    """The best controller, or if none `meets` the constraint the nearest to doing so. It is
    `at_ceiling` if the highest crossover allowed limits it, and not the requirements."""

    controller: Pid
    meets: bool
    at_ceiling: bool


class Search:
    """A point is the logs of |kp|, of |kp/ti| and, for a PID controller, of td.

    The `central` plant's loop gain may not exceed 1 at the frequency `ceiling`.
    """

    def __init__(self, loop: Loop, spec: TuneSpec, central: Transfers, ceiling: float) -> None:
        self._loop, self._spec, self._central, self._sign = loop, spec, central, 1.0
        self._size = 3 if spec.controller == "pid" else 2
        frequencies = ceiling * np.logspace(-_DECADES, 0, 50 * _DECADES)
        response = central.undelayed_response(frequencies)
        lag = central.delays[0] * central.unit * frequencies - np.unwrap(np.angle(response))
        # No PID loop first crosses over beyond a whole turn of the plant's phase.
        self._useful = int(np.argmax(np.r_[lag - lag[0] > 2 * np.pi, True]))
        if not loop.continuous:
            # These are the frequencies in s at which Tustin's rule reads a controller.
            frequencies = 2 / central.unit * np.tan(frequencies * central.unit / 2)
        self._gains, self._s = np.abs(response) + 1e-300, np.asarray(1j * frequencies, complex)

    def controller(self, point: Vector) -> Pid:
        return Pid(**dict(zip(Pid.model_fields, self._settings(point), strict=True)))

    def _settings(self, point: Vector) -> tuple[float, float, float, float]:
        kp, ki, td = [*np.exp(point).tolist(), 0.0][:3]
        return self._sign * kp, kp / ki, td, self._spec.filter

    def _sizes(self, kp: Array | float, ti: Array | float, td: Array | float, s: Complex) -> Array:
        return np.abs(kp * (1 + 1 / (ti * s) + td * s / (1 + td * s / self._spec.filter)))

    def _overreach(self, point: Vector) -> float:
        """Return the log of the factor by which the loop's gain is too high to cross over."""
        sizes = self._sizes(*self._settings(point)[:3], self._s) * self._gains
        return float(np.log(max(sizes[-1], sizes[: self._useful].min())))

    def _shortfalls(self, point: Vector, plants: Transfers) -> Vector:
        controller = self._loop.in_own_time(*pid(*self._settings(point)))
        return shortfalls(plants.margins(*controller), self._spec.require)

    def _excess(self, point: Vector, scenarios: Scenarios) -> float:
        """Return by how much a controller misses the constraint; at most 0 if it does not."""
        if (overreach := self._overreach(point)) > 1:
            return _FAILED + overreach
        return max(scenarios.quantile(self._shortfalls(point, scenarios.plants)), overreach)

    def _screened(self, rng: np.random.Generator) -> Matrix:
        """Choose the sign, and return points of that sign, the best on the central plant first."""
        at = rng.integers(self._useful, size=_SCREENED)
        s, central = self._s[at], Scenarios.alike(self._central, 0.0)
        ti, td = 10 ** rng.uniform([-1.5, -2], [2, 0.5], (_SCREENED, 2)).T / np.abs(s)
        kp = 1 / (self._sizes(1.0, ti, td * (self._size == 3), s) * self._gains[at])
        points, costs = np.log([kp, kp / ti, td]).T[:, : self._size], {}
        for self._sign in (1.0, -1.0):
            costs[self._sign] = [_cost(point, self._excess(point, central)) for point in points]
        self._sign = min(costs, key=lambda sign: min(costs[sign]))
        return np.asarray(points[np.argsort(costs[self._sign])])

    def _population(self, points: Matrix, scenarios: Scenarios) -> Matrix:
        """Return the first points that meet the constraint, or else the nearest to doing so."""
        members, costs = _MEMBERS_PER_SETTING * self._size, list[float]()
        for point in points:
            costs.append(_cost(point, self._excess(point, scenarios)))
            if np.count_nonzero(np.array(costs) < _FAILED) == members:
                break
        return np.asarray(points[np.argsort(costs)[:members]])

    def _evolved(
        self, population: Matrix, scenarios: Scenarios, tolerance: float, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        """Return the best point, and the one tried that meets the constraint with most to spare."""
        safest, least = population[0], np.inf

        def cost(point: Vector) -> float:
            nonlocal safest, least
            if (excess := self._excess(point, scenarios)) < least:
                safest, least = point.copy(), excess
            return _cost(point, excess)

        bounds = np.transpose([population.min(axis=0) - _REACH, population.max(axis=0) + _REACH])
        found = differential_evolution(
            cost, bounds, init=population, recombination=1.0, mutation=(0.5, 1.0), tol=0,
            atol=tolerance, maxiter=_MOST_GENERATIONS, polish=False, seed=rng,
        )  # fmt: skip
        return found.x, safest

    def run(self, everyone: Scenarios, rng: np.random.Generator) -> Tuned:
        points, anchors = self._screened(rng), list[Vector]()
        rounds, best = _ROUNDS if len(everyone.plants) > 1 else _ROUNDS_FOR_ONE_PLANT, points[0]
        for ranked, kept, tolerance in rounds:
            plants = everyone.plants[:: max(len(everyone.plants) // ranked, 1)]
            few = Scenarios.alike(plants, everyone.risk).thinned(
                self._shortfalls(best, plants), kept
            )
            if anchors:
                moves = rng.normal(0, _SPREAD, (_MEMBERS_PER_SETTING * self._size - 1, self._size))
                population = np.vstack([best, best + moves - _SPREAD * np.eye(self._size)[1]])
            else:
                population = self._population(points, few)
            best, safest = self._evolved(population, few, tolerance, rng)
            anchors.insert(0, safest)
        edge = _edge(lambda point: self._excess(point, everyone), best, anchors, tolerance / 4)
        point = best if edge is None else edge
        return Tuned(self.controller(point), edge is not None, self._overreach(point) > -0.02)


def _cost(point: Vector, excess: float) -> float:
    return _FAILED + excess if excess > 0 else -float(point[1])


def _edge(
    excess: Callable[[Vector], float], best: Vector, anchors: list[Vector], tolerance: float
) -> Vector | None:
    """Return the last point that meets the constraint on a line from a safe point through `best`,
    or None if no point is safe."""
    at_best = excess(best)
    for anchor in anchors:
        along, known = best - anchor, {1.0: at_best}

        def on_line(
            t: float,
            start: Vector = anchor,
            along: Vector = along,
            known: dict[float, float] = known,
        ) -> float:
            if t not in known:
                known[t] = excess(start + t * along)
            return known[t]

        if at_best <= 0 and along[1] <= 0:
            return best
        # Beyond `best` the line is followed for half a spread at most.
        other = 0.0 if at_best > 0 else 1 + _SPREAD / 2 / np.abs(along).max()
        if (on_line(other) > 0) != (at_best > 0):
            brentq(on_line, 1.0, other, xtol=tolerance / np.abs(along).max())
        if safe := [t for t, value in known.items() if value <= 0]:
            return np.asarray(anchor + max(safe) * along)
    return None
