"""A posterior of several modes, folded into one that any sampler can cross.

Mode k has a centre c_k and a root R_k, and T_k(x) = c_k + R_k R_0⁻¹ (x - c_0) carries the first
mode onto it. With any r_k(x) ≥ 0 that sum to 1, the density

    p(x, k) = π(T_k x) r_k(T_k x) |R_k| / |R_0|

makes T_k x a draw of π. So a sampler runs on Σ_k p(x, k), in which the modes lie on top of each
other, and each of its points is unfolded by a k drawn in proportion to p(x, k). This is the Warp-U
transformation (Wang, Jones and Meng, 2022). Poor centres or roots slow it, but do not bias it.

An evaluation's random numbers follow from its point, so that unfolding meets the same estimates of
a particle likelihood as the sampler did. No point is proposed twice, so they are as good as fresh.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.forms.density import (
    GRADIENT,
    OWN,
    POINT,
    SLOPE,
    VALUE,
    Density,
    evaluate,
    indices,
    matrix,
    stack,
    vector,
)
from core.methods.mcmc.target import Target
from core.numerics.compiled import kernel
from core.numerics.random import split, uniform
from core.state import State

# r_k is mode k's part of a mixture of Student-t densities with so many degrees of freedom. With
# Gaussian ones, a wide mode would take over the tails of a narrow one.
_DF = 16.0
# The rows of the table: the handle of π; each c_k, R_k⁻¹ and R_k R_0⁻¹; log |R_k| / |R_0| and the
# log height of each t; and work arrays for log p(x, k), its slopes, and the mixture.
_WHOLE, _CENTRES, _INVERSES, _MAPS, _LEVELS, _TERMS, _SLOPES, _MIXTURE = range(OWN, OWN + 8)


@dataclass(frozen=True)
class Mode(State):
    """About N(`centre`, `root` `root`'), with a lower triangular root, and this share of the mass.

    The leading entries and block are therefore the marginal of the leading coordinates. `theta`
    is θ at the centre.
    """

    centre: Vector
    root: Matrix
    share: float
    theta: Vector


def _mixture(modes: Sequence[Mode], size: int) -> tuple[Matrix, Array, Vector, Vector]:
    """Return the centres, inverse roots, log volumes and log heights, in so many coordinates."""
    roots = np.array([mode.root[:size, :size] for mode in modes])
    sizes = np.linalg.norm(roots, axis=2, keepdims=True)
    inverses = np.linalg.inv(roots / sizes) / sizes.transpose(0, 2, 1)
    volumes = np.log(np.abs(roots.diagonal(axis1=1, axis2=2))).sum(axis=1)
    heights = np.log([mode.share for mode in modes]) - volumes
    return np.array([mode.centre[:size] for mode in modes]), inverses, volumes, heights


def nearest(modes: Sequence[Mode], rows: Matrix) -> "np.ndarray[tuple[int], np.dtype[np.int8]]":
    """Return the k with the largest r_k, for rows of leading coordinates."""
    size, logs = rows.shape[1], []
    for centre, inverse, _, height in zip(*_mixture(modes, size), strict=True):
        squares = np.square((rows - centre) @ inverse.T).sum(axis=1)
        logs.append(height - (_DF + size) / 2 * np.log(_DF + squares))
    return np.asarray(np.argmax(logs, axis=0), np.int8)


@kernel
def _normalise(logs: Vector) -> float:
    """Turn logs into shares, and return the log of their sum."""
    top, total = -np.inf, 0.0
    for value in logs:
        top = max(top, value)
    if top == -np.inf:
        return top
    for k in range(len(logs)):
        logs[k] = math.exp(logs[k] - top)
        total += logs[k]
    for k in range(len(logs)):
        logs[k] /= total
    return top + math.log(total)


@kernel
def _log_share(handle: int, own: int, x: Vector, slope: Vector) -> float:
    """Return log r_own(x), and add its gradient to `slope`."""
    centres, inverses = matrix(handle, _CENTRES), stack(handle, _INVERSES)
    count, size = centres.shape
    logs, pulls = vector(handle, _MIXTURE), matrix(handle, _SLOPES)[count:]
    for k in range(count):
        squares = _DF
        for i in range(size):
            pulls[k, i] = z = 0.0
            for j in range(i + 1):
                z += inverses[k, i, j] * (x[j] - centres[k, j])
            for j in range(i + 1):
                pulls[k, j] += inverses[k, i, j] * z
            squares += z * z
        logs[k] = matrix(handle, _LEVELS)[1, k] - (_DF + size) / 2 * math.log(squares)
        for j in range(size):
            pulls[k, j] *= -(_DF + size) / squares
    value: float = logs[own]
    value -= _normalise(logs)
    for k in range(count):
        for j in range(size):
            slope[j] += ((k == own) - logs[k]) * pulls[k, j]
    return value


@kernel
def _carry(handle: int, k: int, x: Vector, out: Vector) -> None:
    """Set `out` to T_k x, which leaves alone any coordinates that the modes do not have."""
    centres, maps = matrix(handle, _CENTRES), stack(handle, _MAPS)
    size = centres.shape[1]
    for i in range(len(x)):
        value = centres[k, i] if i < size else x[i]
        for j in range(i + 1 if i < size else 0):
            value += maps[k, i, j] * (x[j] - centres[0, j])
        out[i] = value


@kernel
def _key_of(x: Vector) -> int:
    key = 0
    for bits in x.view(np.int64):
        key = split(key ^ bits, 0)
    return key


def _folded(handle: int, mode: int, key: int) -> float:
    """Return log Σ p(x, k), and leave the share of each k among the terms."""
    whole, x, maps = indices(handle, _WHOLE)[0], vector(handle, POINT), stack(handle, _MAPS)
    there, by_there = vector(whole, POINT), vector(whole, SLOPE)
    terms, slopes, size = vector(handle, _TERMS), matrix(handle, _SLOPES), maps.shape[1]
    key = _key_of(x)
    for k in range(len(terms)):
        _carry(handle, k, x, there)
        terms[k] = evaluate(whole, mode, split(key, k))
        if not terms[k] > -np.inf:
            terms[k] = -np.inf
            continue
        terms[k] += matrix(handle, _LEVELS)[0, k] + _log_share(handle, k, there, by_there)
        for j in range(len(x) if mode == GRADIENT else 0):
            slopes[k, j] = 0.0 if j < size else by_there[j]
            for i in range(j, size):
                slopes[k, j] += maps[k, i, j] * by_there[i]
    value, slope = _normalise(terms), vector(handle, SLOPE)
    for j in range(len(x) if mode == GRADIENT else 0):
        slope[j] = 0.0
        for k in range(len(terms)):
            slope[j] += terms[k] * slopes[k, j] if terms[k] > 0 else 0.0
    return value


@kernel
def _unfolded(handle: int, rows: Matrix) -> Matrix:
    x, shares, out = vector(handle, POINT), vector(handle, _TERMS), np.empty_like(rows)
    k = 0
    for t in range(len(rows)):
        moved = t == 0
        for j in range(len(x)):
            moved |= x[j] != rows[t, j]
            x[j] = rows[t, j]
        if moved:
            evaluate(handle, VALUE, 0)
            k, left = 0, uniform(_key_of(x), 0)
            while k + 1 < len(shares) and left > shares[k] >= 0:
                k, left = k + 1, left - shares[k]
        _carry(handle, k, x, out[t])
    return out


class Folded(Target):
    """Its coordinates are those of the `whole` posterior about the first mode."""

    def __init__(self, whole: Target, modes: Sequence[Mode]) -> None:
        super().__init__(whole.space, whole.likelihood)
        self.whole, self._modes, count = whole, modes, len(modes)
        size = min(len(modes[0].centre), whole.dense)
        self._centres, inverses, volumes, heights = _mixture(modes, size)
        self._maps = np.array([mode.root[:size, :size] for mode in modes]) @ inverses[0]
        self.cost, self.kept = count * (whole.cost + count * (30 + size**2)), self.size
        arrays = [np.array([whole.density.handle]), self._centres, inverses, self._maps]
        arrays += [np.array([volumes - volumes[0], heights]), np.zeros(count)]
        arrays += [np.zeros((2 * count, self.size)), np.zeros(count)]
        self.density = Density(_folded, self.size, arrays, [whole.density])

    def natural(self, rows: Matrix) -> Matrix:
        return self.whole.natural(_unfolded(self.density.handle, np.ascontiguousarray(rows)))

    def theta(self, x: Vector) -> Vector:
        """Return θ in the first mode."""
        return self.whole.theta(x)

    def place(self, theta: Vector) -> Vector:
        x = self.space.coordinates(theta)
        k, size = nearest(self._modes, x[None])[0], len(x)
        move = np.linalg.solve(self._maps[k, :size, :size], x - self._centres[k, :size])
        return np.asarray(self._centres[0, :size] + move)
