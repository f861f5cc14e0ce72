"""From a family's guesses at the plant to whole starts, the likeliest first."""

from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from core.arrays import Mask, Vector
from core.families.base import FIRST_RANDOM_START, RngFactory
from core.numerics.optimiser.restarts import Restarts

if TYPE_CHECKING:
    from core.families.continuous.family import Continuous

# The shapes of noise that a start is chosen among; times are in rows.
_SHAPES = {"noise_share": (0.15, 0.8), "noise_time": (2.0, 20.0), "drift_share": (0.02, 0.4)}
# Errors show no misfit if their correlation at one row is within so many standard errors of zero.
_WHITE = 3.0
# Guesses whose deviances differ by less than this are taken for the same.
_SAME = 1e-2
_IF_DOUBTED = Restarts(least=2, most=6, confirmations=2)
_IF_DOUBTED_CANDIDATE = Restarts(least=2, most=2)


class Starter:
    def __init__(self, family: "Continuous") -> None:
        self._family, self._parameters = family, family.parameters
        self._open: Mask = family.parameters.free & np.isnan(family.parameters.given)

    @cached_property
    def _is_stated(self) -> bool:
        """Whether the user's values, or a search's, leave nothing to guess."""
        family = self._family
        solved = family.numerators | self._parameters.nuisance | family.entries("noise_variance")
        return not (self._open & ~solved).any()

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        if index == 0:
            return self._first
        if index < FIRST_RANDOM_START and index <= len(self._others):
            return self._others[index - 1]
        return self._completed(self._family.scattered(self._first, make_rng()))[1]

    def restarts(self, theta: Vector, tried: int) -> Restarts:
        """A local optimum leaves part of the response in the errors, or in their noise model."""
        family = self._family
        if self._is_stated:
            return Restarts()
        if tried == 1:
            white = family.records.with_white_noise().innovations(theta)[0]
            errors = (e[known] for e, known in zip(white, family.records.predicted, strict=True))
            if all(e[1:] @ e[:-1] * np.sqrt(len(e)) <= _WHITE * (e @ e) for e in errors):
                return Restarts()
        return _IF_DOUBTED_CANDIDATE if family.problem.candidate else _IF_DOUBTED

    @cached_property
    def _quick(self) -> list[tuple[float, Vector]]:
        if self._is_stated:
            return [
                self._completed(self._family.plant_scales(np.nan_to_num(self._parameters.given)))
            ]
        return sorted(map(self._completed, self._family.guesses(False)), key=lambda pair: pair[0])

    @property
    def _first(self) -> Vector:
        return self._quick[0][1]

    @cached_property
    def _others(self) -> list[Vector]:
        wide = [] if self._is_stated else map(self._completed, self._family.guesses(True))
        seen, found = [self._quick[0][0]], []
        for deviance, theta in sorted([*self._quick[1:], *wide], key=lambda pair: pair[0]):
            if np.abs(np.subtract(seen, deviance)).min() > _SAME:
                seen.append(deviance)
                found.append(theta)
        return found

    def _within_limits(self, theta: Vector) -> Vector:
        return theta.clip(*self._family.search_limits)

    def _completed(self, guess: Vector) -> tuple[float, Vector]:
        """Return a deviance, and θ with the user's values, and all else that a guess leaves out."""
        family, p, records = self._family, self._parameters, self._family.records
        theta, levels = guess.copy(), family.linear_levels
        theta[p.nuisance | ~p.free] = 0.0
        if family.spec.offset:
            rest, steady = family.data.experiments[0], family.spec.initial_state == "steady"
            point = rest.inputs_at_rest if steady else family.data.input_moments[0]
            theta[p.slices["input_offset"]] = point
            theta[p.slices["offset"]] = family.data.output_moments[0]
        theta = family.ordered(self._within_limits(p.impose(theta)))
        shapes, gains = self._noise_shapes(theta), family.numerators & self._open
        theta = shapes[-1]
        for _ in range(1 + (len(shapes) > 1)):
            theta = self._within_limits(records.solved(theta, np.flatnonzero(gains | levels)))
            if gains.any() and (levels & family.entries("x0", "input_offset")).any():
                # Their effects are proportional to the gains.
                theta = self._within_limits(records.solved(theta, np.flatnonzero(levels)))
            if len(shapes) > 1:
                tried = (np.where(family.noise_shape, shape, theta) for shape in shapes)
                shapes = [theta := min(tried, key=records.deviance)]
        deviance, variances = records.weighed(theta)
        at = p.slices["noise_variance"]
        theta[at] = np.where(self._open[at], variances.clip(p.lower[at], p.upper[at]), theta[at])
        return deviance, theta

    def _noise_shapes(self, theta: Vector) -> list[Vector]:
        family, found = self._family, []
        masks = {name: own for name in _SHAPES if (own := family.entries(name) & self._open).any()}
        for values in product(*(_SHAPES[name] for name in masks)):
            found.append(one := theta.copy())
            for (name, own), value in zip(masks.items(), values, strict=True):
                one[own] = value * (family.data.sample_time if name == "noise_time" else 1.0)
        return list(map(self._within_limits, found))
