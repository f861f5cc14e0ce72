"""A `Repetition` and its derivatives, which are carried through each application of its rules."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from core.arrays import Indices
from core.language.graph import ordered
from core.language.operations import Table
from core.language.routines import Partials, Repetition, variational
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.codegen.native import Function, call

# A plan has these; then for each column the state that it is the first derivative in, or -1; and
# then the bits of the tables.
_RULES, _STATES, _COLUMNS, _ARGUMENTS, _LENGTH, _HEADER = range(1, 7)


def plan(
    routine: Repetition, columns: Sequence[Partials], link: Callable[[Loops], Function]
) -> tuple[Indices, list[Function]]:
    """Return all that `run` reads but its own address, and the function whose address it has."""
    nodes, n = ordered(routine.rates), routine.rows
    tables = [*dict.fromkeys(node.value for node in nodes if isinstance(node.value, Table))]
    slots = Slot(routine.coefficients), Slot(*variational(routine, columns))
    rules = link(Loops([], tables, slots))
    units = [column[0] if len(column) == 1 and column[0] < n else -1 for column in columns]
    bits = [table.columns.ravel().view(np.int64) for table in tables]
    header = [0, rules.address, n, len(columns), n + len(routine.coefficients)]
    header += [_HEADER + len(units) + sum(map(len, bits))]
    return np.concatenate([np.array(header + units, np.int64), *bits]), [rules]


def run(plan_at: Any, arguments_at: Any, answer_at: Any) -> None:
    header = numba.carray(plan_at, plan_at[_LENGTH])
    n, m = header[_STATES], header[_COLUMNS]
    arguments = numba.carray(arguments_at, header[_ARGUMENTS])
    answer, tables = numba.carray(answer_at, n * m), header[_HEADER + m :]
    for i in range(n):
        for c in range(m):
            answer[i * m + c] = header[_HEADER + c] == i
        answer[i * m] = arguments[i]
    while True:
        call(header[_RULES], 1, 0, (tables, arguments[n:], answer))
        if not answer[(n - 1) * m] > 0:
            return
