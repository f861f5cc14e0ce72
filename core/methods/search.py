"""A search over orders: the family proposes them; each is fitted and scored on the same rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter

from core.arrays import Matrix
from core.errors import EstimationError, JobError
from core.families import family_for
from core.families.roles import OrderSet
from core.methods import method_for
from core.methods.base import Context, State, Step
from core.methods.optimiser import Optimiser
from core.methods.stages import Findings, Stage
from core.numerics.signals import lagged_gram, semidefinite_factor
from core.problem.problem import require_rows
from core.problem.selection import filled
from core.schema.methods.base import OptimiserSpec
from core.schema.methods.pe import PeSpec
from core.schema.progress import Progress
from core.schema.results import Candidate
from core.systems.linear import LinearSystem

_TABLE = TypeAdapter(list[Candidate])
_FIT = "fit_"
_NOISE_LAGS = 10
# A ranking needs no more of the log-likelihood than this; the chosen model is fitted again.
_TOLERANCE, _ITERATIONS = 0.01, 60


class Search(Stage):
    """The state holds the `table` so far as JSON, and under `fit_` the fit under way, if any.

    Candidates are ranked by BIC of their one-step errors, or of their simulation errors if that is
    the focus. The first rows, which an initial state could fit exactly, are not scored.
    """

    _current: tuple[OrderSet, Optimiser] | None = None

    def init(self, context: Context) -> State:
        return {"table": "[]", "skip": self.family.search_skips(), "failure": ""}

    def step(self, state: State, context: Context) -> Step:
        table = _TABLE.validate_json(state["table"])
        progress = Progress(fraction=len(table) / (len(table) + 30), phase="search")
        fit = {key.removeprefix(_FIT): v for key, v in state.items() if key.startswith(_FIT)}
        state = {key: v for key, v in state.items() if not key.startswith(_FIT)}
        late, context = self.is_late(context), replace(context, seconds=2 * context.seconds)
        orders = self.family.next_orders(table)
        if orders is None or (late and table and not fit):
            return Step(state, progress, done=True)
        try:
            optimiser = self._optimiser(orders)
            last = optimiser.step(fit or optimiser.init(context), context)
            if not last.done:
                return Step(state | {_FIT + key: v for key, v in last.state.items()}, progress)
            table.append(self._score(orders, optimiser, last.state, state["skip"]))
        except JobError as error:
            table.append(Candidate(orders=orders, parameters=0, loss=None, aic=None, bic=None))
            state["failure"] = error.cause
        return Step(state | {"table": _TABLE.dump_json(table).decode()}, progress)

    def _optimiser(self, orders: OrderSet) -> Optimiser:
        if self._current is None or self._current[0] != orders:
            problem = self.problem.with_model(self.family.with_orders(orders))
            method = problem.method
            if not isinstance(method, OptimiserSpec):
                method = PeSpec(type="pe")
            rough = {"tolerance": method.tolerance or _TOLERANCE}
            if getattr(method, "accelerate", True):
                rough["max_iterations"] = method.max_iterations or _ITERATIONS
            problem = replace(problem, method=method.model_copy(update=rough), candidate=True)
            require_rows(problem.data, problem.model.unknowns(problem.data, problem.parameters))
            optimiser = method_for(problem, family_for(problem))
            assert isinstance(optimiser, Optimiser)
            self._current = orders, optimiser
        return self._current[1]

    def _score(self, orders: OrderSet, optimiser: Optimiser, state: State, skip: int) -> Candidate:
        problem, family, theta = optimiser.problem, optimiser.family, optimiser.theta(state)
        dynamics, data, parts = family.dynamics(theta), problem.data, []
        simulation = getattr(problem.method, "focus", None) == "simulation"
        known = ~np.isnan(data.y)
        for i, (experiment, span) in enumerate(zip(data.experiments, data.spans, strict=True)):
            run = dynamics.simulate if simulation else dynamics.predict
            parts.append(run(experiment, state=family.known_state(theta, i)).mean)
            known[span][: min(skip, len(experiment) // 4)] = False
        scale = data.output_moments[1]
        errors = np.where(known, data.y - np.concatenate(parts), 0.0) / scale
        counts = known.sum(axis=0)
        covariance = errors.T @ errors / np.sqrt(np.outer(counts, counts))
        if simulation or not self.family.models_noise:
            # Otherwise a higher order would be rewarded for following slow noise.
            covariance = _whitened(np.where(known, errors, np.nan), data.spans, covariance)
        # Below this floor, a better fit to noise-free data is only a better fit to rounding.
        log_loss = np.linalg.slogdet(covariance + 1e-14 * np.eye(len(scale)))[1]
        log_loss += 2 * np.log(scale).sum()
        size, rows = family.search_size(), counts.mean()
        lasting = _lasting_modes(family.system(theta), simulation, rows / len(data.experiments))
        deviance = rows * (log_loss + len(scale) * np.log(2 * np.pi * np.e))
        if not np.isfinite(deviance):
            raise EstimationError("model", "The predictions are not finite.", "")
        return Candidate(
            orders=orders,
            parameters=size,
            loss=np.exp(log_loss),
            aic=deviance + 2 * size,
            bic=deviance + np.log(rows) * (size + 2 * lasting),
        )

    def conclude(self, state: State, findings: Findings) -> None:
        """Choose the best structure, and list the candidates that could be fitted, best first."""
        fitted = [c for c in _TABLE.validate_json(state["table"]) if c.bic is not None]
        if not fitted:
            raise EstimationError(
                "model", f"No order could be fitted. {state['failure']}", "Give the orders."
            )
        fitted.sort(key=lambda candidate: candidate.bic or 0.0)
        findings.chosen, findings.search = self.family.with_orders(fitted[0].orders), fitted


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


def _lasting_modes(system: LinearSystem | None, simulation: bool, rows: float) -> int:
    """Count the predictor's poles whose transient lasts for a good part of the record.

    Their error falls as rows^-3/2, so BIC owes each 3 log(rows). Charged less, a pole that a zero
    hides from the input is bought to follow a drift with its initial state.
    """
    if system is None:
        return 0
    poles = system.poles if simulation else np.linalg.eigvals(system.A - system.K @ system.C)
    return int(np.count_nonzero(np.abs(poles) > 1 - 10 / max(rows, 100)))
