"""The one step: the minimum of a damped quadratic model within linear constraints.

    minimise g'δ + ½ δ'M δ  subject to  G δ ≤ s,  for M = H + λ diag(H).

Its solution is δ = δ₀ - M⁻¹G'μ, where δ₀ = -M⁻¹g is the free step and the multipliers μ ≥ 0
minimise ½ μ'(G M⁻¹G')μ - μ'(G δ₀ - s). That dual is a non-negative least-squares problem (Lawson
and Hanson, 1974, chapter 23).
"""

from typing import NamedTuple

import numpy as np

from core.arrays import Matrix, Vector
from core.numerics.optimiser.objective import Constraints, Inverse

# The dual squares M's condition, so this is the least damping that leaves it six digits.
_LEAST_CONSTRAINED_DAMPING = 1e-10
# An eigenvalue of the dual's correlation form below this comes from a repeated constraint.
_REPEATED = 1e-13


class Proposal(NamedTuple):
    """A step and the reduction that the model predicts. `multipliers` has one for each constraint,
    and is None if none is met."""

    step: Vector
    predicted: float
    multipliers: Vector | None = None


def newton_step(
    gradient: Vector, inverse: Inverse, damping: float, constraints: Constraints | None = None
) -> Proposal:
    step = -inverse.solve(gradient, damping)
    if constraints is None or not (constraints.normals @ step > constraints.slack).any():
        return Proposal(step, -0.5 * float(gradient @ step))
    if damping < _LEAST_CONSTRAINED_DAMPING:
        step = -inverse.solve(gradient, _LEAST_CONSTRAINED_DAMPING)
    step, multipliers = projected(step, inverse, damping, constraints)
    # M δ = -g - G'μ, and G δ = s wherever μ > 0.
    predicted = 0.5 * float(multipliers @ constraints.slack - gradient @ step)
    return Proposal(step, predicted, multipliers)


def projected(
    free: Vector, inverse: Inverse, damping: float, constraints: Constraints
) -> tuple[Vector, Vector]:
    """Return the allowed step that is nearest to `free` in the metric M, and its multipliers.

    Most constraints are far away, so each joins the dual only once a step has broken it.
    """
    normals, slack = constraints
    step, multipliers, used = free, np.zeros(len(slack)), np.zeros(len(slack), bool)
    while (broken := (normals @ step > slack) & ~used).any():
        used |= broken
        responses = inverse.solve_rows(normals[used], max(damping, _LEAST_CONSTRAINED_DAMPING))
        multipliers[used] = _dual(normals[used] @ responses.T, normals[used] @ free - slack[used])
        step = free - multipliers[used] @ responses
    # A bound on one coordinate is met exactly, and not merely to rounding.
    for row in np.flatnonzero(multipliers):
        if len(entry := np.flatnonzero(normals[row])) == 1:
            step[entry] = slack[row] / normals[row, entry]
    return step, multipliers


def _dual(gram: Matrix, excess: Vector) -> Vector:
    from scipy.optimize import nnls

    if not np.isfinite(gram.sum() + excess.sum()):
        raise FloatingPointError("the step overflowed")
    diagonal = gram.diagonal()
    units = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    if len(excess) == 1:
        return np.asarray(excess.clip(0) * units**2)
    values, vectors = np.linalg.eigh(gram * units * units[:, None])
    roots = np.sqrt(values.clip(_REPEATED))
    target = (excess * units) @ vectors / roots
    return np.asarray(nnls((vectors * roots).T, target, maxiter=100 * len(excess))[0] * units)
