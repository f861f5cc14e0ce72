"""One output's record: the problem that each candidate poses on it, and the candidate's score.

The score is a BIC: -2 log of the density of all the measured values, plus log N for each parameter.
A candidate cannot predict the rows that depend on inputs before the log, so there it is charged the
density that the output's own past gives. A long delay and a free start thus cost what they hide.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast

import numpy as np
from scipy.signal import lfilter

from core.arrays import Mask, Matrix, Vector
from core.data.records import Data
from core.data.steps import UnmeasuredStep, levelled
from core.errors import JobError
from core.methods.selection import delays
from core.methods.selection.plan import Fitted, Plan, Request, fit
from core.methods.selection.polynomials import Polynomials, monic, roots
from core.methods.selection.scores import (
    ROUGH,
    lasting_modes,
    least_deviance,
    own_past_deviances,
    tracks_of,
    whitened_deviance,
)
from core.problem.problem import Problem, require_rows
from core.problem.selection import filled
from core.reports.residuals import standardised_errors
from core.schema.methods.pe import PeSpec
from core.schema.models.polynomial import BY_INPUT, ORDERS, PolynomialSpec
from core.schema.parameters import ParameterSpec
from core.schema.theta import Parameters
from core.state import State

# A fit starts `warm` from the model's values, `cold` from the family's first guess, or is
# `thorough` and restarts as the family would. From a neighbour's values, a structure that is any
# better shows it within a few iterations.
Start: TypeAlias = Literal["warm", "cold", "thorough"]
_OPTIONS: dict[Start, dict[str, Any]] = {
    "warm": {"tolerance": 0.05, "max_iterations": 15, "restarts": 0},
    "cold": {"tolerance": 0.05, "max_iterations": 25, "restarts": 0},
    "thorough": ROUGH,
}
ZERO = ParameterSpec(value=0.0, fixed=True)


@dataclass(frozen=True)
class Trial(State):
    """A candidate that has been fitted."""

    model: Polynomials
    fitted: Fitted
    score: float


class Output:
    """`data` have one output. `named` is the user's model, or None if everything is to be
    chosen."""

    def __init__(self, data: Data, named: PolynomialSpec | None, focus: str) -> None:
        self.data, self.named, self.focus = data, named, focus
        self.y = data.y[:, 0]
        self._posed: dict[Hashable, Problem] = {}

    def without(self, rows: Mask) -> "Output":
        if not rows.any():
            return self
        return Output(self.data.without(rows[:, None]), self.named, self.focus)

    def levelled(self, steps: Sequence[UnmeasuredStep]) -> "Output":
        return Output(levelled(self.data, [steps]), self.named, self.focus) if steps else self

    @cached_property
    def inputs(self) -> list[Matrix]:
        """Each experiment's inputs, as deviations from their values at rest."""
        return [experiment.u - experiment.inputs_at_rest for experiment in self.data.experiments]

    @cached_property
    def bridged(self) -> list[Vector]:
        """Each experiment's output, with its gaps interpolated."""
        parts = (self.y[span] for span in self.data.spans)
        return [np.zeros(len(y)) if np.isnan(y).all() else filled(y) for y in parts]

    def spec(self, model: Polynomials) -> PolynomialSpec:
        orders: dict[str, Any] = {
            "na": len(model.whole_a),
            "nc": len(model.whole_c),
            "nd": len(model.whole_d),
        }
        by_input = zip(*(channel.orders for channel in model.channels), strict=True)
        for name, values in zip(BY_INPUT, by_input, strict=False):
            orders[name] = list(values) if len(values) > 1 else values[0]
        zeros = dict.fromkeys(model.zero_coefficients, ZERO)
        if (named := self.named) is not None:
            own = {k: v for k, v in orders.items() if k in (*ORDERS[named.type], "nk")}
            return named.model_copy(update=own | {"parameters": zeros | named.parameters})
        used = {name for name, value in orders.items() if np.any(value)} - {"nk"}
        kinds = ("oe", "arx", "armax", "bj") if model.channels else ("arx", "armax")
        kind = next((kind for kind in kinds if used <= set(ORDERS[kind])), "polynomial")
        if kind == "oe" and model.integrated:
            kind = "bj"
        return PolynomialSpec.model_construct(
            type=cast(Any, kind),
            **{k: v for k, v in orders.items() if k in (*ORDERS[kind], "nk")},
            initial_state="steady" if model.steady else "auto",
            integrate_noise=model.integrated,
            parameters=zeros,
        )

    def problem(self, model: Polynomials, start: Start) -> Problem:
        method = _METHODS[self.focus, start]
        spec = self.spec(model).settled(self.data, method, None)
        parameters = Parameters(spec.declare(self.data), spec.parameters)
        if start == "warm":
            parameters = parameters.starting_from(_start(model, parameters))
        problem = Problem(spec, method, self.data, parameters, candidate=True)
        spec.check(self.data, parameters, method)
        problem = problem.for_estimation()
        require_rows(problem.data, spec.unknowns(problem.data, parameters))
        return problem

    def posed(self, trial: Trial) -> Problem:
        """Return the problem that a trial has solved."""
        if (key := trial.model.structure) not in self._posed:
            self._posed[key] = self.problem(trial.model, "warm")
        return self._posed[key]

    def fit(self, model: Polynomials, start: Start = "warm", **request: Any) -> Plan[Trial | None]:
        try:
            problem = self._posed[model.structure] = self.problem(model, start)
        except JobError:
            return None
        if (fitted := (yield from fit(Request(problem, **request)))) is None:
            return None
        theta, places = fitted.theta, problem.parameters.slices
        model = replace(
            model.with_coefficients(theta),
            level=float(theta[places["offset"]][0]) if "offset" in places else None,
            x0=theta[places.get("x0", slice(0))],
        )
        score = self._score(model, problem, fitted)
        return Trial(model, fitted, score) if np.isfinite(score) else None

    @cached_property
    def _own_past(self) -> Vector:
        return own_past_deviances(self.data)

    def _score(self, model: Polynomials, problem: Problem, fitted: Fitted) -> float:
        data, unpredicted = self.data, 0.0
        for span, whole, part in zip(
            data.spans, data.experiments, problem.data.experiments, strict=True
        ):
            lost = part.first_row - whole.first_row
            measured = lost + np.flatnonzero(~np.isnan(part.y[:, 0]))
            conditioned = measured[: fitted.conditioned // len(data.experiments)]
            unpredicted += (
                self._own_past[span][:lost].sum() + self._own_past[span][conditioned].sum()
            )
        counted = problem.data.observations - fitted.conditioned
        deviance = max(-2 * fitted.log_likelihood, counted * least_deviance(data))
        if self.focus == "simulation" or not self._models_noise:
            # Otherwise a higher order would be rewarded for following slow noise.
            deviance = whitened_deviance(problem, fitted.theta, self.focus == "simulation")
        # Under a drift, C's slowest root tells how slight it is, and has no transient to fit.
        slow = roots(model.c)[model.integrated :] if len(model.c) else []
        slow += [z for one in model.channels if len(one.f) for z in roots(one.f)]
        size = problem.model.unknowns(problem.data, problem.parameters)
        size += 2 * lasting_modes(np.array(slow), data.rows / len(data.experiments))
        searched = [one.nk for one in model.channels if len(one.b)] + [model.season]
        price = np.log(data.observations) * size + sum(map(delays.delay_price, searched))
        return float(deviance + unpredicted + price)

    @cached_property
    def _models_noise(self) -> bool:
        named = self.named
        noise = ("na", "nc", "nd")
        return (
            named is None or named.integrate_noise or any(named.asked(n, 1) != [0] for n in noise)
        )

    def variance(self, trial: Trial) -> float:
        """Return that of the innovations."""
        return float(trial.fitted.theta[self.posed(trial).parameters.slices["noise_variance"]][0])

    def fits_exactly(self, trial: Trial) -> bool:
        """Whether it leaves only rounding, whose pattern means nothing."""
        return bool(2 * np.pi * np.e * self.variance(trial) < np.exp(least_deviance(self.data)))

    def innovations(self, trial: Trial) -> Vector:
        """Return the standardised one-step errors by row, NaN where there is none."""
        problem = self.posed(trial)
        predicted = tracks_of(problem, trial.fitted.theta, simulation=False)
        errors, found = self.y * np.nan, standardised_errors(problem.data, predicted)[:, 0]
        for span, own in zip(self.data.spans, problem.data.spans, strict=True):
            errors[span.stop - (own.stop - own.start) : span.stop] = found[own]
        return errors

    def residuals(self, model: Polynomials) -> Vector:
        """Return the output less the plant's response from rest."""
        drives = (model.responses(u).sum(axis=0) for u in self.inputs)
        response: Vector = np.concatenate([lfilter([1.0], monic(model.whole_a), w) for w in drives])
        return self.y - response


_METHODS = {
    (focus, start): PeSpec(type="pe", focus=focus, **options)
    for focus in ("prediction", "simulation")
    for start, options in _OPTIONS.items()
}


def _start(model: Polynomials, parameters: Parameters) -> Vector:
    """Return θ as far as the model knows it, and NaN elsewhere."""
    theta, coefficients = np.full(parameters.size, np.nan), model.coefficients
    theta[: len(coefficients)] = coefficients
    if model.level is not None and "offset" in parameters.slices:
        theta[parameters.slices["offset"]] = model.level
    if (x0 := theta[parameters.slices.get("x0", slice(0))]).size == len(model.x0):
        x0[:] = model.x0
    return theta
