"""The plan for a model that leaves something to the data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from core.arrays import Mask, Vector
from core.methods.selection import screening, signs
from core.methods.selection.averaging import gain_stds
from core.methods.selection.explanation import explanation, set_aside_notes, simulation_explanation
from core.methods.selection.orders import search_orders
from core.methods.selection.output import ZERO, Output, Trial
from core.methods.selection.plan import Plan
from core.methods.selection.polynomials import time_constant
from core.methods.selection.simulators import Simulator, simulators
from core.methods.selection.stepwise import Stepwise
from core.methods.stages import Findings
from core.problem.problem import Problem, Selection
from core.reports.criteria import information_criteria
from core.reports.residuals import Residuals
from core.schema.methods.pe import PeSpec
from core.schema.models.auto import AutoSpec
from core.schema.models.polynomial import BY_INPUT, ORDERS, OutputSpec, PolynomialSpec
from core.schema.models.state_space import StateSpaceSpec
from core.schema.results import Candidate

# Outliers are looked for, and the search run again without them, up to so many times.
_MOST_SCREENINGS = 3
# A search is not repeated for a change of under this share of the outliers.
_SETTLED = 0.15
# The result lists so many rivals for each output.
_LISTED = 30


@dataclass(frozen=True)
class Ranking:
    """One output's trials, best first, and the rows that were set aside for all of them."""

    output: Output
    trials: list[Trial]
    held: Mask
    outliers: Mask
    gain_stds: Vector


def select(problem: Problem) -> Plan[Findings | None]:
    model = problem.model
    if isinstance(model, AutoSpec) and problem.method.type == "em":
        # Of the linear families, only state space has states for EM to smooth.
        model = StateSpaceSpec(type="state_space", order="auto")
        model = model.settled(problem.data, problem.method, None)
        return (yield from search_orders(problem.with_model(model)))
    if not isinstance(model, AutoSpec | PolynomialSpec):
        return (yield from search_orders(problem))
    problem = problem.original
    rankings, focus = [], getattr(problem.method, "focus", "prediction")
    for i, name in enumerate(problem.data.outputs):
        named = model.of_output(name) if isinstance(model, PolynomialSpec) else None
        if (ranking := (yield from _rank(Output(problem.data.of_output(i), named, focus)))) is None:
            return None
        rankings.append(ranking)
    findings = _findings(problem, rankings)
    open_focus = isinstance(problem.method, PeSpec) and focus == "prediction"
    if isinstance(model, AutoSpec) and open_focus and any(map(_is_wrong, rankings)):
        yield from _reconsider(problem, rankings, findings)
    return findings


def _is_wrong(ranking: Ranking) -> bool:
    """Whether the best model's errors show a pattern, and a simulation could judge it.

    Under a drift it cannot: its errors are the drift's, whatever the plant.
    """
    output, best = ranking.output, ranking.trials[0]
    model = best.model
    if not any(len(channel.b) for channel in model.channels):
        return False
    if model.integrated and time_constant(model.a) < np.inf:
        return False
    return not Residuals(output.data, output.innovations(best)[:, None], 0).tests().passed


def _reconsider(problem: Problem, rankings: list[Ranking], findings: Findings) -> Plan[None]:
    """Put a model that clearly simulates better in the place of the one that was found."""
    selection, champion = findings.selection, findings.chosen
    assert selection is not None and isinstance(champion, PolynomialSpec)
    channels = zip(*(ranking.trials[0].model.channels for ranking in rankings), strict=True)
    nk = [min((one.nk for one in own if len(one.b)), default=1) for own in channels]
    data = problem.with_selection(selection).data
    loop = any(
        signs.is_closed_loop(one.output.data, one.output.innovations(one.trials[0]))
        for one in rankings
    )
    found = yield from simulators(data, champion, selection.values, nk, loop)
    if not found or (found[0].model is champion and found[0].focus == "prediction"):
        return
    chosen = found[0]
    findings.chosen, findings.search = chosen.model, list(map(_simulator_row, found))
    findings.selection = replace(
        selection,
        values=selection.values if chosen.model is champion else {},
        gain_stds={},
        notes=[simulation_explanation(chosen, found), *selection.notes[1:]],
        focus="simulation" if chosen.focus == "simulation" else None,
    )


def _simulator_row(one: Simulator) -> Candidate:
    model, problem = one.model, one.problem
    return Candidate(
        orders={"order": model.states or 0} if isinstance(model, StateSpaceSpec) else {},
        parameters=problem.model.unknowns(problem.data, problem.parameters),
        loss=None,
        aic=None,
        bic=None,
        score=one.error,
        model=model,
        focus=one.focus,
    )


def _rank(whole: Output) -> Plan[Ranking | None]:
    """Search, set aside what the best model shows to be outliers, and search again.

    The first search sees every row: a poor model's own errors would pass for outliers, and hide
    the very rows that could correct it.
    """
    held = screening.held(whole.y, whole.data.spans)
    measured = whole.without(held)
    search, outliers = Stepwise(measured), np.zeros(len(held), bool)
    yield from search.run()
    for _ in range(_MOST_SCREENINGS if search.trials else 0):
        best = search.ranked[0].model
        found = screening.outliers(measured.y, measured.residuals(best), whole.data.spans)
        if np.count_nonzero(found != outliers) <= _SETTLED * outliers.sum():
            break
        again = Stepwise(measured.without(found))
        yield from again.run([best])
        if not again.trials:
            break
        search, outliers = again, found
    if not (trials := search.ranked):
        return None
    stds = yield from gain_stds(search.output, trials)
    return Ranking(search.output, trials, held, outliers, stds)


def _findings(problem: Problem, rankings: list[Ranking]) -> Findings:
    data, best = problem.data, [ranking.trials[0] for ranking in rankings]
    chosen, automatic = _joined(problem, best), isinstance(problem.model, AutoSpec)
    values, stds = dict[str, float](), dict[str, float]()
    for output, ranking, trial in zip(data.outputs, rankings, best, strict=True):
        parameters = trial.problem.parameters
        for entry in np.flatnonzero(parameters.free):
            name = parameters.names[entry]
            name = chosen.joint_name(output, name) if chosen.outputs else name
            values[name] = float(trial.fitted.theta[entry])
        for name, std in zip(data.inputs, ranking.gain_stds.tolist(), strict=True):
            stds[f"gain[{output},{name}]"] = std
    table = [_row(problem, best)]
    for i, ranking in enumerate(rankings):
        rivals = ranking.trials[1:_LISTED]
        table += [_row(problem, [*best[:i], rival, *best[i + 1 :]]) for rival in rivals]
    table.sort(key=lambda row: row.score or 0.0)
    selection = Selection(values=values, gain_stds=stds)
    if automatic:
        # A user who names a model and a loss has said how every row is to count.
        masks = [ranking.held | ranking.outliers for ranking in rankings]
        notes = [explanation(data, [ranking.trials for ranking in rankings])]
        for output, ranking in zip(data.outputs, rankings, strict=True):
            notes += set_aside_notes(data, output, ranking.held, ranking.outliers)
        aside = np.flatnonzero(np.transpose(masks)).tolist()
        selection = replace(selection, set_aside=aside, notes=notes)
    return Findings(chosen=chosen, search=table, selection=selection)


def _joined(problem: Problem, trials: list[Trial]) -> PolynomialSpec:
    """Return the model that has these trials as its outputs."""
    specs, named = [trial.spec for trial in trials], problem.model
    if len(specs) == 1 and getattr(named, "outputs", None) is None:
        return specs[0]
    outputs, parameters = {}, dict(named.parameters)
    for name, spec in zip(problem.data.outputs, specs, strict=True):
        own = {field: getattr(spec, field) for field in OutputSpec.model_fields}
        inputs = len(problem.data.inputs)
        # An order that a narrower type lacks must not be taken for one to search for.
        own |= {
            n: 0 for n in ORDERS["polynomial"] if own[n] is None and (inputs or n not in BY_INPUT)
        }
        outputs[name] = OutputSpec.model_construct(**own)
        parameters |= {spec.joint_name(name, n): p for n, p in spec.parameters.items() if p is ZERO}
    if isinstance(named, PolynomialSpec):
        return named.model_copy(update={"outputs": outputs, "parameters": parameters})
    kinds = {spec.type for spec in specs}
    kind = kinds.pop() if len(kinds) == 1 else "bj" if kinds == {"oe", "bj"} else "polynomial"
    return PolynomialSpec(type=kind, outputs=outputs, parameters=parameters)


def _row(problem: Problem, trials: list[Trial]) -> Candidate:
    """Return the table's row for the model that has these trials as its outputs."""
    orders: dict[str, Any] = {}
    log_likelihood, log_loss, unknowns = 0.0, 0.0, 0
    for output, trial in zip(problem.data.outputs, trials, strict=True):
        spec, data, tag = trial.spec, trial.problem.data, f"[{output}]" * (len(trials) > 1)
        own = {name: getattr(spec, name) for name in (*ORDERS[spec.type], "nk")}
        orders |= {
            name + tag: value for name, value in own.items() if isinstance(value, int | list)
        }
        log_likelihood += trial.fitted.log_likelihood * trial.problem.likelihood_scale
        log_loss += -2 * trial.fitted.log_likelihood / data.observations - np.log(2 * np.pi * np.e)
        unknowns += trial.problem.model.unknowns(data, trial.problem.parameters)
    aic, bic = information_criteria(log_likelihood, unknowns, problem.data.observations)
    row = Candidate(orders=orders, parameters=unknowns, loss=np.exp(log_loss), aic=aic, bic=bic)
    row.score = sum(trial.score for trial in trials)
    if isinstance(problem.model, AutoSpec):
        row.model = _joined(problem, trials)
    return row
