"""The plan for a model in continuous time that leaves its orders, its noise or its start open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.arrays import Mask, Vector
from core.data.records import Data
from core.methods.selection import screening
from core.methods.selection.averaging import WITHIN, spread
from core.methods.selection.continuous_moves import ORDERS, search
from core.methods.selection.continuous_trials import Trial, Trials, Values, full_names
from core.methods.selection.plan import Plan
from core.methods.stages import Findings
from core.problem.problem import Problem, Selection
from core.reports.criteria import information_criteria
from core.schema.methods.pe import PeSpec
from core.schema.models import Structure
from core.schema.models.continuous import NOISE_FIELDS, ContinuousSpec, channels
from core.schema.models.process import MOST_LAGS
from core.schema.results import Candidate, Message
from core.schema.theta import Parameters
from core.uncertainty.bounds import Z95

# The result lists so many rivals for each part, and so many are weighed for the gains' intervals.
_LISTED, _WEIGHED = 20, 4
_APPROXIMATION = Message(
    code="simulation_focus",
    message="The plant has more poles than this model. With a noise model it would match the "
    "plant's fast response at the cost of the slow, so it was fitted to the simulation error.",
)


@dataclass(frozen=True)
class Part:
    """The search for some outputs that share nothing with the others, without their `outliers`."""

    trials: Trials
    outliers: Mask

    @property
    def best(self) -> Trial:
        return self.trials.ranked[0]


def search_structure(problem: Problem) -> Plan[Findings | None]:
    model, method = problem.model, problem.method
    assert isinstance(model, ContinuousSpec)
    if (parts := (yield from search_parts(model, problem.data))) is None:
        return None
    found = yield from findings_of(model, problem.data, parts)
    if isinstance(method, PeSpec) and method.focus == "prediction":
        yield from _reconsider(problem.data, parts, found)
    return found


def search_parts(model: ContinuousSpec, data: Data) -> Plan[list[Part] | None]:
    """Search, set aside what the best model shows to be outliers, and go on from there."""
    alone = not model.parameters and ("order", "") not in model.options(data)
    parts = []
    for own in map(data.of_output, range(len(data.outputs))) if alone else [data]:
        yield from search(trials := Trials(model, own))
        if not trials.found:
            return None
        pairs = zip(own.y.T, trials.ranked[0].simulation_errors().T, strict=True)
        outliers = np.column_stack([screening.outliers(y, e, own.spans) for y, e in pairs])
        if outliers.any():
            yield from search(again := Trials(model, own.without(outliers)))
            trials, outliers = (again, outliers) if again.found else (trials, outliers & False)
        parts.append(Part(trials, outliers))
    return parts


def findings_of(model: ContinuousSpec, data: Data, parts: Sequence[Part]) -> Plan[Findings]:
    best = [part.best for part in parts]
    table = [row(model, data, best)]
    for i, part in enumerate(parts):
        rivals = part.trials.ranked[1:_LISTED]
        table += [row(model, data, [*best[:i], one, *best[i + 1 :]]) for one in rivals]
    stds: dict[str, float] = {}
    for part in parts:
        stds |= _by_gain(part.trials.data, (yield from _gain_stds(part.trials)))
    chosen, values = joined(model, data, best)
    table.sort(key=lambda one: one.score or 0.0)
    return Findings(chosen=chosen, search=table, selection=Selection(values, stds))


def joined(model: ContinuousSpec, data: Data, trials: Sequence[Trial]) -> tuple[Structure, Values]:
    """Return the model that has these trials as its parts, and its values. It starts at rest only
    if all of them do."""
    choices = {choice: value for trial in trials for choice, value in trial.choices.items()}
    choices["initial_state", ""] = min(str(trial.choices["initial_state", ""]) for trial in trials)
    chosen, values = (
        model.with_choices(choices),
        {k: v for t in trials for k, v in t.values.items()},
    )
    layout = Parameters(chosen.declare(data), chosen.parameters)
    pairs = zip(layout.names, full_names(layout, data), strict=True)
    return chosen, {name: values[full] for name, full in pairs if full in values}  # type: ignore[return-value]


def row(model: ContinuousSpec, data: Data, trials: Sequence[Trial]) -> Candidate:
    """Return the table's row for the model that has these trials as its parts."""
    orders, several = dict[str, int | list[int]](), len(channels(data)) > 1
    log_likelihood, log_loss, unknowns = 0.0, 0.0, 0
    for trial in trials:
        own, fitted = trial.problem, trial.fitted
        for (field, label), value in trial.choices.items():
            if field in (*ORDERS, "zeros"):
                orders[f"{field}[{label}]" if several and label else field] = int(value)
        mean = fitted.log_likelihood / (own.data.observations - fitted.conditioned)
        log_likelihood += mean * own.data.observations
        log_loss -= len(own.data.outputs) * (2 * mean + np.log(2 * np.pi * np.e))
        unknowns += own.model.unknowns(own.data, own.parameters)
    aic, bic = information_criteria(log_likelihood, unknowns, data.observations)
    found = Candidate(orders=orders, parameters=unknowns, loss=np.exp(log_loss), aic=aic, bic=bic)
    found.score, found.model = sum(trial.score for trial in trials), joined(model, data, trials)[0]
    return found


def _by_gain(data: Data, values: Vector) -> dict[str, float]:
    return {f"gain[{name}]": float(x) for name, x in zip(channels(data), values, strict=False)}


def _gain_stds(trials: Trials) -> Plan[Vector]:
    """Return the standard errors of the best trial's gains that allow for its rivals."""
    best, *others = trials.ranked[:_WEIGHED]
    rivals, known = [one for one in others if one.score < best.score + WITHIN], []
    for trial in [best, *rivals] if rivals else ():
        if (found := (yield from trials.gains(trial))) is not None:
            known.append((trial.score, *found))
    if not known or known[0][0] != best.score:
        return np.empty(0)
    scores, gains, stds = map(np.array, zip(*known, strict=True))
    weights = np.exp((best.score - scores) / 2)
    return spread(weights / weights.sum(), gains, stds)


def _reconsider(data: Data, parts: Sequence[Part], findings: Findings) -> Plan[None]:
    """Where the orders are given and are too low, a noise model takes up the misfit, and weighs
    the plant's fit to high frequencies (Ljung, 1999, section 8.5). The fit to the simulation error
    is then taken in its place, if it is nearer to a model of a higher order."""
    selection, values, stds = findings.selection, dict[str, float](), dict[str, float]()
    for part in (part for part in parts if not part.best.has_white_noise):
        trials, best = part.trials, part.best
        white = {c: trials.options[c][0] for c in best.choices if c[0] in NOISE_FIELDS}
        if any(white.values()) or (richer := (yield from _richer(trials, best))) is None:
            return
        if (simulator := (yield from trials.add(best.choices | white, best.plant_values))) is None:
            return
        reference = richer.simulation_errors()
        apart = [
            np.nanvar(one.simulation_errors() - reference, axis=0) for one in (simulator, best)
        ]
        if not np.prod(apart[0] / apart[1]) < 1:
            return
        own, other = (yield from trials.gains(simulator)), (yield from trials.gains(richer))
        if own is not None and other is not None:
            stds |= _by_gain(trials.data, np.hypot((own[0] - other[0]) / Z95, other[1]))
        values |= simulator.plant_values
    if values and selection is not None and isinstance(chosen := findings.chosen, ContinuousSpec):
        layout = Parameters(chosen.declare(data), chosen.parameters)
        pairs = zip(layout.names, full_names(layout, data), strict=True)
        start = selection.values | {name: values[full] for name, full in pairs if full in values}
        findings.selection = replace(
            selection,
            values=start,
            gain_stds=selection.gain_stds | stds,
            notes=[_APPROXIMATION],
            focus="simulation",
        )


def _richer(trials: Trials, best: Trial) -> Plan[Trial | None]:
    """Return a fit with one more pole than the user has given, if it has the better score."""
    more = {
        (field, label): int(value) + 1
        for (field, label), value in best.choices.items()
        if field in ORDERS and len(trials.options[field, label]) == 1
        if (field, value) != ("lags", MOST_LAGS)
    }
    trial = (yield from trials.attempt(best.choices | more, {})) if more else None
    return trial if trial is not None and trial.score < best.score else None
