"""Polynomials in the delay operator, applied from rest. A monic one is given without its 1."""

import numpy as np

from core.arrays import Vector
from core.numerics.compiled import bare, inline, kernel


@inline
def add_lagged(out: Vector, weight: float, x: Vector, lag: int) -> None:
    """out[t] += weight x[t - lag]."""
    later = out[lag:]
    for t in range(len(later)):
        later[t] += weight * x[t]


@kernel
def multiply(out: Vector, monic: Vector, x: Vector) -> None:
    """out = (1 + monic[0] q⁻¹ + ...) x."""
    for t in range(len(out)):
        out[t] = x[t]
    for k in range(len(monic)):
        add_lagged(out, monic[k], x, k + 1)


@bare
def divide(x: Vector, monic: Vector) -> None:
    """x = x / (1 + monic[0] q⁻¹ + ...), in place."""
    n = len(monic)
    if n == 0:
        return
    # The last four outputs stay in registers and the newest comes last, so that each row waits
    # for one multiplication only.
    p1, p2 = monic[0], monic[1] if n > 1 else 0.0
    p3, p4 = monic[2] if n > 2 else 0.0, monic[3] if n > 3 else 0.0
    x1 = x2 = x3 = x4 = 0.0
    for t in range(len(x)):
        value = x[t]
        for k in range(min(n, t), 4, -1):
            value -= monic[np.uint64(k - 1)] * x[np.uint64(t - k)]
        value = value - p4 * x4 - p3 * x3 - p2 * x2 - p1 * x1
        x[t], x1, x2, x3, x4 = value, value, x1, x2, x3


@kernel
def roots_within(monic: Vector, radius: float, work: Vector) -> bool:
    """Whether all roots lie inside `radius`, by the Schur-Cohn test; `work` is no shorter."""
    scale = 1.0
    for k in range(len(monic)):
        scale /= radius
        work[k] = monic[k] * scale
    for n in range(len(monic), 0, -1):
        reflection = work[n - 1]
        if not abs(reflection) < 1:
            return False
        for k in range(n // 2):
            low, high = work[k], work[n - 2 - k]
            work[k] = (low - reflection * high) / (1 - reflection**2)
            work[n - 2 - k] = (high - reflection * low) / (1 - reflection**2)
    return True
