"""The EM iteration from one start: cooled, until it stalls, or else as in the textbook."""

from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Array, Vector
from core.errors import EstimationError
from core.forms.nonlinear.form import Filtered
from core.methods.particle.estep import Steps
from core.methods.particle.filters import (
    LEAST_PARTICLES,
    Filter,
    Tuning,
    best_filter,
    most_particles,
)
from core.schema.methods.em import EmSpec
from core.state import State

# The thresholds are set by benchmarks/particle_em_table.py.
# EM has stalled when a window of iterations gains less than this on the one before, beyond its
# noise, or at the latest.
_WINDOW, _GAIN, _MOST_ITERATIONS = 15, 0.5, 150
# Process noise that shrinks faster than this leaves the states on a wrong track.
_COOLING = 0.9
# A filter this far below the recent ones has lost track: in all, and for each measurement. It is
# run again up to so often. After so many that fail outright, the start is given up.
_LOST, _LOST_EACH, _REPEATS, _MOST_FAILURES = 10, 0.05, 4, 20
# The paths of an accelerated E-step, and the scoring steps and the tolerance of its M-step.
_PATHS, _M_STEPS, _M_TOLERANCE = 32, 2, 1e-2
# The steps of stochastic approximation shrink by this power (Delyon, Lavielle and Moulines, 1999).
_DECAY = 0.7


@dataclass(frozen=True)
class Iteration(State):
    """`before` is the last θ whose filter did not fail, and `failures` counts those since."""

    theta: Vector
    before: Vector
    tuning: Tuning
    trace: Vector
    failures: int = 0

    @property
    def has_stalled(self) -> bool:
        if len(self.trace) < 2 * _WINDOW:
            return False
        earlier, later = self.trace[-2 * _WINDOW :].reshape(2, _WINDOW)
        noise = np.diff(later).std() / np.sqrt(_WINDOW)
        gain = np.median(later) - np.median(earlier)
        return len(self.trace) >= _MOST_ITERATIONS or bool(gain < noise + _GAIN)


class Iterations:
    """With `spec.averaging`, steps shrink after half of `limit`."""

    def __init__(self, steps: Steps, spec: EmSpec, limit: int) -> None:
        self._steps, self._form, self._spec, self._limit = steps, steps.form, spec, limit
        self._cooled = steps.free[steps.process & (steps.box.lower >= 0)]

    def begin(self, theta: Vector) -> Iteration:
        return Iteration(theta, theta, Tuning(self._spec.particles or LEAST_PARTICLES), np.empty(0))

    def advance(self, state: Iteration, key: int) -> Iteration:
        theta, steps = state.theta, self._steps
        tuning, run, paths = self._expect(state, key)
        if paths is None:
            if state.failures >= _MOST_FAILURES:
                raise self._form.failure(self._form.filter(theta, key, run.count), theta)
            retreat, plain = (theta + state.before) / 2, Tuning(run.count)
            return replace(state, theta=retreat, tuning=plain, failures=state.failures + 1)
        if not len(state.trace) and not steps.q_function(theta, paths).finite:
            raise EstimationError(
                "model.parameters",
                "The log density of the states, or its slope, is not finite at the start.",
                "Start every spread above zero, and keep clear of the edge of a root or log.",
            )
        trace = np.append(state.trace, run.log_likelihood)
        if self._spec.accelerate:
            moved, cooled = steps.maximise(theta, paths, _M_STEPS, _M_TOLERANCE), self._cooled
            moved[cooled] = moved[cooled].clip(_COOLING * theta[cooled], theta[cooled] / _COOLING)
        else:
            late = max(len(trace) - self._limit / 2, 1) if self._spec.averaging else 1
            moved = theta + late**-_DECAY * (steps.maximise(theta, paths) - theta)
        if tuning.path is not None:
            tuning = replace(tuning, path=paths.mean(axis=2))
        return Iteration(moved, theta, tuning, trace)

    def _expect(self, state: Iteration, key: int) -> tuple[Tuning, Filtered, Array | None]:
        form, theta, tuning, first = self._form, state.theta, state.tuning, not len(state.trace)
        if not self._spec.accelerate:
            return tuning, *self._steps.smooth(Filter(form, theta, tuning), key, tuning.count)
        if form.model.memory is None and len(state.trace) % _WINDOW == 0:
            # All the paths of a plain filter would be one, and EM would follow that one's errors.
            path = best_filter(form, theta, ~key, tuning.path).filter.tuning.path
            tuning = replace(tuning, path=path)
        wanted = min(tuning.count, _PATHS)
        run, paths = self._steps.smooth(Filter(form, theta, tuning), key, wanted)
        slack = _LOST + _LOST_EACH * form.data.observations
        usual = state.trace[-_WINDOW:].max(initial=-np.inf) - slack
        for again in range(1, 1 + _REPEATS):
            if lost := run.log_likelihood < usual:
                tuning = replace(tuning, count=self._after_loss(tuning.count))
            if lost or first:
                other = self._steps.smooth(Filter(form, theta, tuning), key ^ again, wanted)
                run, paths = max((run, paths), other, key=lambda pair: pair[0].log_likelihood)
        return tuning, run, paths

    def _after_loss(self, count: int) -> int:
        """Return the particles for a filter that has lost track: a long record takes more."""
        most = min(2 * self._form.data.rows, most_particles(self._form))
        return self._spec.particles or max(count, min(2 * count, most))
