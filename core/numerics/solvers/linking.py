"""Generated code, joined to the routines that it calls."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

from core.arrays import Array, Indices
from core.language.graph import Node, solved, symbols
from core.language.routines import Exponential, Flow, Partials, Repetition, Routine
from core.numerics import numba_internals
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.codegen.native import Function, compile_loops
from core.numerics.compiled import OPTIONS
from core.numerics.solvers import exponential, lookup, radau, repetition

# What a function calls must live as long as it does.
_callees: "weakref.WeakKeyDictionary[Function, object]" = weakref.WeakKeyDictionary()


@functools.cache
def _compiled(run: Callable[..., None]) -> Any:
    pointers = map(types.CPointer, (types.int64, types.float64, types.float64))
    return numba.cfunc(types.void(*pointers), cache=True, **OPTIONS)(run)


@functools.lru_cache(maxsize=32)
def _plan(routine: Routine, columns: tuple[Partials, ...]) -> tuple[Indices, list[Function]]:
    if isinstance(routine, Flow):
        run, (plan, functions) = radau.run, radau.plan(routine, columns)
    elif isinstance(routine, Repetition):
        run, (plan, functions) = repetition.run, repetition.plan(routine, columns, compile_linked)
    elif isinstance(routine, Exponential):
        run, plan, functions = exponential.run, exponential.plan(routine, columns), []
    else:
        run, plan, functions = lookup.run, np.zeros(1, np.int64), []
    plan[0] = _compiled(run).address
    return plan, functions


def compile_linked(loops: Loops) -> Function:
    """Return `compile_loops` of expressions that may have nodes which are `solved`."""
    if not loops.calls:
        return compile_loops(loops)
    # Symbols are looked up when code is loaded, and the lock keeps others from changing them first.
    with numba_internals.compiler_lock:
        plans = [_plan(call.routine, call.columns) for call in loops.calls]
        for call, (plan, _) in zip(loops.calls, plans, strict=True):
            binding.add_symbol(call.symbol, plan.ctypes.data)
        _callees.setdefault(function := compile_loops(loops), plans)
    return function


def solve(node: Node, args: list[Array]) -> Array:
    """Return the values of a node that is `solved`, for arguments that broadcast."""
    own = symbols("argument", len(args))
    slots = Slot(own, moves=True), Slot(writes=[solved(node.value, tuple(own))], moves=True)
    answer = np.empty(np.broadcast_shapes(*(arg.shape for arg in args)))
    rows = np.empty((*answer.shape, len(args)))
    for i, arg in enumerate(args):
        rows[..., i] = arg
    table, flat = rows.reshape(answer.size, len(args)), answer.reshape(-1)
    compile_linked(Loops([], [], slots))(answer.size, 0, np.empty(1), table, flat)
    return answer
