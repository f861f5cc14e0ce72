"""A `Flow` and its derivatives, by Radau steps whose lengths follow their error.

The derivatives obey the variational equations, which are written out symbolically, and take the
same steps as the states. A step is first tried on the states alone, and most that fail do so there.
Nothing is kept between calls, so the answer is a function of the arguments alone.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.language.calculus import jacobian
from core.language.graph import Node, ordered
from core.language.operations import Table
from core.language.rough import RoughFlow
from core.language.routines import PROGRESS, Flow, Partials, has_jumps, variational
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.codegen.native import Function, call, compile_loops
from core.numerics.compiled import bare
from core.numerics.solvers.collocation import (
    MODES,
    STAGES,
    Equations,
    Factors,
    Stages,
    collocate,
    estimate_error,
    factorise,
    stages,
)

# The relative errors that the embedded formula may show. The method's own are far smaller.
_STATE_TOLERANCE, _DERIVATIVE_TOLERANCE = 1e-8, 1e-6
# A state counts as no smaller than these shares of what its neighbours would move it by in a row,
# and of the largest state. Otherwise rounding, or a start from zero, would call for endless steps.
_OF_NEIGHBOURS, _OF_LARGEST = 1e-4, 1e-14
# Likewise for derivatives: the unit of a state at zero beside the largest state, unless that too is
# nothing; and the least effect that a relative change of an argument counts as having.
_UNIT_AT_ZERO, _NOTHING, _LEAST_EFFECT = 1e-6, 1e-200, 1e-4
# A step of the least length is taken whatever its error, as at a jump from zero; but not often.
_LEAST_STEP, _MOST_FORCED, _MOST_STEPS = 1e-14, 50, 50_000
# Where rates jump with the states, a solution may slide along the jump, and no step has less error.
# It is taken to do so after so many tries.
_LEAST_SLIDING_STEP, _PATIENCE = 1e-4, 500
# Derivatives jump where the rates only bend. They shorten no step below this, nor after so many.
_LEAST_DERIVATIVE_STEP, _MOST_DERIVATIVE_STEPS = 1e-7, 5000
# A step aims at this share of the length that would just do, and changes by a factor within these.
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.8, 0.1, 8.0

# A plan has these; then for each column the two arguments that it is a derivative in, or -1; and
# then the bits of the tables.
(
    _RATES, _ALL_RATES, _JACOBIAN, _STATES, _COLUMNS, _ARGUMENTS, _SLIDES, _SLACK, _LENGTH, _HEADER,
) = range(1, 11)  # fmt: skip


def plan(flow: Flow, columns: Sequence[Partials]) -> tuple[Indices, list[Function]]:
    """Return all that `run` reads but its own address, and the functions whose addresses it has."""
    tables = [*dict.fromkeys(n.value for n in ordered(flow.rates) if isinstance(n.value, Table))]

    def compiled(values: Sequence[Node], results: Sequence[Node]) -> Function:
        moving = Slot([PROGRESS], moves=True), Slot(values, moves=True)
        slots = Slot(flow.coefficients), *moving, Slot(writes=results, moves=True)
        return compile_loops(Loops([], tables, slots))

    functions = [
        compiled(flow.states, flow.rates),
        compiled(*variational(flow, columns)),
        compiled(flow.states, [a for row in jacobian(flow.rates, flow.states) for a in row]),
    ]
    partials = [k for column in columns for k in (*column, -1, -1)[:2]]
    bits = [table.columns.ravel().view(np.int64) for table in tables]
    header = [0, *(function.address for function in functions), flow.rows, len(columns)]
    header += [flow.rows + len(flow.coefficients), has_jumps(flow.rates, flow.states)]
    header += [flow.slack if isinstance(flow, RoughFlow) else 1]
    header += [_HEADER + len(partials) + sum(map(len, bits))]
    return np.concatenate([np.array(header + partials, np.int64), *bits]), functions


@bare
def _set_units(own: Stages, every: Stages, J: Matrix, peaks: Vector) -> None:
    """Set the sizes by which errors are measured, from the largest that the states have had."""
    n, largest = len(J), 0.0
    for i in range(n):
        peaks[i] = max(peaks[i], abs(own.Y[i, 0]))
        largest = max(largest, peaks[i])
    for i in range(n):
        pull = 0.0
        for j in range(n):
            # An unguarded root has no slope at zero, and Newton's iteration can do without it.
            J[i, j] = J[i, j] if abs(J[i, j]) < np.inf else 0.0
            pull += abs(J[i, j]) * peaks[j]
        least = _OF_NEIGHBOURS * pull / (1 + abs(J[i, i])) + _OF_LARGEST * largest
        own.units[i] = peaks[i] + least + _NOTHING
        every.units[i] = own.units[i] + (_UNIT_AT_ZERO * largest if peaks[i] == 0 else 0.0)
        if largest < _NOTHING:
            every.units[i] = 1.0


@bare
def _try(
    equations: Equations, factors: Factors, work: Stages, t: float, h: float, tolerance: float
) -> float:
    """Return the error of a step over that which it may have; infinity if there is no such step."""
    if not collocate(equations, factors, work, t, h, tolerance):
        return np.inf
    return estimate_error(equations, factors, work, t, h) / tolerance


@bare
def _follow(every: Stages, own: Stages) -> None:
    """Begin the iteration for all columns from the stages that the states have found."""
    every.Z.fill(0.0)
    for i in range(len(own.Y)):
        every.Y[i, 0] = own.Y[i, 0]
        for s in range(STAGES):
            every.Z[s, i, 0] = own.Z[s, i, 0]


@bare
def _advance(work: Stages) -> bool:
    """Take the step that has been tried; return whether the states are still finite."""
    size = 0.0
    for i in range(len(work.Y)):
        for c in range(work.Y.shape[1]):
            work.Y[i, c] += work.Z[-1, i, c]
        size += abs(work.Y[i, 0])
    return size < np.inf


@bare
def _integrate(
    header: Indices, states: Equations, factors: Factors, own: Stages, every: Stages, spare: Matrix
) -> bool:
    """Take `own.Y`, the states, and `every.Y`, all columns, from time 0 to 1, if possible."""
    J, peaks = spare[:-1], spare[-1]
    all_columns = Equations(header[_ALL_RATES], states.tables, states.coefficients)
    t, h, forced, accepted = 0.0, 1.0, 0, True
    for count in range(_MOST_STEPS):
        if accepted:
            own.times[0, 0] = t
            call(header[_JACOBIAN], 1, 0, (states.tables, states.coefficients, own.times, own.Y, J))
            _set_units(own, every, J, peaks)
        last = t + 1.01 * h >= 1
        h = 1 - t if last else h
        factorise(factors, J, h)
        own.Z.fill(0.0)
        error = _try(states, factors, own, t, h, header[_SLACK] * _STATE_TOLERANCE)
        sliding = header[_SLIDES] != 0 and h <= _LEAST_SLIDING_STEP and count > _PATIENCE
        if error > 1 and sliding:
            error = _SAFETY ** (STAGES + 1)
        elif error > 1 and h <= _LEAST_STEP:
            if forced == _MOST_FORCED or (error == np.inf and header[_SLIDES] == 0):
                return False
            error, forced = 0.0, forced + 1
        if error <= 1 and len(every.floor) > 1:
            _follow(every, own)
            theirs = _try(all_columns, factors, every, t, h, header[_SLACK] * _DERIVATIVE_TOLERANCE)
            if h > _LEAST_DERIVATIVE_STEP and count < _MOST_DERIVATIVE_STEPS and not sliding:
                error = max(error, theirs)
        accepted = error <= 1
        if accepted:
            _advance(every)
            if not _advance(own):
                return False
            if last:
                return True
            t += h
        h *= min(max(_SAFETY * error ** (-1 / (STAGES + 1)), _MOST_SHRINKING), _MOST_GROWTH)
    return False


def run(plan_at: Any, arguments_at: Any, answer_at: Any) -> None:
    """Where the solution overflows or leaves the rates' domain, the answer is NaN."""
    header = numba.carray(plan_at, plan_at[_LENGTH])
    n, m, arguments = (
        header[_STATES],
        header[_COLUMNS],
        numba.carray(arguments_at, header[_ARGUMENTS]),
    )
    own, every, answer = stages(n, 1), stages(n, m), numba.carray(answer_at, (n, m))
    for i in range(n):
        own.Y[i, 0] = arguments[i]
    for c in range(1, m):
        first, second = header[_HEADER + 2 * c], header[_HEADER + 2 * c + 1]
        if first < n and second < 0:
            every.Y[first, c] = 1.0
        every.floor[c] = _LEAST_EFFECT
        for k in (first, second):
            if k >= 0 and arguments[k] != 0:
                every.floor[c] /= abs(arguments[k])
    states = Equations(header[_RATES], header[_HEADER + 2 * m :].view(np.float64), arguments[n:])
    factors = Factors(np.empty((MODES, n, n), np.complex128), np.empty((MODES, n), np.int64))
    if not _integrate(header, states, factors, own, every, np.zeros((n + 1, n))):
        answer.fill(np.nan)
        return
    for i in range(n):
        for c in range(m):
            answer[i, c] = every.Y[i, c] if c else own.Y[i, 0]
