"""What comes before the chains: a point estimate, the posterior's shape, and the sampler."""

from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from core.arrays import Vector
from core.families import family_for
from core.families.base import Family
from core.forms.bayesian import Bayesian, Frame
from core.methods import method_for
from core.methods.base import State, Tick
from core.methods.mcmc import chain, peak
from core.methods.mcmc.plan import Plan
from core.methods.mcmc.posterior import Posterior, Shape
from core.methods.mcmc.sampler import Sampler
from core.methods.optimiser import Optimiser
from core.problem import Problem
from core.spec.methods.mcmc import McmcSpec

# The keys of the phase under way.
_INNER = "inner_"


def _inner(state: State) -> State:
    return {key.removeprefix(_INNER): v for key, v in state.items() if key.startswith(_INNER)}


def _with_inner(state: State, inner: State) -> State:
    outer = {key: v for key, v in state.items() if not key.startswith(_INNER)}
    return outer | {_INNER + key: v for key, v in inner.items()}


class Preparation:
    """The state's `phase` goes through `start`, then `peak` and `trial` for each of the `left`
    candidates until one will do, and ends as `ready`. It then holds a `Frame`, a `Shape`, and the
    `sampler`, its `particles` and its `warmup`.
    """

    def __init__(self, problem: Problem, family: Family, model: Bayesian, spec: McmcSpec) -> None:
        self._problem, self._family, self._model, self._spec = problem, family, model, spec
        self._plan: Plan | None = None
        self._stand_ins: dict[int, Posterior | None] = {}

    def plan(self, state: State) -> Plan:
        if self._plan is None:
            frame = Frame(**{field.name: state[field.name] for field in fields(Frame)})
            self._plan = Plan(self._spec, self._model, frame)
        return self._plan

    def sampler(self, state: State) -> Sampler:
        return self.plan(state).sampler(state["sampler"], state["particles"])

    def advance(self, state: State, tick: Tick) -> State:
        phases = {"start": self._start, "peak": self._peak, "trial": self._trial}
        return phases[state["phase"]](state, tick)

    def _late(self, tick: Tick) -> bool:
        return tick.seconds > 0.4 * self._spec.seconds

    @cached_property
    def _optimiser(self) -> Optimiser | None:
        if (method := self._model.optimiser(self._spec.sampler)) is None:
            return None
        seconds = min(self._spec.seconds / 4, 1e9)
        problem = replace(self._problem, method=method.model_copy(update={"max_seconds": seconds}))
        optimiser = method_for(problem, family_for(problem))
        assert isinstance(optimiser, Optimiser)
        return optimiser

    def _start(self, state: State, tick: Tick) -> State:
        estimate = None
        if (optimiser := self._optimiser) is not None:
            step = optimiser.step(_inner(state) or optimiser.init(tick), tick)
            if not step.done:
                return _with_inner(state, step.state)
            estimate = optimiser.estimate(step.state)
        theta = estimate.theta if estimate else self._family.start(0, tick.rng)
        state = state | vars(self._model.frame(theta, estimate, self._spec.sampler))
        return self._next(state | {"left": " ".join(self.plan(state).candidates())})

    def _next(self, state: State) -> State:
        """Turn to the next candidate, from the shape so far if it has the same coordinates."""
        name, _, left = state["left"].partition(" ")
        state = state | {"sampler": name, "left": left, "particles": 0}
        posterior = self.sampler(state).posterior
        if len(state.get("centre", ())) == posterior.size:
            return _with_inner(state, {}) | {"phase": "trial"}
        climb = peak.begin(posterior.first_shape(state["theta"]))
        return _with_inner(state, climb) | {"phase": "peak", "stand_in": 0}

    def _stand_in(self, state: State) -> Posterior | None:
        if (index := state["stand_in"]) not in self._stand_ins:
            found = self._model.stand_in(state["theta"], index)
            self._stand_ins = {index: self.plan(state).posterior(found)}
        return self._stand_ins[index]

    def _peak(self, state: State, tick: Tick) -> State:
        real = self.sampler(state).posterior
        climb, ended = peak.advance(self._stand_in(state) or real, _inner(state))
        shape = Shape.of(climb)
        possible = np.isfinite(real.density(shape.centre))
        if possible and (ended or self._late(tick)):
            return _with_inner(state, {}) | vars(shape) | {"phase": "trial"}
        if not ended:
            return _with_inner(state, climb)
        state = state | {"stand_in": state["stand_in"] + 1}
        if self._stand_in(state) is None:
            raise self._model.impossible(self._point(real, shape.centre))
        return _with_inner(state, peak.begin(shape))

    def _point(self, posterior: Posterior, x: Vector) -> Vector:
        return np.concatenate([posterior.theta(x), x[posterior.space.size :]])

    def _trial(self, state: State, tick: Tick) -> State:
        """Warm up one chain, to see whether a sampler suits that is not the last resort."""
        sampler = self.sampler(state)
        if not state["left"] or self._late(tick):
            return self._ready(state, sampler.default_warmup())
        trial = chain.copied(_inner(state))
        trial = trial or chain.begin(sampler, Shape.of(state), sampler.trial_length(), tick.rng())
        chain.warm(sampler, trial)
        if trial["iteration"] < trial["warmup"]:
            return _with_inner(state, trial)
        if not sampler.suits(trial["last_window"]):
            return self._next(state)
        return self._ready(state | vars(Shape.of(trial)), trial["warmup"])

    def _ready(self, state: State, warmup: int) -> State:
        warmup = warmup if self._spec.warmup is None else self._spec.warmup
        return _with_inner(state, {}) | {"phase": "ready", "warmup": warmup}
