"""Newton steps on the particle score, with as many filters for each as its noise calls for.

The public methods take the state of `ParticleEm` and return the next.
"""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.methods.base import State
from core.methods.particle.estep import Steps
from core.numerics.optimiser.scoring import Quadratic

_PATHS, _LEAST_FILTERS, _MOST_FILTERS = 64, 6, 2000
# The share of the complete information that is added to the observed: at 1 a step is about EM's.
FIRST_CAUTION, _LEAST_CAUTION = 0.01, 1e-4
# The information is measured again when θ has moved this far, as a gain in log-likelihood.
_STALE = 12.0
# A process noise is tried at zero once it is within this many standard errors of it.
_NEARLY_NONE = 1.0
_MOST_SETBACKS = 8


class Newton:
    """`zeroed` marks the free entries that are spreads and have vanished; `scores` has a row for
    each filter at this θ, which ends with its log-likelihood."""

    def __init__(self, steps: Steps, tolerance: float, particles: int | None) -> None:
        self._steps, self._free = steps, steps.free
        self._tolerance, self._particles = tolerance, particles

    def begin(self, state: State) -> State:
        size = len(self._free)
        first = {"filters": _LEAST_FILTERS, "caution": FIRST_CAUTION, "setbacks": 0}
        blank = {"scores": np.empty((0, size + 1)), "complete": np.zeros((size, size)), "tried": 0}
        return first | {"zeroed": np.zeros(size, bool)} | state | blank | {"phase": "newton"}

    def gather(self, state: State, key: int) -> State:
        """Add one filter's score, and take a step once there are enough."""
        theta, count, steps = state["theta"], state["count"], self._steps.without(state["zeroed"])
        value, paths = steps.expect(theta, key, count, min(count, _PATHS))
        state = state | {"tried": state["tried"] + 1}
        if paths is not None and (model := steps.q_function(theta, paths)).finite:
            scores = np.vstack([state["scores"], np.append(model.gradient, value)])
            state |= {"scores": scores, "complete": state["complete"] + model.information}
        if state["tried"] < state["filters"]:
            return state
        # A filter that lost track of the states has a wild score.
        values = state["scores"][:, -1]
        sound = state["scores"][values > values.max(initial=-np.inf) - steps.slack]
        if len(sound) >= _LEAST_FILTERS:
            return self._decide(state, sound[:, :-1], sound[:, -1], ~key)
        return state if state["tried"] < 20 * _LEAST_FILTERS else state | {"phase": "conclude"}

    def _solve(self, state: State, score: Vector, caution: float) -> tuple[Vector, float]:
        """Return Newton's step and its gain."""
        x, box = state["theta"][self._free], self._steps.box
        box = replace(box, upper=np.where(state["zeroed"], x, box.upper), reach=0.7)
        complete = state["complete"] / len(state["scores"])
        model = Quadratic(0.0, score, state["observed"] + caution * complete)
        return (step := box.step(model, x)), model.gain(step)

    def _judge(self, state: State, scores: Matrix) -> tuple[float, float]:
        """Return what a step promises, and how much of that the filters' noise alone would."""
        mean = scores.mean(axis=0)
        step, gain = self._solve(state, mean, _LEAST_CAUTION)
        errors = (scores - mean)[:100] / np.sqrt(len(scores) - 1)
        shifts = [e @ (self._solve(state, mean + e, _LEAST_CAUTION)[0] - step) for e in errors]
        return gain, float(np.mean(shifts)) / 2

    def _stiffened(self, state: State, scores: Matrix) -> State:
        """Where the last step met plainly more curvature than was measured, update it by BFGS."""
        x, mean, H = state["theta"][self._free], scores.mean(axis=0), state["observed"]
        step, fall = x - state.get("last_x", x), state.get("last_score", mean) - mean
        pull, doubt = H @ step, 3 * (scores @ step).std(ddof=1) * np.sqrt(2 / len(scores))
        if step @ fall > 1.3 * step @ pull + doubt and step @ pull > 0:
            H = H + np.outer(fall, fall) / (step @ fall) - np.outer(pull, pull) / (step @ pull)
        return state | {"observed": H, "last_x": x, "last_score": mean}

    def _decide(self, state: State, scores: Matrix, values: Vector, key: int) -> State:
        state = self._stiffened(state, scores)
        gain, noise = self._judge(state, scores)
        if not np.isfinite(gain + noise):
            return state | {"phase": "conclude"}
        arrived, spent = gain < self._tolerance + 2 * noise, state["filters"] >= _MOST_FILTERS
        converged = arrived and noise < self._tolerance
        more = np.clip(noise / max(0.7 * self._tolerance, gain / 6), 0.5, 4)
        state = state | {
            "filters": int(np.clip(more * state["tried"], _LEAST_FILTERS, _MOST_FILTERS))
        }
        if not state["climbs"]:
            if converged:
                return state | {"converged": True, "phase": "conclude"}
            return self.begin(state) if arrived and not spent else state | {"phase": "em"}
        state = self._move(state, scores.mean(axis=0), key)
        state["trace"] = np.append(state["trace"], values.mean())
        if (zeroed := self._zero_a_spread(state, key)) is not None:
            return self.begin(zeroed | {"filters": _LEAST_FILTERS})
        count = self._enough_particles(state["count"], values.var(ddof=1))
        stuck = state["setbacks"] >= _MOST_SETBACKS or (arrived and spent)
        if count == state["count"] and (converged or stuck):
            return state | {"converged": converged, "phase": "conclude"}
        drift, state["count"] = (state["theta"] - state["measured_at"])[self._free], count
        stale = drift @ state["observed"] @ drift > 2 * _STALE or state["caution"] > 1
        return state | {"phase": "hand_over"} if stale else self.begin(state)

    def _move(self, state: State, score: Vector, key: int) -> State:
        """Take the boldest step that does not plainly lower the likelihood."""
        theta, caution, steps = state["theta"], state["caution"], self._steps
        here, doubt = steps.probe(theta, key, state["count"])
        # A row's likelihood is quadratic only so far, and the information was measured no further.
        furthest = 0.2 * steps.form.data.observations + len(score)
        for attempt in range(4):
            step = self._solve(state, score, caution)[0]
            step *= min(
                0.5**attempt, np.sqrt(furthest / max(step @ state["observed"] @ step, 1e-300))
            )
            moved = steps.at(
                theta, (theta[self._free] + step).clip(steps.box.lower, steps.box.upper)
            )
            if steps.probe(moved, key, state["count"])[0] > here - doubt:
                eased = caution if attempt else max(caution / 4, _LEAST_CAUTION)
                return state | {"theta": moved, "caution": min(eased, 1.0)}
            caution *= 8
        return state | {"caution": min(caution, 2.0), "setbacks": state["setbacks"] + 1}

    def _zero_a_spread(self, state: State, key: int) -> State | None:
        """Near no noise the score is all Monte Carlo error, and at none it has the least."""
        theta, steps = state["theta"], self._steps
        near = theta[self._free] * np.sqrt(state["observed"].diagonal()) < _NEARLY_NONE
        for j in np.flatnonzero(near & steps.process & (steps.box.lower == 0) & ~state["zeroed"]):
            zeroed, trial = state["zeroed"].copy(), theta.copy()
            zeroed[j], trial[self._free[j]] = True, 0.0
            here, doubt = steps.probe(theta, key, state["count"])
            if steps.probe(trial, key, state["count"])[0] > here - doubt + 0.45:
                return state | {"theta": trial, "zeroed": zeroed}
        return None

    def _enough_particles(self, count: int, variance: float) -> int:
        """The score's bias is half the slope of the log-likelihood's variance: keep that small."""
        if self._particles or variance < 3:
            return count
        return int(min(count * min(variance / 1.5, 4), self._steps.affordable(count, 4_000_000)))
