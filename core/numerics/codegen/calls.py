"""Calls from generated code to the routines that compute the nodes which are `solved`.

Code is cached on disk, and so knows a routine only by a symbol, which `solvers.linking` defines.
It stands for the routine's plan: an array of integers, whose first is the address of

    void routine(int64 *plan, double *arguments, double *answer)

The answer is (rows, columns), with a column for each derivative that the plan was made for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from core.language.graph import Node
from core.language.routines import Partials, Routine, with_lower_orders
from core.numerics.codegen.elementary import DOUBLE, INTEGER, Value
from core.numerics.codegen.emit import Emitter

_POINTER = ir.PointerType()
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_POINTER] * 3)


@dataclass(frozen=True)
class Call:
    """One run of a routine, which gives all its `nodes`."""

    symbol: str
    routine: Routine
    columns: tuple[Partials, ...]
    nodes: Sequence[Node]


def calls_in(order: Sequence[Node]) -> list[Call]:
    groups: dict[tuple[Routine, tuple[Node, ...]], list[Node]] = {}
    for node in order:
        if node.op == "solved":
            groups.setdefault((node.value.routine, node.args), []).append(node)
    return [
        Call(
            f"sysid_plan_{i}", routine, with_lower_orders({n.value.partials for n in nodes}), nodes
        )
        for i, ((routine, _), nodes) in enumerate(groups.items())
    ]


class Caller:
    """Emits the calls of one function. `builder` must be in the function's first block."""

    def __init__(self, builder: Any, calls: Sequence[Call]) -> None:
        self._builder = builder
        self._calls = {node: call for call in calls for node in call.nodes}
        if calls:
            self._arguments = builder.alloca(DOUBLE, max(len(n.args) for n in self._calls) + 1)
            self._answer = builder.alloca(
                DOUBLE, max(call.routine.rows * len(call.columns) for call in calls)
            )

    def emit(self, node: Node, emitter: Emitter) -> None:
        """Give values to a node and to all that share its call, one lane at a time."""
        if node in emitter.values:
            return
        b, call = self._builder, self._calls[node]
        plan = ir.GlobalVariable(b.module, INTEGER, call.symbol)
        routine = b.inttoptr(b.load(plan, typ=INTEGER), _SIGNATURE.as_pointer())
        columns = {partials: i for i, partials in enumerate(call.columns)}
        values = dict.fromkeys(call.nodes, emitter.number(0.0))
        for lane in map(INTEGER, range(emitter.used)):
            for i, arg in enumerate(node.args):
                b.store(b.extract_element(emitter.get(arg), lane), self._at(self._arguments, i))
            b.call(routine, [plan, self._arguments, self._answer])
            for one in call.nodes:
                place = one.value.row * len(columns) + columns[one.value.partials]
                value = b.load(self._at(self._answer, place), typ=DOUBLE)
                values[one] = b.insert_element(values[one], value, lane)
        emitter.values.update(values)

    def _at(self, base: Value, index: int) -> Value:
        return self._builder.gep(base, [INTEGER(index)], source_etype=DOUBLE)
