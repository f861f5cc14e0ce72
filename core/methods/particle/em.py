"""Maximum likelihood by particle EM, as a sequence of phases.

    em ─→ small_noise ─→ done, if the process noise vanishes
             ↓  ↑
       information ⇄ newton ─→ covariance ─→ likelihood ─→ done

EM finds the right hill from far off, but crawls where the states hold most of the information. So
the climb ends with Newton steps on its score, which are also what shows that it has arrived.
"""

import numpy as np

from core.arrays import Array, Vector
from core.errors import EstimationError
from core.estimate import Estimate
from core.families.base import Family
from core.forms.nonlinear.scoring import LEAST_DAMPING
from core.information import invert_information
from core.methods.base import Outcome, State, Step, Tick
from core.methods.optimiser import Optimiser
from core.methods.particle import information
from core.methods.particle.estep import Steps
from core.methods.particle.newton import Newton
from core.methods.particle.noise import SmallNoise, wide_start
from core.methods.particle.states import STEP_PARTICLES
from core.problem import Problem
from core.random import key_from, split
from core.source import Draws
from core.spec.methods.em import EmSpec
from core.spec.models.graph_checks import MAX_EXTENDED_STATES
from core.spec.progress import Progress

TOLERANCE, MAX_ITERATIONS = 0.05, 1000
_FIRST_PARTICLES, _PATHS = 200, 32
# EM hands over when a window of iterations has gained nothing on the one before, or at the latest.
_WINDOW, _MOST_EM = 15, 150
_MOST_SMALL_STEPS, _MOST_FINISHES = 80, 6
_LIKELIHOOD_FILTERS = 10
_FRACTIONS = {"em": 0.1, "covariance": 0.85, "likelihood": 0.95, "done": 1.0}


class ParticleEm(Optimiser):
    """The state's `phase` names the method that does the next unit of work."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec, parameters = family.nonlinear(), problem.method, family.parameters
        assert form is not None and isinstance(spec, EmSpec)
        self._form, self._spec, self._free = form, spec, np.flatnonzero(parameters.free)
        box, model = form.box(parameters, self._free), form.model
        self._steps = Steps(form, self._free, box, spec.smoother == "exact")
        self._newton = Newton(self._steps, spec.tolerance or TOLERANCE, spec.particles)
        self._limit = spec.max_iterations or MAX_ITERATIONS
        finishes = (
            spec.accelerate and model.is_gaussian and len(model.states) <= MAX_EXTENDED_STATES
        )
        self._small = SmallNoise(form, parameters, self._free, box) if finishes else None

    @classmethod
    def suits(cls, problem: Problem, family: Family) -> bool:
        return family.nonlinear() is not None

    def init(self, tick: Tick) -> State:
        form, theta = self._form, self.family.start(100 * (tick.branch or 0), tick.rng)
        count, key = self._spec.particles or _FIRST_PARTICLES, key_from(tick.rng())
        if self._spec.accelerate:
            theta = wide_start(form, self.family.parameters, theta, key, count)
        if (run := form.filter(theta, key, count)).failed is not None:
            raise form.failure(run, theta)
        counts = {"count": count, "failures": 0, "finishes": 0, "next_check": 100}
        flags = {"phase": "em", "converged": False, "vanished": False}
        return {"theta": theta, "before": theta, "trace": np.empty(0)} | counts | flags

    def step(self, state: State, tick: Tick) -> Step:
        key, work, unit = key_from(tick.rng()), 0, 0
        late = tick.seconds >= self._spec.max_seconds
        phases = {
            "em": self._em,
            "hand_over": self._hand_over,
            "small_noise": self._small_noise,
            "information": self._newton.information,
            "newton": self._newton.newton,
            "covariance": self._newton.covariance,
            "likelihood": self._likelihood,
        }
        while state["phase"] != "done" and work < STEP_PARTICLES // 8:
            climbing = state["phase"] in ("em", "small_noise", "information", "newton")
            if climbing and len(state["trace"]) >= (1 if late else self._limit):
                state = self._newton.conclude(state)
            state = phases[state["phase"]](state, split(key, unit))
            work, unit = work + len(self._form.timeline) * max(state["count"], 200), unit + 1
        trace, phase = state["trace"], state["phase"]
        progress = Progress(
            fraction=max(_FRACTIONS.get(phase, 0.5), 0.85 * len(trace) / self._limit),
            phase=phase,
            iteration=len(trace),
            log_likelihood=trace[-1] if len(trace) else None,
        )
        return Step(state, progress, done=phase == "done")

    def _em(self, state: State, key: int) -> State:
        theta, count, spec = state["theta"], state["count"], self._spec
        value, paths = self._steps.expect(
            theta, key, count, min(count, _PATHS) if spec.accelerate else count
        )
        if paths is None:
            if state["failures"] >= 20:
                raise self._form.failure(self._form.filter(theta, key, count), theta)
            return state | {
                "theta": (theta + state["before"]) / 2,
                "failures": state["failures"] + 1,
            }
        self._require_finite(theta, paths, state)
        moved = self._steps.maximise(theta, paths, *((2, 1e-2) if spec.accelerate else ()))
        trace = np.append(state["trace"], value)
        if spec.averaging:
            moved = theta + max(len(trace) - self._limit / 2, 1) ** -0.7 * (moved - theta)
        state = state | {"theta": moved, "before": theta, "trace": trace, "failures": 0}
        if not spec.accelerate:
            due = len(trace) >= state["next_check"]
            return self._newton.check(state | {"next_check": 3 * len(trace)}) if due else state
        return state | {"phase": "hand_over"} if _has_stalled(trace) else state

    def _require_finite(self, theta: Vector, paths: Array, state: State) -> None:
        if len(state["trace"]) == 0 and not self._steps.q_function(theta, paths).finite:
            raise EstimationError(
                "model.parameters",
                "The log density of the states, or its slope, is not finite at the start.",
                "Start every spread above zero, and keep clear of the edge of a root or log.",
            )

    def _hand_over(self, state: State, key: int) -> State:
        """Try gradient steps from one smoothed path, before Newton steps or between them."""
        if self._small is None or state["finishes"] >= _MOST_FINISHES:
            return self._newton.begin(state)
        paths = self._steps.expect(state["theta"], key, state["count"], 8)[1]
        if paths is None:
            return self._newton.begin(state)
        return state | {
            "phase": "small_noise",
            "finishes": state["finishes"] + 1,
            "trial": state["theta"],
            "path": paths[:, :, 0].copy(),
            "trial_damping": LEAST_DAMPING,
            "trial_trace": np.empty(0),
        }

    def _small_noise(self, state: State, key: int) -> State:
        assert self._small is not None
        moved = self._small.iterate(state["trial"], state["path"], state["trial_damping"])
        if moved is None:
            return self._newton.begin(state)
        theta, path, climb = moved
        values = np.append(state["trial_trace"], climb.model.value)
        state = state | {"trial": theta, "path": path, "trial_trace": values}
        steady = len(values) > 1 and abs(values[-1] - values[-2]) < 1e-3
        if not (climb.converged and steady) and len(values) < _MOST_SMALL_STEPS:
            return state | {"trial_damping": climb.damping}
        here = self._newton.likelihoods(state["theta"], key, state["count"])
        if steady and self._small.vanishes(climb) and values[-1] > here.mean():
            theta = self._small.settled(theta, path)
            ended = {"phase": "done", "converged": True, "vanished": True}
            return state | ended | {"theta": theta, "trace": np.append(state["trace"], values)}
        if self._newton.likelihoods(theta, key, state["count"]).mean() > here.mean():
            state["theta"] = theta
        return self._newton.begin(state)

    def _likelihood(self, state: State, key: int) -> State:
        count = max(state["count"], min(10_000, 4_000_000 // len(self._form.timeline)))
        run = self._form.filter(state["theta"], key, count)
        values = np.append(state.get("values", ()), run.log_likelihood)
        state = state | {"values": values, "last_key": key, "last_count": count}
        return state | {"phase": "done"} if len(values) == _LIKELIHOOD_FILTERS else state

    def cost(self, state: State) -> float:
        return -float(state["trace"][-1] if state["vanished"] else _pooled(state["values"])[0])

    def theta(self, state: State) -> Vector:
        return np.array(state["theta"])

    def estimate(self, state: State) -> Estimate:
        theta, trace, form, free = state["theta"], state["trace"], self._form, self._free
        algorithm = f"particle EM with {state['count']} particles"
        if state["vanished"]:
            assert self._small is not None
            model = self._small.at(theta, state["path"], LEAST_DAMPING).model
            *parts, _ = invert_information(model.information, self.family.parameters.nuisance[free])
            value, warnings = model.value, []
            algorithm += ", and gradient steps as the process noise vanished"
        else:
            parts = list(information.covariance(state["basis"], state["whole"], state["half"]))
            value, key, count = _pooled(state["values"])[0], state["last_key"], state["last_count"]
            if (run := form.filter(theta, key, count)).failed is not None:
                raise form.failure(run, theta)
            warnings = list(form.cautions(run.trace, theta, key, count))
            algorithm += ", and Newton steps on its score" * self._spec.accelerate
        factor, blind = (np.zeros((len(theta), part.shape[1])) for part in parts)
        factor[free], blind[free] = parts
        undetermined = np.linalg.norm(blind, axis=1) > np.linalg.norm(factor, axis=1)
        if not state["vanished"]:
            # What a direction of noise does to the other entries counts as their error.
            factor = np.hstack([factor, blind * ~undetermined[:, None]])
            blind = blind * undetermined[:, None]
        return Estimate(
            theta, factor, undetermined, value, parts[0].shape[1], algorithm,
            converged=bool(state["converged"]), iterations=len(trace),
            trace={"log_likelihood": trace}, blind=blind, warnings=warnings,
        )  # fmt: skip

    def result(self, state: State, draws: Draws | None) -> Outcome:
        outcome = super().result(state, draws)
        outcome.result.log_likelihood_mcse = (
            0.0 if state["vanished"] else _pooled(state["values"])[1]
        )
        return outcome


def _has_stalled(trace: Vector) -> bool:
    if len(trace) < 2 * _WINDOW:
        return False
    earlier, later = trace[-2 * _WINDOW :].reshape(2, _WINDOW)
    noise = np.diff(later).std() / np.sqrt(_WINDOW)
    return len(trace) >= _MOST_EM or bool(np.median(later) - np.median(earlier) < noise + 0.5)


def _pooled(values: Vector) -> tuple[float, float]:
    """Return the log of the mean likelihood of independent filters, and its standard error."""
    left_out = [np.logaddexp.reduce(np.delete(values, i)) for i in range(len(values))]
    value = np.logaddexp.reduce(values) - np.log(len(values))
    return float(value), float(np.std(left_out) * np.sqrt(len(values) - 1))
