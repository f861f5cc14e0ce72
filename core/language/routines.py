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

from core.language.calculus import tangents
from core.language.graph import (
    ONE,
    Node,
    depends,
    is_affine,
    is_comparison,
    ordered,
    reached_from,
    solved,
    substitute,
    symbols,
    variable,
)
from core.language.lookup import Lookup

# The time of a `Flow`, which runs from 0 to 1.
PROGRESS = variable("#progress")

# The places of the arguments in which a value is differentiated, in rising order.
Partials: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class System:
    """Right-hand sides `rates`(y, c) for some states y. The arguments are the first y, then c."""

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
        parts = [(node.op, identity(node), [index[arg] for arg in node.args]) for node in index]
        text = repr((type(self).__name__, parts, [index[f] for f in self.rates]))
        return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Flow(System):
    """y(1), where dy/ds = `rates`(y, s, c) and s is `PROGRESS`."""

    @cached_property
    def _is_linear(self) -> bool:
        return is_affine(self.rates, self.states)

    def is_affine_in(self, moves: Sequence[bool]) -> bool:
        return self._is_linear and not any(moves[self.rows :])


@dataclass(frozen=True)
class Repetition(System):
    """y after y ← `rates`(y, c) has been applied once, and then until its last entry is zero."""

    def is_affine_in(self, moves: Sequence[bool]) -> bool:
        moving = {y for y, moved in zip(self.states, moves, strict=False) if moved}
        for _ in self.states:
            pairs = zip(self.states, self.rates, strict=True)
            moving |= {y for y, rule in pairs if depends([rule], moving)}
        counted = self.states[-1] not in moving
        return counted and not any(moves[self.rows :]) and is_affine(self.rates, moving)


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


Routine: TypeAlias = Flow | Repetition | Exponential | Lookup


class Entry(NamedTuple):
    """A `row` of a routine's answer, or a derivative of it."""

    routine: Routine
    row: int
    partials: Partials = ()

    def differentiated(self, argument: int) -> "Entry":
        return self._replace(partials=tuple(sorted((*self.partials, argument))))


def identity(node: Node) -> object:
    """Return a node's `value` in a form whose text is the same in any process."""
    if isinstance(entry := node.value, Entry):
        return entry.routine.signature, entry.row, entry.partials
    return node.value


def variational(flow: System, columns: Sequence[Partials]) -> tuple[list[Node], list[Node]]:
    """Return variables for the entries of Y (states, columns), and their right-hand sides."""
    n = flow.rows
    Y = {one: symbols(f"by {one} ", n) if one else list(flow.states) for one in columns}
    rates = {columns[0]: list(flow.rates)}
    for column in columns[1:]:
        last = column[-1]
        seeds = {flow.coefficients[last - n]: ONE} if last >= n else {}
        for lower in columns:
            if (higher := tuple(sorted((*lower, last)))) in Y:
                seeds |= dict(zip(Y[lower], Y[higher], strict=True))
        rates[column] = tangents(rates[column[:-1]], seeds)
    places = [(column, i) for i in range(n) for column in columns]
    return [Y[column][i] for column, i in places], [rates[column][i] for column, i in places]


def with_lower_orders(wanted: set[Partials]) -> tuple[Partials, ...]:
    """Return the derivatives with all that they are computed from, the value itself first."""
    found = {lower for one in wanted for k in range(len(one) + 1) for lower in combinations(one, k)}
    return tuple(sorted(found, key=lambda one: (len(one), one)))


def flow(rates: Mapping[Node, Node]) -> list[Node]:
    """Return each state at `PROGRESS` 1, as a function of the states at 0."""
    return _solved_by(Flow, rates)


def repetition(rules: Mapping[Node, Node]) -> list[Node]:
    """Return each state at the end of a `Repetition`, as a function of the states before it."""
    return _solved_by(Repetition, rules)


def _solved_by(kind: type[Flow | Repetition], rates: Mapping[Node, Node]) -> list[Node]:
    """Each largest part of the rates that stays the same meanwhile becomes one coefficient."""
    order = ordered(rates.values())
    moving = reached_from([*rates, PROGRESS], order)
    read = [*(arg for node in order if node in moving for arg in node.args), *rates.values()]
    held = list(dict.fromkeys(n for n in read if n not in moving and n.op != "constant"))
    states, coefficients = symbols("state", len(rates)), symbols("coefficient", len(held))
    own = dict(zip([*rates, *held], [*states, *coefficients], strict=True))
    routine = kind(tuple(substitute([*rates.values()], own)), tuple(states), tuple(coefficients))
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
