"""Newton steps on the particle score, with as many filters for each as its noise calls for.

Each public method but `likelihoods` takes the state of `ParticleEm` and returns the next.
"""

from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.forms.nonlinear.scoring import Quadratic
from core.methods.base import State
from core.methods.particle import information
from core.methods.particle.estep import Steps
from core.random import split

_PATHS, _LEAST_FILTERS, _MOST_FILTERS = 64, 6, 3000
# The share of the complete information that is added to the observed: at 1 a step is about EM's.
_FIRST_CAUTION, _LEAST_CAUTION = 0.01, 1e-4
# The information is measured again when θ has moved this far, as a gain in log-likelihood.
_STALE = 12.0
_MOST_REVISIONS = 3


class Newton:
    def __init__(self, steps: Steps, tolerance: float, particles: int | None) -> None:
        self._steps, self._form, self._free = steps, steps.form, steps.free
        self._tolerance, self._particles = tolerance, particles
        bounded = np.ones(len(steps.free), bool)
        self._box = replace(steps.box, reach=0.7)
        self._probe = replace(steps.box, soft=bounded, reach=0.6)

    def likelihoods(self, theta: Vector, key: int, count: int) -> Vector:
        runs = (self._form.filter(theta, split(key, i), count) for i in range(_LEAST_FILTERS))
        return np.array([run.log_likelihood for run in runs])

    def begin(self, state: State) -> State:
        fresh = {"caution": _FIRST_CAUTION, "filters": _LEAST_FILTERS, "level": -np.inf}
        return self._measure(fresh | state | {"moves_theta": True, "level": -np.inf}, "information")

    def check(self, state: State) -> State:
        """Only ask whether the climb has arrived, and go back to EM if not."""
        return self.begin(state) | {"moves_theta": False, "filters": _LEAST_FILTERS}

    def conclude(self, state: State) -> State:
        return self._measure(state, "covariance") | {
            "settled": "basis" in state and state["converged"]
        }

    def _measure(self, state: State, phase: str) -> State:
        size = len(self._free)
        blank = {"moves": np.empty((size, 0)), "changes": np.empty((self._form.data.rows, 0))}
        return state | blank | {"phase": phase, "revisions": 0}

    def _column(self, state: State, key: int, count: int, length: float) -> State:
        """Add the next difference; `rows` is in the state once there is one for each direction."""
        state = {name: value for name, value in state.items() if name != "rows"}
        theta = state["theta"]
        if "basis" not in state:
            paths = self._steps.expect(theta, key, max(count, state["count"]), 8)[1]
            if paths is None:
                raise self._form.failure(
                    self._form.filter(theta, key, max(count, state["count"])), theta
                )
            complete = np.nan_to_num(self._steps.q_function(theta, paths).information)
            return state | {"basis": information.first_basis(complete, self._form.data.rows)}
        step = length * state["basis"][:, state["moves"].shape[1]]
        found = information.difference(self._form, theta, self._free, self._probe, step, key, count)
        moves, changes = map(
            np.column_stack, zip((state["moves"], state["changes"]), found, strict=True)
        )
        if moves.shape[1] < len(self._free):
            return state | {"moves": moves, "changes": changes}
        rows = information.slopes(state["basis"], moves, changes)
        return state | {"moves": moves[:, :0], "changes": changes[:, :0], "rows": rows}

    def information(self, state: State, key: int) -> State:
        state = self._column(state, key, self._probes(state, 300_000), 1.0)
        if "rows" not in state:
            return state
        rows, revisions = state["rows"], state["revisions"] + 1
        observed = information.in_theta(state["basis"], rows.T @ rows)
        basis, close = information.revised(state["basis"], rows)
        state |= {"basis": basis, "revisions": revisions}
        if not close and revisions < _MOST_REVISIONS:
            return state
        return self._round(state | {"observed": observed, "measured_at": state["theta"]})

    def covariance(self, state: State, key: int) -> State:
        second = "whole" in state
        count = self._probes(state, 1_500_000 if state["settled"] else 300_000)
        state = self._column(state, key, count, 0.5 if second else 1.0)
        if "rows" not in state:
            return state
        if second:
            return state | {"half": state["rows"], "phase": "likelihood"}
        if state["settled"]:
            return state | {"whole": state["rows"]}
        basis, close = information.revised(state["basis"], state["rows"])
        revisions = state["revisions"] + 1
        settled = close or revisions == _MOST_REVISIONS
        return state | {"basis": basis, "revisions": revisions, "settled": settled}

    def _probes(self, state: State, budget: int) -> int:
        return int(
            np.clip(
                budget // len(self._form.timeline),
                max(state["count"], 200),
                max(state["count"], 5000),
            )
        )

    def _round(self, state: State) -> State:
        size = len(self._free)
        blank = {"scores": np.empty((0, size + 1)), "complete": np.zeros((size, size)), "lost": 0}
        return state | blank | {"phase": "newton"}

    def newton(self, state: State, key: int) -> State:
        """Add one filter's score, and take a step once there are enough."""
        theta, count = state["theta"], state["count"]
        value, paths = self._steps.expect(theta, key, count, min(count, _PATHS))
        model = None if paths is None else self._steps.q_function(theta, paths)
        if model is None or not model.finite:
            state = state | {"lost": state["lost"] + 1}
            return self._retreat(state) if state["lost"] > 2 + len(state["scores"]) else state
        scores = np.vstack([state["scores"], np.append(model.gradient, value)])
        state = state | {"scores": scores, "complete": state["complete"] + model.information}
        return self._decide(state) if len(scores) >= state["filters"] else state

    def _retreat(self, state: State) -> State:
        trace = np.append(state["trace"], state["trace"][-1])
        caution = min(8 * state["caution"], 100.0)
        back = {"theta": state["before"], "caution": caution, "level": -np.inf, "trace": trace}
        return self._round(state | back)

    def _decide(self, state: State) -> State:
        theta, n = state["theta"], len(state["scores"])
        scores, values = state["scores"][:, :-1], state["scores"][:, -1]
        error = values.std(ddof=1) / np.sqrt(n)
        if values.mean() + 2.5 * error + 0.1 < state["level"]:
            return self._retreat(state)
        x, complete = theta[self._free], state["complete"] / n

        def newton(score: Vector, caution: float) -> tuple[Vector, float]:
            model = Quadratic(0.0, score, state["observed"] + caution * complete)
            return (step := self._box.step(model, x)), model.gain(step)

        mean = scores.mean(axis=0)
        hoped, gain = newton(mean, _LEAST_CAUTION)
        # The steps that each filter's error would cause give the gain that noise alone shows.
        errors = (scores - mean)[:200] / np.sqrt(n - 1)
        noise = float(
            np.mean([e @ (newton(mean + e, _LEAST_CAUTION)[0] - hoped) / 2 for e in errors])
        )
        arrived = gain < self._tolerance + 2 * noise
        converged = arrived and noise < self._tolerance
        filters = int(n * np.clip(noise / max(0.7 * self._tolerance, gain / 6), 0.5, 4))
        state = state | {"filters": int(np.clip(filters, _LEAST_FILTERS, _MOST_FILTERS))}
        if not state["moves_theta"]:
            if converged:
                return self.conclude(state | {"converged": True})
            return self._round(state) if arrived and n < _MOST_FILTERS else state | {"phase": "em"}
        moved = self._steps.at(
            theta, (x + newton(mean, state["caution"])[0]).clip(self._box.lower, self._box.upper)
        )
        count = self._enough_particles(state["count"], values.var(ddof=1))
        state |= {
            "theta": moved,
            "before": theta,
            "trace": np.append(state["trace"], values.mean()),
            "level": values.mean() - 2.5 * error,
            "caution": max(state["caution"] / 4, _LEAST_CAUTION),
        }
        if count == state["count"] and (converged or (arrived and n >= _MOST_FILTERS)):
            return self.conclude(state | {"converged": converged})
        drift = (moved - state["measured_at"])[self._free]
        state["count"] = count
        if drift @ state["observed"] @ drift > 2 * _STALE:
            return state | {"phase": "hand_over"}
        return self._round(state)

    def _enough_particles(self, count: int, variance: float) -> int:
        """The score's bias is half the slope of the log-likelihood's variance: keep that small."""
        if self._particles or variance < 3:
            return count
        most = max(count, min(5000, 4_000_000 // len(self._form.timeline)))
        return int(min(count * min(variance / 1.5, 4), most))
