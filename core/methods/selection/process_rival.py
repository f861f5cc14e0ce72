"""Process models in `auto`: as the rival of a polynomial winner, and wherever times are uneven."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from core.data.records import Data
from core.families.continuous.process import nearest_lags
from core.methods.selection import continuous, screening
from core.methods.selection.continuous import Part
from core.methods.selection.continuous_trials import Choices, Trial, Trials, Values
from core.methods.selection.explanation import set_aside_notes
from core.methods.selection.output import Output
from core.methods.selection.plan import Plan
from core.methods.selection.polynomials import Channel, Polynomials, monic, roots
from core.methods.selection.ranking import Ranking
from core.methods.selection.scores import tracks_of
from core.methods.stages import Findings
from core.problem.problem import Problem
from core.reports.residuals import Residuals, standardised_errors
from core.schema.models.continuous import ContinuousSpec, channels
from core.schema.models.process import LAGS, MOST_LAGS, ProcessSpec
from core.schema.models.transfer_function import TransferFunctionSpec
from core.schema.results import Message

# A process model's score is lowered by this for each output, so that it wins where it fits as well.
CREDIT = 2.0
# A pair of poles with more damping than this is tried as two real lags first.
_NEARLY_REAL = 0.85
_PROCESS = ProcessSpec(type="process")
_TRANSFER_FUNCTION = TransferFunctionSpec(type="transfer_function", dead_time=True)


def prefer_process(
    data: Data, outputs: Sequence[Output], rankings: Sequence[Ranking], findings: Findings
) -> Plan[None]:
    """Put a process model in the place of the polynomial one, if it has the better score."""
    winners, best = [ranking.trials[0] for ranking in rankings], list[Trial]()
    if not data.inputs or len({winner.model.steady for winner in winners}) > 1:
        return
    for output, winner in zip(outputs, winners, strict=True):
        trials = Trials(_PROCESS, output.data, restricted=False)
        for choices, values in _translations(output.data, winner.model):
            trial = yield from trials.add(choices, values)
            if trial is not None and trial.score - CREDIT < winner.score:
                break
        if not trials.found:
            return
        best.append(replace(trials.ranked[0], score=trials.ranked[0].score - CREDIT))
    row, selection = continuous.row(_PROCESS, data, best), findings.selection
    assert selection is not None and findings.search is not None
    findings.search = sorted([*findings.search, row], key=lambda one: one.score or 0.0)
    if findings.search[0] is row:
        findings.chosen, values = continuous.joined(_PROCESS, data, best)
        note = _explanation(data, best, sum(ranking.tried for ranking in rankings) + 1)
        findings.selection = replace(selection, values=values, notes=[note, *selection.notes[1:]])


def _translations(data: Data, model: Polynomials) -> Iterator[tuple[Choices, Values]]:
    """Yield the process models that are most like a polynomial one, the simplest first."""
    if model.season or not all(len(one.b) and one.nk for one in model.channels):
        return
    # Poles that the noise shares with the plant may be undone by C.
    coloured = [True] * bool(len(model.a) + len(model.d) + (len(model.c) > model.integrated))
    coloured = [False] * (bool(len(model.a)) or not coloured) + coloured
    seen = []
    for full in (False, True):
        choices: Choices = {}
        values: Values = {}
        for label, channel in zip(channels(data), model.channels, strict=True):
            if (found := _nearest(channel, model, data.sample_time, full)) is None:
                return
            choices |= {(field, label): value for field, value in found[0].items()}
            values |= {f"{name}[{label}]": value for name, value in found[1].items()}
        if choices in seen:
            return
        seen.append(choices)
        for option in coloured:
            (y,), start = (
                data.outputs,
                "steady" if model.steady or data.began_at_rest else "estimate",
            )
            noise = {("coloured_noise", y): option, ("integrate_noise", y): model.integrated}
            yield choices | noise | {("initial_state", ""): start}, values


def _nearest(
    channel: Channel, model: Polynomials, step: float, full: bool
) -> tuple[dict[str, int], dict[str, float]] | None:
    """Return the structure and the values that have a channel's poles and its mean delay.

    The mean delay is the first moment of the impulse response. For a process it is the dead time,
    plus the lags, less tau_zero, plus half a row for the hold. Only a `full` one has a zero.
    """
    every = np.array([*roots(model.a), *roots(channel.f)], complex)
    z = every[(every.imag != 0) | (every.real > 0)]
    if not 0 < len(z) <= MOST_LAGS or np.abs(every).max() >= 1 or not channel.b.sum():
        return None
    poles = np.log(z) / step
    paired = bool((-poles.real < (1.0 if full else _NEARLY_REAL) * np.abs(poles)).any())
    lags, omega, zeta = nearest_lags(poles, paired)
    bottom = np.convolve(monic(model.a), monic(channel.f))
    rows = [np.arange(len(p)) @ p / p.sum() for p in (channel.b, bottom)]
    beyond = step * (channel.nk + rows[0] - rows[1] - 0.5) - float((-1 / poles).sum().real)
    zero = full and len(channel.b) > 1 and len(z) > 1
    least, most = step * (channel.nk - 1), step * (channel.nk + len(channel.b))
    dead_time = least if zero else min(max(beyond, least - step, 0.0), most)
    values = dict(zip(LAGS, lags, strict=False)) | {"omega": omega, "zeta": zeta}
    values |= {"dead_time": dead_time, "tau_zero": dead_time - beyond}
    shape = {"lags": len(z), "underdamped": paired, "zero": zero}
    return shape | {"integrator": False, "dead_time": True}, values


def at_own_times(problem: Problem) -> Plan[Findings | None]:
    """`auto` on uneven rows. Transfer functions are tried unless plain lags will do."""
    data = problem.data
    held = np.column_stack([screening.held(y, data.spans) for y in data.y.T])
    measured, found = data.without(held), list[tuple[float, ContinuousSpec, list[Part]]]()
    for model in (_PROCESS, _TRANSFER_FUNCTION):
        settled = model.settled(data, problem.method, None)
        if (parts := (yield from continuous.search_parts(settled, measured))) is None:
            continue
        credit = CREDIT * (model is _PROCESS)
        found.append((sum(part.best.score - credit for part in parts), settled, parts))
        if all(_is_plain(part.best) for part in parts):
            break
        # The next is scored on the same rows.
        held_out = np.hstack([part.outliers for part in parts])
        measured = measured.without(held_out)
    if not found:
        return None
    _, winner, parts = min(found, key=lambda one: one[0])
    findings = yield from continuous.findings_of(winner, data, parts)
    missing = np.hstack([np.isnan(part.trials.data.y) for part in parts]) & ~np.isnan(data.y)
    tried = sum(len(part.trials.found) for *_, own in found for part in own)
    notes = [_explanation(data, [part.best for part in parts], tried)]
    for name, copies, aside in zip(data.outputs, held.T, missing.T, strict=True):
        notes += set_aside_notes(data, name, copies, aside & ~copies)
    assert findings.selection is not None
    aside = np.flatnonzero(missing).tolist()
    findings.selection = replace(findings.selection, set_aside=aside, notes=notes)
    return findings


def _is_plain(trial: Trial) -> bool:
    choices = trial.choices.items()
    simple = all(field != "zero" or not value for (field, _), value in choices)
    few = all(field != "lags" or int(value) < MOST_LAGS for (field, _), value in choices)
    return simple and few and (trial.has_white_noise or _misses_no_input(trial))


def _misses_no_input(trial: Trial) -> bool:
    data, predicted = trial.problem.data, tracks_of(trial.problem, trial.fitted.theta, False)
    tests = Residuals(data, standardised_errors(data, predicted), 0).tests()
    return all(test.passed for test in tests.independence.values())


def _explanation(data: Data, trials: Sequence[Trial], tried: int) -> Message:
    described = []
    for output, trial in list(zip(data.outputs, trials, strict=True))[:4]:
        choices, parts = trial.choices, []
        for name in data.inputs[:4]:
            order = choices.get(("lags", label := f"{output},{name}")) or choices["poles", label]
            dead_time = trial.values[f"dead_time[{label}]"]
            parts.append(f"order {order} from {name!r} with a dead time of {dead_time:.3g}")
        noise = "coloured" if choices["coloured_noise", output] else "white"
        parts.append(f"{'drifting' if choices['integrate_noise', output] else noise} noise")
        parts += ["a start at rest"] * (choices["initial_state", ""] == "steady")
        described.append(f"for {output!r} {', '.join(parts)}")
    kind = (
        "process model" if isinstance(trials[0].problem.model, ProcessSpec) else "transfer function"
    )
    why = f"It has the lowest score, a BIC, of {tried} structures."
    return Message(
        code="model_chosen", message=f"A {kind} was chosen: {'; '.join(described)}. {why}"
    )
