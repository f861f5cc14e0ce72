"""A search over orders: the family proposes them; each is fitted and scored on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from core.arrays import Matrix
from core.errors import EstimationError, JobError
from core.families.roles import OrderSet, Searchable
from core.methods.base import Context, Step
from core.methods.choice import estimator_for
from core.methods.estimator import Estimator
from core.methods.stages import Findings, Stage
from core.numerics.signals import lagged_gram, semidefinite_factor
from core.problem.problem import require_rows
from core.problem.selection import filled
from core.reports.criteria import information_criteria
from core.schema.methods.base import OptimiserSpec
from core.schema.methods.em import EmSpec
from core.schema.methods.pe import PeSpec
from core.schema.progress import Progress
from core.schema.results import Candidate
from core.state import State
from core.systems.linear import LinearSystem

# The lags of the autoregression that stands in for a noise model.
_NOISE_LAGS = 10
# A ranking needs no more of the log-likelihood than this; the chosen model is fitted again.
_TOLERANCE, _ITERATIONS = 0.01, 60
# Below this share of the outputs' variance, a better fit is only a better fit to rounding.
_ROUNDING = 1e-14
# A typical search has about this many candidates, which its progress is measured against.
_USUAL_CANDIDATES = 30


@dataclass(frozen=True)
class Searching(State):
    """The `table` so far, with each candidate as JSON, and the state of the `fit` under way.

    `skip` rows are left out of scores, and `failure` is why a candidate last could not be fitted.
    """

    skip: int
    table: tuple[str, ...] = ()
    fit: Any = None
    failure: str = ""
    cut_short: bool = False

    @property
    def candidates(self) -> list[Candidate]:
        return list(map(Candidate.model_validate_json, self.table))


class Search(Stage[Searching]):
    """Candidates are ranked by a BIC of their one-step errors, or of their simulation errors if
    that is the focus. The first rows, which an initial state could fit exactly, are not scored.
    """

    family: Searchable
    _current: tuple[OrderSet, Estimator[Any]] | None = None

    def init(self, context: Context) -> Searching:
        return Searching(self.family.search_skips())

    def step(self, state: Searching, context: Context) -> Step[Searching]:
        count = len(state.table)
        progress = Progress(fraction=count / (count + _USUAL_CANDIDATES), phase="search")
        late, context = self.is_late(context), replace(context, seconds=2 * context.seconds)
        orders = self.family.next_orders(state.candidates)
        if orders is None or (late and count and state.fit is None):
            return Step(replace(state, cut_short=late), progress, done=True)
        try:
            estimator = self._estimator(orders)
            last = estimator.step(state.fit or estimator.init(context), context)
            if not last.done:
                return Step(replace(state, fit=last.state), progress)
            candidate = self._score(orders, estimator, last.state, state.skip)
        except JobError as error:
            candidate = Candidate(orders=orders, parameters=0, loss=None, aic=None, bic=None)
            state = replace(state, failure=error.cause)
        table = (*state.table, candidate.model_dump_json())
        return Step(replace(state, table=table, fit=None), progress)

    def _estimator(self, orders: OrderSet) -> Estimator[Any]:
        if self._current is None or self._current[0] != orders:
            problem = self.problem.with_model(self.family.with_orders(orders))
            method = problem.method
            if not isinstance(method, OptimiserSpec):
                method = PeSpec(type="pe")
            # The job's limit is for the chosen model: it must not change which one that is.
            rough: dict[str, Any] = {"tolerance": method.tolerance or _TOLERANCE}
            rough["max_iterations"] = _ITERATIONS
            if isinstance(method, EmSpec):
                rough["accelerate"] = True
            problem = replace(problem, method=method.model_copy(update=rough), candidate=True)
            problem = problem.for_estimation()
            require_rows(problem.data, problem.model.unknowns(problem.data, problem.parameters))
            self._current = orders, estimator_for(problem)
        return self._current[1]

    def _score(self, orders: OrderSet, estimator: Estimator[Any], fit: Any, skip: int) -> Candidate:
        problem, family, theta = estimator.problem, estimator.family, estimator.theta(fit)
        assert isinstance(family, Searchable)
        dynamics, data, parts = family.dynamics(theta), problem.data, []
        simulation = getattr(problem.method, "focus", None) == "simulation"
        known = ~np.isnan(data.y)
        # A delay may have cost a candidate rows; its mean loss is then charged for those too.
        common, rows = self.problem.data.experiments, 0.0
        for i, (experiment, span) in enumerate(zip(data.experiments, data.spans, strict=True)):
            run = dynamics.simulate if simulation else dynamics.predict
            parts.append(run(experiment, state=family.known_state(theta, i)).mean)
            first = min(skip, len(common[i]) // 4)
            known[span][: max(first - len(common[i]) + len(experiment), 0)] = False
            rows += np.count_nonzero(~np.isnan(common[i].y[first:])) / len(data.outputs)
        scale = data.output_moments[1]
        errors = np.where(known, data.y - np.concatenate(parts), 0.0) / scale
        counts = known.sum(axis=0)
        covariance = errors.T @ errors / np.sqrt(np.outer(counts, counts))
        if simulation or not self.family.models_noise:
            # Otherwise a higher order would be rewarded for following slow noise.
            covariance = _whitened(np.where(known, errors, np.nan), data.spans, covariance)
        log_loss = np.linalg.slogdet(covariance + _ROUNDING * np.eye(len(scale)))[1]
        log_loss += 2 * np.log(scale).sum()
        size = family.search_size()
        lasting = _lasting_modes(family.system(theta), simulation, rows / len(data.experiments))
        deviance = rows * (log_loss + len(scale) * np.log(2 * np.pi * np.e))
        if not np.isfinite(deviance):
            raise EstimationError("model", "The predictions are not finite.", "")
        unknowns = problem.model.unknowns(data, problem.parameters)
        log_likelihood = estimator.log_likelihood(fit) * problem.likelihood_scale
        aic, bic = information_criteria(log_likelihood, unknowns, self.problem.data.observations)
        score = deviance + np.log(rows) * (size + 2 * lasting)
        return Candidate(
            orders=orders,
            parameters=unknowns,
            loss=np.exp(log_loss),
            aic=aic,
            bic=bic,
            score=bic if family.integrates_start else score,
        )

    def conclude(self, state: Searching, findings: Findings) -> None:
        """Choose the best structure, and list the candidates that could be fitted, best first."""
        fitted = [candidate for candidate in state.candidates if candidate.score is not None]
        if not fitted:
            raise EstimationError(
                "model", f"No order could be fitted. {state.failure}", "Give the orders."
            )
        fitted.sort(key=lambda candidate: candidate.score or 0.0)
        findings.chosen, findings.search = self.family.with_orders(fitted[0].orders), fitted
        if state.cut_short:
            findings.cut_short = "the search over orders"


def _whitened(errors: Matrix, spans: Sequence[slice], otherwise: Matrix) -> Matrix:
    """Return the covariance that an autoregression leaves of errors, with their gaps interpolated.

    It is fitted by least squares. The Yule-Walker equations would see a jump to zero at each end of
    the record, and reward a model for following a drift to there.
    """
    outputs, parts = errors.shape[1], []
    for span in spans:
        known = ~np.isnan(errors[span])
        if known.any(axis=0).all():
            part = errors[span][known.any(axis=1).argmax() :]
            parts.append(np.array([filled(column) for column in part.T]))
    if not parts:
        return otherwise
    lags = min(_NOISE_LAGS, max(part.shape[1] for part in parts) // (10 * outputs))
    gram = np.sum([lagged_gram(part, lags) for part in parts], axis=0)
    root = semidefinite_factor(gram[::-1, ::-1].copy(), 1e-13)[-outputs:, -outputs:]
    return np.asarray(root @ root.T / sum(max(part.shape[1] - lags, 0) for part in parts))


def _lasting_modes(system: LinearSystem, simulation: bool, rows: float) -> int:
    """Count the predictor's poles whose transient lasts for a good part of the record.

    Their error falls as rows^-3/2, so BIC owes each 3 log(rows). Charged less, a pole that a zero
    hides from the input is bought to follow a drift with its initial state.
    """
    poles = system.poles if simulation else np.linalg.eigvals(system.A - system.K @ system.C)
    return int(np.count_nonzero(np.abs(poles) > 1 - 10 / max(rows, 100)))
