"""The point at which equations rest, for many values of θ at once.

Each step solves (I/δ - J) Δ = F, which is an implicit Euler step of length δ along dz/dt = F(z)
and, as δ grows, a Newton step: pseudo-transient continuation (Kelley and Keyes, 1998). It keeps
whatever the equations conserve, where J is singular.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from core.arrays import Array, Mask, Matrix

# From z (models, n) to F (models, n) and its Jacobian J (models, n, n).
Drift: TypeAlias = Callable[[Matrix], tuple[Matrix, Array]]

# F is zero at this share of its terms. A Newton step is so many of the fastest time constants.
_RESTING, _NEWTON = 1e-12, 1e10
# A state that rests at zero, as a velocity does, is measured by this share of the largest.
_VANISHED = 1e-6
_NEWTON_STEPS, _SETTLING_STEPS = 40, 300


def _rests(F: Matrix, J: Array, z: Matrix, start: Matrix) -> Mask:
    floor = _VANISHED * np.abs(np.hstack([z, start])).max(axis=1, keepdims=True)
    terms = np.einsum("mij,mj->mi", np.abs(J), np.abs(z) + floor)
    return np.asarray((np.abs(F) <= _RESTING * terms).all(axis=1))


def _step(F: Matrix, J: Array, lengths: Array) -> Matrix:
    matrix = np.eye(F.shape[1]) / lengths[:, None, None] - J
    return np.asarray(np.linalg.solve(matrix, F[:, :, None])[:, :, 0])


def _fastest(J: Array) -> Array:
    return np.asarray(np.abs(J).sum(axis=2).max(axis=1))


def nearest_rest(drift: Drift, start: Matrix) -> Matrix:
    """Return where Newton's method goes from `start`, stable or not; NaN if nowhere."""
    z = start
    for _ in range(_NEWTON_STEPS):
        F, J = drift(z)
        lost = ~(np.isfinite(J).all(axis=(1, 2)) & np.isfinite(F).all(axis=1))
        F[lost], J[lost] = 0.0, 0.0
        found = _rests(F, J, z, start) & ~lost
        if (found | lost).all():
            break
        z = z + _step(F, J, _NEWTON / (_fastest(J) + 1e-100))
    return np.where(found[:, None], z, np.nan)


def eventual_rest(drift: Drift, start: Matrix, first_step: float) -> Matrix:
    """Return where one model comes to rest from `start`, or else `nearest_rest`."""
    z, length = start, first_step
    F, J = drift(z)
    for _ in range(_SETTLING_STEPS if np.isfinite(F).all() else 0):
        # A root such as that of an empty tank has no slope at the start.
        J = np.where(np.isfinite(J), J, 0.0)
        if _rests(F, J, z, start).all():
            return z
        # Longer steps would be drawn to an unstable rest, from which the plant moves away.
        growth = max(np.linalg.eigvals(J[0]).real.max(), _fastest(J)[0] / _NEWTON, 1e-100)
        length = min(length, 0.5 / growth)
        ahead = z + _step(F, J, np.array([length]))
        if np.isfinite((there := drift(ahead))[0]).all():
            z, (F, J), length = ahead, there, 1.5 * length
        else:
            length /= 4
    return nearest_rest(drift, start)
