"""Steps that no input explains: a sensor that is set anew, or a load that comes on.

A drifting noise model absorbs such a step, but pays for it with all that the slow part of the
record could tell about the gains. So the step is found in the best model's errors (Chen and Liu,
1993), and fitted as one more input, with dynamics of its own (Box and Tiao, 1975).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from core.arrays import Indices, Vector
from core.data.records import Data
from core.data.steps import UnmeasuredStep
from core.methods.selection import screening
from core.methods.selection.averaging import WITHIN, gain_stds
from core.methods.selection.output import Output
from core.methods.selection.plan import Plan
from core.methods.selection.polynomials import Channel, Polynomials, monic, time_constant
from core.methods.selection.stepwise import Stepwise
from core.reports.distortion import piles_up
from core.reports.gains import is_step_test
from core.reports.residuals import Residuals

# More steps than this are the noise's own way, or a fault of the model.
_MOST_STEPS = 3
# A model of a higher order is mostly chasing a misfit, and a search with more inputs takes long.
_HIGHEST_ORDER = 5
# A step is looked for behind lags of these time constants, in rows, up to a tenth of the record.
_LAGS = 0, 3, 10, 30, 100, 300, 1000
# The row where a step begins is known to within so many rows, and half of its time constant.
_NEAR = 3
# With more moves than this, so few steps cannot mend the response to each.
_MANY_MOVES = 4 * _MOST_STEPS
# Errors with a p-value below this show a pattern: the steps are then no whole account of them.
_PATTERN = 1e-4


class _Onset(NamedTuple):
    """A step begins within `doubt` rows of `row`."""

    row: int
    doubt: int


class Disturbances(NamedTuple):
    """The `steps`, the model of what they leave, and its gains' standard errors, which allow for
    the doubt in the steps."""

    steps: tuple[UnmeasuredStep, ...]
    model: Polynomials
    gain_stds: Vector


def unmeasured_steps(search: Stepwise) -> Plan[Disturbances | None]:
    """Return steps with which a model scores clearly better, and leaves errors with no pattern."""
    output, best, data = search.output, search.ranked[0], search.output.data
    if output.named is not None or len(data.experiments) > 1 or not data.inputs:
        return None
    if best.model.order > _HIGHEST_ORDER:
        return None
    # Steps would mend some of what a clipped sensor hides, and move its limit out of sight.
    if any(piles_up(output.y, end) for end in (np.nanmin(output.y), np.nanmax(output.y))):
        return None
    onsets = _onsets(best.model, output.innovations(best))
    if is_step_test(data):
        onsets = _besides_responses(onsets, best.model, data)
    if not 0 < len(onsets) <= _MOST_STEPS:
        return None
    firsts = [max(one.row - one.doubt, 1) for one in onsets]
    wider = Stepwise(Output(_with_steps(data, firsts), None, output.focus))
    yield from wider.run(_hints(best.model, onsets))
    if not wider.trials:
        return None
    rival, count = wider.ranked[0], len(data.inputs)
    plant = replace(rival.model, channels=rival.model.channels[:count])
    steps = tuple(
        UnmeasuredStep(first + one.nk, tuple(one.b.tolist()), _denominator(rival.model, one))
        for first, one in zip(firsts, rival.model.channels[count:], strict=True)
        if len(one.b)
    )
    # Each step's row was searched for, like a delay.
    price = 2 * np.log(data.rows) * len(steps)
    tests = Residuals(data, wider.output.innovations(rival)[:, None], 0).tests()
    independence = tests.independence.values()
    if not (
        steps
        and rival.score + price < best.score - WITHIN
        and all((one.p_value or 0) > _PATTERN for one in (tests.whiteness, *independence))
        and not any(_may_be_response(step, plant, data) for step in steps)
    ):
        return None
    stds = yield from gain_stds(wider.output, wider.ranked)
    return Disturbances(steps, plant, stds[:count])


def _hints(model: Polynomials, onsets: Sequence[_Onset]) -> list[Polynomials]:
    """Return starts that give the steps to their own inputs: the model as it is, and one in which
    every input acts at once, since the model may have given them a step."""
    steps = [Channel(np.zeros(1), nk=one.doubt) for one in onsets]
    prompt = [Channel(np.zeros(1), np.array([-0.9]))] * len(model.channels)
    return [
        replace(model, channels=(*model.channels, *steps)),
        Polynomials((*prompt, *steps), steady=model.steady),
    ]


def _moves(data: Data) -> list[Indices]:
    """Return the rows in which each input changes."""
    changes = np.diff(data.u, axis=0, prepend=data.experiments[0].inputs_at_rest[None])
    return [np.flatnonzero(column) for column in changes.T]


def _onsets(model: Polynomials, errors: Vector) -> list[_Onset]:
    """Return the steps that stand out in a model's `errors`: from chance or, where there are too
    many of those, at twice the size of the rest.

    A unit step in row r would add g[t - r] to the errors, where g is its whitened response. The
    statistic Σ g[t - r] e[t] / √(Σ g²) is standard normal without one.
    """
    rows, known = len(errors), int(np.count_nonzero(~np.isnan(errors)))
    scale, e = screening.robust_scale(np.abs(errors)), np.nan_to_num(errors)
    top, bottom = model.whitening
    top = np.convolve(top, monic(model.whole_a))
    lags, sizes = [lag for lag in _LAGS if lag <= rows / 10], []
    for lag in lags:
        lagged = np.convolve(bottom, [1, -np.exp(-1 / lag) if lag else 0.0])
        g, products = lfilter(top, lagged, [np.ones(rows), e[::-1].cumsum()])
        sizes.append(np.abs(products / np.sqrt(np.cumsum(g * g)))[::-1])
        # What begins with the record is its initial state.
        sizes[-1][: _NEAR + lag] = 0.0
    z, chance = np.nan_to_num(sizes), screening.beyond_chance(known) * scale
    found = dict[_Onset, float]()
    while len(found) < _MOST_STEPS and z.max() > chance > 0:
        i, row = map(int, np.unravel_index(z.argmax(), z.shape))
        found[_Onset(row, _NEAR + lags[i] // 2)] = z[i, row]
        # The step is taken out at every lag, since each of them sees a part of it.
        for own, lag in zip(z, lags, strict=True):
            own[max(row - _NEAR - 3 * lag, 0) : row + _NEAR + 3 * max(lag, lags[i])] = 0.0
    return sorted(one for one, size in found.items() if z.max() <= chance or size > 2 * z.max())


def _besides_responses(onsets: list[_Onset], model: Polynomials, data: Data) -> list[_Onset]:
    """In a step test, the first thing to happen after a move is the response to it.

    A model may leave that to its noise or to a free start, and take some later step for the
    response. So where such a model is more dead time than lag, its response is tried as a step too.
    """
    found, may_hide = set(onsets), model.is_coloured or model.integrated or not model.steady
    for channel, moves in zip(model.channels, _moves(data), strict=True):
        lag = max(time_constant(model.a), time_constant(channel.f))
        is_late = may_hide and channel.nk > 3 * _NEAR + lag
        for move in moves.tolist():
            begins = move + channel.nk if len(channel.b) else data.rows
            between = (one for one in onsets if move - one.doubt <= one.row <= begins + one.doubt)
            found -= {min(between, default=None)}
            found |= {_Onset(begins, _NEAR)} if is_late and begins < data.rows else set()
    return sorted(found)


def _may_be_response(step: UnmeasuredStep, plant: Polynomials, data: Data) -> bool:
    """Whether a step comes between one of a few moves and its response, or soon after. A nonlinear
    plant answers each move with a gain of its own, and such steps would hide that."""
    moves = _moves(data)
    if sum(map(len, moves)) > _MANY_MOVES:
        return False
    near = 1 + min(time_constant(np.array(step.denominator[1:])), data.rows) / 2
    delays = (one.nk if len(one.b) else data.rows for one in plant.channels)
    return any(
        ((rows <= step.row) & (step.row <= rows + delay + near)).any()
        for rows, delay in zip(moves, delays, strict=True)
    )


def _with_steps(data: Data, rows: Sequence[int]) -> Data:
    """Return the data with one more input for each of the `rows`, where it goes from 0 to 1."""
    (record,) = data.experiments
    u = np.column_stack([record.u, *(np.arange(len(record)) >= row for row in rows)])
    before = None if record.before is None else np.pad(record.before, (0, len(rows)))
    # These names are longer than any of the user's, and so differ from them.
    names = [f"{'_' * max(map(len, data.inputs + data.outputs))}{i}" for i in range(len(rows))]
    experiments = (replace(record, u=u, before=before),)
    return replace(data, experiments=experiments, inputs=(*data.inputs, *names))


def _denominator(model: Polynomials, channel: Channel) -> tuple[float, ...]:
    return tuple(np.convolve(monic(model.whole_a), monic(channel.f)).tolist())
