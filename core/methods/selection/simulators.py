"""A second look where the BIC is no sure guide: which model simulates best?

BIC ranks one-step predictions. A model may predict well by the output's own past while it simulates
badly, and if its errors still show a pattern, its likelihood is not the data's. So it is fitted
again to the first rows only, beside its rivals, and all simulate the rest (cross-validation; Ljung,
1999, section 16.4).
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, TypeAlias

import numpy as np

from core.arrays import Matrix, Vector
from core.data.delays import from_row
from core.data.records import Data
from core.errors import JobError
from core.families import family_for
from core.families.roles import Linear
from core.methods.selection.plan import Plan, Request, fit, together
from core.methods.selection.scores import lasting_modes
from core.problem.problem import Problem, require_rows
from core.reports.scores import scores, tracks
from core.schema.methods.pe import PeSpec
from core.schema.models import Structure
from core.schema.models.state_space import StateSpaceSpec
from core.schema.theta import Parameters
from core.state import State

Focus: TypeAlias = Literal["prediction", "simulation"]

# This share of each experiment is held out, if that is at least so many measured values in all.
_HELD_OUT, _LEAST_HELD_OUT = 0.3, 30
# A model fails there if its errors are so many times those in the rows that it was fitted to.
_FAILS = 1.5
# An error above this is no simulation of the plant at all.
_POOR = 50.0
_ORDERS = (1, 2, 3, 4, 6, 8)
# The ladder of orders ends so many rungs above its best.
_BEYOND = 2
# A rival's errors count for this much more, and for this much again for each state or for a level
# that it is free to fit to the rows held out. A smaller lead is chance.
_HANDICAP, _PER_STATE, _FREE_LEVEL = 0.05, 0.01, 0.05
# Effects that differ by less than this share of an output's whole response are alike.
_ALIKE = 0.15
_METHODS = {
    focus: PeSpec(type="pe", focus=focus, tolerance=0.1, max_iterations=30, restarts=0)
    for focus in ("prediction", "simulation")
}


@dataclass(frozen=True)
class Simulation(State):
    """A fit to the first rows. `error` is 100 less its mean simulation fit to the rest, and
    `growth` the largest ratio of an output's errors there to those before.

    `gains` and `direct`, the feedthrough, are by output and input, for moves of an input's standard
    deviation. `lasting` counts the plant's poles that are as slow as the record, or unstable.
    """

    error: float
    growth: float
    parameters: int
    gains: Matrix
    direct: Matrix
    lasting: int

    @property
    def fails(self) -> bool:
        return not self.growth < _FAILS


@dataclass(frozen=True)
class Simulator:
    """`values` are where its fit to all rows may start."""

    model: Structure
    values: dict[str, float]
    focus: Focus
    simulation: Simulation
    handicap: float

    @property
    def score(self) -> float:
        return self.simulation.error * (1 + self.handicap)


class CrossValidation:
    """`found` holds the models that could be fitted, in the order in which they were tried. The
    data are `looped` if an input reacts to an output."""

    def __init__(self, data: Data, looped: bool) -> None:
        pairs = [(one, round((1 - _HELD_OUT) * len(one))) for one in data.experiments]
        tails = tuple(from_row(e, n) for e, n in pairs if n < len(e))
        self._head = replace(data, experiments=tuple(e.head(n) for e, n in pairs))
        self._tail = replace(data, experiments=tails)
        self._data, self._looped, self.found = data, looped, list[Simulator]()

    @property
    def has_rows(self) -> bool:
        tail = self._tail
        return bool(tail.experiments) and (~np.isnan(tail.y)).sum(axis=0).min() >= _LEAST_HELD_OUT

    def add_champion(self, model: Structure, values: dict[str, float]) -> Plan[None]:
        yield from self._add(model, values, "prediction", 0.0)

    def add_drifting(self, model: Structure, values: dict[str, float]) -> Plan[None]:
        yield from self._add(model, values, "prediction", _HANDICAP + _FREE_LEVEL)

    def add_rivals(self, nk: list[int], states: int) -> Plan[None]:
        """Try the best so far, of so many `states`, with simulation focus; and state space with
        either focus.

        `nk` is each input's least delay. A wrong model's delays may be wrong too, so state space is
        also tried with none. In open loop that stands for a delay of one row as well.
        """
        best = min(self.found, key=lambda one: one.score)
        handicap = best.handicap + _HANDICAP + _PER_STATE * states
        yield from self._add(best.model, best.values, "simulation", handicap)
        foci: tuple[Focus, ...] = "prediction", "simulation"
        delayed = [nk] if max(nk) > (0 if self._looped else 1) else []
        kinds = list(product([*delayed, [0] * len(nk)], foci))
        ladders = yield from together([self._ladder(*kind) for kind in kinds], self._data)
        for (delays, focus), ladder in zip(kinds, ladders, strict=True):
            for order, rung in zip(_ORDERS, ladder, strict=False):
                if rung is not None:
                    model, handicap = _state_space(order, delays), _HANDICAP + _PER_STATE * order
                    self.found.append(Simulator(model, {}, focus, rung, handicap))

    def ranked(self) -> list[Simulator]:
        """Return the champion and its sound rivals, best first.

        In a closed loop simulation focus is biased, so its gains must be like those of the best
        simulator that has prediction focus. A plant there may also be unstable, and then nothing
        simulates it.
        """
        (champion, *rivals), looped = self.found, self._looped
        rivals = [one for one in rivals if _is_sound(one.simulation, champion.simulation, looped)]
        found = sorted([champion, *rivals], key=lambda one: one.score)
        if not looped:
            return found
        unbiased = next(one.simulation for one in found if one.focus == "prediction")
        if champion.simulation.lasting and not unbiased.error < _POOR:
            return [champion]
        return [
            one
            for one in found
            if one.focus == "prediction" or _are_alike(one.simulation.gains, unbiased.gains)
        ]

    def _add(
        self, model: Structure, values: dict[str, float], focus: Focus, handicap: float
    ) -> Plan[None]:
        if simulation := (yield from self._simulation(model, focus, values)):
            self.found.append(Simulator(model, values, focus, simulation, handicap))

    def _ladder(self, nk: list[int], focus: Focus) -> Plan[tuple[Simulation | None, ...]]:
        rungs = list[Simulation | None]()
        for order in _ORDERS:
            rungs.append((yield from self._simulation(_state_space(order, nk), focus, {})))
            errors = [rung.error if rung else np.inf for rung in rungs]
            if len(rungs) - 1 - np.argmin(errors) >= _BEYOND:
                break
        return tuple(rungs)

    def _simulation(
        self, model: Structure, focus: Focus, start: dict[str, float]
    ) -> Plan[Simulation | None]:
        try:
            problem = _problem(self._head, model, focus, start)
            fitted = yield from fit(Request(problem, best=""))
            return None if fitted is None else self._judged(problem, fitted.theta)
        except (JobError, np.linalg.LinAlgError):
            return None

    def _judged(self, problem: Problem, theta: Vector) -> Simulation:
        family = family_for(problem.original)
        assert isinstance(family, Linear)
        before, after = (
            scores(part, tracks(family, theta, part, own=False)).values()
            for part in (self._head, self._tail)
        )
        fits = np.array([score.simulation for score in after], float)
        sizes = np.array([[one.simulation_rmse for one in part] for part in (before, after)], float)
        plants, moves = family.plants(theta[None]), self._data.input_moments[1]
        rows = self._head.rows / len(self._head.experiments)
        return Simulation(
            error=float(np.nan_to_num(100 - fits.mean(), nan=np.inf, posinf=np.inf)),
            growth=float(np.max(sizes[1] / sizes[0])),
            parameters=problem.model.unknowns(problem.data, problem.parameters),
            gains=plants.gains()[0] * moves,
            direct=plants.steps(np.zeros(1, int))[0, 0] * moves,
            lasting=lasting_modes(np.linalg.eigvals(plants.A[0]).astype(complex), rows),
        )


def _is_sound(rival: Simulation, champion: Simulation, looped: bool) -> bool:
    """A new pole as slow as the record only follows a drift, and leaves the gain as 0/0. In a loop,
    new feedthrough that works against the gain is the controller's."""
    if rival.lasting > champion.lasting:
        return False
    new = (champion.direct == 0) & (rival.direct != 0)
    return not (looped and (rival.direct * champion.gains <= 0)[new].any())


def _are_alike(gains: Matrix, others: Matrix) -> bool:
    apart, whole = (np.linalg.norm(x, axis=1) for x in (gains - others, others))
    return bool((apart < _ALIKE * whole).all())


def _state_space(order: int, nk: list[int]) -> StateSpaceSpec:
    return StateSpaceSpec(type="state_space", order=order, nk=nk if len(set(nk)) > 1 else nk[0])


def _problem(data: Data, model: Structure, focus: Focus, start: dict[str, float]) -> Problem:
    method = _METHODS[focus]
    model = model.settled(data, method, None)
    parameters = Parameters(model.declare(data), model.parameters)
    parameters = parameters.starting_from(
        np.array([start.get(n, np.nan) for n in parameters.names])
    )
    model.check(data, parameters, method)
    problem = Problem(model, method, data, parameters, candidate=True).for_estimation()
    require_rows(problem.data, model.unknowns(data, parameters))
    return problem
