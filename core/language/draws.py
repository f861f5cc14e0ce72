"""Several moves in a row, and random draws that several states share, as independent laws.

Each draw becomes a hidden state, so a path has a density although the user's states alone have
none, and all that works on states works on these. A draw that reads another belongs to a later
round. With L rounds, n moves take n L + 1 steps:

    step            0        1       ...   L             L + 1    ...   n L
    the states                             move 1                       move n
    the draws of    round 0  round 1       round 0       round 1

Outside its own round a draw is idle: its law has fixed arguments, and nothing reads its value.
"""

from collections.abc import Mapping
from typing import NamedTuple

from core.language.graph import (
    ONE,
    Node,
    apply,
    constant,
    substitute,
    variable,
    variables,
    where,
)
from core.language.laws import Law, point, substituted
from core.language.model import DRAW, PHASE, ROW, SAMPLE_TIME, TIME, arguments

# The number of a move within its row, from 1.
SUBSTEP = variable("#substep")
# The arguments of an idle law, where they are not all 1. A count is then sure to be zero.
_IDLE = {"binomial": (0.0, 0.5), "poisson": (0.0,), "uniform": (0.0, 1.0)}


def draw_of(field: str) -> Node:
    """Return the variable for the draw that is written at that place in the job."""
    return variable(DRAW + field)


class Moves(NamedTuple):
    """The laws of one of so many `steps` in a row. Hidden states begin at zero."""

    laws: dict[Node, Law]
    steps: int


def moves_of(following: Mapping[Node, Law], draws: Mapping[Node, Law], substeps: int) -> Moves:
    """Each of the `draws` reads only those before it. In all laws `dt` becomes that of one move."""
    needed = variables(arguments(following.values()))
    for draw, law in reversed([*draws.items()]):
        needed |= variables(law.args) if draw in needed else set()
    if not (used := {draw: law for draw, law in draws.items() if draw in needed}):
        clock = _clock(PHASE, substeps) if substeps > 1 else {SUBSTEP: ONE}
        laws = substituted([*following.values()], clock)
        return Moves(dict(zip(following, laws, strict=True)), substeps)
    rules = {}
    for x, law in following.items():
        rules[x] = draw_of(f"model.states.{x.value}.next") if law.random else law.mean
        used |= {rules[x]: law} if law.random else {}
    return _in_rounds(rules, used, substeps)


def _clock(move: Node, substeps: int) -> dict[Node, Node]:
    """Return the time, `dt` and `substep` of a move, which is counted from 0."""
    time = (ROW - 1 + move / substeps) * SAMPLE_TIME
    return {TIME: time, SAMPLE_TIME: SAMPLE_TIME / substeps, SUBSTEP: move + 1}


def _in_rounds(rules: Mapping[Node, Node], draws: Mapping[Node, Law], substeps: int) -> Moves:
    rounds: dict[Node, int] = {}
    for draw, law in draws.items():
        rounds[draw] = max((rounds[d] + 1 for d in variables(law.args) if d in rounds), default=0)
    count = max(rounds.values()) + 1
    move = PHASE if count == 1 else apply("floor", (PHASE + 0.5) / count)
    turn = constant(0) if count == 1 else PHASE - count * move
    values, hidden = {}, {}
    for draw in (draw for draw in draws if rounds[draw] < count - 1):
        # Its value waits in another state for the last round, and is cleared once it is used.
        waiting = variable(f"#waiting{draw.value}")
        values[draw] = where(apply("==", turn, rounds[draw] + 1), draw, waiting)
        hidden[waiting] = point(where(turn, values[draw], 0))
    moved = substitute([*rules.values()], values | _clock(move - 1, substeps))
    due = (PHASE > 0) * apply("==", turn, 0)
    states = {x: where(due, new, x) for x, new in zip(rules, moved, strict=True)}
    laws = substituted([*draws.values()], states | values | _clock(move, substeps))
    for draw, law in zip(draws, laws, strict=True):
        active = apply("==", turn, rounds[draw]) * (move < substeps)
        hidden[draw] = _idle_unless(active, law)
    laws_of_states = {x: point(value) for x, value in states.items()}
    return Moves(laws_of_states | hidden, substeps * count + 1)


def _idle_unless(active: Node, law: Law) -> Law:
    idle = list(map(constant, _IDLE.get(law.name, (1.0,) * len(law.args))))
    if law.spread is not None and PHASE not in variables([law.spread]):
        # A spread that is set to zero must still leave a law that is not random.
        idle[-1] = apply("!=", law.spread, 0)
    return Law(law.name, tuple(where(active, a, b) for a, b in zip(law.args, idle, strict=True)))
