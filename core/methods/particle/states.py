"""The `filter` and `smooth` jobs by particles."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.families.base import Family
from core.forms.nonlinear import marginal
from core.forms.nonlinear.complete import complete
from core.forms.nonlinear.filter import COLUMNS, GAIN
from core.forms.nonlinear.form import Filtered, log_likelihood_variance
from core.forms.nonlinear.lineage import even_groups
from core.forms.nonlinear.paths import draw_paths
from core.methods.base import Context, Method, Outcome, S, Step
from core.methods.particle.filters import LEAST_PARTICLES
from core.methods.particle.likelihood import log_likelihood, repeated_error
from core.numerics.codegen.native import padded
from core.numerics.random import key_from, split
from core.problem.problem import Problem
from core.problem.source import Draws
from core.reports.states import named_score, states_result
from core.schema.models.graph_checks import edge_parameters
from core.schema.progress import Progress
from core.schema.results import Message, Result
from core.state import State
from core.uncertainty.propagation import uncertainty_of

# The particles times steps, and the pairs of particles, that one step of a method takes on.
_STEP_PARTICLES, _STEP_PAIRS = 10_000_000, 60_000_000
# A path costs 30 times as much as a particle, and most of the error is the filter's.
_MOVES, _LEAST_PATHS = 20, 256
# Where paths cannot change their parents each filter is worth one path, so many are pooled.
_FILTERS, _POOLED_PATHS = 200, 64
# One run can miss a part of an error above this: see benchmarks/particle_errors.py. With the
# default particles the log-likelihood is then estimated afresh, and with the user's the error is.
_MOST_ERROR = 0.25
# Each draw of a posterior has this share of the particles, but no fewer than so many, and draws so
# many paths. A particle-step takes about so many nanoseconds.
_DRAW_SHARE, _LEAST_EACH, _DRAW_PATHS, _NANOSECONDS = 0.1, 500, 16, 5.0


@dataclass(frozen=True)
class Forward(State):
    """A filter with the random `key`, as far as its `trace` goes."""

    key: int
    trace: Matrix
    cloud: Matrix
    groups: Indices

    @staticmethod
    def of(key: int, run: Filtered) -> "Forward":
        return Forward(key, run.trace, run.cloud, run.groups)


@dataclass(frozen=True)
class Filtering(State):
    """`moments` (steps, 2, states) are the means and variances so far."""

    forward: Forward
    moments: Array


@dataclass(frozen=True)
class Reweighting(State):
    """`moments` and `score` are those of the last steps, whose first has the smoothed `weights`."""

    key: int
    weights: Vector
    moments: Array
    score: Vector
    forward: Forward | None = None


@dataclass(frozen=True)
class Pooling(State):
    """`moments` and `score` are means over so many `filters`, of which `forward` is the first."""

    key: int
    moments: Array
    score: Vector
    filters: int = 0
    forward: Forward | None = None


class _Particles(Method[S]):
    """By default a filter takes `budget` particle-steps, with at `most` so many particles."""

    budget, most = 20_000_000, 10_000

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form = family.nonlinear()
        assert form is not None
        self.form, self.theta, self.steps = form, uncertainty_of(problem).theta, len(form.timeline)
        default = min(max(self.budget // form.work, LEAST_PARTICLES), self.most)
        self.random = form.model.has_process_noise or form.model.has_random_start
        self.asked: int | None = getattr(problem.method, "particles", None)
        self.count = self.asked or (default if self.random else 1)

    @property
    def count_each(self) -> int:
        """The particles for each draw of a posterior. Without process noise they never move, so
        they cannot be spared."""
        share = _DRAW_SHARE if self.form.model.has_process_noise else 1.0
        return min(self.count, max(int(share * self.count), _LEAST_EACH))

    @property
    def draw_work(self) -> float:
        return 1e5 + _NANOSECONDS * self.form.work * (self.count_each + 30 * _DRAW_PATHS)

    def shown(self, moments: Array) -> Array:
        """Return (2, rows, the user's states) of `moments` (steps, 2, states)."""
        return moments[self.form.timeline.measured][:, :, : len(self.form.reported)].swapaxes(0, 1)

    def checked(self, run: Filtered) -> Filtered:
        if run.failed is not None:
            raise self.form.failure(run, self.theta)
        return run

    def report(self, moments: Array, forward: Forward | None, algorithm: str) -> Result:
        assert forward is not None
        form, trace = self.form, forward.trace
        mean, variance = self.shown(moments)
        value = float(trace[:, GAIN].sum())
        own = math.sqrt(log_likelihood_variance(trace, forward.cloud, forward.groups))
        error: float | None = own
        if own > _MOST_ERROR:
            afresh = None if self.asked else log_likelihood(form, self.theta, forward.key)
            if afresh is not None and math.isfinite(afresh.value):
                value, error = afresh
            else:
                error = repeated_error(form, self.theta, ~forward.key, self.count, trace, own)
        algorithm = f"{algorithm}, {self.count} particles" if self.random else "simulation"
        result = states_result(form.reported, mean, variance, value, algorithm)
        result.log_likelihood_mcse = error if self.random and self.count > 1 else None
        result.warnings = list(form.cautions(trace, self.theta, forward.key, self.count))
        return result


class ParticleFilter(_Particles[Filtering]):
    """Sequential importance resampling (Gordon, Salmond and Smith, 1993), a part at a time."""

    def init(self, context: Context) -> Filtering:
        # Making a generator for the one key would take as long as 5,000 particle-steps.
        n, key = len(self.form.model.states), split(context.seed - 2**63, 0)
        cloud, groups = np.zeros((n + 1, padded(self.count))), even_groups(self.count)
        return Filtering(Forward(key, np.empty((0, COLUMNS)), cloud, groups), np.empty((0, 2, n)))

    def step(self, state: Filtering, context: Context) -> Step[Filtering]:
        at, first = state.forward, len(state.forward.trace)
        length = max(_STEP_PARTICLES * self.steps // (self.form.work * self.count), 1)
        run = self.form.filter(
            self.theta, at.key, self.count,
            steps=slice(first, first + length), cloud=at.cloud, groups=at.groups, states=True,
        )  # fmt: skip
        at, moments = Forward.of(at.key, self.checked(run)), run.states
        if first:
            at = replace(at, trace=np.concatenate([state.forward.trace, run.trace]))
            moments = np.concatenate([state.moments, moments])
        state, fraction = Filtering(at, moments), len(at.trace) / self.steps
        return Step(state, Progress(fraction=fraction, phase="filter"), done=fraction == 1)

    def moments(self, theta: Vector, rng: np.random.Generator) -> Array | None:
        """See `core.methods.analyses.states`."""
        run = self.form.filter(theta, key_from(rng), self.count_each, states=True)
        return self.shown(run.states) if run.failed is None else None

    def result(self, state: Filtering, draws: Draws | None) -> Outcome:
        kind = "guided" if self.form.guided else "bootstrap"
        return Outcome(self.report(state.moments, state.forward, f"{kind} particle filter"))


class _Smoother(_Particles[S]):
    budget, most = 4_000_000, 6000

    def moments(self, theta: Vector, rng: np.random.Generator) -> Array | None:
        """See `core.methods.analyses.states`."""
        key, random = key_from(rng), self.random
        run = self.form.filter(theta, key, self.count_each, states=not random, history=random)
        if run.failed is not None or not random:
            return self.shown(run.states) if run.failed is None else None
        paths = draw_paths(self.form, theta, run, ~key, min(run.count, _DRAW_PATHS), _MOVES)
        return self.shown(np.stack([paths.mean(axis=2), paths.var(axis=2)], axis=1))

    def smoothed(self, state: Reweighting | Pooling, algorithm: str) -> Outcome:
        result = self.report(state.moments, state.forward, algorithm)
        score, model = state.score.copy(), self.form.model
        # A spread of zero has left the model, and an edge of a support breaks Fisher's identity.
        score[[i for i, p in enumerate(model.parameters) if p not in model.nodes]] = np.nan
        score[edge_parameters(model)] = np.nan
        result.score = named_score(self.family.parameters, score)
        return Outcome(result)


class ExactSmoother(_Smoother[Reweighting]):
    """The marginal smoother over all pairs of particles (Doucet, Godsill and Andrieu, 2000).

    The filter's history is too large for a checkpoint, and is made again after a pause.
    """

    most = 1000
    _history: Filtered | None = None

    def init(self, context: Context) -> Reweighting:
        weights, moments = (
            np.zeros(padded(self.count)),
            np.empty((0, 2, len(self.form.model.states))),
        )
        return Reweighting(key_from(context.rng()), weights, moments, np.zeros(len(self.theta)))

    def step(self, state: Reweighting, context: Context) -> Step[Reweighting]:
        if self._history is None:
            run = self.form.filter(self.theta, state.key, self.count, history=True)
            self._history = self.checked(run)
        last, entries = self.steps - len(state.moments), np.arange(len(self.theta))
        steps = slice(max(last - max(_STEP_PAIRS // self.count**2, 1), 0), last)
        moments, score, weights = marginal.smooth(
            self.form, self.theta, entries, self._history, steps, state.weights
        )
        moments, forward = (
            np.concatenate([moments, state.moments]),
            Forward.of(state.key, self._history),
        )
        state = Reweighting(state.key, weights, moments, state.score + score, forward)
        progress = Progress(fraction=1 - steps.start / self.steps, phase="smoother")
        return Step(state, progress, done=steps.start == 0)

    def result(self, state: Reweighting, draws: Draws | None) -> Outcome:
        return self.smoothed(state, "exact particle smoother")


class PathSmoother(_Smoother[Pooling]):
    """Backward simulation by Metropolis moves (Bunch and Godsill, 2013).

    Each step draws paths through one filter, and pools their moments with the earlier ones.
    """

    @cached_property
    def _filters(self) -> int:
        return _FILTERS if self.form.model.memory is None and self.random else 1

    def init(self, context: Context) -> Pooling:
        moments = np.zeros((self.steps, 2, len(self.form.model.states)))
        return Pooling(key_from(context.rng()), moments, np.zeros(len(self.theta)))

    def step(self, state: Pooling, context: Context) -> Step[Pooling]:
        form, theta, done = self.form, self.theta, state.filters
        key = split(~state.key, done) if done else state.key
        run = self.checked(form.filter(theta, key, self.count, history=True))
        count = max(self.count // 3, _LEAST_PATHS) if self._filters == 1 else _POOLED_PATHS
        paths = draw_paths(form, theta, run, ~key, min(self.count, count), _MOVES)
        score = complete(form, theta, np.arange(len(theta)), paths, informed=False).gradient
        share, (mean, variance) = 1 / (done + 1), state.moments.transpose(1, 0, 2)
        gap = paths.mean(axis=2) - mean
        variance = (1 - share) * (variance + share * gap**2) + share * paths.var(axis=2)
        state = replace(
            state,
            filters=done + 1,
            moments=np.stack([mean + share * gap, variance], axis=1),
            score=state.score + share * (score - state.score),
            forward=state.forward or Forward.of(key, run),
        )
        progress = Progress(fraction=state.filters / self._filters, phase="smoother")
        return Step(state, progress, done=state.filters == self._filters)

    def result(self, state: Pooling, draws: Draws | None) -> Outcome:
        algorithm = "backward simulation by Metropolis moves"
        if self._filters > 1:
            algorithm = f"ancestral paths of {self._filters} filters"
        outcome = self.smoothed(state, algorithm)
        if (
            getattr(self.problem.method, "smoother", None) == "exact"
            and self.form.model.memory != 0
        ):
            message = (
                "A deterministic state has no transition density, so paths were drawn instead."
            )
            outcome.result.notes = [Message(code="no_exact_smoother", message=message)]
        return outcome
