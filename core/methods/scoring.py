"""Prediction error where the errors' variance is part of the model: by Fisher scoring."""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.errors import EstimationError
from core.families.base import Family
from core.forms.nonlinear.likelihood import Kind, Likelihood
from core.methods.base import Context, State, Step
from core.methods.optimiser import Optimiser
from core.methods.pe.method import MAX_ITERATIONS, TOLERANCE
from core.numerics.information import invert_information
from core.numerics.optimiser.scoring import LEAST_DAMPING, Climb, Quadratic, ascend, maximise
from core.problem.problem import Problem
from core.schema.methods.pe import PeSpec
from core.schema.progress import Progress
from core.schema.theta import Parameters
from core.uncertainty.estimate import Estimate

# The steps of data that one step of the method goes through.
_STEP_WORK = 50_000


class Scoring(Optimiser):
    """The extended Kalman predictor, or the exact likelihood of deterministic states."""

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        form, spec = family.nonlinear(), problem.method
        assert form is not None and isinstance(spec, PeSpec)
        self._form, self._spec, self._free = form, spec, np.flatnonzero(family.parameters.free)
        self._random = form.model.has_process_noise or form.model.has_random_start
        kind: Kind = "extended" if self._random else "deterministic"
        self._likelihood = Likelihood(form, self._free, kind, spec.loss)
        self._box = form.box(family.parameters, self._free)

    @classmethod
    def suits(cls, problem: Problem, family: Family) -> bool:
        return family.nonlinear() is not None

    def init(self, context: Context) -> State:
        theta = self.family.start(100 * (context.branch or 0), context.rng)
        if not self._likelihood.evaluate(theta).finite:
            if (run := self._form.filter(theta, 0, 100)).failed is not None:
                raise self._form.failure(run, theta)
            raise EstimationError(
                "model.parameters",
                "The predictor, or its slope, is not finite at the starting values.",
                "Start every spread above zero and nearer the truth, or use 'em'.",
            )
        # In the first rows a poor model has less time to lose track of the states.
        nearer, rows = theta, 25 * len(self._free)
        while rows < min(self._form.data.rows // 2, 3000) and not self._spec.max_iterations:
            nearer, rows = self._fit_head(nearer, rows), 5 * rows
        theta = max(theta, nearer, key=self._likelihood.value)
        return {"theta": theta, "damping": LEAST_DAMPING, "trace": np.empty(0)}

    def _fit_head(self, theta: Vector, rows: int) -> Vector:
        head, theta = self._form.head(rows * self._form.model.substeps), theta.copy()
        likelihood = replace(self._likelihood, form=head)

        def evaluate(x: Vector) -> Quadratic:
            theta[self._free] = x
            return likelihood.evaluate(theta)

        # A short record must not drive a spread so low that the next cannot raise it.
        box = replace(self._box, reach=0.5)
        theta[self._free] = maximise(evaluate, box, theta[self._free], 0.5, 20).x
        return theta

    def step(self, state: State, context: Context) -> Step:
        theta, trace, spec = state["theta"].copy(), state["trace"].tolist(), self._spec

        def evaluate(x: Vector) -> Quadratic:
            theta[self._free] = x
            return self._likelihood.evaluate(theta)

        at = Climb(x := theta[self._free], evaluate(x), state["damping"])
        limit = 0 if context.seconds >= spec.max_seconds else spec.max_iterations or MAX_ITERATIONS
        for _ in range(int(np.clip(_STEP_WORK // len(self._form.timeline), 1, 50))):
            at = ascend(evaluate, self._box, at, spec.tolerance or TOLERANCE)
            trace.append(at.model.value)
            if done := at.converged or len(trace) >= limit:
                break
        theta[self._free] = at.x
        state = {"theta": theta, "damping": at.damping, "trace": np.array(trace)}
        progress = Progress(
            fraction=len(trace) / (len(trace) + 20),
            phase="scoring",
            iteration=len(trace),
            log_likelihood=trace[-1],
        )
        return Step(state | {"converged": at.converged}, progress, done=done)

    def cost(self, state: State) -> float:
        return -float(state["trace"][-1])

    def theta(self, state: State) -> Vector:
        return np.array(state["theta"])

    def estimate(self, state: State) -> Estimate:
        curvature, outer = self._likelihood.sandwich(state["theta"])
        value = replace(self._likelihood, loss="quadratic").value(state["theta"])
        what = "the extended Kalman predictor" if self._random else "the exact likelihood"
        robust, parameters = self._spec.loss != "quadratic", self.family.parameters
        return estimate_from(
            state,
            parameters,
            curvature,
            outer if robust else None,
            value,
            f"Fisher scoring on {what}",
        )


def estimate_from(
    state: State,
    parameters: Parameters,
    curvature: Matrix,
    outer: Matrix | None,
    log_likelihood: float,
    algorithm: str,
) -> Estimate:
    """The covariance is H⁻¹ for the `curvature` H, or with `outer` products M, H⁻¹ M H⁻¹."""
    theta, trace, free = state["theta"], state["trace"], parameters.free
    root, unseen, _ = invert_information(curvature, parameters.nuisance[free])
    if outer is not None:
        values, vectors = np.linalg.eigh(root.T @ outer @ root)
        root = root @ vectors * np.sqrt(values.clip(0))
    factor, blind = (np.zeros((len(theta), part.shape[1])) for part in (root, unseen))
    factor[free], blind[free] = root, unseen
    return Estimate(
        theta, factor, np.asarray(blind.any(axis=1)), log_likelihood, root.shape[1], algorithm,
        converged=bool(state["converged"]), iterations=len(trace),
        trace={"log_likelihood": trace}, blind=blind,
    )  # fmt: skip
