"""The search among the structures of a model in continuous time.

The simplest plant is fitted with each kind of start, and then a ladder of rising orders, all with
the simplest noise, which cannot stand in for a pole. If another noise then wins, the ladder is
climbed again with that. Last, one thing is changed at a time while the score falls.
"""

import math
from collections.abc import Container, Iterator
from itertools import product

from core.errors import JobError
from core.methods.selection.continuous_trials import Choices, Trial, Trials, Values
from core.methods.selection.plan import Plan
from core.reports.gains import is_step_test
from core.schema.models.continuous import NOISE_FIELDS, Choice, Option

ORDERS = ("lags", "poles", "order")
_START = ("initial_state", "")
# The ladder ends so many rungs above its best, since a resonance needs two.
_BEYOND = 2
# Fields that are also changed together with a channel's order.
_COMPANIONS = ("zeros", "zero", "underdamped")


def search(trials: Trials) -> Plan[None]:
    """Fill `trials`."""
    simplest = {choice: options[0] for choice, options in trials.options.items()}
    for start in trials.options[_START]:
        # A start at rest is a special case of a free one, and needs no guess of its own.
        warm = trials.found and start == "steady" and not is_step_test(trials.data)
        yield from trials.add(
            simplest | {_START: start}, trials.ranked[0].plant_values if warm else {}
        )
    yield from _ladder(trials)
    asked = set(trials.found)
    yield from _improve(trials, asked, (*NOISE_FIELDS, _START[0]))
    if trials.found and any(
        simplest[choice] != value
        for choice, value in trials.ranked[0].choices.items()
        if choice[0] in NOISE_FIELDS
    ):
        yield from _ladder(trials, from_first=True)
    yield from _improve(trials, asked | set(trials.found), {field for field, _ in simplest})


def _improve(trials: Trials, asked: set[tuple[Option, ...]], fields: Container[str]) -> Plan[None]:
    last = None
    while trials.found and (best := trials.ranked[0]) is not last:
        for choices, values in _neighbours(trials, last := best, fields):
            # A simpler noise is tried again from here, since its first start was a worse plant.
            simpler = all(
                choice[0] in NOISE_FIELDS and not value
                for choice, value in choices.items() - best.choices.items()
            )
            if (key := tuple(choices.values())) not in asked or (simpler and _is_idle(best)):
                asked.add(key)
                yield from trials.add(choices, values)


def _is_idle(trial: Trial) -> bool:
    """Whether a disturbance has ended with no share of the noise."""
    return any(name.startswith("noise_share") and not x for name, x in trial.values.items())


def _ladder(trials: Trials, from_first: bool = False) -> Plan[None]:
    """Each rung has one more pole in every channel, and as many zeros as a plant with no
    feedthrough can. The rest is as in the best trial."""
    if not trials.found:
        return
    lowest = {c: options[0] for c, options in trials.options.items() if c[0] in (*ORDERS, "zeros")}
    choices, least, behind = trials.ranked[0].choices | lowest, trials.ranked[0].score, 0
    if from_first:
        first = yield from trials.add(choices, {})
        least = first.score if first else math.inf
    while behind < _BEYOND and (higher := _raised(trials, choices)) != choices:
        trial = yield from trials.add(choices := higher, {})
        score = trial.score if trial else math.inf
        least, behind = min(least, score), 0 if score < least else behind + 1


def _raised(trials: Trials, choices: Choices) -> Choices:
    raised = dict(choices)
    for field, label in (choice for choice in choices if choice[0] in ORDERS):
        raised |= _stepped(trials, choices, (field, label), 1) or {}
        if (options := trials.options.get(("zeros", label))) is not None:
            fewer = [n for n in options if int(n) < int(raised[field, label])]
            raised["zeros", label] = max(fewer, default=options[0])
    return raised


def _stepped(trials: Trials, choices: Choices, choice: Choice, step: int) -> Choices | None:
    """Return the option that is next to the one chosen, if there is any."""
    options = trials.options.get(choice, ())
    at = options.index(choices[choice]) + step if options else -1
    return {choice: options[at]} if 0 <= at < len(options) else None


def _neighbours(
    trials: Trials, base: Trial, fields: Container[str]
) -> Iterator[tuple[Choices, Values]]:
    """Yield each with the values that it keeps: those of the poles that do not change."""
    for (field, label), step in product(base.choices, (-1, 1)):
        change = _stepped(trials, base.choices, (field, label), step)
        if change is None or field not in fields:
            continue
        changes, values = [change], base.plant_values
        if field in NOISE_FIELDS:
            (other,) = set(NOISE_FIELDS) - {field}
            changes += [change | (_stepped(trials, base.choices, (other, label), -step) or {})]
        elif field == "zeros":
            values = {k: v for k, v in values.items() if not k.startswith("b")}
        elif field != _START[0]:
            values = {k: v for k, v in values.items() if label and not k.endswith(f"[{label}]")}
        for other in _COMPANIONS if field in ORDERS else ():
            changes += [change | (_stepped(trials, base.choices, (other, label), step) or {})]
        for choices in (base.choices | change for change in changes):
            if _is_allowed(trials, choices):
                yield choices, values


def _is_allowed(trials: Trials, choices: Choices) -> bool:
    try:
        return trials.model.with_choices(choices).allows(trials.data)
    except JobError:
        return False
