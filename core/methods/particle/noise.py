"""The two ends of the process noise in EM: wide enough to start from, and vanishing at the end."""

from dataclasses import replace

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.likelihood import Likelihood
from core.forms.nonlinear.linearised import Linearised
from core.forms.nonlinear.scoring import Box, Climb, ascend
from core.information import invert_information
from core.language.evaluate import evaluate
from core.language.graph import total, variables
from core.parameters import Parameters

_FACTOR, _LEVELS = 4.0, 24
# A spread within this many standard errors of its bound is one that vanishes.
_VANISHING = 4.0


def _widened(form: Nonlinear, parameters: Parameters, theta: Vector) -> Vector:
    """Return θ with each free spread of a transition one level wider, whichever way that is."""
    model, wider = form.model, theta.copy()
    spread = total(law.spread for law in model.transition if law.spread is not None)
    ones = {node.value: 1.0 for node in variables([spread])}
    for i in np.array(model.spreads(model.transition), int):
        x, name = theta[i], model.parameters[i].value
        if parameters.free[i]:
            levels = np.log(_FACTOR) * np.array([1, -1])
            trials = max(x, 1e-12) * np.exp(levels) if parameters.lower[i] >= 0 else x + levels
            trials = trials.clip(parameters.lower[i], parameters.upper[i])
            values = evaluate([spread], ones | form.values(theta) | {name: trials})[0]
            wider[i] = trials[np.argmax(np.nan_to_num(values, nan=-np.inf))]
    return wider


def wide_start(
    form: Nonlinear, parameters: Parameters, theta: Vector, key: int, count: int
) -> Vector:
    """Return θ with the process noise that makes the data most likely, if that is wider.

    With too little, the smoothed states follow the wrong model, and EM can only confirm it.
    """
    best, value, since = theta, form.filter(theta, key, count).log_likelihood, 0
    for _ in range(_LEVELS * 2):
        if np.array_equal(wider := _widened(form, parameters, theta), theta):
            break
        theta, trial = wider, form.filter(wider, key, count).log_likelihood
        # Noise that is still far too small changes nothing, and is no reason to stop.
        since = since + 1 if trial < value - 0.1 * form.data.observations else 0
        if trial > value:
            best, value = theta, trial
        if since == 4:
            break
    return best


class SmallNoise:
    """Gradient steps on the likelihood of a Gaussian model linearised about its smoothed path.

    This is exact in the limit of no process noise, where particles are at their worst.
    """

    def __init__(self, form: Nonlinear, parameters: Parameters, free: Indices, box: Box) -> None:
        self._form, self._parameters, self._free = form, parameters, free
        self._likelihood, self._box = Likelihood(form, free, "anchored"), replace(box, reach=0.6)
        self._spreads = np.isin(free, form.model.spreads(form.model.transition))

    def _full(self, theta: Vector, x: Vector) -> Vector:
        theta = theta.copy()
        theta[self._free] = x
        return theta

    def smoothed(self, theta: Vector, path: Matrix) -> Matrix | None:
        at = Linearised(self._form, self._parameters, path).evaluate(theta)
        path = np.concatenate([part.mean for part in at.smoothed])
        return path if np.isfinite(at.log_likelihood + path.sum()) else None

    def at(self, theta: Vector, path: Matrix, damping: float) -> Climb:
        return Climb(theta[self._free], self._likelihood.evaluate(theta, path), damping)

    def iterate(
        self, theta: Vector, path: Matrix, damping: float
    ) -> tuple[Vector, Matrix, Climb] | None:
        """Return θ and the path after one step, or None if they have gone astray."""
        if not (here := self.at(theta, path, damping)).model.finite:
            return None
        climb = ascend(
            lambda x: self._likelihood.evaluate(self._full(theta, x), path), self._box, here, 1e-4
        )
        theta = self._full(theta, climb.x)
        moved = self.smoothed(theta, path)
        return None if moved is None else (theta, moved, climb)

    def vanishes(self, climb: Climb) -> bool:
        """Whether all process noise is within a few standard errors of none."""
        model, box = self._form.model, self._box
        free = {model.parameters[i] for i in self._free[self._spreads]}
        if any(
            law.random and free.isdisjoint(variables([law.variance])) for law in model.transition
        ):
            return False
        factor = invert_information(climb.model.information, np.zeros(len(climb.x), bool)).factor
        near = climb.x - box.lower < _VANISHING * np.linalg.norm(factor, axis=1)
        return bool(near[self._spreads].all())

    def settled(self, theta: Vector, path: Matrix) -> Vector:
        """Return θ with each spread that has all but reached its bound on it."""
        value = self._likelihood.evaluate(theta, path).value
        for i in self._free[self._spreads]:
            trial = theta.copy()
            trial[i] = self._parameters.lower[i]
            there = self._likelihood.evaluate(trial, path)
            if there.finite and there.value > value - 1e-3:
                theta, value = trial, there.value
        return theta
