"""The plan for a model that leaves something to the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from core.arrays import Mask
from core.methods.selection.averaging import gain_stds
from core.methods.selection.continuous import search_structure
from core.methods.selection.explanation import (
    explanation,
    glitch_notes,
    set_aside_notes,
    simulation_explanation,
    step_messages,
)
from core.methods.selection.glitches import input_glitches
from core.methods.selection.orders import search_orders
from core.methods.selection.output import ZERO, Output, Trial
from core.methods.selection.plan import Plan, together
from core.methods.selection.process_rival import at_own_times, prefer_process
from core.methods.selection.ranking import Ranking, rank
from core.methods.selection.simulators import CrossValidation, Simulator
from core.methods.stages import Findings
from core.problem.problem import Problem, Selection
from core.reports.criteria import information_criteria
from core.reports.gains import is_step_test
from core.schema.methods.pe import PeSpec
from core.schema.models.auto import AutoSpec
from core.schema.models.continuous import ContinuousSpec
from core.schema.models.polynomial import BY_INPUT, ORDERS, OutputSpec, PolynomialSpec
from core.schema.models.state_space import StateSpaceSpec
from core.schema.results import Candidate, Message


def select(problem: Problem) -> Plan[Findings | None]:
    model = problem.model
    if isinstance(model, ContinuousSpec):
        return (yield from search_structure(problem))
    if isinstance(model, AutoSpec) and problem.method.type == "em":
        # Of the linear families, only state space has states for EM to smooth.
        model = StateSpaceSpec(type="state_space", order="auto")
        model = model.settled(problem.data, problem.method, None)
        return (yield from search_orders(problem.with_model(model)))
    if isinstance(model, AutoSpec) and problem.data.uneven:
        return (yield from at_own_times(problem))
    if not isinstance(model, AutoSpec | PolynomialSpec):
        return (yield from search_orders(problem))
    problem, glitches = problem.original, np.zeros(problem.original.data.u.shape, bool)
    if isinstance(model, AutoSpec):
        glitches = input_glitches(problem.data)
        problem = replace(problem, data=problem.data.with_inputs_held(glitches))
    outputs, focus = [], getattr(problem.method, "focus", "prediction")
    for i, name in enumerate(problem.data.outputs):
        named = model.of_output(name) if isinstance(model, PolynomialSpec) else None
        outputs.append(Output(problem.data.of_output(i), named, focus))
    found = yield from together([rank(output) for output in outputs], problem.data)
    if len(rankings := [ranking for ranking in found if ranking]) < len(found):
        return None
    pairs = zip(outputs, rankings, strict=True)
    outputs = [one.without(r.held | r.outliers).levelled(r.steps) for one, r in pairs]
    choice = _Choice(problem, outputs, rankings)
    findings = choice.findings(glitches)
    champion = findings.chosen
    if isinstance(model, AutoSpec) and isinstance(problem.method, PeSpec) and focus == "prediction":
        yield from choice.reconsider(findings)
    if isinstance(model, AutoSpec) and findings.chosen is champion and focus == "prediction":
        yield from prefer_process(problem.data, outputs, rankings, findings)
    return findings


class _Choice:
    """The job's model, from a ranking for each of its outputs."""

    def __init__(self, problem: Problem, outputs: list[Output], rankings: list[Ranking]) -> None:
        self._problem, self._outputs, self._rankings = problem, outputs, rankings
        self._best = [ranking.trials[0] for ranking in rankings]

    def findings(self, glitches: Mask) -> Findings:
        data, best, rankings = self._problem.data, self._best, self._rankings
        table = [self._row(best)]
        for i, ranking in enumerate(rankings):
            table += [self._row([*best[:i], one, *best[i + 1 :]]) for one in ranking.trials[1:]]
        table.sort(key=lambda row: row.score or 0.0)
        chosen, values = self._model(best)
        selection = Selection(values, self._by_gain([ranking.gain_stds for ranking in rankings]))
        if isinstance(self._problem.model, AutoSpec):
            # A user who names a model and a loss has said how every row is to count.
            masks = [ranking.held | ranking.outliers for ranking in rankings]
            notes = [explanation(data, rankings), *glitch_notes(data, glitches)]
            warnings = list[Message]()
            for output, ranking in zip(data.outputs, rankings, strict=True):
                notes += set_aside_notes(data, output, ranking.held, ranking.outliers)
                taken_out = warnings if is_step_test(data) else notes
                taken_out += step_messages(data, output, ranking.steps)
            selection = replace(
                selection,
                set_aside=np.flatnonzero(np.transpose(masks)).tolist(),
                glitches=np.flatnonzero(glitches).tolist(),
                steps=[list(ranking.steps) for ranking in rankings],
                notes=notes,
                warnings=warnings,
            )
        return Findings(chosen=chosen, search=table, selection=selection)

    def reconsider(self, findings: Findings) -> Plan[None]:
        """Put a model that clearly simulates better in the place of the one that was found."""
        selection, champion, rankings = findings.selection, findings.chosen, self._rankings
        assert selection is not None and champion is not None
        # With white noise, a model's predictions are its simulation, which the BIC has judged.
        if not any(r.wrong or r.trials[0].model.predicts_from_outputs for r in rankings):
            return
        if all(map(Output.fits_exactly, self._outputs, self._best)):
            return
        data = self._problem.with_selection(selection).data
        contest = CrossValidation(data, any(ranking.looped for ranking in rankings))
        if contest.has_rows:
            yield from contest.add_champion(champion, selection.values)
        if not contest.found:
            return
        drifting = [ranking.drifting or ranking.trials[0] for ranking in rankings]
        if any(ranking.drifting for ranking in rankings):
            yield from contest.add_drifting(*self._model(drifting))
        if any(ranking.wrong for ranking in rankings) or contest.found[0].simulation.fails:
            channels = zip(*(trial.model.channels for trial in self._best), strict=True)
            nk = [min((one.nk for one in own if len(one.b)), default=1) for own in channels]
            yield from contest.add_rivals(nk, max(trial.model.order for trial in self._best))
        ranked = contest.ranked()
        if (chosen := ranked[0]) is contest.found[0]:
            return
        stds = []
        if chosen.focus == "prediction" and isinstance(chosen.model, PolynomialSpec):
            for output, ranking, trial in zip(self._outputs, rankings, drifting, strict=True):
                others = (one for one in ranking.trials if one.score != trial.score)
                stds.append((yield from gain_stds(output, [trial, *others])))
        findings.chosen, findings.search = chosen.model, list(map(_simulator_row, ranked))
        findings.selection = replace(
            selection,
            values=chosen.values,
            gain_stds=self._by_gain(stds),
            notes=[simulation_explanation(ranked), *selection.notes[1:]],
            focus="simulation" if chosen.focus == "simulation" else None,
        )

    def _by_gain(self, by_output: Sequence[Any]) -> dict[str, float]:
        data = self._problem.data
        return {
            f"gain[{output},{name}]": float(value)
            for output, values in zip(data.outputs, by_output, strict=False)
            for name, value in zip(data.inputs, values, strict=True)
        }

    def _posed(self, trials: list[Trial]) -> list[Problem]:
        return [output.posed(trial) for output, trial in zip(self._outputs, trials, strict=True)]

    def _model(self, trials: list[Trial]) -> tuple[PolynomialSpec, dict[str, float]]:
        """Return the model that has these trials as its outputs, and its values."""
        posed, values = self._posed(trials), dict[str, float]()
        model = _joined(self._problem, posed)
        for output, trial, own in zip(self._problem.data.outputs, trials, posed, strict=True):
            for entry in np.flatnonzero(own.parameters.free):
                name = own.parameters.names[entry]
                name = model.joint_name(output, name) if model.outputs else name
                values[name] = float(trial.fitted.theta[entry])
        return model, values

    def _row(self, trials: list[Trial]) -> Candidate:
        """Return the table's row for the model that has these trials as its outputs."""
        problem, posed, orders = self._problem, self._posed(trials), dict[str, Any]()
        log_likelihood, log_loss, unknowns = 0.0, 0.0, 0
        for output, trial, own in zip(problem.data.outputs, trials, posed, strict=True):
            spec, tag = _spec(own), f"[{output}]" * (len(trials) > 1)
            named = {name: getattr(spec, name) for name in (*ORDERS[spec.type], "nk")}
            orders |= {name + tag: n for name, n in named.items() if isinstance(n, int | list)}
            log_likelihood += trial.fitted.log_likelihood * own.likelihood_scale
            log_loss -= 2 * trial.fitted.log_likelihood / own.data.observations
            log_loss -= np.log(2 * np.pi * np.e)
            unknowns += own.model.unknowns(own.data, own.parameters)
        aic, bic = information_criteria(log_likelihood, unknowns, problem.data.observations)
        row = Candidate(orders=orders, parameters=unknowns, loss=np.exp(log_loss), aic=aic, bic=bic)
        row.score = sum(trial.score for trial in trials)
        if isinstance(problem.model, AutoSpec):
            row.model = _joined(problem, posed)
        return row


def _simulator_row(one: Simulator) -> Candidate:
    model = one.model
    return Candidate(
        orders={"order": model.states or 0} if isinstance(model, StateSpaceSpec) else {},
        parameters=one.simulation.parameters,
        loss=None,
        aic=None,
        bic=None,
        score=one.score,
        model=model,
        focus=one.focus,
    )


def _spec(posed: Problem) -> PolynomialSpec:
    spec = posed.original.model
    assert isinstance(spec, PolynomialSpec)
    return spec


def _joined(problem: Problem, posed: list[Problem]) -> PolynomialSpec:
    """Return the model that has those of the `posed` problems as its outputs."""
    specs, named = list(map(_spec, posed)), problem.model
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
