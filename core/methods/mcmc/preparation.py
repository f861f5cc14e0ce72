"""What comes before the chains: a point estimate, the posterior's shape, and the sampler."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from core.errors import EstimationError
from core.families.base import Family
from core.forms.bayesian import Bayesian, Frame
from core.methods.base import Context, State
from core.methods.choice import estimator_for
from core.methods.estimator import Estimator
from core.methods.mcmc import chain, particles, peak
from core.methods.mcmc.plan import PARTICLE_SAMPLERS, Plan
from core.methods.mcmc.posterior import Posterior, Shape
from core.methods.mcmc.sampler import Sampler
from core.numerics.random import key_from
from core.problem.problem import Problem
from core.reports.derived import invariants
from core.schema.methods.mcmc import McmcSpec
from core.uncertainty.estimate import Estimate
from core.uncertainty.propagation import Asymptotic

# The keys of the phase under way.
_INNER = "inner_"
# The covariance of a larger estimate is not worth carrying.
_FACTOR_VALUES = 40_000


def _inner(state: State) -> State:
    return {key.removeprefix(_INNER): v for key, v in state.items() if key.startswith(_INNER)}


def _enter(phase: str, state: State, inner: State) -> State:
    outer = {key: v for key, v in state.items() if not key.startswith(_INNER)}
    return outer | {_INNER + key: v for key, v in inner.items()} | {"phase": phase}


class Preparation:
    """The state's `phase` begins as `start`. For each of the `left` candidates, until one will do,
    it goes through `peak` or `particles` and then `trial`. It ends as `ready`, when the state holds
    a `Frame`, a `Shape`, and the `sampler` with its `particles` and `warmup`.
    """

    def __init__(self, problem: Problem, family: Family, model: Bayesian, spec: McmcSpec) -> None:
        self._problem, self._family, self._model, self._spec = problem, family, model, spec
        self._plan: Plan | None = None
        self._stand_ins: dict[int, Posterior | None] = {}

    def plan(self, state: State) -> Plan:
        if self._plan is None:
            frame = Frame(
                **{field.name: state[field.name] for field in fields(Frame) if field.name in state}
            )
            self._plan = Plan(self._spec, self._model, frame)
        return self._plan

    def sampler(self, state: State) -> Sampler:
        sampler = self.plan(state).sampler(state["sampler"], state["particles"])
        if len(tuning := sampler.posterior.likelihood.tuning) and "tuning" in state:
            tuning[: len(state["tuning"])] = state["tuning"]
        return sampler

    def advance(self, state: State, context: Context) -> State:
        phases = {"start": self._start, "peak": self._peak, "particles": self._particles}
        return phases.get(state["phase"], self._trial)(state, context)

    def _late(self, context: Context) -> bool:
        return context.seconds > 0.4 * self._spec.seconds

    @cached_property
    def _optimiser(self) -> Estimator[Any] | None:
        if (method := self._model.optimiser(self._spec.sampler)) is None:
            return None
        seconds = min(self._spec.seconds / 4, 1e9)
        problem = replace(self._problem, method=method.model_copy(update={"max_seconds": seconds}))
        return estimator_for(problem.from_first_output())

    def _start(self, state: State, context: Context) -> State:
        estimate, optimiser = None, self._optimiser
        try:
            if optimiser is not None:
                step = optimiser.step(_inner(state).get("fit") or optimiser.init(context), context)
                if not step.done:
                    return _enter("start", state, {"fit": step.state})
                estimate = optimiser.estimate(step.state)
        except EstimationError:
            # Priors can make a posterior sound where the likelihood has no maximum to climb to.
            if not self._family.parameters.priors:
                raise
        theta = estimate.theta if estimate else self._family.start(0, context.rng)
        state = state | vars(self._model.frame(theta, estimate, self._spec.sampler))
        state["unsure"] = self._unsure(estimate)
        small = estimate is not None and estimate.factor.size <= _FACTOR_VALUES
        state["factor"] = estimate.factor if estimate and small else np.empty((len(theta), 0))
        return self._next(state | {"left": " ".join(self.plan(state).candidates())}, context)

    def _unsure(self, estimate: Estimate | None) -> str:
        """Return the names of the poles and gains that the data do not determine, one a line."""
        if estimate is None or estimate.blind is None or not estimate.blind.any():
            return ""
        if (found := invariants(self._family, estimate.theta)) is None:
            return ""
        asymptotic = Asymptotic(estimate.theta, estimate.factor, estimate.blind)
        std = asymptotic.without(self._family.parameters.nuisance).bounds(found[1]).std
        return "\n".join(name for name, value in zip(found[0], std, strict=True) if np.isnan(value))

    def _next(self, state: State, context: Context) -> State:
        """Turn to the next candidate, from the shape so far if it has the same coordinates."""
        name, _, left = state["left"].partition(" ")
        count = self._spec.particles or PARTICLE_SAMPLERS[name] if name in PARTICLE_SAMPLERS else 0
        state = state | {"sampler": name, "left": left, "particles": count, "warmup": 0}
        if left and not self.plan(state).offered(name, count):
            return self._next(state, context)
        guide, frame = self.sampler(state).guide, self.plan(state).frame
        if len(state.get("centre", ())) == guide.size and name != "pmmh":
            return _enter("trial", state, {})
        shape = peak.best_start(guide)
        if name == "pmmh":
            return _enter("particles", state | vars(shape), {})
        if not guide.likelihood.peaked:
            return self._probe(self._tuned(state | vars(shape), context))
        wanders = name == "gibbs" and (frame.basis | frame.blind).any()
        return _enter("peak", state | {"stand_in": 0}, peak.begin(shape, newton=not wanders))

    def _tuned(self, state: State, context: Context) -> State:
        """Fit the meaning of the hidden values to the centre, which begins their shape anew."""
        posterior = self.sampler(state).posterior
        if not len(posterior.likelihood.tuning):
            return state
        theta, size = posterior.theta(state["centre"]), posterior.space.size
        return state | {
            "tuning": self._model.tuned(theta, key_from(context.rng()) // 2),
            "centre": np.concatenate([state["centre"][:size], posterior.likelihood.hidden]),
            "scales": posterior.likelihood.spread,
        }

    def _probe(self, state: State) -> State:
        guide, shape = self.sampler(state).guide, Shape.of(state)
        if not guide.admits(shape.centre):
            raise self._model.impossible(guide.point(shape.centre))
        factor = state["factor"][:, : 0 if len(guide.likelihood.hidden) else None]
        return _enter("trial", state | vars(peak.probed(guide, shape, factor)), {})

    def _stand_in(self, state: State) -> Posterior | None:
        if (index := state["stand_in"]) not in self._stand_ins:
            found = self._model.stand_in(state["theta"], index)
            self._stand_ins = {index: self.plan(state).posterior(found)}
        return self._stand_ins[index]

    def _peak(self, state: State, context: Context) -> State:
        real = self.sampler(state).guide
        climb, ended = peak.advance(self._stand_in(state) or real, _inner(state))
        shape = Shape.of(climb)
        if state["stand_in"] == 0:
            state = state | {"root": shape.root}
        if (ended or self._late(context)) and real.admits(shape.centre):
            # A sharp stand-in is flat right up to a cliff, which the first one feels from afar.
            shape = peak.narrowed(shape, state["root"]) if state["stand_in"] else shape
            return _enter("trial", state | vars(shape), {})
        if not ended:
            return _enter("peak", state, climb)
        state = state | {"stand_in": state["stand_in"] + 1}
        if self._stand_in(state) is None:
            raise self._model.impossible(real.point(shape.centre))
        return _enter("peak", state, peak.begin(shape))

    def _particles(self, state: State, context: Context) -> State:
        """Tune the number of particles at the centre: before the trial, and again after it."""
        if self._spec.particles is None and not self._late(context):
            guide = self.sampler(state).guide
            tuning, count, ended = particles.tune(
                guide, state["centre"], _inner(state), context.rng()
            )
            state = state | {"particles": count}
            if state["left"] and ended and count > particles.AFFORDABLE:
                return self._next({k: v for k, v in state.items() if k != "centre"}, context)
            if not ended:
                return _enter("particles", state, tuning)
        return self._ready(state, state["warmup"]) if state["warmup"] else self._probe(state)

    def _trial(self, state: State, context: Context) -> State:
        """Warm up one chain, to see whether a sampler suits or to improve a rough shape for all."""
        sampler, noisy = self.sampler(state), state["sampler"] == "pmmh"
        if not (state["left"] or noisy or len(sampler.posterior.likelihood.tuning)) or self._late(
            context
        ):
            return self._ready(state, sampler.default_warmup())
        trial = chain.copied(_inner(state))
        trial = trial or chain.begin(
            sampler, Shape.of(state), sampler.trial_length(), context.rng()
        )
        chain.warm(sampler, trial)
        if trial["iteration"] < trial["warmup"]:
            return _enter("trial", state, trial)
        if state["left"] and not sampler.suits(trial["last_window"]):
            return self._next(state, context)
        state = state | vars(Shape.of(trial)) | {"warmup": sampler.warmup_after_trial()}
        if noisy:
            return _enter("particles", state, {})
        return self._ready(self._tuned(state, context), state["warmup"])

    def _ready(self, state: State, warmup: int) -> State:
        warmup = warmup if self._spec.warmup is None else self._spec.warmup
        return _enter("ready", state | {"warmup": warmup, "factor": np.empty(0)}, {})
