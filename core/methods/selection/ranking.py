"""One output's search, with its outliers set aside, and what the best model's errors show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Mask, Vector
from core.data.records import Data
from core.data.steps import UnmeasuredStep
from core.methods.selection import screening
from core.methods.selection.averaging import WITHIN, gain_stds
from core.methods.selection.disturbances import unmeasured_steps
from core.methods.selection.output import Output, Trial
from core.methods.selection.plan import Plan
from core.methods.selection.polynomials import Polynomials, roots, time_constant
from core.methods.selection.stepwise import Stepwise
from core.reports.loops import is_closed_loop
from core.reports.residuals import Residuals
from core.state import State

# Outliers are looked for, and the search run again without them, up to so many times.
_MOST_SCREENINGS = 3
# A search is not repeated for a change of under this share of the outliers.
_SETTLED = 0.15
# The result lists so many rivals for each output.
_LISTED = 30


@dataclass(frozen=True)
class Ranking(State):
    """The best `trials` of so many `tried`, with the rows that were set aside and the `steps` that
    were taken out for all of them.

    The best model is `wrong` if its errors show a pattern that a simulation could judge, and
    `looped` if an input reacts to them. `drifting` is a rival that lets the level drift, and that
    the score cannot rule out.
    """

    trials: tuple[Trial, ...]
    tried: int
    held: Mask
    outliers: Mask
    steps: tuple[UnmeasuredStep, ...]
    gain_stds: Vector
    wrong: bool
    looped: bool
    drifting: Trial | None


def rank(whole: Output) -> Plan[Ranking | None]:
    held = screening.held(whole.y, whole.data.spans)
    search, outliers = yield from _screened_search(whole.without(held))
    if not search.trials:
        return None
    if found := (yield from unmeasured_steps(search)):
        search, outliers = yield from _screened_search(
            whole.without(held).levelled(found.steps), [found.model]
        )
    if not (trials := search.ranked):
        return None
    stds = yield from gain_stds(search.output, trials)
    data, errors = search.output.data, search.output.innovations(trials[0])
    simulable = whole.named is None and _can_be_simulated(trials[0])
    return Ranking(
        trials=tuple(trials[:_LISTED]),
        tried=len(trials),
        held=held,
        outliers=outliers,
        steps=found.steps if found else (),
        gain_stds=np.fmax(stds, found.gain_stds) if found else stds,
        wrong=simulable and not Residuals(data, errors[:, None], 0).tests().passed,
        looped=simulable and is_closed_loop(data, errors),
        drifting=_drifting_rival(trials, data) if simulable else None,
    )


def _screened_search(
    measured: Output, hints: Sequence[Polynomials] = ()
) -> Plan[tuple[Stepwise, Mask]]:
    """Search, set aside what the best model shows to be outliers, and search again.

    The first search sees every row: a poor model's own errors would pass for outliers, and hide
    the very rows that could correct it.
    """
    search, outliers = Stepwise(measured), np.zeros(len(measured.y), bool)
    yield from search.run(hints)
    for _ in range(_MOST_SCREENINGS if search.trials else 0):
        best = search.ranked[0].model
        found = screening.outliers(measured.y, measured.residuals(best), measured.data.spans)
        if np.count_nonzero(found != outliers) <= _SETTLED * outliers.sum():
            break
        again = Stepwise(measured.without(found))
        yield from again.run([best])
        if not again.trials:
            break
        search, outliers = again, found
    return search, outliers


def _can_be_simulated(trial: Trial) -> bool:
    """Under a drift, a simulation's errors are the drift's, whatever the plant."""
    model = trial.model
    drifts = model.integrated and time_constant(model.a) < np.inf
    return any(len(channel.b) for channel in model.channels) and not drifts


def _drifting_rival(ranked: list[Trial], data: Data) -> Trial | None:
    """A root of C at 1 would undo the integration: such a rival has found no drift."""
    best, edge = ranked[0], 1 - 1 / data.rows
    if best.model.integrated or not best.model.is_coloured:
        return None
    near = (one for one in ranked if one.score < best.score + WITHIN and one.model.integrated)
    return next((one for one in near if all(z.real < edge for z in roots(one.model.c))), None)
