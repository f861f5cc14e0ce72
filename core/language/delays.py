"""An input some time ago, which is read from a record of its past.

A record is a chain of stretches, on each of which the input is a polynomial. The delayed input has
a jump or a corner wherever one stretch gives way to the next, so a step of integration is cut
there. The lengths of the pieces are expressions of the delay, and that gives its exact derivative.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    minimum,
    ordered,
    solved,
    substitute,
    symbols,
    variable,
    where,
)
from core.language.lookup import Lookup
from core.language.model import SAMPLE_TIME, STEP_TIME, TIME, Intersample, past_of
from core.language.routines import PROGRESS, Entry, repetition
from core.language.solution import Slopes

# A time that should be that of a row is moved by this share, so that no rounding decides its side.
_NUDGE = 1e-12

# Each node of a `delay`, and how its input moves between rows.
Delays: TypeAlias = Mapping[Node, Intersample]


def delays_in(roots: Iterable[Node]) -> list[Node]:
    return [node for node in ordered(roots) if node.op == "delay"]


def undelayed(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with each input as it is now."""
    return substitute(roots, {node: variable(node.value) for node in delays_in(roots)})


class _Stretch(NamedTuple):
    """Until `end`, the input is level + slope s + bend s², where s is the time since `begin`."""

    begin: Node
    end: Node
    level: Node
    slope: Node
    bend: Node

    def at(self, time: Node) -> Node:
        since = time - self.begin
        return self.level + since * (self.slope + since * self.bend)


def _stretch(delay: Node, kind: Intersample, time: Node, skip: Node = ZERO) -> _Stretch:
    """Return the stretch that holds `time`, or the one that is `skip` further on."""
    args = past_of(variable(delay.value), kind), time, skip
    found = _Stretch(*(solved(Entry(Lookup(), row), args) for row in range(Lookup.rows)))
    found = found if kind == "band_limited" else found._replace(bend=ZERO)
    return found._replace(slope=ZERO) if kind == "hold" else found


def value_at(delay: Node, kind: Intersample, time: Node = TIME) -> Node:
    """Return the delayed input at one instant; at a jump, its new value."""
    return _stretch(delay, kind, (1 + _NUDGE) * time - delay.args[0]).at(time - delay.args[0])


def _about_cut(delay: Node, kind: Intersample, step: Node) -> tuple[Node, _Stretch, _Stretch]:
    """Return the share of an even step at which a stretch may end, and those before and after."""
    steps = delay.args[0] / step
    whole = apply("floor", steps)
    before, after = (_stretch(delay, kind, TIME - (whole + half) * step) for half in (0.5, -0.5))
    return steps - whole, before, after


def mean_over_step(delay: Node) -> Node:
    """Return the mean of a held input over the next `dt`. Over a row, that interpolates rows."""
    share, before, after = _about_cut(delay, "hold", SAMPLE_TIME)
    return after.level + share * (before.level - after.level)


def with_switches(slopes: Slopes, delays: Delays) -> Slopes:
    """Return the equations of a step between even rows, with one switch for each delay."""
    changes = {}
    for delay, kind in delays.items():
        share, before, after = _about_cut(delay, kind, STEP_TIME)
        then = (TIME - delay.args[0]) + STEP_TIME * PROGRESS
        changes[delay] = where(share > PROGRESS, before.at(then), after.at(then))
    return dict(zip(slopes, substitute([*slopes.values()], changes), strict=True))


def next_piece(slopes: Slopes, delays: Delays) -> tuple[Slopes, dict[Node, Node]]:
    """Return the equations up to the next end of a stretch, and the rules for some counters.

    Those begin at zero. They are the share of the step that is done, the stretches that each delay
    has passed, and whether any of the step is left.
    """
    done, skips = variable("#done"), dict(zip(delays, symbols("skip", len(delays)), strict=True))
    thens = {d: TIME - d.args[0] for d in delays}
    # A stretch that ends with a step is cut in the next, which gives the slope of a longer delay.
    nudged = {d: thens[d] - _NUDGE * (TIME + STEP_TIME + apply("abs", d.args[0])) for d in delays}
    stretches = {d: _stretch(d, kind, nudged[d], skips[d]) for d, kind in delays.items()}
    ends, end = {d: (stretches[d].end - nudged[d]) / STEP_TIME for d in delays}, ONE
    for own in ends.values():
        end = minimum(own, end)
    progress = done + (end - done) * PROGRESS
    changes = {d: stretches[d].at(nudged[d] + STEP_TIME * progress) for d in delays}
    rates = substitute([*slopes.values()], changes | {PROGRESS: progress})
    counters = {done: end, **{skips[d]: skips[d] + (ends[d] <= end) for d in delays}}
    piece = {x: (end - done) * rate for x, rate in zip(slopes, rates, strict=True)}
    return piece, counters | {variable("#unfinished"): end < 1}


def piece_by_piece(
    slopes: Slopes, delays: Delays, advance: Callable[[Slopes], list[Node]]
) -> list[Node]:
    """Return the states at the end of a step in which any number of stretches may end."""
    piece, counters = next_piece(slopes, delays)
    ended = repetition(dict(zip(slopes, advance(piece), strict=True)) | counters)
    return substitute(ended[: len(slopes)], dict.fromkeys(counters, ZERO))
