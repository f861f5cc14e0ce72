"""Controllers as polynomials in falling powers, for the feedback u = K (r - y)."""

from functools import cache

import numpy as np

from core.arrays import Matrix, Vector


def pid(kp: float, ti: float | None, td: float, filter: float) -> tuple[Vector, Vector]:
    """Return kp (1 + 1/(ti s) + td s/(1 + td s/filter)) in s; no `ti` means no integral."""
    lag = td / filter
    top, bottom = ([td + lag, 1.0], [lag, 1.0]) if td else ([1.0], [1.0])
    if ti is not None:
        top = [a + b / ti for a, b in zip([*top, 0.0], [0.0, *bottom], strict=True)]
        bottom = [*bottom, 0.0]
    return kp * np.array(top), np.array(bottom)


def by_tustin(top: Vector, bottom: Vector, sample_time: float) -> tuple[Vector, Vector]:
    """Return a proper controller in z, by s = 2 (z - 1)/(T (z + 1)): the trapezoidal rule."""
    degree = len(bottom) - 1
    scales = (2 / sample_time) ** np.arange(degree, -1, -1.0)
    powers = _tustin_powers(degree)
    return (top * scales[-len(top) :]) @ powers[-len(top) :], (bottom * scales) @ powers


@cache
def _tustin_powers(degree: int) -> Matrix:
    """Return the rows (z - 1)ᵏ (z + 1)^(degree - k), for falling k."""
    roots = [[1.0] * k + [-1.0] * (degree - k) for k in range(degree, -1, -1)]
    return np.array([np.atleast_1d(np.poly(own)) for own in roots])
