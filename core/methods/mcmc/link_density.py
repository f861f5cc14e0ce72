"""The pass from the coordinates of linked entries to their values, and back for the gradient.

It works in place on a likelihood's point, which holds z for each such entry and is left with x.
The mode GRADIENT then turns the slopes in x, of the pass before, into those in z.
"""

import functools

import numpy as np

from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, matrix, places, vector
from core.language.calculus import gradient
from core.language.graph import ZERO, symbols
from core.language.priors import Placed, Rule
from core.numerics.codegen.loops import Loops, Slot
from core.numerics.codegen.native import Function, call, compile_loops

# The rows of the table. From CODE to LEANS each has a row for each entry, in their order. A pull is
# PULLS plus LEANS times the SOURCES, which are places in θ or, past its size, in the entries' u.
(
    LIKELIHOOD, CODE, ENTRIES, PARENTS, STIFFNESS, PULLS, SOURCES, LEANS,
    ARGUMENTS, RESULTS, UNBOUNDED,
) = range(OWN, OWN + 11)  # fmt: skip
# A rule's function reads z, the pull, the stiffness and the parents. It gives x, u and the log
# density, and then the slopes of those three in each argument.
LEADING, PLACED = 3, 3


@functools.lru_cache(maxsize=256)
def compiled(rule: Rule, as_is: bool, parents: int) -> Function:
    """Return a rule's function, for so many parents at most. If `as_is`, z is the value itself."""
    z, pull, stiffness = leading = symbols("link", LEADING)
    reads = [*leading, *rule.parents, *symbols("unused", parents - len(rule.parents))]
    placed = Placed(z, ZERO, rule.log_density(z)) if as_is else rule.placed(z, stiffness, pull)
    slopes = zip(*(gradient(part, reads) for part in placed), strict=True)
    writes = [*placed, *(slope for three in slopes for slope in three)]
    return compile_loops(Loops(reads, (), [Slot(writes=writes)]))


def through_links(handle: int, mode: int, key: int) -> float:
    likelihood, code, entries = (
        indices(handle, LIKELIHOOD)[0],
        indices(handle, CODE),
        indices(handle, ENTRIES),
    )
    parents, sources, leans = (
        places(handle, PARENTS),
        places(handle, SOURCES),
        matrix(handle, LEANS),
    )
    row, results, u = vector(handle, ARGUMENTS), matrix(handle, RESULTS), vector(handle, UNBOUNDED)
    size, total = len(u), 0.0
    if mode != GRADIENT:
        theta = vector(likelihood, POINT)
        for e in range(len(entries)):
            row[0], row[1] = theta[entries[e]], vector(handle, PULLS)[e]
            row[2] = vector(handle, STIFFNESS)[e]
            for j in range(sources.shape[1]):
                i = sources[e, j]
                row[1] += leans[e, j] * (theta[i] if i < size else u[i - size])
            for j in range(parents.shape[1]):
                row[LEADING + j] = theta[parents[e, j]]
            call(code[e], 1, 0, (row, results[e]))
            theta[entries[e]], u[entries[e]] = results[e, 0], results[e, 1]
            total += results[e, 2]
        return total if total < np.inf else -np.inf
    by_theta, by_u = vector(likelihood, SLOPE), u
    for i in range(size):
        by_u[i] = 0.0
    for e in range(len(entries) - 1, -1, -1):
        for j in range(len(row)):
            at = PLACED * (1 + j)
            row[j] = by_theta[entries[e]] * results[e, at] + by_u[entries[e]] * results[e, at + 1]
            row[j] += results[e, at + 2]
        by_theta[entries[e]] = row[0]
        for j in range(sources.shape[1]):
            if sources[e, j] < size:
                by_theta[sources[e, j]] += leans[e, j] * row[1]
            else:
                by_u[sources[e, j] - size] += leans[e, j] * row[1]
        for j in range(parents.shape[1]):
            by_theta[parents[e, j]] += row[LEADING + j]
    return total
