"""Gradient steps on the likelihood of a Gaussian model linearised about its smoothed path.

This is exact in the limit of no process noise, where particles are at their worst.
"""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear.complete import log_densities
from core.forms.nonlinear.likelihood import Likelihood
from core.forms.nonlinear.linearised import Linearised
from core.language.graph import variables
from core.methods.base import State
from core.methods.particle.estep import Steps
from core.numerics.information import invert_information
from core.numerics.optimiser.scoring import Maximum, Quadratic, maximise
from core.schema.theta import Parameters

_MOST_ITERATIONS, _WINDOW, _DRIFT = 80, 10, 0.02
_SHARES = np.array([1.0, 0.7, 0.45, 0.25, 0.12, 0.05, 0.015, 0.003])


class SmallNoise:
    """The state holds the `trial` θ and its `path`."""

    def __init__(self, steps: Steps, parameters: Parameters) -> None:
        self._steps, self._parameters, self._free = steps, parameters, steps.free
        self._likelihood = Likelihood(steps.form, steps.free, "anchored")
        self._box = replace(steps.box, reach=0.5)

    def begin(self, state: State, path: Matrix) -> State:
        trial = {"trial": state["theta"], "trial_trace": np.empty(0), "damping": 1e-3}
        trial["trials"] = np.empty((0, len(self._free)))
        return state | trial | {"path": path.copy(), "phase": "small_noise", "steady": False}

    def evaluate(self, theta: Vector, path: Matrix) -> Quadratic:
        return self._likelihood.evaluate(theta, path)

    def iterate(self, state: State, key: int) -> State:
        """Move the path to the smoothed mean, and then θ."""
        theta, path = state["trial"], state["path"]
        at = Linearised(self._steps.form, self._parameters, path).evaluate(theta)
        path = self._towards(theta, path, np.concatenate([part.mean for part in at.smoothed]))
        here = Maximum(theta[self._free], self.evaluate(theta, path), state["damping"])
        if not here.model.finite:
            return state | {"phase": "review"}

        def evaluate(x: Vector) -> Quadratic:
            return self.evaluate(self._steps.at(theta, x), path)

        # θ waits for the path while the linearisation is still changing the likelihood.
        waits = abs(here.model.value - at.log_likelihood) > 5 + 0.01 * len(path)
        climb = here if waits else maximise(evaluate, self._box, here.x, 1e-4, 1, here.damping)
        values = np.append(state["trial_trace"], climb.model.value)
        trials = np.vstack([state["trials"], climb.x])[-2 * _WINDOW :]
        x, steady = climb.x, len(values) > 3 and bool(np.ptp(values[-3:]) < 2e-3)
        if not steady and len(values) >= 4 * _WINDOW and not waits:
            # At a fold the linearisation never rests, and θ circles close about the optimum.
            drift = trials[_WINDOW:].mean(axis=0) - trials[:_WINDOW].mean(axis=0)
            if steady := bool(drift @ climb.model.information @ drift < 2 * _DRIFT):
                x = trials.mean(axis=0)
        return state | {
            "trial": self._steps.at(theta, x),
            "trials": trials,
            "path": path,
            "damping": climb.damping,
            "trial_trace": values,
            "steady": steady,
            "phase": "review" if steady or len(values) == _MOST_ITERATIONS else "small_noise",
        }

    def _towards(self, theta: Vector, path: Matrix, target: Matrix) -> Matrix:
        """Return the likeliest path on the way to `target`; where the model folds, whole steps
        would swing to and fro for ever."""
        paths = path[:, :, None] + (target - path)[:, :, None] * _SHARES
        values = log_densities(self._steps.form, theta, paths)
        return np.array(paths[:, :, np.argmax(np.where(np.isnan(values), -np.inf, values))])

    def noise_left(self, theta: Vector, path: Matrix) -> float:
        """Return how many standard errors the clearest process noise lies above none."""
        model, spreads = self._steps.form.model, self._steps.process
        free = {model.parameters[i] for i in self._free[spreads & (self._box.lower >= 0)]}
        if any(
            law.random and free.isdisjoint(variables([law.variance])) for law in model.transition
        ):
            return np.inf
        information = self.evaluate(theta, path).information
        factor = invert_information(information, np.zeros(len(spreads), bool)).factor
        sizes = theta[self._free] / np.linalg.norm(factor, axis=1)
        return float(np.nan_to_num(sizes[spreads], nan=np.inf).max(initial=0.0))

    def settled(self, theta: Vector, path: Matrix) -> Vector:
        """Return θ with each spread that has all but reached its bound on it."""
        value = self.evaluate(theta, path).value
        for i in self._free[self._steps.process]:
            trial = theta.copy()
            trial[i] = self._parameters.lower[i]
            there = self.evaluate(trial, path)
            if there.finite and there.value > value - 5e-3:
                theta, value = trial, there.value
        return theta
