"""The search over the orders of a family that proposes its own, as state space does.

Candidates are ranked by a BIC of their one-step errors, or of their simulation errors if that is
the focus. The first rows, which an initial state could fit exactly, are not scored.
"""

from dataclasses import replace

import numpy as np

from core.data.records import Data
from core.errors import JobError
from core.families import family_for
from core.families.roles import Searchable
from core.methods.selection.plan import Fitted, Plan, Request, fit
from core.methods.selection.scores import (
    ROUGH,
    errors_of,
    lasting_modes,
    log_determinant,
    whitened,
)
from core.methods.stages import Findings
from core.problem.problem import Problem, require_rows
from core.reports.criteria import information_criteria
from core.schema.methods.base import OptimiserSpec
from core.schema.methods.em import EmSpec
from core.schema.methods.pe import PeSpec
from core.schema.results import Candidate


def search_orders(problem: Problem) -> Plan[Findings | None]:
    family, table = family_for(problem), list[Candidate]()
    assert isinstance(family, Searchable)
    method = problem.method if isinstance(problem.method, OptimiserSpec) else PeSpec(type="pe")
    method = method.model_copy(
        update=ROUGH | {"accelerate": True} if isinstance(method, EmSpec) else ROUGH
    )
    skip, ranked = family.search_skips(), list[Candidate]()
    while (orders := family.next_orders(table)) is not None:
        row = Candidate(orders=orders, parameters=0, loss=None, aic=None, bic=None)
        try:
            one = replace(
                problem.with_model(family.with_orders(orders)), method=method, candidate=True
            )
            one = one.for_estimation()
            require_rows(one.data, one.model.unknowns(one.data, one.parameters))
        except JobError:
            table.append(row)
            continue
        fitted = yield from fit(Request(one, best=str(ranked[0].orders) if ranked else None))
        table.append(row if fitted is None else _scored(row, one, fitted, problem.data, skip))
        ranked = sorted((c for c in table if c.score is not None), key=lambda c: c.score or 0.0)
    return Findings(chosen=family.with_orders(ranked[0].orders), search=ranked) if ranked else None


def _scored(row: Candidate, problem: Problem, fitted: Fitted, common: Data, skip: int) -> Candidate:
    family, data = family_for(problem), problem.data
    assert isinstance(family, Searchable)
    simulation = getattr(problem.method, "focus", None) == "simulation"
    errors = errors_of(problem, fitted.theta, simulation) / data.output_moments[1]
    # A delay may have cost a candidate rows; its mean loss is then charged for those too.
    rows = 0.0
    for span, whole in zip(data.spans, common.experiments, strict=True):
        first = min(skip, len(whole) // 4)
        errors[span][: max(first - len(whole) + span.stop - span.start, 0)] = np.nan
        rows += np.count_nonzero(~np.isnan(whole.y[first:])) / len(data.outputs)
    counts = np.count_nonzero(~np.isnan(errors), axis=0)
    if simulation:
        # Otherwise a higher order would be rewarded for following slow noise.
        covariance = whitened(errors, data.spans)
    else:
        known = np.nan_to_num(errors)
        covariance = known.T @ known / np.sqrt(np.outer(counts, counts))
    log_loss = log_determinant(covariance, data)
    system = family.system(fitted.theta)
    poles = system.poles if simulation else np.linalg.eigvals(system.A - system.K @ system.C)
    size = family.search_size() + 2 * lasting_modes(
        poles.astype(complex), rows / len(data.experiments)
    )
    score = rows * (log_loss + len(counts) * np.log(2 * np.pi * np.e)) + np.log(rows) * size
    if not np.isfinite(score):
        return row
    unknowns = problem.model.unknowns(data, problem.parameters)
    log_likelihood = fitted.log_likelihood * problem.likelihood_scale
    aic, bic = information_criteria(log_likelihood, unknowns, common.observations)
    figures = {"parameters": unknowns, "loss": np.exp(log_loss), "aic": aic, "bic": bic}
    return row.model_copy(
        update=figures | {"score": bic if family.integrates_start else float(score)}
    )
