"""The likelihoods of single experiments, each at parameters of its own, many in one call."""

from typing import NamedTuple

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.forms.density import (
    GRADIENT,
    OWN,
    POINT,
    SLOPE,
    Density,
    indices,
    matrix,
    places,
    stack,
    vector,
)
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.likelihood import Kind, scored_recursion
from core.numerics.codegen.native import call, padded
from core.numerics.compiled import kernel

# The rows of the table. CODE has the addresses of a recursion's values and tangents, and SPANS each
# experiment's first step and its end. From CARRY on they are the recursion's work arrays.
(
    _CODE, _CONSTANTS, _SIGNALS, _SPANS, _PLACES, _LANES,
    _BY_THETA, _CARRY, _BY_CARRY, _RESULTS, _CHANGES,
) = range(OWN, OWN + 11)  # fmt: skip
# The rough nanoseconds of a step's fixed part, of each of its operations, and of a solver's result.
_STEP_COST, _NODE_COST, _SOLVER_COST = 5.0, 0.5, 200.0


@kernel
def _run(handle: int, subject: int, slopes: bool) -> float:
    """Return an experiment's log-likelihood at the constants, and leave its steps' results."""
    code, spans, constants = (
        indices(handle, _CODE),
        places(handle, _SPANS),
        vector(handle, _CONSTANTS),
    )
    signals = matrix(handle, _SIGNALS)[spans[subject, 0] : spans[subject, 1]]
    carry, by_carry, results = (
        vector(handle, _CARRY),
        matrix(handle, _BY_CARRY),
        matrix(handle, _RESULTS),
    )
    for i in range(len(carry)):
        carry[i] = 0.0
        for j in range(by_carry.shape[1] * slopes):
            by_carry[i, j] = 0.0
    common = constants, signals, signals, carry, results
    if slopes:
        changes = matrix(handle, _BY_THETA), by_carry, stack(handle, _CHANGES)
        call(code[1], len(signals), by_carry.shape[1], (*common, *changes))
    else:
        call(code[0], len(signals), 0, common)
    total = 0.0
    for t in range(len(signals)):
        total += results[t, 0]
    return total if total < np.inf else -np.inf


@kernel
def _each(
    handle: int, who: Indices, rows: Matrix, values: Vector, scores: Matrix, informations: Array
) -> None:
    """Fill in a value for each row; and if there are `scores`, those and the informations."""
    constants, spans, lanes = (
        vector(handle, _CONSTANTS),
        places(handle, _SPANS),
        indices(handle, _LANES),
    )
    results, changes = matrix(handle, _RESULTS), stack(handle, _CHANGES)
    terms = changes.shape[1] - 1
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            constants[j] = rows[i, j]
        values[i] = _run(handle, who[i], len(scores) > 0)
        for t in range((spans[who[i], 1] - spans[who[i], 0]) * (len(scores) > 0)):
            for j in range(len(lanes)):
                scores[i, lanes[j]] += changes[t, 0, j]
            for term in range(1, 1 + terms):
                weight = results[t, terms + term]
                for j in range(len(lanes) * (weight != 0)):
                    if changes[t, term, j] != 0:
                        for k in range(len(lanes)):
                            product = changes[t, term, j] * changes[t, term, k]
                            informations[i, lanes[j], lanes[k]] += weight * product


def _together(handle: int, mode: int, key: int) -> float:
    theta, slope, constants = (
        vector(handle, POINT),
        vector(handle, SLOPE),
        vector(handle, _CONSTANTS),
    )
    entries, spans, lanes = places(handle, _PLACES), places(handle, _SPANS), indices(handle, _LANES)
    changes, total = stack(handle, _CHANGES), 0.0
    for j in range(len(slope)):
        slope[j] = 0.0
    for i in range(len(spans)):
        for j in range(entries.shape[1]):
            constants[j] = theta[entries[i, j]]
        total += _run(handle, i, mode == GRADIENT)
        for t in range((spans[i, 1] - spans[i, 0]) * (mode == GRADIENT)):
            for j in range(len(lanes)):
                slope[entries[i, lanes[j]]] += changes[t, 0, j]
    return total


class Quadratics(NamedTuple):
    """For each of some rows of parameters: a log density, its gradient and its information."""

    values: Vector
    gradients: Matrix
    informations: Array


class Subjects:
    """The `form`'s model is that of one experiment. `entries` (experiments, its parameters) has
    their places in θ, and only those that are `moving` get slopes.

    `density` is log p(y | θ) of all experiments together. `cost` is the rough nanoseconds of that.
    """

    def __init__(self, form: Nonlinear, entries: Indices, moving: Indices, size: int) -> None:
        model, line = form.model, form.timeline
        random = model.has_process_noise or model.has_random_start
        kind: Kind = "extended" if random else "deterministic"
        recursion = scored_recursion(model, kind, "quadratic")
        self._code, lanes = recursion.functions, padded(len(moving))
        spans = np.array([(span.start, span.stop) for span in line.spans], np.int64)
        steps, terms = int(np.diff(spans).max()), (recursion.width - 1) // 3
        by_theta = np.zeros((entries.shape[1], lanes))
        by_theta[moving, np.arange(len(moving))] = 1.0
        arrays = [np.array([function.address for function in self._code])]
        arrays += [form.constants(np.zeros(entries.shape[1])), line.signals, spans, entries, moving]
        arrays += [by_theta, np.zeros(recursion.size), np.zeros((recursion.size, lanes))]
        arrays += [np.zeros((steps, recursion.width)), np.zeros((steps, 1 + terms, lanes))]
        self.density = Density(_together, size, arrays)
        solving = _SOLVER_COST * sum(node.op == "solved" for node in model.nodes)
        filtering = 2 * len(model.states) ** 3 * random
        self.cost = len(line) * (_STEP_COST + _NODE_COST * len(model.nodes) + solving + filtering)

    def values(self, who: Indices, rows: Matrix) -> Vector:
        """Return the log-likelihood, or -inf, of experiment `who[i]` at `rows[i]`."""
        values = np.empty(len(rows))
        _each(self.density.handle, who, rows, values, np.empty((0, 0)), np.empty((0, 0, 0)))
        return values

    def quadratics(self, who: Indices, rows: Matrix) -> Quadratics:
        count, size = rows.shape
        found = Quadratics(np.empty(count), np.zeros((count, size)), np.zeros((count, size, size)))
        _each(self.density.handle, who, rows, *found)
        return found
