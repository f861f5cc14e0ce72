"""The estimate of a model whose outputs share no parameter and no noise: each output's in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from core.arrays import Vector
from core.errors import EstimationError
from core.families.by_output import ByOutput
from core.methods.base import Context, Step
from core.methods.choice import estimator_for
from core.methods.estimator import Estimator
from core.problem.problem import Problem
from core.state import State
from core.uncertainty.estimate import Estimate
from core.uncertainty.small_sample import side_by_side


@dataclass(frozen=True)
class Turns(State):
    """The last states of the outputs' estimators that have `ended`, and that of the next."""

    ended: tuple[Any, ...] = ()
    current: Any = None


class EachOutput(Estimator[Turns]):
    family: ByOutput

    def __init__(self, problem: Problem, family: ByOutput) -> None:
        super().__init__(problem, family)
        family.require_rows()
        self._estimators = [estimator_for(own) for own in family.problems]

    def init(self, context: Context) -> Turns:
        return Turns()

    def step(self, state: Turns, context: Context) -> Step[Turns]:
        output = len(state.ended)
        estimator = self._estimators[output]
        try:
            step = estimator.step(state.current or estimator.init(context), context)
        except EstimationError as error:
            cause = f"For the output {self.problem.data.outputs[output]!r}: {error.cause}"
            raise EstimationError(error.field, cause, error.remedy) from None
        fraction = (output + (1.0 if step.done else step.progress.fraction)) / len(self._estimators)
        progress = step.progress.model_copy(update={"fraction": fraction})
        state = Turns((*state.ended, step.state)) if step.done else Turns(state.ended, step.state)
        return Step(state, progress, done=len(state.ended) == len(self._estimators))

    def _each(self, state: Turns) -> list[tuple[Estimator[Any], Any]]:
        return list(zip(self._estimators, state.ended, strict=True))

    def cost(self, state: Turns) -> float:
        return sum(estimator.cost(own) for estimator, own in self._each(state))

    def log_likelihood(self, state: Turns) -> float:
        return sum(
            e.log_likelihood(own) * e.problem.likelihood_scale for e, own in self._each(state)
        )

    def without_credit(self, state: Turns) -> float:
        """Return the log-likelihood with nothing for the rows that were lost to delays."""
        return sum(estimator.log_likelihood(own) for estimator, own in self._each(state))

    def theta(self, state: Turns) -> Vector:
        return np.concatenate([estimator.theta(own) for estimator, own in self._each(state)])

    def estimate(self, state: Turns) -> Estimate:
        parts = []
        for i, (estimator, own) in enumerate(self._each(state)):
            part = estimator.estimate(own).scaled(estimator.problem.likelihood_scale)
            warnings, notes = (self.family.about(i, some) for some in (part.warnings, part.notes))
            parts.append(replace(part, warnings=warnings, notes=notes))
        return _joined(parts)


def _joined(parts: Sequence[Estimate]) -> Estimate:
    """The covariance is block diagonal, and the trace is as if the outputs were fitted in step."""
    iterations = max(part.iterations for part in parts)
    traces = [part.trace["log_likelihood"] for part in parts]
    trace = np.sum([np.pad(one, (0, iterations - len(one)), "edge") for one in traces], axis=0)
    unfinished = (part.termination for part in parts if part.termination != "converged")
    return Estimate(
        theta=np.concatenate([part.theta for part in parts]),
        factor=block_diag(*(part.factor for part in parts)),
        undetermined=np.concatenate([part.undetermined for part in parts]),
        log_likelihood=sum(part.log_likelihood for part in parts),
        dof=sum(part.dof for part in parts),
        algorithm=parts[0].algorithm,
        termination=next(unfinished, "converged"),
        iterations=iterations,
        trace={"log_likelihood": trace},
        null_space=block_diag(*(part.asymptotic.null_space for part in parts)),
        small_sample=side_by_side([(part.small_sample, part.factor.shape) for part in parts]),
        warnings=[warning for part in parts for warning in part.warnings],
        notes=[note for part in parts for note in part.notes],
    )
