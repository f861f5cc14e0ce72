"""Maximum likelihood by particle EM, as a sequence of phases.

    em ⇄ rival → hand_over ⇄ small_noise → review ── if the process noise vanishes ──┐
                                             ↓                                       ↓
                                        information ⇄ newton → covariance ───→ likelihood

EM finds the right hill from far off, but crawls where the states hold most of the information. So
the climb ends with Newton steps on its score, which are also what shows that it has arrived.
"""

from collections.abc import Callable

import numpy as np

from core.arrays import Array, Vector
from core.errors import EstimationError
from core.families.base import Family
from core.methods.base import Context, Outcome, State, Step
from core.methods.estimator import Estimator
from core.methods.particle.estep import Steps
from core.methods.particle.information import Information, covariance
from core.methods.particle.newton import Newton
from core.methods.particle.small_noise import SmallNoise
from core.methods.particle.start import wide_starts
from core.methods.particle.states import STEP_PARTICLES
from core.numerics.information import invert_information
from core.numerics.random import key_from, split
from core.problem.problem import Problem
from core.problem.source import Draws
from core.schema.methods.em import EmSpec
from core.schema.models.graph_checks import MAX_EXTENDED_STATES
from core.schema.progress import Progress
from core.schema.results import Message
from core.uncertainty.estimate import Estimate

TOLERANCE, MAX_ITERATIONS = 0.05, 1000
_FIRST_PARTICLES, _PATHS = 200, 32
# EM hands over when a window of iterations has gained nothing on the one before, or at the latest.
_WINDOW, _MOST_EM = 15, 150
# Process noise that shrinks faster than this leaves the states on a wrong track.
_COOLING = 0.9
# Paths from which gradient steps are tried: one after the other, and in all.
_TRIES, _MOST_FINISHES = 4, 12
# Standard errors within which process noise counts as none, and as small.
_NONE, _SMALL = 1.5, 2.5
_LIKELIHOOD_FILTERS = 10
_ENDING = {"conclude": 0.85, "covariance": 0.85, "likelihood": 0.95, "done": 1.0}


class ParticleEm(Estimator[State]):
    """The state's `phase` names the method that does the next unit of work."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec, parameters = family.nonlinear(), problem.method, family.parameters
        assert form is not None and isinstance(spec, EmSpec)
        if spec.averaging:
            spec = spec.model_copy(update={"accelerate": False})
        self._form, self._spec, self._free = form, spec, np.flatnonzero(parameters.free)
        self._steps = Steps(
            form, self._free, form.box(parameters, self._free), spec.smoother == "exact"
        )
        self._newton = Newton(self._steps, spec.tolerance or TOLERANCE, spec.particles)
        self._information = Information(self._steps)
        self._small = SmallNoise(self._steps, parameters)
        self._limit = spec.max_iterations or MAX_ITERATIONS
        self._cooled = self._free[self._steps.process & (self._steps.box.lower >= 0)]
        self._phases: dict[str, Callable[[State, int], State]] = {
            "em": self._em,
            "rival": self._rival,
            "hand_over": self._hand_over,
            "small_noise": self._small.iterate,
            "review": self._review,
            "information": self._information.steer,
            "measured": lambda state, key: self._newton.begin(state),
            "newton": self._newton.gather,
            "conclude": self._information.conclude,
            "covariance": self._information.refine,
            "likelihood": self._likelihood,
        }

    def init(self, context: Context) -> State:
        form, theta = self._form, self.first_start(context)
        count, key = self._spec.particles or _FIRST_PARTICLES, key_from(context.rng())
        starts = theta[None]
        if self._spec.accelerate:
            starts = wide_starts(form, self.family.parameters, theta, key, count)
        theta = starts[0]
        if (run := form.filter(theta, key, count)).failed is not None:
            raise form.failure(run, theta)
        counts = {"count": count, "failures": 0, "finishes": 0, "next_check": 100}
        flags = {"climbs": self._spec.accelerate, "converged": False, "vanished": False}
        places = {"theta": theta, "before": theta, "rivals": starts[1:]}
        return {"phase": "em", "trace": np.empty(0)} | places | counts | flags

    def step(self, state: State, context: Context) -> Step:
        key, work, unit = key_from(context.rng()), 0, 0
        limit = 1 if context.seconds >= self._spec.max_seconds else self._limit
        while state["phase"] != "done" and work < STEP_PARTICLES // 8:
            if state["phase"] not in _ENDING and len(state["trace"]) >= limit:
                if "best_value" in state and state["phase"] in ("em", "rival"):
                    state = self._rival(state | {"rivals": state["rivals"][:0]}, key)
                state = state | {"phase": "conclude"}
            phase, count = state["phase"], max(state["count"], 200)
            state = self._phases[phase](state, split(key, unit))
            brief = phase in ("em", "small_noise", "newton")
            work += self._form.work * count if brief else STEP_PARTICLES
            unit += 1
        trace, phase = state["trace"], state["phase"]
        climbed = max(
            len(trace) / (len(trace) + 50) * self._spec.accelerate, len(trace) / self._limit
        )
        progress = Progress(
            fraction=_ENDING.get(phase, 0.85 * min(climbed, 1.0)),
            phase=phase,
            iteration=len(trace),
            log_likelihood=trace[-1] if len(trace) else None,
        )
        return Step(state, progress, done=phase == "done")

    def _em(self, state: State, key: int) -> State:
        theta, count, spec = state["theta"], state["count"], self._spec
        wanted = min(count, _PATHS) if spec.accelerate else count
        value, paths = self._steps.expect(theta, key, count, wanted)
        usual = state["trace"][-_WINDOW:].max(initial=-np.inf) - self._steps.slack
        for again in range(_TRIES if spec.accelerate else 0):
            if value < usual or not len(state["trace"]):
                count = self._after_loss(count) if value < usual else count
                other = self._steps.expect(theta, key ^ (again + 1), count, wanted)
                value, paths = max((value, paths), other, key=lambda pair: pair[0])
        if paths is None:
            if state["failures"] >= 20:
                raise self._form.failure(self._form.filter(theta, key, count), theta)
            return state | {
                "theta": (theta + state["before"]) / 2,
                "failures": state["failures"] + 1,
            }
        if not len(state["trace"]):
            self._require_finite(theta, paths)
        trace = np.append(state["trace"], value)
        state = state | {"before": theta, "trace": trace, "failures": 0, "count": count}
        if spec.accelerate:
            moved, cooled = self._steps.maximise(theta, paths, 2, 1e-2), self._cooled
            moved[cooled] = moved[cooled].clip(_COOLING * theta[cooled], theta[cooled] / _COOLING)
            stalled = _has_stalled(trace)
            return state | {"theta": moved, "phase": "rival" if stalled else "em"}
        share = max(len(trace) - self._limit / 2, 1) ** -0.7 if spec.averaging else 1.0
        state["theta"] = theta + share * (self._steps.maximise(theta, paths) - theta)
        if len(trace) < state["next_check"]:
            return state
        return self._information.begin(state | {"next_check": 3 * len(trace)}, "information")

    def _after_loss(self, count: int) -> int:
        """Return the particles for a filter that has lost track: a long record takes more."""
        most = min(2 * self._form.data.rows, self._steps.affordable(count, 4_000_000))
        return self._spec.particles or max(count, min(2 * count, most))

    def _require_finite(self, theta: Vector, paths: Array) -> None:
        if not self._steps.q_function(theta, paths).finite:
            raise EstimationError(
                "model.parameters",
                "The log density of the states, or its slope, is not finite at the start.",
                "Start every spread above zero, and keep clear of the edge of a root or log.",
            )

    def _rival(self, state: State, key: int) -> State:
        """Run EM from the next start too, or go on from the best."""
        value = self._steps.probe(state["theta"], key, state["count"])[0]
        if value >= state.get("best_value", -np.inf):
            best = {"best_theta": state["theta"], "best_trace": state["trace"]}
            state = state | best | {"best_value": value}
        if not len(rivals := state["rivals"]):
            return state | {
                "theta": state["best_theta"],
                "trace": state["best_trace"],
                "phase": "hand_over",
            }
        fresh = {"theta": rivals[0], "before": state["theta"], "trace": np.empty(0)}
        return state | fresh | {"rivals": rivals[1:], "phase": "em"}

    def _hand_over(self, state: State, key: int) -> State:
        model = self._form.model
        linearises = model.is_gaussian and len(model.states) <= MAX_EXTENDED_STATES
        if linearises and state["finishes"] < _MOST_FINISHES:
            paths = self._steps.expect(
                state["theta"], key, self._steps.affordable(state["count"], 200_000), 8
            )[1]
            if paths is not None:
                return self._small.begin(
                    state | {"finishes": state["finishes"] + 1}, paths[:, :, 0]
                )
        return self._information.begin(state, "information")

    def _review(self, state: State, key: int) -> State:
        """Keep what the gradient steps found only if the particles bear it out."""
        trial, path, values = state["trial"], state["path"], state["trial_trace"]
        count, last = state["count"], state["finishes"] % _TRIES == 0
        here, doubt = self._steps.probe(state["theta"], key, count)
        there = self._steps.probe(trial, key, count)[0]
        holds = state["steady"] and max(values[-1], there) > here - doubt
        left = self._small.noise_left(trial, path) if holds else np.inf
        # A path that took a wrong turn needs some noise to get back, so others are tried first.
        if left < (_SMALL if last and not self._form.model.mild else _NONE):
            ended = {"phase": "likelihood", "converged": True, "vanished": True}
            trace = np.append(state["trace"], values)
            return state | ended | {"theta": self._small.settled(trial, path), "trace": trace}
        # Filters that lose track here would make any trial look better.
        seen = state["trace"][-_WINDOW:].max() - self._steps.slack
        if there > max(here, seen) and not np.any(state.get("zeroed", False)):
            state = state | {"theta": trial}
        astray = left < 2 * _SMALL or not abs(there - values[-1:].sum()) < doubt + 2
        if not last and (astray or there > here + doubt + 2):
            return state | {"phase": "hand_over"}
        return self._information.begin(state, "information")

    def _likelihood(self, state: State, key: int) -> State:
        count = max(state["count"], min(10_000, 4_000_000 // self._form.work))
        run = self._form.filter(state["theta"], key, count)
        values = np.append(state.get("values", ()), run.log_likelihood)
        state = state | {"values": values, "last_key": key, "last_count": count}
        return state | {"phase": "done"} if len(values) == _LIKELIHOOD_FILTERS else state

    def cost(self, state: State) -> float:
        return -_reached(state)[0]

    def theta(self, state: State) -> Vector:
        return np.array(state["theta"])

    def estimate(self, state: State) -> Estimate:
        theta, trace, free = state["theta"], state["trace"], self._free
        value, error = _reached(state)
        algorithm = f"particle EM with {state['count']} particles"
        if state["vanished"]:
            information = self._small.evaluate(theta, state["path"]).information
            *parts, _ = invert_information(information, self.family.parameters.nuisance[free])
            algorithm += ", and gradient steps as the process noise vanished"
        else:
            parts = list(covariance(state))
            algorithm += ", and Newton steps on its score" * self._spec.accelerate
        factor, blind = (np.zeros((len(theta), part.shape[1])) for part in parts)
        factor[free], blind[free] = parts
        undetermined = blind.any(axis=1)
        if not state["vanished"]:
            # A blind direction is measured with noise, and so touches every entry a little.
            undetermined = np.linalg.norm(blind, axis=1) > np.linalg.norm(factor, axis=1)
            blind *= undetermined[:, None]
        return Estimate(
            theta, factor, np.asarray(undetermined), value, factor.shape[1], algorithm,
            termination="converged" if state["converged"] else "stalled",
            iterations=len(trace), null_space=blind,
            trace={"log_likelihood": trace},
            warnings=[] if error is None else self._cautions(state),
        )  # fmt: skip

    def _cautions(self, state: State) -> list[Message]:
        theta, key, count = state["theta"], state["last_key"], state["last_count"]
        if (run := self._form.filter(theta, key, count)).failed is not None:
            raise self._form.failure(run, theta)
        return list(self._form.cautions(run.trace, theta, key, count))

    def result(self, state: State, draws: Draws | None) -> Outcome:
        outcome = super().result(state, draws)
        outcome.result.log_likelihood_mcse = _reached(state)[1]
        return outcome


def _has_stalled(trace: Vector) -> bool:
    if len(trace) < 2 * _WINDOW:
        return False
    earlier, later = trace[-2 * _WINDOW :].reshape(2, _WINDOW)
    noise = np.diff(later).std() / np.sqrt(_WINDOW)
    return len(trace) >= _MOST_EM or bool(np.median(later) - np.median(earlier) < noise + 0.5)


def _reached(state: State) -> tuple[float, float | None]:
    """Return the log of the mean likelihood of the last filters, and its standard error.

    With no noise left particles may fail, and the linearised model's likelihood stands in.
    """
    values = state["values"]
    left_out = [np.logaddexp.reduce(np.delete(values, i)) for i in range(len(values))]
    value = float(np.logaddexp.reduce(values) - np.log(len(values)))
    error = float(np.std(left_out) * np.sqrt(len(values) - 1))
    if state["vanished"] and not (error < 0.3 and value > state["trace"][-1] - 3):
        return float(state["trace"][-1]), None
    return value, error
