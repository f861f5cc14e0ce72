"""The `filter` and `smooth` jobs by particles."""

from functools import cached_property

import numpy as np

from core.arrays import Array, Matrix
from core.families.base import Family
from core.forms.nonlinear import marginal
from core.forms.nonlinear.complete import complete
from core.forms.nonlinear.filter import GAIN
from core.forms.nonlinear.form import Filtered
from core.forms.nonlinear.paths import draw_paths
from core.methods.base import Context, Method, Outcome, State, Step
from core.numerics.codegen.native import padded
from core.numerics.random import key_from, split
from core.problem.problem import Problem
from core.problem.source import Draws
from core.reports.states import named_score, states_result
from core.schema.models.graph_checks import edge_parameters
from core.schema.progress import Progress
from core.schema.results import Message, Result
from core.uncertainty.propagation import uncertainty_of

# The particles times steps, and the pairs of particles, that one step of a method takes on.
STEP_PARTICLES, _STEP_PAIRS = 10_000_000, 60_000_000
# A path costs 30 times as much as a particle, and most of the error is the filter's.
_MOVES, _LEAST_PATHS = 20, 256
# Where paths cannot change their parents each filter is worth one path, so many are pooled.
_FILTERS = 200


class _Particles(Method):
    budget, most = 2e7, 10_000

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form = family.nonlinear()
        assert form is not None
        self.form, self.theta, self.steps = form, uncertainty_of(problem).theta, len(form.timeline)
        default = int(np.clip(self.budget // form.work, 200, self.most))
        self.random = form.model.has_process_noise or form.model.has_random_start
        self.count: int = getattr(problem.method, "particles", None) or (
            default if self.random else 1
        )

    def checked(self, run: Filtered) -> Filtered:
        if run.failed is not None:
            raise self.form.failure(run, self.theta)
        return run

    def report(self, moments: Array, trace: Matrix, key: int, algorithm: str) -> Result:
        form = self.form
        shown = moments[form.timeline.measured][:, :, : len(form.reported)]
        value = float(trace[:, GAIN].sum())
        algorithm = f"{algorithm}, {self.count} particles" if self.random else "simulation"
        result = states_result(form.reported, shown[:, 0], shown[:, 1], value, algorithm)
        result.warnings = list(form.cautions(trace, self.theta, key, self.count))
        return result


class ParticleFilter(_Particles):
    def init(self, context: Context) -> State:
        n = len(self.form.model.states)
        return {
            "key": key_from(context.rng()),
            "cloud": np.zeros((n + 1, padded(self.count))),
            "trace": np.empty((0, 3)),
            "moments": np.empty((0, 2, n)),
        }

    def step(self, state: State, context: Context) -> Step:
        first, cloud = len(state["trace"]), state["cloud"]
        steps = slice(
            first, first + max(STEP_PARTICLES * self.steps // (self.form.work * self.count), 1)
        )
        run = self.form.filter(
            self.theta, state["key"], self.count, steps=steps, cloud=cloud, states=True
        )
        state = state | {
            "cloud": self.checked(run).cloud,
            "trace": np.concatenate([state["trace"], run.trace]),
            "moments": np.concatenate([state["moments"], run.states]),
        }
        fraction = len(state["trace"]) / self.steps
        return Step(state, Progress(fraction=fraction, phase="filter"), done=fraction == 1)

    def result(self, state: State, draws: Draws | None) -> Outcome:
        kind = "guided" if self.form.guided else "bootstrap"
        algorithm = f"{kind} particle filter"
        return Outcome(self.report(state["moments"], state["trace"], state["key"], algorithm))


class _Smoother(_Particles):
    budget, most = 4e6, 6000

    def smoothed(self, state: State, moments: Array, algorithm: str) -> Outcome:
        result = self.report(moments, state["trace"], state["key"], algorithm)
        score, model = state["score"].copy(), self.form.model
        # A spread of zero has left the model, and an edge of a support breaks Fisher's identity.
        score[[i for i, p in enumerate(model.parameters) if p not in model.nodes]] = np.nan
        score[edge_parameters(model)] = np.nan
        result.score = named_score(self.family.parameters, score)
        return Outcome(result)


class ExactSmoother(_Smoother):
    """The filter's history is too large for a checkpoint, and is made again after a pause."""

    most = 1000

    _history: Filtered | None = None

    def init(self, context: Context) -> State:
        return {
            "key": key_from(context.rng()),
            "weights": np.zeros(padded(self.count)),
            "moments": np.empty((0, 2, len(self.form.model.states))),
            "score": np.zeros(len(self.theta)),
        }

    def step(self, state: State, context: Context) -> Step:
        if self._history is None:
            run = self.form.filter(self.theta, state["key"], self.count, history=True)
            self._history = self.checked(run)
        last = self.steps - len(state["moments"])
        steps = slice(max(last - max(_STEP_PAIRS // self.count**2, 1), 0), last)
        moments, score, weights = marginal.smooth(
            self.form,
            self.theta,
            np.arange(len(self.theta)),
            self._history,
            steps,
            state["weights"],
        )
        state = state | {
            "weights": weights,
            "moments": np.concatenate([moments, state["moments"]]),
            "score": state["score"] + score,
            "trace": self._history.trace,
        }
        progress = Progress(fraction=1 - steps.start / self.steps, phase="smoother")
        return Step(state, progress, done=steps.start == 0)

    def result(self, state: State, draws: Draws | None) -> Outcome:
        return self.smoothed(state, state["moments"], "exact particle smoother")


class PathSmoother(_Smoother):
    """Each step draws paths through one filter, and pools their moments with the earlier ones."""

    @cached_property
    def _filters(self) -> int:
        return _FILTERS if self.form.model.memory is None and self.random else 1

    def init(self, context: Context) -> State:
        moments = np.zeros((self.steps, 2, len(self.form.model.states)))
        return {
            "key": key_from(context.rng()),
            "done": 0,
            "moments": moments,
            "score": 0 * self.theta,
        }

    def step(self, state: State, context: Context) -> Step:
        form, theta, done = self.form, self.theta, state["done"]
        key = split(~state["key"], done) if done else state["key"]
        run = self.checked(form.filter(theta, key, self.count, history=True))
        count = min(self.count, max(self.count // 3, _LEAST_PATHS) if self._filters == 1 else 64)
        paths = draw_paths(form, theta, run, ~key, count, _MOVES)
        score = complete(form, theta, np.arange(len(theta)), paths, informed=False).gradient
        share, (mean, variance) = 1 / (done + 1), state["moments"].transpose(1, 0, 2)
        gap = paths.mean(axis=2) - mean
        variance = (1 - share) * (variance + share * gap**2) + share * paths.var(axis=2)
        state = state | {
            "done": done + 1,
            "moments": np.stack([mean + share * gap, variance], axis=1),
            "score": state["score"] + share * (score - state["score"]),
            "trace": state.get("trace", run.trace),
        }
        progress = Progress(fraction=(done + 1) / self._filters, phase="smoother")
        return Step(state, progress, done=done + 1 == self._filters)

    def result(self, state: State, draws: Draws | None) -> Outcome:
        algorithm = "backward simulation by Metropolis moves"
        if self._filters > 1:
            algorithm = f"ancestral paths of {self._filters} filters"
        outcome = self.smoothed(state, state["moments"], algorithm)
        if (
            getattr(self.problem.method, "smoother", None) == "exact"
            and self.form.model.memory != 0
        ):
            message = (
                "A deterministic state has no transition density, so paths were drawn instead."
            )
            outcome.result.notes = [Message(code="no_exact_smoother", message=message)]
        return outcome
