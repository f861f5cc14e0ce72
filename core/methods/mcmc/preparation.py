"""What comes before the chains: a point estimate, the modes, a preconditioner and a sampler."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.families.base import Family
from core.forms.bayesian import Bayesian, SampledParameters
from core.methods.base import Context
from core.methods.choice import estimator_for
from core.methods.estimator import Estimator
from core.methods.mcmc import chain, laplace, particles, scales
from core.methods.mcmc.chain import Chain
from core.methods.mcmc.factory import PARTICLE_SAMPLERS, SamplerFactory, public_name
from core.methods.mcmc.folding import Mode
from core.methods.mcmc.locating import Doubt, Locator, Measuring, Peaks, is_surveyed
from core.methods.mcmc.particles import ParticleTuning
from core.methods.mcmc.preconditioner import Preconditioner
from core.methods.mcmc.sampler import AnySampler
from core.methods.mcmc.target import Target
from core.methods.optima.survey import MOST_MODES, Surveying
from core.numerics.random import key_from
from core.problem.problem import Problem
from core.reports.derived import invariants
from core.schema.methods.mcmc import McmcSpec
from core.state import State
from core.uncertainty.estimate import Estimate

# The covariance of a larger estimate is not worth carrying.
_FACTOR_VALUES = 40_000
# The shares of `max_seconds` that the point estimate may use, and the whole preparation.
_ESTIMATE_SHARE, _PREPARATION_SHARE = 0.25, 0.4


@dataclass(frozen=True)
class Setup(State):
    """What every chain is given.

    `undetermined` names the poles and gains that the data leave open. `tuning` is that of the
    likelihood, if it was fitted. A `hurried` setup was cut short by `max_seconds`. `modes` are the
    posterior's if it has several, and `doubt` says why there may be more.
    """

    sampled: SampledParameters
    undetermined: tuple[str, ...]
    sampler: str
    particles: int
    preconditioner: Preconditioner
    tuning: Vector | None = None
    warmup: int = 0
    hurried: bool = False
    modes: tuple[Mode, ...] = ()
    doubt: Doubt | None = None


@dataclass(frozen=True)
class Estimating(State):
    """The point estimate is under way, by the named `algorithm`: anew, once there are `peaks`."""

    algorithm: str = ""
    estimator: Any = None
    peaks: Peaks | None = None


@dataclass(frozen=True)
class Estimated(State):
    """What the point estimate has settled, unless it has `failed`.

    `factor` is that of its covariance, and may have no columns. `sampler` is named if chains have
    draws already, whose posterior must then stay as it is.
    """

    sampled: SampledParameters
    undetermined: tuple[str, ...]
    factor: Matrix
    failed: bool = False
    sampler: str | None = None


@dataclass(frozen=True)
class Locating(State):
    """The survey of the posterior is under way, or else the measuring of its `peaks`."""

    estimated: Estimated
    phase: Surveying | Measuring
    peaks: Peaks


@dataclass(frozen=True)
class Climbing(State):
    """The search for the mode of this `surrogate`, or of the posterior itself if it has none.

    `first_root` is the root that the first surrogate gave.
    """

    search: laplace.Climb
    surrogate: int = 0
    first_root: Matrix | None = None


@dataclass(frozen=True)
class Trial(State):
    """One chain warms up, to see whether a sampler suits or to improve a preconditioner for all."""

    chain: Chain | None = None


@dataclass(frozen=True)
class Candidate(State):
    """The sampler in `setup` is being tried, and if it fails those that are `untried` will be.

    `factor` is that of the point estimate's covariance, and may have no columns. `peak` is the θ of
    the heaviest mode, which is `weighed` if it had rivals.
    """

    setup: Setup
    untried: tuple[str, ...]
    factor: Matrix
    peak: Vector | None = None
    weighed: bool = False
    phase: Climbing | ParticleTuning | Trial = Trial()


Preparing: TypeAlias = Estimating | Locating | Candidate


class Preparation:
    """Estimating and Locating, and then for each candidate until one will do: Climbing or
    ParticleTuning, and a Trial. It ends in a `Setup`."""

    def __init__(self, problem: Problem, family: Family, model: Bayesian, spec: McmcSpec) -> None:
        self._problem, self._family, self._model, self._spec = problem, family, model, spec
        self._factory: SamplerFactory | None = None
        self._locator: Locator | None = None
        self._surrogates: dict[int, Target | None] = {}

    def factory(self, sampled: SampledParameters, modes: tuple[Mode, ...] = ()) -> SamplerFactory:
        known = self._factory
        if known is None or known.sampled is not sampled or len(known.modes) < len(modes):
            known = self._factory = SamplerFactory(self._spec, self._model, sampled, modes)
        return known

    def sampler(self, setup: Setup) -> AnySampler:
        sampler = self.factory(setup.sampled, setup.modes).sampler(setup.sampler, setup.particles)
        if len(tuning := sampler.target.likelihood.tuning) and setup.tuning is not None:
            tuning[:] = setup.tuning
        return sampler

    def again(
        self,
        sampled: SampledParameters,
        undetermined: tuple[str, ...],
        sampler: str,
        context: Context,
    ) -> Preparing:
        """Begin for chains that have draws already: with their posterior and, if it may be, their
        kind of sampler."""
        factor = np.empty((len(sampled.theta), 0))
        return self._survey(Estimated(sampled, undetermined, factor, sampler=sampler), context)

    def advance(self, state: Preparing, context: Context) -> Preparing | Setup:
        if isinstance(state, Estimating):
            return self._estimate(state, context)
        if isinstance(state, Locating):
            return self._locate(state, context)
        match state.phase:
            case Climbing():
                return self._climb(state, state.phase, context)
            case ParticleTuning():
                return self._tune_particles(state, state.phase, context)
            case Trial():
                return self._try(state, state.phase, context)

    def _late(self, context: Context) -> bool:
        return context.seconds > _PREPARATION_SHARE * self._spec.seconds

    @cached_property
    def _estimator(self) -> Estimator[Any] | None:
        if (method := self._model.optimiser(self._spec.sampler)) is None:
            return None
        seconds = min(_ESTIMATE_SHARE * self._spec.seconds, 1e9)
        problem = replace(self._problem, method=method.model_copy(update={"max_seconds": seconds}))
        if problem.parameters.links and (unseen := self._model.unseen).any():
            start = np.where(unseen, self._family.start(0, Context(0).rng), np.nan)
            problem = replace(problem, parameters=problem.parameters.starting_from(start))
            problem = problem.holding(np.flatnonzero(unseen))
        return estimator_for(problem)

    def _estimate(self, state: Estimating, context: Context) -> Preparing:
        estimate, estimator, peaks, failed = None, self._estimator, state.peaks, False
        start = peaks.thetas[0] if peaks and peaks.thetas else None
        try:
            if estimator is not None:
                algorithm = type(estimator).__name__
                inner = state.estimator
                if state.algorithm != algorithm:
                    inner = estimator.init(replace(context, start=start))
                step = estimator.step(inner, context)
                if not step.done:
                    return Estimating(algorithm, step.state, peaks)
                estimate = estimator.estimate(step.state)
        except EstimationError:
            # Priors can make a posterior sound where the likelihood has no maximum to climb to.
            failed = peaks is None and self._family.has_blind_start
            if not (failed or self._family.parameters.priors or self._family.parameters.links):
                raise
        theta = estimate.theta if estimate else start
        theta = self._family.start(0, context.rng) if theta is None else theta
        sampled = self._model.sampled(theta, estimate, self._spec.sampler)
        small = estimate is not None and estimate.factor.size <= _FACTOR_VALUES
        factor = estimate.factor if estimate and small else np.empty((len(theta), 0))
        estimated = Estimated(sampled, self._undetermined(estimate), factor, failed)
        if peaks is None:
            return self._survey(estimated, context)
        return self._locate(Locating(estimated, Measuring(), peaks), context)

    def _locator_for(self, sampled: SampledParameters) -> Locator:
        if self._locator is None or self._locator.factory.sampled is not sampled:
            self._locator = Locator(self._family, self.factory(sampled))
        return self._locator

    def _survey(self, estimated: Estimated, context: Context) -> Preparing:
        if self._spec.prior_only or not is_surveyed(self._family):
            return self._first(estimated, Peaks(), (), context)
        return Locating(estimated, self._locator_for(estimated.sampled).begin(), Peaks())

    def _locate(self, state: Locating, context: Context) -> Preparing:
        estimated, phase, peaks = state.estimated, state.phase, state.peaks
        locator, late = self._locator_for(estimated.sampled), self._late(context)
        if isinstance(phase, Surveying):
            if isinstance(found := locator.survey(phase, context, late), Surveying):
                return replace(state, phase=found)
            # Default priors, and what counts as undetermined, follow from the estimate.
            if (found.moved or estimated.failed) and estimated.sampler is None:
                return Estimating(peaks=found)
            phase, peaks = Measuring(), found
        if len(peaks.thetas) < 2:
            return self._first(estimated, peaks, (), context)
        if phase.done < len(peaks.thetas) and not late:
            return Locating(estimated, locator.measure(phase, peaks.thetas[phase.done]), peaks)
        modes = locator.modes(phase)
        if phase.done < len(peaks.thetas) or len(modes) > MOST_MODES:
            peaks = replace(peaks, doubt="late" if late else "too_many")
        if modes:
            peaks = replace(peaks, thetas=(modes[0].theta,))
        return self._first(estimated, peaks, modes[:MOST_MODES], context)

    def _undetermined(self, estimate: Estimate | None) -> tuple[str, ...]:
        """Return the names of the poles and gains that the data do not determine."""
        if estimate is None or estimate.null_space is None or not estimate.null_space.any():
            return ()
        if (found := invariants(self._family, estimate.theta)) is None:
            return ()
        std = estimate.asymptotic.without(self._family.parameters.nuisance).bounds(found[1]).std
        return tuple(name for name, value in zip(found[0], std, strict=True) if np.isnan(value))

    def _first(
        self, estimated: Estimated, peaks: Peaks, modes: tuple[Mode, ...], context: Context
    ) -> Candidate:
        sampled, several = estimated.sampled, modes if len(modes) > 1 else ()
        names = self.factory(sampled, several).candidates()
        names = [name for name in names if public_name(name) == estimated.sampler] or names
        setup = Setup(sampled, estimated.undetermined, "", 0, _NO_PRECONDITIONER)
        setup = replace(setup, modes=several, doubt=peaks.doubt)
        # The estimate's covariance may be that of another mode.
        factor, peak = estimated.factor[:, : 0 if modes else None], next(iter(peaks.thetas), None)
        return self._next(Candidate(setup, tuple(names), factor, peak, bool(modes)), context)

    def _next(self, state: Candidate, context: Context) -> Candidate:
        """Turn to the next sampler, keeping the preconditioner if its coordinates are the same."""
        name, untried, sampled = state.untried[0], state.untried[1:], state.setup.sampled
        count = self._spec.particles or PARTICLE_SAMPLERS[name] if name in PARTICLE_SAMPLERS else 0
        setup = replace(state.setup, sampler=name, particles=count, warmup=0)
        state = replace(state, setup=setup, untried=untried, phase=Trial())
        if untried and not self.factory(sampled, setup.modes).offered(name, count):
            return self._next(state, context)
        guide = self.sampler(setup).guide
        if len(setup.preconditioner.centre) == guide.size and name != "pmmh":
            return state
        if state.weighed and state.peak is not None:
            start = guide.first_preconditioner(state.peak)
        else:
            start = scales.best_start(guide, state.peak)
        state = _with(state, start)
        if name == "pmmh":
            return replace(state, phase=ParticleTuning())
        if not guide.likelihood.has_mode:
            return self._probe(replace(state, setup=self._tuned(state.setup, context)))
        wanders = name == "gibbs" and (sampled.basis | sampled.unidentified).any()
        return replace(state, phase=Climbing(laplace.begin(start, newton=not wanders)))

    def _tuned(self, setup: Setup, context: Context) -> Setup:
        """Fit the meaning of the hidden values to the centre, which begins their scales anew."""
        target, old = self.sampler(setup).target, setup.preconditioner
        if not len(target.likelihood.tuning):
            return setup
        tuning = self._model.tuned(target.theta(old.centre), key_from(context.rng()) // 2)
        centre = np.concatenate([old.centre[: target.space.size], target.likelihood.hidden])
        new = Preconditioner(centre, old.root, target.likelihood.spread)
        return replace(setup, tuning=tuning, preconditioner=new)

    def _probe(self, state: Candidate) -> Candidate:
        guide, start = self.sampler(state.setup).guide, state.setup.preconditioner
        if not guide.admits(start.centre):
            raise self._model.impossible(guide.point(start.centre))
        factor = state.factor[:, : 0 if len(guide.likelihood.hidden) else None]
        return replace(_with(state, scales.probed(guide, start, factor)), phase=Trial())

    def _surrogate(self, sampled: SampledParameters, index: int) -> Target | None:
        if index not in self._surrogates:
            found = self._model.surrogate(sampled.theta, index)
            self._surrogates = {index: self.factory(sampled).target(found)}
        return self._surrogates[index]

    def _climb(self, state: Candidate, phase: Climbing, context: Context) -> Candidate:
        real, sampled = self.sampler(state.setup).guide, state.setup.sampled
        search, ended = laplace.advance(
            self._surrogate(sampled, phase.surrogate) or real, phase.search
        )
        found, first_root = search.preconditioner, phase.first_root
        if (ended or self._late(context)) and real.admits(found.centre):
            # A sharp surrogate is flat right up to a cliff, which the first one feels from afar.
            found = found if first_root is None else scales.narrowed(found, first_root)
            return replace(_with(state, found), phase=Trial())
        if not ended:
            return replace(state, phase=replace(phase, search=search))
        if self._surrogate(sampled, phase.surrogate + 1) is None:
            raise self._model.impossible(real.point(found.centre))
        first_root = found.root if first_root is None else first_root
        return replace(state, phase=Climbing(laplace.begin(found), phase.surrogate + 1, first_root))

    def _tune_particles(
        self, state: Candidate, phase: ParticleTuning, context: Context
    ) -> Candidate | Setup:
        """Tune the number of particles at the centre: before the trial, and again after it."""
        setup = state.setup
        if self._spec.particles is None and not self._late(context):
            guide, centre = self.sampler(setup).guide.whole, setup.preconditioner.centre
            unfinished, count = particles.tune(guide, centre, phase, context.rng())
            state = replace(state, setup=(setup := replace(setup, particles=count)))
            if unfinished is not None:
                return replace(state, phase=unfinished)
            if setup.modes:
                setup = replace(setup, particles=max(count, particles.LEAST_FOR_MODES))
                state = replace(state, setup=setup)
            if state.untried and count > particles.AFFORDABLE:
                return self._next(_with(state, _NO_PRECONDITIONER), context)
        return self._ready(setup, context) if setup.warmup else self._probe(state)

    def _try(self, state: Candidate, phase: Trial, context: Context) -> Candidate | Setup:
        setup = state.setup
        sampler, noisy = self.sampler(setup), setup.sampler == "pmmh"
        useful = state.untried or noisy or len(sampler.target.likelihood.tuning)
        if not useful or self._late(context):
            return self._ready(replace(setup, warmup=sampler.default_warmup()), context)
        trial = phase.chain or chain.begin(
            sampler, setup.preconditioner, sampler.trial_length(), context.rng()
        )
        trial = chain.warm(sampler, trial)
        if trial.warming:
            return replace(state, phase=Trial(trial))
        assert trial.last_tally is not None
        if state.untried and not sampler.suits(trial.last_tally):
            return self._next(state, context)
        fitted, warmup = trial.sampler.preconditioner, sampler.warmup_after_trial()
        setup = replace(setup, preconditioner=fitted, warmup=warmup)
        if noisy:
            return replace(state, setup=setup, phase=ParticleTuning())
        return self._ready(self._tuned(setup, context), context)

    def _ready(self, setup: Setup, context: Context) -> Setup:
        warmup = setup.warmup if self._spec.warmup is None else self._spec.warmup
        return replace(setup, warmup=warmup, hurried=self._late(context))


_NO_PRECONDITIONER = Preconditioner(np.empty(0), np.empty((0, 0)), np.empty(0))


def _with(state: Candidate, preconditioner: Preconditioner) -> Candidate:
    return replace(state, setup=replace(state.setup, preconditioner=preconditioner))
