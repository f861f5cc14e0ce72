"""A second look where no linear model is right: which one simulates best?

BIC ranks one-step predictions. If the best model's errors still show a pattern, its likelihood is
not the data's, and it may predict well by the output's own past while it simulates badly. So it is
then fitted again to the first rows only, beside the same structure with simulation focus and
state-space models of a few orders, and all simulate the rest (cross-validation; Ljung, 1999,
section 16.4).
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from core.arrays import Vector
from core.data.delays import from_row
from core.data.records import Data
from core.errors import JobError
from core.families import family_for
from core.methods.selection.plan import Fitted, Plan, Request
from core.problem.problem import Problem, require_rows
from core.reports.scores import scores, tracks
from core.schema.methods.pe import PeSpec
from core.schema.models import Structure
from core.schema.models.polynomial import PolynomialSpec
from core.schema.models.state_space import StateSpaceSpec
from core.schema.theta import Parameters

# This share of each experiment is held out, if that is at least so many measured values in all.
_HELD_OUT, _LEAST_HELD_OUT = 0.3, 30
_ORDERS = (1, 2, 3, 4, 6, 8)
# The ladder of orders ends so many rungs above its best.
_BEYOND = 2
# A rival must leave under this share of the errors of the model before it: less is chance.
_CLEARLY = 0.95
_FOCI = ("prediction", "simulation")
_METHODS = {
    focus: PeSpec(type="pe", focus=focus, tolerance=0.1, max_iterations=30, restarts=0)
    for focus in _FOCI
}


@dataclass(frozen=True)
class Simulator:
    """A model, and 100 less its mean simulation fit to the rows held out."""

    model: Structure
    focus: str
    error: float
    problem: Problem
    fitted: Fitted


def simulators(
    data: Data, champion: PolynomialSpec, values: dict[str, float], nk: list[int], loop: bool
) -> Plan[list[Simulator]]:
    """Return the models that could be fitted, the one to be chosen first and then best first.

    `values` are the champion's estimate, and `nk` the least delay of each input. A wrong model's
    delays may be wrong too, so the rivals are also tried without them. In a closed `loop`,
    simulation focus would be biased.
    """
    cuts = [round((1 - _HELD_OUT) * len(experiment)) for experiment in data.experiments]
    pairs = list(zip(data.experiments, cuts, strict=True))
    head = replace(data, experiments=tuple(replace(e, u=e.u[:n], y=e.y[:n]) for e, n in pairs))
    tail = replace(data, experiments=tuple(from_row(e, n) for e, n in pairs if n < len(e)))
    if not tail.experiments or (~np.isnan(tail.y)).sum(axis=0).min() < _LEAST_HELD_OUT:
        return []
    found: list[Simulator] = []

    def trial(model: Structure, focus: str, start: dict[str, float]) -> Plan[float]:
        try:
            problem = _problem(head, model, focus, start)
        except JobError:
            return np.inf
        if (fitted := (yield Request(problem, best=""))) is None:
            return np.inf
        found.append(Simulator(model, focus, _error(problem, fitted.theta, tail), problem, fitted))
        return found[-1].error

    foci = _FOCI[:1] if loop else _FOCI
    for focus in foci:
        yield from trial(champion, focus, values)
    if not found or found[0].focus != "prediction":
        return []
    undelayed = [min(delay, 1) for delay in nk]
    for delays, focus in product([nk] if nk == undelayed else [nk, undelayed], foci):
        errors = list[float]()
        for order in _ORDERS:
            errors.append((yield from trial(_state_space(order, delays), focus, {})))
            if len(errors) - 1 - np.argmin(errors) >= _BEYOND:
                break
    best = min(found, key=lambda one: one.error)
    # The first that is not clearly worse is the champion, or else the smallest of its kind.
    chosen = next(one for one in found if _CLEARLY * one.error <= best.error)
    return [chosen, *sorted((one for one in found if one is not chosen), key=lambda o: o.error)]


def _state_space(order: int, nk: list[int]) -> StateSpaceSpec:
    return StateSpaceSpec(type="state_space", order=order, nk=nk if len(set(nk)) > 1 else nk[0])


def _problem(data: Data, model: Structure, focus: str, start: dict[str, float]) -> Problem:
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


def _error(problem: Problem, theta: Vector, held_out: Data) -> float:
    try:
        run = tracks(family_for(problem.original), theta, held_out, own=False)
    except (JobError, np.linalg.LinAlgError):
        return np.inf
    fits = np.array([score.simulation for score in scores(held_out, run).values()], float)
    return float(np.nan_to_num(100 - fits.mean(), nan=np.inf, posinf=np.inf))
