"""Functions that no formula gives, which a graph leaves to a numerical routine.

A node with the op `solved` is one `Entry` of a routine's answer for the node's arguments. Its
derivative in an argument is another entry, so a graph that has such nodes can be differentiated as
often as any other. All entries that share their arguments are computed together.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, TypeAlias

from core.language.graph import (
    Node,
    is_affine,
    is_comparison,
    ordered,
    reached_from,
    solved,
    substitute,
    symbols,
    variable,
)

# The time of a `Flow`, which runs from 0 to 1.
PROGRESS = variable("#progress")

# The places of the arguments in which a value is differentiated, in rising order.
Partials: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Flow:
    """y(1), where dy/ds = `rates`(y, s, c) and s is `PROGRESS`. Its arguments are y(0), then c."""

    rates: tuple[Node, ...]
    states: tuple[Node, ...]
    coefficients: tuple[Node, ...]

    @property
    def rows(self) -> int:
        return len(self.states)

    @cached_property
    def signature(self) -> str:
        """A text that is the same for equal routines, in any process."""
        index = {node: i for i, node in enumerate(ordered(self.rates))}
        parts = [(node.op, node.value, [index[arg] for arg in node.args]) for node in index]
        return hashlib.sha256(repr((parts, [index[f] for f in self.rates])).encode()).hexdigest()

    @cached_property
    def _is_linear(self) -> bool:
        return is_affine(self.rates, self.states)

    def is_affine_in(self, moves: Sequence[bool]) -> bool:
        return self._is_linear and not any(moves[self.rows :])


@dataclass(frozen=True)
class Exponential:
    """exp(M) row by row, where M[i, j] is argument k for each (i, j, k) of `pattern`, or else 0.

    With a `source` it is instead the Gramian ∫₀¹ exp(M s) e e' exp(M' s) ds of that unit vector.
    """

    size: int
    pattern: tuple[tuple[int, int, int], ...]
    source: int | None = None

    @property
    def rows(self) -> int:
        return self.size**2

    @property
    def signature(self) -> str:
        return repr(self)

    def is_affine_in(self, moves: Sequence[bool]) -> bool:
        return False


Routine: TypeAlias = Flow | Exponential


class Entry(NamedTuple):
    """A `row` of a routine's answer, or a derivative of it."""

    routine: Routine
    row: int
    partials: Partials = ()

    def differentiated(self, argument: int) -> "Entry":
        return self._replace(partials=tuple(sorted((*self.partials, argument))))


def with_lower_orders(wanted: set[Partials]) -> tuple[Partials, ...]:
    """Return the derivatives with all that they are computed from, the value itself first."""
    found = {lower for one in wanted for k in range(len(one) + 1) for lower in combinations(one, k)}
    return tuple(sorted(found, key=lambda one: (len(one), one)))


def flow(rates: Mapping[Node, Node]) -> list[Node]:
    """Return each state at `PROGRESS` 1, as a function of the states at 0.

    Each largest part of the rates that stays the same meanwhile becomes one coefficient.
    """
    order = ordered(rates.values())
    moving = reached_from([*rates, PROGRESS], order)
    read = [*(arg for node in order if node in moving for arg in node.args), *rates.values()]
    held = list(dict.fromkeys(n for n in read if n not in moving and n.op != "constant"))
    states, coefficients = symbols("state", len(rates)), symbols("coefficient", len(held))
    own = dict(zip([*rates, *held], [*states, *coefficients], strict=True))
    routine = Flow(tuple(substitute([*rates.values()], own)), tuple(states), tuple(coefficients))
    return [solved(Entry(routine, i), tuple(own)) for i in range(len(rates))]


def has_jumps(rates: Sequence[Node], states: Sequence[Node]) -> bool:
    """Whether a rate may jump as the states move. `min`, `max` and `clip` only bend it."""
    order = ordered(rates)
    moving = reached_from(states, order)
    steps = {node for node in moving if is_comparison(node) or node.op == "floor"}

    def bends(node: Node) -> bool:
        chooses = node.op == "where" and is_comparison(node.args[0])
        return chooses and set(node.args[1:]) == set(node.args[0].args)

    read = [*rates, *(arg for node in order if not bends(node) for arg in node.args)]
    return not steps.isdisjoint(read)
