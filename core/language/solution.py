"""The solution of differential equations over one step, as expressions.

Linear equations with constant coefficients have theirs in matrix exponentials (Van Loan, 1978,
"Computing integrals involving the matrix exponential"). Any others are left to a `Flow`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

from core.language.calculus import jacobian, tangents
from core.language.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    constant,
    depends,
    dot,
    is_affine,
    ordered,
    solved,
    square,
    substitute,
    total,
    where,
)
from core.language.routines import PROGRESS, Entry, Exponential, flow

# The derivatives of an exponential grow as states⁴, and beyond this cost more than a `Flow`.
MAX_EXACT_STATES = 8
# A step is cut at so many switches at most. Any more are left to the solver's control of its error.
MOST_SWITCHES = 12

Square: TypeAlias = list[list[Node]]
# The slope of each state in `PROGRESS`, which is the share of the step that has passed.
Slopes: TypeAlias = Mapping[Node, Node]


def solve(piece: Slopes) -> list[Node]:
    """Return the states at the end of a piece in which nothing switches."""
    matrix = linear_part(piece)
    return flow(piece) if matrix is None else _exact(piece, matrix)


def runge_kutta(piece: Slopes) -> list[Node]:
    """Return the same by one step of the classical method."""
    rates = [*piece.values()]
    stages = [substitute(rates, {PROGRESS: ZERO})]
    for reach in map(constant, (0.5, 0.5, 1.0)):
        ahead = {x: x + reach * slope for x, slope in zip(piece, stages[-1], strict=True)}
        stages.append(substitute(rates, ahead | {PROGRESS: reach}))
    return [
        x + (a + 2 * (b + c) + d) * (1 / 6) for x, a, b, c, d in zip(piece, *stages, strict=True)
    ]


def at_end(slopes: Slopes, method: Callable[[Slopes], list[Node]] = solve) -> list[Node]:
    """Return the states at the end of the step."""
    states = list(slopes)
    for piece in pieces(slopes):
        states = substitute(method(piece), dict(zip(slopes, states, strict=True)))
    return states


def switches(slopes: Slopes) -> list[Node]:
    """Return the comparisons that turn at a time which is known when the step begins."""
    found = [
        node
        for node in ordered(slopes.values())
        if node.op in ("<", "<=")
        and depends([node], [PROGRESS])
        and not depends([node], slopes)
        and is_affine(node.args, [PROGRESS])
    ]
    return found[:MOST_SWITCHES]


def pieces(slopes: Slopes) -> Iterator[Slopes]:
    """Yield the equations between one switch and the next, each in a `PROGRESS` of its own.

    So no pulse is stepped over however short it is, and the solution has a derivative in the time
    of a switch. One that lies outside the step leaves a piece of no length.
    """
    tests = switches(slopes)
    gaps = [test.args[0] - test.args[1] for test in tests]
    firsts, rises = substitute(gaps, {PROGRESS: ZERO}), tangents(gaps, {PROGRESS: ONE})
    times = [where(rise, -first / rise, -1) for first, rise in zip(firsts, rises, strict=True)]
    inside = [where(time < 0, 0, where(time < 1, time, 1)) for time in times]
    ranks = [
        total(other <= time if j < i else other < time for j, other in enumerate(times) if j != i)
        for i, time in enumerate(times)
    ]
    edges = [dot([apply("==", rank, k) for rank in ranks], inside) for k in range(len(tests))]
    unmoved = substitute(tests, {PROGRESS: ZERO})
    for k, (begin, end) in enumerate(pairwise([ZERO, *edges, ONE])):
        changes = {PROGRESS: begin + (end - begin) * PROGRESS}
        for test, rise, rank, still in zip(tests, rises, ranks, unmoved, strict=True):
            changes[test] = where(rise, where(rise > 0, rank >= k, rank < k), still)
        rates = substitute([*slopes.values()], changes)
        yield {x: (end - begin) * rate for x, rate in zip(slopes, rates, strict=True)}


def linear_part(slopes: Slopes) -> Square | None:
    """Return A if the slopes are A x + b + c `PROGRESS`, with A, b and c held over the step."""
    rates = [*slopes.values()]
    if len(rates) > MAX_EXACT_STATES or not is_affine(rates, [*slopes, PROGRESS]):
        return None
    return jacobian(rates, [*slopes])


def _exact(slopes: Slopes, matrix: Square) -> list[Node]:
    """The forcing b + c s becomes further states, which makes the equations homogeneous."""
    rates, n = [*slopes.values()], len(slopes)
    levels = substitute(rates, dict.fromkeys([*slopes, PROGRESS], ZERO))
    ramps = tangents(rates, {PROGRESS: ONE})
    entries, start = _entries(matrix), [*slopes]
    for i, (level, ramp) in enumerate(zip(levels, ramps, strict=True)):
        if level is not ZERO or ramp is not ZERO:
            entries[i, len(start)] = ONE
            start.append(level)
        if ramp is not ZERO:
            entries[len(start) - 1, len(start)] = ONE
            start.append(ramp)
    return [dot(row, start) for row in _exponential(entries, len(start))[:n]]


def noise_covariance(matrix: Square, diffusions: Sequence[Node]) -> Square:
    """Return the covariance that dx = A x ds + diag(`diffusions`) dW gathers in a unit of time."""
    n, entries = len(matrix), _entries(matrix)
    parts = [
        (square(g), _exponential(entries, n, i)) for i, g in enumerate(diffusions) if g is not ZERO
    ]
    return [[total(q * part[i][j] for q, part in parts) for j in range(n)] for i in range(n)]


def _entries(matrix: Square) -> dict[tuple[int, int], Node]:
    return {(i, j): a for i, row in enumerate(matrix) for j, a in enumerate(row) if a is not ZERO}


def _exponential(
    entries: Mapping[tuple[int, int], Node], size: int, source: int | None = None
) -> Square:
    """Return an `Exponential`, with `ZERO` wherever no chain of entries leads."""
    args = tuple(dict.fromkeys(entries.values()))
    routine = Exponential(size, tuple((*at, args.index(a)) for at, a in entries.items()), source)
    leads = {(i, i) for i in range(size)}
    for _ in range(size):
        leads |= {(i, j) for i, k in entries for j in range(size) if (k, j) in leads}

    def entry(i: int, j: int) -> Node:
        if not ({(i, j)} if source is None else {(i, source), (j, source)}) <= leads:
            return ZERO
        return solved(Entry(routine, i * size + j), args)

    return [[entry(i, j) for j in range(size)] for i in range(size)]
