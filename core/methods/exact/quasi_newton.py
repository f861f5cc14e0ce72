"""Maximum likelihood by quasi-Newton steps, each with its gradient from one smoother pass."""

from dataclasses import replace

import numpy as np

from core.arrays import Vector
from core.errors import EstimationError
from core.families.base import Family
from core.methods.base import Context, State, Step
from core.methods.exact.ascent import Ascent
from core.methods.exact.covariance import estimate_at
from core.methods.optimiser import Optimiser
from core.problem.problem import Problem
from core.schema.methods.base import OptimiserSpec
from core.schema.progress import Progress
from core.uncertainty.estimate import Estimate

TOLERANCE = 1e-5
# The nanoseconds of work in one step, which is never less than one iteration.
_STEP_WORK = 3e7
# Optima whose log-likelihoods differ by less than this count as one.
SAME_OPTIMUM = 0.05


class QuasiNewton(Optimiser):
    """The state holds `theta`, its `value`, the `trace`, and the `phase` that comes next, and
    under `best_` the same for the best climb that has ended."""

    algorithm = "quasi-Newton on the exact likelihood"
    most_iterations = 2000

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec = family.linear_gaussian(), problem.method
        assert form is not None and isinstance(spec, OptimiserSpec)
        self.form, self._max_seconds = form, spec.max_seconds
        self.tolerance = spec.tolerance or TOLERANCE
        self.limit = spec.max_iterations or self.most_iterations
        self.may_restart = spec.max_iterations is None
        self.ascent = Ascent(form, self.tolerance)
        self._per_step = int(np.clip(_STEP_WORK / form.work(), 1, 50))

    @classmethod
    def suits(cls, problem: Problem, family: Family) -> bool:
        wanted = {"loss": "quadratic", "focus": "prediction", "predictor": "auto"}
        plain = all(getattr(problem.method, key, value) == value for key, value in wanted.items())
        particles = getattr(problem.method, "particles", None)
        return plain and particles is None and family.linear_gaussian() is not None

    def init(self, context: Context) -> State:
        # Numbers below 100 are kept for the first branch's own second thoughts.
        state = {"tried": 0, "found": 0, "best_value": -np.inf}
        state = self._start(state, 100 * (context.branch or 0), context)
        if state["value"] == -np.inf:
            raise _astray("the likelihood is not finite there")
        return state

    def _start(self, state: State, index: int, context: Context) -> State:
        theta = self.family.start(index, context.rng)
        fresh = {"theta": theta, "value": self.value_at(theta), "trace": np.empty(0)}
        return self.begin(state | fresh)

    def value_at(self, theta: Vector) -> float:
        return self.form.log_likelihood(theta)

    def begin(self, state: State) -> State:
        return state | self.ascent.begin(state["theta"], state["value"]) | {"phase": "climbing"}

    def iterate(self, state: State) -> State:
        """Return the state after one iteration, or after finding that there is none to take."""
        state, status = self.ascent.iterate(state)
        return state | {"phase": status}

    def step(self, state: State, context: Context) -> Step:
        late, trace = context.seconds >= self._max_seconds, list[float]()
        left = self.limit - len(state["trace"])
        for _ in range(1 if late else self._per_step):
            before = state["value"]
            try:
                state = self.iterate(state)
            except (FloatingPointError, np.linalg.LinAlgError) as error:
                if not state["tried"]:
                    raise _astray(str(error)) from None
                state = state | {"phase": "stuck", "value": -np.inf}
            if state["value"] > before:
                trace.append(state["value"])
            if (ended := state["phase"] in ("converged", "stuck")) or len(trace) == left:
                break
        state = state | {"trace": np.concatenate([state["trace"], trace])}
        count = len(state["trace"])
        progress = Progress(
            fraction=max(count / self.limit, count / (count + 100)),
            phase=state["phase"],
            iteration=count,
            log_likelihood=state["value"],
        )
        if not (ended or late or count == self.limit):
            return Step(state, progress)
        state = self._keep_best(state)
        record = state["best_theta"], state["tried"], state["found"], len(state["best_trace"])
        may_restart = self.may_restart and not (late or context.branch)
        if may_restart and self.family.second_thoughts(*record):
            again = self._start(state, state["tried"], context)
            if again["value"] > -np.inf:
                return Step(again, progress)
        return Step(state, progress, done=True)

    def _keep_best(self, state: State) -> State:
        gain = state["value"] - state["best_value"]
        found = 1 if gain > SAME_OPTIMUM else state["found"] + (gain > -SAME_OPTIMUM)
        state = state | {"tried": state["tried"] + 1, "found": int(found)}
        # Among equal optima the first is kept, so that rounding does not decide.
        if gain > (SAME_OPTIMUM if state.get("best_phase") == "converged" else 0.0):
            state |= {f"best_{key}": state[key] for key in ("value", "theta", "trace", "phase")}
        return state

    def cost(self, state: State) -> float:
        return -float(state["best_value"])

    def theta(self, state: State) -> Vector:
        return self.form.canonical(state["best_theta"])

    def estimate(self, state: State) -> Estimate:
        try:
            estimate = estimate_at(
                self.form, state["best_theta"], -self.cost(state), self.algorithm
            )
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise _astray(str(error)) from None
        trace = state["best_trace"] if len(state["best_trace"]) else np.array([state["best_value"]])
        return replace(
            estimate,
            converged=state["best_phase"] == "converged",
            iterations=len(trace),
            trace={"log_likelihood": trace},
        )


def _astray(cause: str) -> EstimationError:
    return EstimationError(
        "model.parameters",
        f"The search could not go on from its values: {cause}.",
        "Give starting values with some noise on every output, or use a lower order.",
    )
