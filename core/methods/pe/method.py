"""Prediction error as a method: stages and automatic restarts over `Descent`."""

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.families.base import Family
from core.forms.losses import Loss
from core.forms.predictor import Predictor
from core.methods.base import Context, State, Step
from core.methods.optimiser import Optimiser
from core.methods.pe.covariance import spread
from core.methods.pe.descent import LEAST_DAMPING, Descent
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.progress import Progress
from core.uncertainty.estimate import Estimate

MAX_ITERATIONS = 500
TOLERANCE = 1e-4
# The multiplications in one step, which is never less than one iteration.
_STEP_WORK = 2e8
# The tolerance of an interim stage, for each nuisance entry.
_ROUGH = 0.02
# Optima whose losses differ by less than this count as one.
_SAME = 0.05
# A restart that is still behind the best after this many iterations is given up.
_TRIAL = 50
# A descent that has taken this many iterations is extrapolated after each leg of so many more.
_CRAWLING, _LEG = 15, 2


class PredictionError(Optimiser):
    """The state holds the descent under way, and under `best_` the best that has ended.

    `thetas` are the optima of the stages that have ended, and `trace` follows the first stage.
    """

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        assert isinstance(problem.method, PeSpec)
        self._spec = problem.method
        self._limit = problem.method.max_iterations or MAX_ITERATIONS
        self._stages = family.predictors(problem.method)
        # Errors this small are rounding, and the likelihood of noise-free data must stay finite.
        self._floor = np.square(1e-10 * problem.data.output_moments[1])
        work = problem.data.y.size * (10 + problem.model.unknowns(problem.data, problem.parameters))
        self._per_step = max(1, min(50, int(_STEP_WORK / (20 * work))))
        # The descent that the last step left off, whose errors need not be computed again.
        self._last: Descent | None = None

    @classmethod
    def suits(cls, problem: Problem, family: Family) -> bool:
        return isinstance(problem.method, PeSpec) and bool(family.predictors(problem.method))

    def init(self, context: Context) -> State:
        # Numbers below 100 are kept for the first branch's own second thoughts.
        theta = self.family.start(100 * (context.branch or 0), context.rng)
        return self._begin({"tried": 0, "found": 0, "spent": 0, "best_cost": np.inf}, theta)

    def _begin(self, state: State, theta: Vector) -> State:
        fresh = {"thetas": np.empty((0, len(theta))), "trace": np.empty(0), "converged": True}
        return self._enter(state | fresh | {"cost": np.inf}, theta)

    def _enter(self, state: State, theta: Vector) -> State:
        point = self._stages[len(state["thetas"])].encode(theta)
        descent = {"damping": LEAST_DAMPING, "slow": 0, "walled": False, "iteration": 0}
        return state | descent | {"point": point, "marks": np.array([point, point])}

    def step(self, state: State, context: Context) -> Step:
        try:
            state, ended = self._descend(state, context.seconds >= self._spec.max_seconds)
        except FloatingPointError as error:
            if np.isinf(state["best_cost"]):
                raise EstimationError(
                    "model.parameters",
                    f"The search could not go on from its starting values: {error}.",
                    "Give starting values for which the predictor is stable, or more `starts`.",
                ) from None
            state, ended = state | {"cost": np.inf}, True
        trace = state["trace"]
        progress = Progress(
            fraction=len(trace) / (len(trace) + 20),
            phase="descent",
            iteration=len(trace),
            log_likelihood=trace[-1] if len(trace) else None,
        )
        if not ended:
            return Step(state, progress)
        state = self._keep_best(state)
        in_time = context.seconds < self._spec.max_seconds and state["spent"] < self._limit
        theta, tried, found = state["best_thetas"][-1], state["tried"], state["found"]
        doubted = in_time and not context.branch
        if doubted and self.family.second_thoughts(theta, tried, found, len(state["best_trace"])):
            return Step(self._begin(state, self.family.start(tried, context.rng)), progress)
        return Step(state, progress, done=True)

    def _descent(self, predictor: Predictor, state: State) -> Descent:
        point, last, self._last = state["point"], self._last, None
        if last is not None and last.point is point:
            errors, loss = last.errors, last.loss
        else:
            found = predictor.errors(point)
            if found is None or np.isinf(found).any():
                raise FloatingPointError("the predictor is unstable there")
            errors, loss = found, Loss(self._spec.loss, found, predictor, self._floor)
        if loss.count < self.problem.data.observations or not np.isfinite(loss.value):
            raise FloatingPointError("the predictions are not finite there")
        settings = state["damping"], state["slow"], state["walled"]
        return Descent(predictor, point, errors, loss, self._floor, *settings)

    def _descend(self, state: State, late: bool) -> tuple[State, bool]:
        """Iterate for one step; also return whether the last stage has ended."""
        stage = len(state["thetas"])
        predictor = self._stages[stage]
        descent = self._descent(predictor, state)
        loss = descent.loss
        left = self._limit - state["iteration"]
        if state["iteration"] >= _TRIAL and min(state["cost"], loss.value) > state["best_cost"]:
            left = 1
        trace, converged = list[float](), False
        tolerance = self._spec.tolerance or TOLERANCE
        if predictor.interim:
            # Fitting the noise gains half a unit for each nuisance, and prepares nothing.
            tolerance = max(tolerance, _ROUGH * predictor.nuisance.sum())
        while not converged and len(trace) < min(left, 1 if late else self._per_step):
            converged = descent.iterate(tolerance)
            count = state["iteration"] + len(trace) + 1
            if count % _LEG == 0:
                # A robust scale does not minimise the loss, so values at two scales do not compare.
                if count > _CRAWLING and not converged and self._spec.loss == "quadratic":
                    descent.leap(state["marks"][0])
                state = state | {"marks": np.array([state["marks"][1], descent.point])}
            trace.append(descent.loss.log_likelihood(descent.errors))
        state = state | {
            "point": descent.point,
            "damping": descent.damping,
            "slow": descent.slow,
            "walled": descent.walled,
            "iteration": state["iteration"] + len(trace),
            "spent": state["spent"] + len(trace),
        }
        if not predictor.interim and np.isinf(state["cost"]):
            state["trace"] = np.concatenate([state["trace"], trace])
        if not (converged or late or len(trace) == left):
            self._last = descent
            return state, False
        theta = predictor.decode(predictor.canonical(descent.point), descent.loss.noise)
        state["thetas"] = np.concatenate([state["thetas"], theta[None]])
        if not predictor.interim:
            state["converged"] = state["converged"] and converged
            state["cost"] = descent.loss.value if np.isinf(state["cost"]) else state["cost"]
        if stage + 1 == len(self._stages):
            return state, True
        return self._enter(state, theta), False

    def _keep_best(self, state: State) -> State:
        gain = state["best_cost"] - state["cost"]
        found = 1 if gain > _SAME else state["found"] + (gain > -_SAME)
        state = state | {"tried": state["tried"] + 1, "found": int(found)}
        # Among equal optima the first is kept, so that rounding does not decide.
        if gain > (_SAME if state.get("best_converged") else 0.0):
            state |= {f"best_{key}": state[key] for key in ("cost", "thetas", "trace", "converged")}
        return state

    def cost(self, state: State) -> float:
        return float(state["best_cost"])

    def theta(self, state: State) -> Vector:
        return np.array(state["best_thetas"][-1])

    def estimate(self, state: State) -> Estimate:
        thetas, trace = state["best_thetas"], state["best_trace"]
        factors, blinds = list[Matrix](), list[Matrix]()
        covered = undetermined = np.zeros(thetas.shape[1], bool)
        for predictor, theta in reversed(list(zip(self._stages, thetas, strict=True))):
            if predictor.interim:
                continue
            point = predictor.encode(theta)
            errors = predictor.errors(point)
            assert errors is not None
            loss = Loss(self._spec.loss, errors, predictor, self._floor)
            part = spread(predictor, point, loss)
            if not factors:
                log_likelihood = loss.log_likelihood(errors)
            # An entry that a later stage has estimated again takes its error from there.
            factors.append(part.factor * ~covered[:, None])
            blinds.append(part.blind * ~covered[:, None])
            undetermined = undetermined | (part.undetermined & ~covered)
            covered = covered | part.factor.any(axis=1)
        factor, blind = np.hstack(factors), np.hstack(blinds)
        free_basis = self._stages[-1].free_basis
        return Estimate(
            theta=thetas[-1],
            factor=factor,
            undetermined=undetermined if free_basis is None else undetermined | free_basis,
            log_likelihood=log_likelihood,
            dof=factor.shape[1] if len(factors) == 1 else min(factor.shape[1], int(covered.sum())),
            algorithm="Gauss-Newton with Levenberg-Marquardt damping",
            converged=bool(state["best_converged"]),
            iterations=len(trace),
            trace={"log_likelihood": trace},
            free_basis=free_basis is not None,
            blind=blind,
            warnings=[w for stage in self._stages for w in stage.warnings(thetas[-1])],
        )
