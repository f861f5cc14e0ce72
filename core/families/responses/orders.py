"""Which structures are tried on a response. A plan yields each fit that it needs as a function,
is sent the outcome, and returns its trials with the best first."""

import math
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from core.data.responses import Lines
from core.families.responses.structured import process_trial, state_space_trial
from core.families.responses.trials import (
    Effort,
    Fitter,
    Orders,
    Trial,
    first_weights,
    orders_of,
    price_of,
    relative_weights,
)
from core.schema.models.process import MOST_LAGS, Shape

Plan: TypeAlias = Generator[Callable[[], Trial], Trial, list[Trial]]

# A search goes up to so many poles: one at a time at first, and then by pairs. It ends after so
# many orders in a row that gain nothing.
MOST_POLES, _ONE_BY_ONE, _PATIENCE = 60, 10, 4
# Up to so many poles a dead time is always scanned for, and up to so many any count of zeros is
# tried.
_SCANNED, FEW_POLES = 4, 16
# The poles and the zeros that are taken from the best model, to see if it needs them.
_REDUCTIONS = (1, 0), (1, 1), (2, 0), (2, 2), (0, 1)
# Noise of this unevenness is looked into, and from this on it is worth weights of its own.
_SUSPECT, _UNEVEN = 2.0, 3.0
# A fit neglects a part of the band if it misses this share of the lines, and follows the whole if
# it misses no more than this.
_NEGLECTED, _FOLLOWED = 0.2, 0.05
# Lines span decades if half of them lie below this share of the highest.
_MIDDLE = 0.2
# With fewer lines than this for each pole, a fit has many minima of about one depth. With
# fewer than this, no part of the band is short of poles, and a brief look will do.
_CROWDED, _FULL = 8, 4
_THOROUGH, _BRIEF = Effort(6, 3, True, 30, 2), Effort(2, 2, False, 3, 1)
# A process model is preferred unless its score is worse by more than this.
AS_WELL = 2.0


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.score)


def rational(
    fitter: Fitter, poles: Sequence[int], zeros: Sequence[int], delayed: bool, weighs: bool
) -> Plan:
    """Try these counts, in which -1 zeros is one fewer than the poles. Unless it `weighs` by the
    noise, a fit with its poles given may keep equal weights."""

    def widest(count: int) -> Orders:
        return Orders(count, count - 1 if zeros[-1] < 0 else min(count, zeros[-1]), delayed)

    if len(poles) == 1:
        trials = yield from _stated(fitter, widest(poles[0]), weighs)
    else:
        trials = yield from _grown(fitter, list(map(widest, poles)))
    chosen = len(trials[0].poles)
    for count in (chosen, chosen + 1, chosen - 1, chosen + 2):
        last = next((one for one in trials if len(one.poles) == count), None)
        if last is not None and count <= FEW_POLES and len(zeros) > 1:
            trials = ranked(trials + (yield from _pruned(fitter, last, trials[0], zeros[0])))
    # With fewer zeros, poles that stood in for others may prove needless.
    tried, best = set(map(orders_of, trials)), None
    while best is not trials[0]:
        best = trials[0]
        for fewer, cancelled in _REDUCTIONS:
            count, top = len(best.poles) - fewer, best.zeros - cancelled
            orders = Orders(count, top, delayed)
            if count in poles and top in zeros and 0 <= top <= count and orders not in tried:
                tried.add(orders)
                trial = yield partial(fitter.fit, orders, best.weights, [best], best.equal, False)
                trials = ranked([*trials, trial])
    return trials


def _stated(fitter: Fitter, orders: Orders, weighs: bool) -> Plan:
    """Equal weights give the least error in the response. Weights by the noise give the best
    estimate, but only if the errors are noise, and not the model's own."""
    plain = yield partial(fitter.fit, orders, first_weights(fitter.lines), equal=True)
    plain, *_ = yield from _improved(fitter, plain)
    stated = all(lines.std is not None for lines in fitter.lines)
    neglects = plain.missed > _NEGLECTED and all(map(_spans_decades, fitter.lines))
    if stated or not (weighs or neglects or plain.unevenness > _SUSPECT):
        return [plain]
    other = yield partial(fitter.fit, orders, relative_weights(fitter.lines), [plain])
    other, *_ = yield from _improved(fitter, other)
    noise = other.unevenness > _UNEVEN and not other.correlation
    whole = neglects and other.missed < _FOLLOWED
    return [other if other.score < math.inf and (weighs or noise or whole) else plain]


def _spans_decades(lines: Lines) -> bool:
    """Whether the lines are those of a Bode plot, on which a small response counts as any other."""
    return bool(lines.frequencies[len(lines) // 2] < _MIDDLE * lines.band[1])


def _improved(fitter: Fitter, trial: Trial) -> Plan:
    """Exchange poles where other minima are likely: if the fit is poor, or partly one of noise."""
    each = min(map(len, fitter.lines)) / max(len(trial.poles), 1)
    if trial.score == math.inf or not (each < _CROWDED or trial.correlation):
        return [trial]
    effort = _BRIEF if each < _FULL else _THOROUGH
    other = yield partial(fitter.exchanged, trial, trial.equal, effort)
    return [other if other.log_likelihood > trial.log_likelihood else trial]


def _scans(orders: Orders, best: Sequence[Trial]) -> bool:
    """Whether to look for the dead time anew. One that still leaves a misfit may be wrong."""
    return orders.poles <= _SCANNED * (2 if best and best[0].correlation else 1)


def _grown(fitter: Fitter, sequence: Sequence[Orders]) -> Plan:
    trials, idle = list[Trial](), 0
    room = sum(map(len, fitter.lines))
    for orders in sequence:
        if trials and orders.poles > _ONE_BY_ONE and orders.poles % 2:
            continue
        if idle == _PATIENCE or (trials and fitter.size(orders) > room):
            break
        best = ranked(trials)[:1]
        near = best + trials[-1:] * (idle > 0)
        weights = best[0].weights if best else first_weights(fitter.lines)
        trials.append((yield partial(fitter.fit, orders, weights, near, scan=_scans(orders, best))))
        idle = idle + 1 if best and trials[-1].score >= best[0].score else 0
    return ranked(trials)


def _pruned(fitter: Fitter, last: Trial, best: Trial, fewest: int) -> Plan:
    """Take away zeros for as long as dropping all the others at no loss could still win."""
    trials, price = list[Trial](), price_of(2 * sum(map(len, fitter.lines)))
    while last.zeros > fewest and last.score - price * (last.zeros - fewest + 1) < best.score:
        orders = orders_of(last)._replace(zeros=last.zeros - 1)
        scan = _scans(orders, [best])
        last = yield partial(fitter.fit, orders, best.weights, [last], best.equal, scan)
        trials.append(last)
        best = ranked([best, last])[0]
    return trials


def processes(fitter: Fitter, shapes: Sequence[Shape]) -> Plan:
    trials: list[Trial] = []
    for shape in shapes:
        weights = ranked(trials)[0].weights if trials else relative_weights(fitter.lines)
        trials.append((yield partial(process_trial, fitter, shape, weights)))
    return ranked(trials)


def any_model(fitter: Fitter) -> Plan:
    """Transfer functions with a dead time and without, and the processes that are like the best."""
    counts = range(MOST_POLES + 1)
    trials = yield from rational(fitter, counts[1:], counts, True, True)
    fewer = counts[1 : len(trials[0].poles) + 3]
    trials = ranked(trials + (yield from rational(fitter, fewer, counts, False, True)))
    near = (one for one in trials if one.score <= trials[0].score + AS_WELL)
    simplest, (lines,) = min(near, key=lambda one: one.parameters), fitter.lines
    count, zeros, delayed = orders_of(simplest)
    slow = np.abs(simplest.poles).min() < lines.frequencies[0]
    shapes = [
        Shape(lags, pair, zeros == 1, integrator, delayed)
        for integrator in (False, True)[: 1 + int(slow)]
        for lags in [count - integrator]
        for pair in (False, True)
        if 2 * pair <= lags <= MOST_LAGS and zeros <= 1
    ]
    return ranked(trials + (yield from processes(fitter, shapes)))


def state_space(fitter: Fitter, order: int | None, direct: Sequence[bool], weighs: bool) -> Plan:
    """With several inputs and outputs, a pole may need more states than one."""
    poles = [order] if order else range(1, MOST_POLES + 1)
    zeros = [poles[-1] if any(direct) else -1]
    common = (yield from rational(fitter, poles, zeros, False, weighs))[0]
    rank, count = min(len(direct), len(fitter.lines) // len(direct)), len(common.poles)
    trials: list[Trial] = []
    for states in [order] if order else range(count, min(rank * count, MOST_POLES) + 1):
        trials.append((yield partial(state_space_trial, fitter, common, states, direct)))
        if ranked(trials)[0].score < min(one.score for one in trials[-2:]):
            break
    return ranked(trials)
