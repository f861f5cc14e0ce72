"""The choice of how rates are integrated.

Linear equations with constant coefficients are solved exactly. Others take a few equal Runge-Kutta
steps a row, which are written into the compiled model and cost least, if that changes the
likelihood by next to nothing. If not, they go to the solver that controls its own error. One choice
holds for all θ of a search or a chain, so that the likelihood is smooth. It is judged at the start
and again where the job has arrived. It becomes coarser at most once, when a posterior has been
located far from a start that needed more.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.families.equations.discrepancy import (
    Discrepancy,
    first_states,
    predicted,
    simulated,
    strays,
    tracked,
)
from core.families.roles import Refinement
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.likelihood import TO_PREDICT, kalman_suffices
from core.language.delays import undelayed
from core.language.evaluate import evaluate
from core.language.graph import variables
from core.language.model import EXPERIMENT, ROW, SAMPLE_TIME, TIME, Model
from core.language.written import Stepping, Written
from core.problem.problem import Problem
from core.schema.models.graph_checks import MAX_EXTENDED_STATES, wants_particles, without_zero_noise
from core.schema.results import Integration

# The `Discrepancy` that is negligible, in standard errors or in log-likelihood; or in long records,
# in units of the noise of each measurement.
_NEGLIGIBLE, _OF_NOISE = 0.01, 3e-4
# That which will do where accuracy is dear: with the user's own `substeps`, with rates that jump,
# for the noise of a diffusion, in a posterior's tails and on very long records. More is warned of.
_TOLERABLE = 1.0
# The share of an output's range by which a curve may be off: by default, with the user's own
# `substeps`, and before it is of no use.
_OF_RANGE, _ROUGHLY_OF_RANGE, _GROSS = 1e-4, 1e-3, 0.01
# Halving a Runge-Kutta step leaves a 16th of the error, and so changes 15 times what is left.
_HALVING_GAIN = 8

_LEAST_SUBSTEPS = 4
# With more substeps than this the solver costs less; sooner, if long and short rows get as many.
_MOST_SUBSTEPS, _MOST_UNEVEN_SUBSTEPS = 32, 8
# The solver crawls along a jump, so rates with one get up to so many substeps, and steps in all.
_MOST_JUMPING_SUBSTEPS, _MOST_JUMPING_STEPS = 512, 200_000
# The signals of more steps than this would take too much memory.
_MOST_STEPS = 2_500_000
# A parabola in each of so many substeps follows an input of 0.4 cycles a row within 0.03%.
_BAND_LIMITED_SUBSTEPS = 8
# Noise is added at the end of a substep, within which no mode should turn or decay by more.
_NOISY_TURN, _MOST_NOISY_SUBSTEPS = 0.1, 64
# The first rows show an unstable integration, and later ones would punish a chaotic model.
_PROBE_ROWS = 21

Test: TypeAlias = Callable[[Discrepancy], bool]


class Integrator:
    """The forms that one problem's equations can take, and the choice among them."""

    def __init__(self, problem: Problem, written: Written, asked: int | None) -> None:
        """`asked` are the user's `substeps`."""
        self._problem, self._written, self._asked = problem, written, asked
        self._rates = written.differential
        self._records = [data for data in (problem.data, problem.validation) if data is not None]
        self._uneven = any(data.uneven for data in self._records)
        self._forms: dict[tuple[str, int, int], Nonlinear] = {}
        self._found: dict[tuple[int, int, int, bytes], Discrepancy] = {}

    def form(self, integration: Integration, data: Data) -> Nonlinear:
        stepping: Stepping = "runge_kutta"
        if integration.method != "runge_kutta":
            stepping = "covariances" if self._correlated else "solution"
        if (key := (stepping, integration.substeps, id(data))) not in self._forms:
            self._forms[key] = Nonlinear(self._model(stepping, integration.substeps), data)
        return self._forms[key]

    def _model(self, stepping: Stepping, substeps: int = 1) -> Model:
        model = self._written.model(stepping, substeps, self._uneven)
        return without_zero_noise(model, self._problem.parameters, self._problem.method)

    def first(self, theta: Vector) -> Integration:
        """Return the choice for an estimation that starts from θ, or for an analysis at θ."""
        problem = self._problem
        if problem.integration is not None:
            return problem.integration
        least = problem.fit.result.integration if problem.fit else None
        if problem.method.estimates or self._noisy:
            return self._choice(theta, least, [self._head], self._passes_probe)
        return self._choice(theta, least, self._records, self._passes_analysis)

    def refined(self, used: Integration, thetas: Matrix) -> Refinement | None:
        """Return a finer choice, unless `used` will do at an estimate and at points about it."""
        theta = thetas[0]
        if self._noisy:
            found = self._choice(theta, used, [self._head], self._passes_probe)
            # Slightly more substeps are not worth another fit.
            if found.method == used.method and found.substeps < 2 * used.substeps:
                found = self._for_noise(used, theta)
            return None if found == used else Refinement(found, theta)
        if (found := self._for_arrival(used, thetas)) == used:
            return None
        form = self.form(found, self._problem.data)
        if not np.isfinite(simulated(form, theta, first_states(form, theta))[1:, 0]).all():
            # A search can end at a plant that runs away, but cannot begin there.
            return Refinement(found, None)
        if self._stable(used.substeps, theta):
            return Refinement(found, theta)
        # The search has been led by the error, and where it ended says nothing.
        return Refinement(found if self._rates.jumps else self._solved(1), None)

    def overcautious(self, used: Integration) -> bool:
        settled = self._problem.integration is not None or self._problem.fit is not None
        if settled or self._noisy or self._solved_at_once:
            return False
        return used != _runge_kutta(self._asked or _LEAST_SUBSTEPS)

    def cheapest(self, thetas: Matrix) -> Integration:
        first = self._choice(thetas[0], None, [self._head], self._passes_probe)
        return self._for_arrival(first, thetas)

    def _for_arrival(self, least: Integration, thetas: Matrix) -> Integration:
        found = self._choice(thetas[0], least, self._records, self._passes_estimate)
        for tail in thetas[1:]:
            found = self._choice(tail, found, self._records[:1], _is_tolerable)
        return found

    def error(self, used: Integration, thetas: Matrix) -> float | None:
        """Return the standard errors by which the integration may be off, if they are too many."""
        if self._problem.data.rows <= len(self._problem.data.experiments):
            return None
        worst = 0.0
        if self._noisy and self._problem.method.estimates:
            worst = self._noise_error(used, thetas[0])
        elif not self._noisy and used.method == "runge_kutta":
            data = self._problem.data
            found = (self._discrepancy(used.substeps, data, one, _is_tolerable) for one in thetas)
            worst = max(one.errors for one in found)
        return worst if worst > _TOLERABLE else None

    def _choice(
        self, theta: Vector, least: Integration | None, records: list[Data], passes: Test
    ) -> Integration:
        """Return the cheapest choice from `least` on that passes on all the records."""
        fewest = self._noisy_substeps(theta)
        if least is not None and least.method != "runge_kutta":
            return self._solved(max(fewest, least.substeps))
        if self._solved_at_once:
            return self._solved(fewest)
        substeps = max(fewest, self._asked or _LEAST_SUBSTEPS, least.substeps if least else 1)
        records = [data for data in records if data.rows > len(data.experiments)]
        while not all(passes(self._discrepancy(substeps, one, theta, passes)) for one in records):
            if 2 * substeps > self._most_substeps:
                if self._rates.jumps and self._stable(substeps, theta):
                    break
                long = 2 * substeps * self._problem.data.rows > _MOST_STEPS
                if long and all(self._will_do(substeps, data, theta) for data in self._records):
                    break
                return self._solved(fewest)
            substeps *= 2
        return _runge_kutta(substeps)

    def _solved(self, substeps: int) -> Integration:
        least = _BAND_LIMITED_SUBSTEPS if self._band_limited else 1
        if self._rates.is_linear:
            return Integration(method="exact", substeps=max(substeps, least))
        return Integration(method="adaptive", substeps=max(substeps, least))

    def _discrepancy(self, substeps: int, data: Data, theta: Vector, passes: Test) -> Discrepancy:
        """Return the error of so many Runge-Kutta steps. Half as many may show that it is small."""
        if substeps % 2 == 0 and not self._rates.jumps:
            bound = self._change(substeps // 2, substeps, data, theta).scaled(1 / _HALVING_GAIN)
            if passes(bound):
                return bound
        return self._change(substeps, 2 * substeps, data, theta)

    def _change(self, coarse: int, fine: int, data: Data, theta: Vector) -> Discrepancy:
        if (key := (coarse, fine, id(data), theta.tobytes())) not in self._found:
            forms = [self.form(_runge_kutta(substeps), data) for substeps in (coarse, fine)]
            stated = getattr(self._problem.method, "initial_state", None)
            starts = first_states(forms[1], theta)
            if stated is not None:
                starts = [np.array(stated, float)] * len(starts)
            runs = [simulated(form, theta, starts) for form in forms]
            # An unstable plant is fitted in pieces, and not by a simulation of the whole record.
            if (
                self._problem.method.estimates
                and data is not self._head
                and strays(runs[1], forms[1])
            ):
                runs = [tracked(form, theta, starts) for form in forms]
            self._found[key] = Discrepancy.between(runs[0], runs[1], forms[1])
        return self._found[key]

    def _will_do(self, substeps: int, data: Data, theta: Vector) -> bool:
        found = self._discrepancy(substeps, data, theta, _is_tolerable)
        return _is_tolerable(found) and found.relative <= _ROUGHLY_OF_RANGE

    def _stable(self, substeps: int, theta: Vector) -> bool:
        return self._change(substeps, 2 * substeps, self._head, theta).relative < _GROSS

    def _passes_probe(self, found: Discrepancy) -> bool:
        smooth = _OF_RANGE if self._asked is None else _ROUGHLY_OF_RANGE
        return found.relative <= (_GROSS if self._rates.jumps else smooth)

    def _passes_estimate(self, found: Discrepancy) -> bool:
        negligible = max(_NEGLIGIBLE, _OF_NOISE * math.sqrt(self._problem.data.observations))
        return found.errors <= (_TOLERABLE if self._rough else negligible)

    def _passes_analysis(self, found: Discrepancy) -> bool:
        worse = replace(found, errors=max(found.errors, found.log_likelihood))
        return self._passes_probe(found) and self._passes_estimate(found if self._rough else worse)

    @property
    def _rough(self) -> bool:
        return self._asked is not None or self._rates.jumps

    @property
    def _band_limited(self) -> bool:
        return "band_limited" in self._rates.moving.values()

    @cached_property
    def _head(self) -> Data:
        data = self._problem.data
        return replace(data, experiments=(data.experiments[0].head(_PROBE_ROWS),))

    @property
    def _most_substeps(self) -> int:
        rows = max(self._problem.data.rows, 1)
        if self._rates.jumps:
            return min(_MOST_JUMPING_SUBSTEPS, _MOST_JUMPING_STEPS // rows)
        return min(_MOST_UNEVEN_SUBSTEPS if self._uneven else _MOST_SUBSTEPS, _MOST_STEPS // rows)

    @cached_property
    def _solved_at_once(self) -> bool:
        """Whether equal steps could miss a switch, or would cost more than an exponential that all
        rows share. Uneven rows share none, but equal steps suit them badly."""
        rates = self._rates
        if rates.switches_in_time and not rates.jumps:
            return True
        if self._band_limited or not rates.is_linear:
            return False
        read = variables(entry for row in rates.jacobian for entry in row)
        return self._uneven or self._correlated or read <= {*self._written.parameters, SAMPLE_TIME}

    @cached_property
    def _noisy(self) -> bool:
        return self._model("runge_kutta").has_process_noise

    @cached_property
    def _diffuses(self) -> bool:
        model = self._model("runge_kutta")
        laws = zip(model.states, model.transition, strict=True)
        return any(law.random and x in self._rates.rates for x, law in laws)

    @cached_property
    def _correlated(self) -> bool:
        """Whether the states' noises are correlated after a step, and Kalman filters alone will
        run the model, so that it can have their covariances."""
        rates = self._rates
        return (
            self._diffuses
            and rates.noise_spreads
            and rates.additive_noise
            and not wants_particles(self._problem.method)
            and len(self._written.initial) <= MAX_EXTENDED_STATES
            and self._model("runge_kutta").is_linear_gaussian
        )

    @cached_property
    def _noise_is_exact(self) -> bool:
        """Whether a step of any length has the right law."""
        rates = self._rates
        if not self._diffuses:
            return not self._noisy or rates.is_linear
        return self._correlated or (rates.additive_noise and not rates.noise_spreads)

    def _noisy_substeps(self, theta: Vector) -> int:
        """Return the substeps that the noise needs in the longest row, by the first modes."""
        if self._noise_is_exact:
            return 1
        data, written = self._problem.data, self._written
        if self._asked is not None or data.rows == 0:
            return self._asked or _LEAST_SUBSTEPS
        row = max(np.diff(data.times).max(initial=0.0), data.sample_time)
        nodes = (*written.parameters, *written.inputs, SAMPLE_TIME, ROW, TIME, EXPERIMENT)
        known = (*theta, *data.u[0], row, 1.0, 0.0, 0.0)
        values = {node.value: value for node, value in zip(nodes, known, strict=True)}
        first = data.experiments[0]
        values |= {lag.node.value: first.earlier(*lag)[0] for lag in written.lags}
        means = evaluate(undelayed([law.mean for law in written.initial.values()]), values)
        values |= {x.value: mean for x, mean in zip(written.initial, means, strict=True)}
        J = np.array([evaluate(undelayed(slopes), values) for slopes in self._rates.jacobian])
        speed = np.abs(np.linalg.eigvals(np.nan_to_num(J, posinf=0, neginf=0))).max()
        return max(
            math.ceil(min(float(row * speed) / _NOISY_TURN, _MOST_NOISY_SUBSTEPS)), _LEAST_SUBSTEPS
        )

    def _noise_error(self, used: Integration, theta: Vector) -> float:
        """Return the discrepancy in the extended Kalman filter, if that follows the model.

        The error in the noise is of first order, so twice the substeps remove half of it.
        """
        data = self._problem.data
        if self._noise_is_exact or data.rows * used.substeps > _MOST_STEPS:
            return 0.0
        if (key := (used.substeps, 0, id(data), theta.tobytes())) not in self._found:
            form = self.form(used, data)
            if not kalman_suffices(form, theta, TO_PREDICT):
                return 0.0
            finer = self.form(used.model_copy(update={"substeps": 2 * used.substeps}), data)
            change = Discrepancy.between(predicted(form, theta), predicted(finer, theta), form)
            self._found[key] = change.scaled(2.0)
        return self._found[key].errors

    def _for_noise(self, used: Integration, theta: Vector) -> Integration:
        """Return `used`, or if its noise is too coarse, the substeps for half a tolerable error."""
        most = min(_MOST_NOISY_SUBSTEPS, _MOST_STEPS // self._problem.data.rows)
        error = self._noise_error(used, theta)
        if error <= _TOLERABLE or 2 * used.substeps > most:
            return used
        substeps = math.ceil(min(2 * used.substeps * error / _TOLERABLE, most))
        return used.model_copy(update={"substeps": substeps})


def _runge_kutta(substeps: int) -> Integration:
    return Integration(method="runge_kutta", substeps=substeps)


def _is_tolerable(found: Discrepancy) -> bool:
    return found.errors <= _TOLERABLE
