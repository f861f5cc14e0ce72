"""Starting poles by relaxed vector fitting (Gustavsen and Semlyen, 1999; Gustavsen, 2006).

With the present denominator D, it finds the σ(s) = d + Σ c φ(s), over the partial fractions φ of D,
for which σ H is nearest to some N/D. The zeros of σ are the next poles. The numerators are
projected out, as by Deschrijver and others (2008), which also lets them have any degree.
"""

import contextlib
import math

import numpy as np
from scipy.linalg import lapack

from core.arrays import Matrix, Vector
from core.data.responses import Complex
from core.forms.frequency import sections
from core.forms.frequency.criterion import Criterion
from core.forms.frequency.rational import Rational
from core.numerics.optimiser.descent import Descent

_FIRST_DAMPING = 0.01
# It ends after so many relocations in a row that gain less than so much in log-likelihood.
_PATIENCE, _GAIN = 2, 1.0
# This keeps the equations regular where there are poles to spare.
_RIDGE = 1e-13
# A start is improved for so many iterations, or until this is left to gain for each coordinate.
_ITERATIONS, _TOLERANCE = 30, 0.005


def spread_poles(frequencies: Vector, count: int) -> Complex:
    """Return lightly damped pairs with as many lines between each two, and a real pole if the
    `count` is odd."""
    positive, pairs = frequencies[frequencies > 0], count // 2
    places = (np.arange(pairs) + 0.5) / max(pairs, 1) * (len(positive) - 1)
    upper = np.interp(places, np.arange(len(positive)), positive) * (1j - _FIRST_DAMPING)
    return np.concatenate([upper, upper.conj(), [-positive[len(positive) // 2]] * (count % 2)])


def relocated(criterion: Rational, point: Vector, most: int) -> tuple[Vector, float]:
    """Return the best point of at `most` so many relocations from this one, and its cost."""
    best, least, idle = point, criterion.cost(point), 0
    for _ in range(most if criterion.poles and least < math.inf else 0):
        try:
            point = criterion.point(_next_poles(criterion, point), criterion.dead_times_at(point))
        except np.linalg.LinAlgError:
            break
        cost = criterion.cost(point)
        idle = 0 if cost < least - _GAIN else idle + 1
        if cost < least:
            best, least = point, cost
        if idle == _PATIENCE or cost == math.inf:
            break
    return best, least


def descended(criterion: Criterion, point: Vector, most: int = _ITERATIONS) -> Vector:
    """Return a point that is near enough to a minimum for a start, or to be ranked."""
    descent = Descent(criterion, _TOLERANCE * len(point))
    at = descent.begin(point)
    with contextlib.suppress(FloatingPointError, np.linalg.LinAlgError):
        while len(point) and at.cost < math.inf and at.termination is None:
            at = descent.iterate(at)
            # To tell a minimum from a ledge costs more than a start is worth.
            if at.slow > 1 or at.iterations >= most:
                break
    return at.point


def _next_poles(criterion: Rational, point: Vector) -> Complex:
    n, blocks, total = criterion.poles, list[Matrix](), np.zeros(criterion.poles + 1)
    for one, x in zip(criterion.projections(point), criterion.frequencies, strict=True):
        fractions = np.vstack([sections.fractions(one.inverses, x, n), np.ones(len(x))])
        total += fractions.real.sum(axis=1)
        blocks += one.cleared(fractions * (one.target / np.linalg.norm(one.target)))
    rows = np.hstack([*blocks, np.zeros((n + 1, n + 1))])
    units = np.sqrt(np.einsum("ij,ij->i", rows, rows)) + 1e-150
    rows /= units[:, None]
    np.fill_diagonal(rows[:, -n - 1 :], _RIDGE)
    # The least ‖R c‖ for which Re σ has a given sum over the lines is along (R'R)⁻¹ `total`.
    triangle = lapack.dgeqrf(rows.T, overwrite_a=True)[0][: n + 1]
    terms = lapack.dpotrs(triangle, total / units)[0] / units
    # Each section's states are 1/q and s/q times the input, which enters the last of them.
    A, first = np.zeros((n, n)), np.arange(0, n - 1, 2)
    A[first, first + 1] = 1.0
    last = np.minimum(np.arange(n) | 1, n - 1)
    A[last, np.arange(n)] = -point[:n]
    A[np.unique(last)] -= terms[:n] / terms[n]
    return np.asarray(np.linalg.eigvals(A) * criterion.unit, complex)
