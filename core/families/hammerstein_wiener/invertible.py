"""The prior that keeps the zeros of the noise filter, those of A - K C, inside the unit circle.

A zero's mirror image gives z the same spectrum. So without a limit the posterior has a copy of each
mode, in which w cannot be recovered from z, and the likelihood is flat across the circle, where
chains would linger. The prior is Π (1 - k²)² over the reflection coefficients k of the zeros.
"""

import math
from dataclasses import replace

import numpy as np

from core.arrays import Indices, Vector
from core.families.hammerstein_wiener.layout import Layout
from core.forms.bayesian import Likelihood
from core.forms.density import (
    GRADIENT,
    OWN,
    POINT,
    SLOPE,
    Density,
    evaluate,
    indices,
    places,
    vector,
)
from core.numerics.compiled import kernel

# The likelihood's handle; the entries of θ that move the zeros; and `_places`.
_INNER, _MOVING, _FIRST, _K, _C = range(OWN, OWN + 5)


@kernel
def _characteristic(theta: Vector, a: Indices, K: Indices, C: Indices, c: Vector) -> None:
    """Set c to the polynomial of A - K C, by Faddeev and LeVerrier's recursion."""
    n = len(a)
    F, M, product = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    for i in range(n):
        for j in range(n):
            F[i, j] = -theta[a[i]] if j == 0 else 1.0 * (j == i + 1)
            for k in range(len(C)):
                F[i, j] -= theta[K[i, k]] * theta[C[k, j]]
    for order in range(n):
        for i in range(n):
            M[i, i] += c[order - 1] if order else 1.0
        c[order] = 0.0
        for i in range(n):
            for j in range(n):
                product[i, j] = 0.0
                for k in range(n):
                    product[i, j] += F[i, k] * M[k, j]
            c[order] -= product[i, i] / (order + 1)
        M, product = product, M


@kernel
def _log_room(theta: Vector, first: Indices, K: Indices, C: Indices) -> float:
    """Return Σ log(1 - k²), or -inf if a zero is not inside the circle."""
    c, total = np.empty(len(first)), 0.0
    for i in range(len(c)):
        c[i] = theta[first[i]]
    if len(C):
        _characteristic(theta, first, K, C, c)
    for last in range(len(c) - 1, -1, -1):
        k = c[last]
        if not abs(k) < 1:
            return -np.inf
        room = 1 - k * k
        total += math.log(room)
        for i in range((last + 1) // 2):
            low, high = c[i], c[last - 1 - i]
            c[i], c[last - 1 - i] = (low - k * high) / room, (high - k * low) / room
    return total


def _limited(handle: int, mode: int, key: int) -> float:
    point, slope = vector(handle, POINT), vector(handle, SLOPE)
    inner = indices(handle, _INNER)[0]
    first, K, C = indices(handle, _FIRST), places(handle, _K), places(handle, _C)
    room = _log_room(point, first, K, C)
    if room == -np.inf:
        return room
    there, rates = vector(inner, POINT), vector(inner, SLOPE)
    for j in range(len(point)):
        there[j] = point[j]
    value: float = evaluate(inner, mode, key) + 2 * room
    if mode == GRADIENT:
        for j in range(len(slope)):
            slope[j] = rates[j]
        for j in indices(handle, _MOVING):
            step = 1e-8 * abs(point[j]) + 1e-12
            there[j] += step
            moved, there[j] = _log_room(there, first, K, C), point[j]
            slope[j] += 2 * (moved - room) / step if moved > -np.inf else 0.0
    return value


def _places(layout: Layout) -> tuple[Indices, Indices, Indices]:
    """With one z, the polynomial of A - K C is c itself."""
    return layout.a if layout.K.size else layout.c, layout.K, layout.C[: layout.K.shape[1]]


def log_room(layout: Layout, theta: Vector) -> float:
    return _log_room(theta, *_places(layout))


def made_invertible(layout: Layout, theta: Vector) -> Vector | None:
    """Return θ with its free noise gains shrunk as far as is needed, if that is enough."""
    gains, trial = np.r_[layout.c, layout.K.ravel()], theta.copy()
    for _ in range(100):
        if log_room(layout, trial) > -np.inf:
            return trial
        trial[gains[layout.parameters.free[gains]]] *= 0.95
    return None


def limited(layout: Layout, likelihood: Likelihood) -> Likelihood:
    inner, own = likelihood.density, _places(layout)
    arrays = [np.array([inner.handle]), np.concatenate(own, axis=None), *own]
    return replace(likelihood, density=Density(_limited, len(inner.point), arrays, [inner]))
