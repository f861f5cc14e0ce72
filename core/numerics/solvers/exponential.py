"""A matrix exponential or its Gramian, with derivatives, by scaling and squaring.

Every matrix is a stack (columns, size, size) of itself and its derivatives, and products follow
Leibniz's rule, so the derivatives are those of the algorithm itself. M is halved until it is small,
and E = exp(M) - I and the Gramian G are summed as Taylor series (Moler and Van Loan, 2003, method
3). Then each doubling of the time is

    G ← G + (I + E) G (I + E)',    E ← 2 E + E²

Leaving I out of E keeps the digits of slow modes, however fast the others are.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numba
import numpy as np

from core.arrays import Array, Indices
from core.language.routines import Exponential, Partials
from core.numerics.compiled import bare

# At this norm, the terms after so many are below rounding, also in the Gramian's series.
_SMALL_NORM, _TERMS = 0.125, 12
# A plan has these, and then rows of four for M's entries and of three for Leibniz's rule.
_SIZE, _COLUMNS, _SOURCE, _ENTRIES, _PRODUCTS, _HEADER = range(1, 7)
# In place of an argument: the entry is 1.
_UNIT = -1


def plan(routine: Exponential, columns: Sequence[Partials]) -> Indices:
    """Return all that `run` reads but its own address."""
    index = {partials: c for c, partials in enumerate(columns)}
    entries = [(0, i, j, k) for i, j, k in routine.pattern]
    entries += [(index[k,], i, j, _UNIT) for i, j, k in routine.pattern if (k,) in index]
    products = []
    for c, partials in enumerate(columns):
        places = range(len(partials))
        for chosen in (one for k in range(len(places) + 1) for one in combinations(places, k)):
            left = tuple(partials[p] for p in chosen)
            right = tuple(partials[p] for p in places if p not in chosen)
            products.append((c, index[left], index[right]))
    source = -1 if routine.source is None else routine.source
    header = [0, routine.size, len(columns), source, len(entries), len(products)]
    return np.array([*header, *np.ravel(entries), *np.ravel(products)], np.int64)


@bare
def _multiply(out: Array, scale: float, A: Array, B: Array, products: Indices) -> None:
    """Set `out` to `scale` A B."""
    size = out.shape[1]
    out.fill(0.0)
    for p in range(len(products)):
        c, left, right = products[p, 0], products[p, 1], products[p, 2]
        for i in range(size):
            for k in range(size):
                if A[left, i, k] != 0:
                    factor = scale * A[left, i, k]
                    for j in range(size):
                        out[c, i, j] += factor * B[right, k, j]


@bare
def _combine(out: Array, a: float, A: Array, b: float, B: Array, transposed: bool) -> None:
    """Set `out` to a A + b B, or to a A + b B'. It may be A."""
    for c in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(out.shape[1]):
                out[c, i, j] = a * A[c, i, j] + b * (B[c, j, i] if transposed else B[c, i, j])


@bare
def _solve(work: Array, source: int, products: Indices) -> int:
    """Given M in `work[0]` and zeros in the rest, return the place in `work` of the answer."""
    M, E, G, term, spare = work[0], work[1], work[2], work[3], work[4]
    size, norm = M.shape[1], 0.0
    for i in range(size):
        for j in range(size):
            norm += M[0, i, j] ** 2
    if not norm < np.inf:
        E.fill(np.nan)
        return 1
    doublings = max(math.frexp(math.sqrt(norm) / _SMALL_NORM)[1], 0)
    time = 0.5**doublings
    for i in range(size):
        term[0, i, i] = 1.0
    for k in range(1, _TERMS):
        _multiply(spare, time / k, M, term, products)
        term, spare = spare, term
        _combine(E, 1.0, E, 1.0, term, False)
    if source >= 0:
        term.fill(0.0)
        term[0, source, source] = G[0, source, source] = time
        for k in range(2, _TERMS + 1):
            _multiply(spare, time / k, M, term, products)
            _combine(term, 1.0, spare, 1.0, spare, True)
            _combine(G, 1.0, G, 1.0, term, False)
    for _ in range(doublings):
        if source >= 0:
            _multiply(spare, 1.0, E, G, products)
            _combine(term, 1.0, G, 1.0, spare, True)
            _multiply(spare, 1.0, E, term, products)
            _combine(G, 1.0, G, 1.0, term, False)
            _combine(G, 1.0, G, 1.0, spare, False)
        _multiply(spare, 1.0, E, E, products)
        _combine(E, 2.0, E, 1.0, spare, False)
    for i in range(size):
        E[0, i, i] += 1.0
    return 1 if source < 0 else 2


def run(plan_at: Any, arguments_at: Any, answer_at: Any) -> None:
    header = numba.carray(plan_at, _HEADER)
    size, columns, end = header[_SIZE], header[_COLUMNS], _HEADER + 4 * header[_ENTRIES]
    whole = numba.carray(plan_at, end + 3 * header[_PRODUCTS])
    work, answer = (
        np.zeros((5, columns, size, size)),
        numba.carray(answer_at, (size, size, columns)),
    )
    for at in range(_HEADER, end, 4):
        c, i, j, k = whole[at], whole[at + 1], whole[at + 2], whole[at + 3]
        work[0, c, i, j] = 1.0 if k == _UNIT else arguments_at[k]
    found = _solve(work, header[_SOURCE], whole[end:].reshape(-1, 3))
    for c in range(columns):
        for i in range(size):
            for j in range(size):
                answer[i, j, c] = work[found, c, i, j]
