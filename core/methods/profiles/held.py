"""One point of a profile: the job's estimator, run with one more parameter fixed."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families import family_for
from core.families.base import Family
from core.families.roles import WithEffects, WithPriors
from core.methods.by_output import EachOutput
from core.methods.choice import estimator_for
from core.methods.estimator import Estimator
from core.methods.maximum_likelihood.method import MaximumLikelihood
from core.methods.own_likelihood import with_own_likelihood
from core.methods.profiles.walk import Point
from core.problem.problem import Problem
from core.uncertainty.estimate import Estimate


def starting_at(problem: Problem, theta: Vector) -> Problem:
    """Return the problem that climbs from θ, and tries no other start."""
    start = problem.start and replace(problem.start, theta=theta.tolist())
    return replace(
        problem,
        method=problem.method.model_copy(update={"restarts": 0}),
        parameters=problem.parameters.starting_from(theta),
        start=start,
    )


class Held:
    """The fit from θ that keeps one `entry` as it is there. It has no `estimator` if that leaves
    nothing free."""

    def __init__(self, problem: Problem, entry: int, theta: Vector) -> None:
        layout = problem.parameters
        # A start is reflected in its bounds: on one, a spread would have no slope to leave it by.
        inside = theta.clip(layout.lower, layout.upper)
        inside = (2 * inside - theta).clip(layout.lower, layout.upper)
        self.theta = theta = np.where(layout.free, inside, theta)[layout.mirror]
        others = np.flatnonzero(layout.free & (layout.mirror != entry))
        if (walls := layout.starting_from(theta).enclosure(others)) is not None:
            theta[others] = walls.repaired(theta[others])
        self._problem = problem = starting_at(problem, theta)
        held = problem.holding(np.flatnonzero(layout.mirror == entry))
        self.estimator = (
            estimator_for(held) if (held.parameters.free & ~layout.effects).any() else None
        )
        if isinstance(self.estimator, MaximumLikelihood):
            # Points of a restricted likelihood could not be compared with the others.
            self.estimator.restriction = None

    def point(self, state: Any) -> Point:
        """Return the point at the estimator's last state; raise EstimationError if it has none."""
        if self.estimator is None:
            point = likelihood_at(family_for(self._problem), self.theta)
        else:
            point = reached(self.estimator, state)
        if not math.isfinite(point.log_likelihood):
            raise EstimationError("model", "The data are impossible there.", "")
        return point


def reached(estimator: Estimator[Any], state: Any) -> Point:
    """Where the estimator climbs an approximation, the height is that of the model itself."""
    family, theta = estimator.family, estimator.theta(state)
    graph, sure = family.nonlinear(), not estimator.is_cut_short(state)
    random = graph is not None and (graph.model.has_process_noise or graph.model.has_random_start)
    if isinstance(family, WithEffects) or (random and family.linear_gaussian() is None):
        return replace(likelihood_at(family, theta), sure=sure)
    if isinstance(estimator, EachOutput):
        return Point(theta, estimator.without_credit(state), 0.0, sure)
    return Point(theta, estimator.log_likelihood(state), 0.0, sure)


def likelihood_at(family: Family, theta: Vector) -> Point:
    if family.nonlinear() is None and family.linear_gaussian() is None:
        assert isinstance(family, WithPriors)
        value = family.bayesian().log_likelihood(theta)
        return Point(theta, -math.inf if value is None else value)
    bare = Estimate(theta, np.empty((len(theta), 0)), np.zeros(len(theta), bool), math.nan, 0, "")
    found = with_own_likelihood(bare, family)
    return Point(theta, found.log_likelihood, found.log_likelihood_mcse or 0.0)
