"""Simulation and prediction of a model with values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.data.records import Experiment
from core.forms.nonlinear.extended import carry_at, forecaster
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.forward import forward
from core.forms.nonlinear.skeleton import (
    by_state,
    carry_of,
    fit_state,
    growth_along,
    own_state,
    skeleton,
)
from core.forms.nonlinear.start_doubt import error_root
from core.language.chain import chain_of
from core.language.graph import symbols
from core.language.laws import point
from core.schema.models.graph_checks import MAX_EXTENDED_STATES
from core.systems.dynamics import Track

# With process noise, only the first rows say anything of the first state by simulation alone.
_REMEMBERED = 20
_UNSTABLE = 1e4

# From a filter's state, None at first, over some steps of some signals: the outputs' means and
# variances (steps, 2, ny) before each is measured, and the filter's state afterwards.
Pass: TypeAlias = Callable[[Array | None, Matrix, slice], tuple[Array, Array]]


@dataclass(frozen=True)
class NonlinearDynamics:
    """Outputs are means over the noise: exact for linear or deterministic models and for hidden
    Markov chains, and otherwise over particles with fixed random numbers, or by the extended Kalman
    filter if `extended`.

    A random initial state keeps its own distribution in the form's own experiments if `own`.
    """

    form: Nonlinear
    theta: Vector
    extended: Callable[[], bool]
    own: bool
    # Known to forget its first state, which a pass over the record need then not show.
    stable: bool = False
    _fitted: dict[int, tuple[Experiment, Vector]] = field(default_factory=dict)

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        form = self._on(experiment)
        start, known = self._start(form, state)
        track = self._simulated(form, start, known)
        if state is None and known and len(start):
            return replace(track, doubt=partial(self._fitted_doubt, form, start, track.mean))
        return track

    def _fitted_doubt(self, form: Nonlinear, start: Vector, mean: Matrix) -> Array:
        """Simulate from a standard error to each side of the start, along each of its axes."""
        scale, found = self.form.data.output_moments[1], np.zeros((2, *mean.shape))
        sizes = np.fmax(mean.std(axis=0), scale)
        for move in error_root(form, self.theta, start, self._fitted_steps(form), scale, sizes).T:
            ends = [self._simulated(form, start + side * move, True).mean for side in (-1, 1)]
            # One side may lie where the equations are undefined.
            squares = np.ma.masked_invalid(np.square(np.array(ends) - mean))
            found[0] += squares.mean(axis=0).filled(0.0)
        return found

    def _simulated(self, form: Nonlinear, start: Vector, known: bool) -> Track:
        model = self.form.model
        if not model.has_process_noise and (known or not model.has_random_start):
            return self._track(form, self._noiseless(form, start), start)
        run = self._pass(form, start if known else None, model.is_linear_gaussian)
        return self._track(form, run(None, form.timeline.unmeasured(), slice(None))[0], start)

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        form, model = self._on(experiment), self.form.model
        (start, known), signals = self._start(form, state), form.timeline.signals
        if model.has_process_noise or (model.has_counts and not known):
            keeps = state is None and model.has_random_start and self._is_own(experiment)
            run = self._pass(
                form, start if known and not keeps else None, self.extended(), horizon=horizon
            )
        elif (doubt := self._doubt(form, start)) is not None:
            run = self._pass(form, start, True, doubt)
        else:
            return self._track(form, self._noiseless(form, start), start)
        if horizon == 1:
            return self._track(form, run(None, signals, slice(None))[0], start)
        return self._track(form, _ahead(form, run, horizon), start)

    def _on(self, experiment: Experiment) -> Nonlinear:
        return self.form.on(experiment)

    def _is_own(self, experiment: Experiment) -> bool:
        return self.own and any(experiment is other for other in self.form.data.experiments)

    def _start(self, form: Nonlinear, state: Vector | None) -> tuple[Vector, bool]:
        """Return the first state, and whether it is given or fitted rather than the model's own."""
        model, constants, line = form.model, form.constants(self.theta), form.timeline
        guess = own_state(model, constants, line.signals)
        if state is not None:
            return np.concatenate([state, guess[len(state) :]]), True
        head = line.signals[: self._fitted_steps(form)]
        # A fitted state would be no whole number.
        if model.has_counts or np.isnan(line.y[: len(head)]).all():
            return guess, False
        if id(experiment := line.experiments[0]) not in self._fitted:
            state = fit_state(model, constants, head, guess, self.form.data.output_moments[1])
            self._fitted[id(experiment)] = experiment, state
        return self._fitted[id(experiment)][1], True

    @staticmethod
    def _fitted_steps(form: Nonlinear) -> int:
        line, forgets = form.timeline, form.model.has_process_noise
        rows = line.experiments[0].settle or (_REMEMBERED if forgets else len(line))
        return (rows - 1) * line.substeps + 1

    def _doubt(self, form: Nonlinear, start: Vector) -> Vector | None:
        """Return None unless the plant is unstable. Then a Kalman filter can hold it, given the
        variance that the first rows would leave in the first state."""
        model, constants, signals = form.model, form.constants(self.theta), form.timeline.signals
        if self.stable or not 0 < len(start) <= MAX_EXTENDED_STATES:
            return None
        if growth_along(model, constants, signals, start) < _UNSTABLE:
            return None
        head = signals[: _REMEMBERED * model.substeps]
        noise = skeleton(model).run(constants, head, carry_of(model, start))[
            :, len(model.outputs) :
        ]
        weights = np.where(np.arange(len(head))[:, None] % model.substeps, 0.0, 1 / noise)
        precision = weights.ravel() @ by_state(model, constants, head, start)[1] ** 2
        return np.where(precision > 0, 1 / precision, 0.0)

    def _noiseless(self, form: Nonlinear, start: Vector) -> Array:
        signals, carry = form.timeline.signals, carry_of(form.model, start)
        results = skeleton(form.model).run(form.constants(self.theta), signals, carry)
        return results.reshape(len(signals), 2, -1)

    def _pass(
        self,
        form: Nonlinear,
        start: Vector | None,
        kalman: bool,
        doubt: Vector | None = None,
        horizon: int = 1,
    ) -> Pass:
        model, theta = form.model, self.theta
        if chain_of(model) and (start is None or _is_sure(form, theta, start)):
            return _by_regimes(form, theta)
        if kalman:
            recursion, constants = forecaster(model), form.constants(theta)
            first = np.zeros(recursion.size)
            if start is not None:
                first = carry_at(start, 0 * start if doubt is None else doubt)

            def by_kalman(
                carry: Array | None, signals: Matrix, steps: slice
            ) -> tuple[Array, Array]:
                carry = (first if carry is None else carry).copy()
                results = recursion.run(constants, signals[steps], carry)
                return results.reshape(len(results), 2, len(model.outputs)), carry

            return by_kalman
        if start is not None:
            given = symbols("start", len(start))
            model = replace(
                model, parameters=(*model.parameters, *given), initial=tuple(map(point, given))
            )
            form, theta = Nonlinear(model, form.data), np.concatenate([theta, start])
        count = int(np.clip(4e6 // (form.work * horizon**0.5), 200, 4000))

        def by_particles(cloud: Array | None, signals: Matrix, steps: slice) -> tuple[Array, Array]:
            run = form.filter(
                theta, 0, count, steps=steps, cloud=cloud, signals=signals, forecasts=True
            )
            return run.forecasts, run.cloud

        return by_particles

    @staticmethod
    def _track(form: Nonlinear, forecasts: Array, start: Vector) -> Track:
        rows = forecasts[:: form.timeline.substeps]
        return Track(rows[:, 0].copy(), start[: len(form.reported)], rows[:, 1].copy())


def _is_sure(form: Nonlinear, theta: Vector, start: Vector) -> bool:
    """Whether the model itself always begins at that state."""
    own = own_state(form.model, form.constants(theta), form.timeline.signals)
    return not form.model.has_random_start and np.array_equal(start, own)


def _by_regimes(form: Nonlinear, theta: Vector) -> Pass:
    recursion, constants = forward(form.model).forecaster, form.constants(theta)

    def run(carry: Array | None, signals: Matrix, steps: slice) -> tuple[Array, Array]:
        carry, part = np.zeros(recursion.size) if carry is None else carry.copy(), signals[steps]
        forecasts = np.full((len(part), 2, len(form.model.outputs)), np.nan)
        rows = slice(-(steps.start or 0) % form.model.substeps, None, form.model.substeps)
        forecasts[rows] = recursion.run(constants, part[rows], carry).reshape(forecasts[rows].shape)
        return forecasts, carry

    return run


def _ahead(form: Nonlinear, run: Pass, horizon: int) -> Array:
    """Return forecasts whose measured steps have seen only the rows `horizon` earlier."""
    line, n = form.timeline, form.timeline.substeps
    blank, reach = line.unmeasured(), horizon * n
    forecasts = np.full((len(line), 2, len(form.model.outputs)), np.nan)
    forecasts[:reach], state = run(None, blank, slice(0, reach))[0], None
    for step in range(0, len(line) - reach, n):
        state = run(state, line.signals, slice(max(step - n + 1, 0), step + 1))[1]
        forecasts[step + reach] = run(state, blank, slice(step + 1, step + reach + 1))[0][-1]
    return forecasts
