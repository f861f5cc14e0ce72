"""The structures that a model in continuous time leaves open: their fits, and their scores.

The score is that of `output`. A dead time costs what a delay does there, and no more.

After a step, a fitted level and gain take up much of a drift, and what is left looks stationary.
BIC then prefers a noise under which they seem far too well known. So where noises are compared,
those two are integrated out by Laplace's method, as in restricted likelihood (Harville, 1977).
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.errors import JobError
from core.families import family_for
from core.families.continuous.family import Continuous
from core.methods.selection.delays import delay_price
from core.methods.selection.plan import Fitted, Plan, Request, fit
from core.methods.selection.scores import (
    errors_of,
    lasting_modes,
    least_deviance,
    own_past_deviances,
)
from core.problem.problem import Problem, require_rows
from core.schema.methods.pe import PeSpec
from core.schema.models.continuous import (
    NOISE_FIELDS,
    NOISE_PARAMETERS,
    Choice,
    ContinuousSpec,
    Option,
    channels,
)
from core.schema.theta import Parameters

Choices: TypeAlias = dict[Choice, Option]
# Values by name, with the channel or output always in it, as in `gain[y,u]`.
Values: TypeAlias = dict[str, float]

# A ranking needs no more of the likelihood than this; the chosen model is fitted again.
_METHOD = PeSpec(type="pe", tolerance=0.05, max_iterations=25)
# Two lags are the usual plant, so an underdamped pair must be significant to replace them.
_PAIR_PRICE = 4.0
# If no input moves after so many rows, a free start could stand in for the whole response.
_EARLY = 5
_LEVELS = ("x0", "offset", "input_offset", "rest_output")


@dataclass(frozen=True)
class Trial:
    choices: Choices
    problem: Problem
    fitted: Fitted
    score: float

    @cached_property
    def values(self) -> Values:
        """The estimate, without the states and levels, which every fit finds anew."""
        p = self.problem.parameters
        pairs = zip(full_names(p, self.problem.data), self.fitted.theta.tolist(), strict=True)
        return {name: value for name, value in pairs if name.partition("[")[0] not in _LEVELS}

    @property
    def plant_values(self) -> Values:
        return {k: v for k, v in self.values.items() if k.partition("[")[0] not in NOISE_PARAMETERS}

    @property
    def has_white_noise(self) -> bool:
        return not any(value for (field, _), value in self.choices.items() if field in NOISE_FIELDS)

    def simulation_errors(self) -> Matrix:
        return errors_of(self.problem, self.fitted.theta, simulation=True)


def full_names(parameters: Parameters, data: Data) -> Iterator[str]:
    for name in parameters.names:
        label = data.outputs[0] if name in NOISE_PARAMETERS else channels(data)[0]
        yield name if "[" in name else f"{name}[{label}]"


class Trials:
    """`found` has the best fit of each structure of `model` that has been tried on `data`.

    Scores that are `restricted` cannot be compared with those of other families.
    """

    def __init__(self, model: ContinuousSpec, data: Data, restricted: bool = True) -> None:
        self._restricted = restricted
        self.model, self.data, self.options = model, data, model.options(data)
        late = any(
            np.ptp(one.u[_EARLY:], axis=0).any() for one in data.experiments if len(one) > _EARLY
        )
        if not late and len(self.options["initial_state", ""]) > 1:
            self.options["initial_state", ""] = ("steady",)
        self.found: dict[tuple[Option, ...], Trial] = {}

    @property
    def ranked(self) -> list[Trial]:
        return sorted(self.found.values(), key=lambda trial: trial.score)

    def posed(self, choices: Choices, values: Mapping[str, float]) -> Problem | None:
        """Return None for a structure that the model or the record does not allow."""
        data, model = self.data, self.model.with_choices(choices)
        try:
            parameters = Parameters(model.declare(data), model.parameters)
            start = np.array([values.get(name, np.nan) for name in full_names(parameters, data)])
            parameters = parameters.starting_from(start)
            model.check(data, parameters, _METHOD)
            require_rows(data, model.unknowns(data, parameters))
        except JobError:
            return None
        return Problem(model, _METHOD, data, parameters, candidate=True)  # type: ignore[arg-type]

    def attempt(self, choices: Choices, values: Values) -> Plan[Trial | None]:
        """Fit a structure from those values, and from the family's guesses at any others."""
        if (problem := self.posed(choices, values)) is None:
            return None
        best = self._words(self.ranked[0].choices) if self.found else None
        if (fitted := (yield from fit(Request(problem, best=best)))) is None:
            return None
        trial, p = Trial(choices, problem, fitted, np.inf), problem.parameters
        if "x0" in p.slices and np.isnan(p.given[p.slices.get("dead_time", slice(0))]).any():
            # A guess at a dead time has cost more rows than its estimate does.
            return (yield from self.attempt(choices, trial.values))
        trial = replace(trial, score=self._score(problem, fitted))
        return trial if np.isfinite(trial.score) else None

    def add(self, choices: Choices, values: Values) -> Plan[Trial | None]:
        trial, key = (yield from self.attempt(choices, values)), tuple(choices.values())
        if trial is not None and trial.score < getattr(self.found.get(key), "score", np.inf):
            self.found[key] = trial
        return self.found.get(key)

    def gains(self, trial: Trial) -> Plan[tuple[Vector, Vector] | None]:
        """Return a trial's gains, and their standard errors."""
        problem = self.posed(trial.choices, trial.values)
        again = None if problem is None else (yield from fit(Request(problem, True, best="")))
        if again is None or again.gains is None or again.gain_stds is None:
            return None
        return again.gains, again.gain_stds

    def _words(self, choices: Choices) -> str:
        return ", ".join(f"{field} {value}" for (field, _), value in choices.items() if value)[:200]

    @cached_property
    def _own_past(self) -> Matrix:
        outputs = range(len(self.data.outputs))
        return np.array([own_past_deviances(self.data.of_output(i)) for i in outputs])

    def _score(self, problem: Problem, fitted: Fitted) -> float:
        family, data, theta = family_for(problem), self.data, fitted.theta
        assert isinstance(family, Continuous)
        floors = [least_deviance(data.of_output(i)) for i in range(len(data.outputs))]
        rounding = float(family.records.counts @ floors)
        deviance = max(-2 * fitted.log_likelihood, rounding)
        if fitted.conditioned:
            deviance += self._own_past[~family.records.predicted].sum()
        if self._restricted and family.noise_shape.any() and -2 * fitted.log_likelihood > rounding:
            deviance += self._restriction(family, theta)
        dead_times = theta[family.entries("dead_time") & problem.parameters.free]
        poles = family.continuous(theta[None]).poles()[0]
        poles = np.exp(poles[poles != 0] * data.sample_time)
        size = problem.model.unknowns(data, problem.parameters) - len(dead_times)
        size += 2 * lasting_modes(poles, family.duration / data.sample_time)
        delays = (1 + round(dead_time / data.sample_time) for dead_time in dead_times)
        price = sum(map(delay_price, delays)) + _PAIR_PRICE * family.entries("omega").sum()
        return float(deviance + np.log(data.observations) * size + price)

    def _restriction(self, family: Continuous, theta: Vector) -> float:
        """Return what integrating adds to the score, beyond what it would under white noise. The
        level of a drift is then a parameter like any other, which its first measurement gives."""
        records, variances = family.records, theta[family.entries("noise_variance")]
        added = records.log_information(theta) - records.with_white_noise().log_information(theta)
        firsts = records.with_white_noise().predicted & ~records.predicted
        for i in np.flatnonzero(firsts.any(axis=1)):
            added += np.log(2 * np.pi * variances[i] * self.data.observations)
            added -= self._own_past[i, firsts[i].argmax()]
        return added
