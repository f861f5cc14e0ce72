"""The log-likelihood of a linear or bilinear model for the samplers, with no Python in its way."""

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.compiled import kernel
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, matrix, places, stack, vector
from core.forms.linear_gaussian.algebra import add, assign, cross, product
from core.forms.linear_gaussian.kalman import (
    adjoint_covariances,
    adjoint_means,
    filter_gains,
    filter_means,
)
from core.forms.linear_gaussian.steady import Steady, lyapunov, steady_state

# The rows of the table: places in θ as in `Layout`; what is added to Π; the initial means where θ
# has none; the initial covariance, to which the steady one is added if STEADY[0]; work arrays for
# [A; C], one a row if the model is bilinear, and for the drive. Then u and y of each experiment.
(
    GAMMA, NOISE, Y0, U0, X0, FLOOR, MEANS, COVARIANCE, STEADY, TRANSITIONS, DRIVE, EXPERIMENTS,
) = range(OWN, OWN + 12)  # fmt: skip


@kernel
def _taken(theta: Vector, where: Indices) -> Matrix:
    values = np.empty(where.shape)
    for i in range(where.shape[0]):
        for j in range(where.shape[1]):
            values[i, j] = theta[where[i, j]]
    return values


@kernel
def _fill(handle: int, gamma: Matrix, u: Matrix, G: Array, drive: Matrix) -> None:
    theta, y0, u0 = vector(handle, POINT), indices(handle, Y0), indices(handle, U0)
    size, n, direct = G.shape[1], G.shape[2], gamma.shape[1] - u.shape[1]
    for i in range(size):
        level = theta[y0[i - n]] if i >= n and len(y0) else 0.0
        for t in range(len(u)):
            drive[t, i] = level
        for t in range(len(G)):
            for j in range(n):
                G[t, i, j] = gamma[i, j]
        for k in range(u.shape[1]):
            level, weight = theta[u0[k]] if len(u0) else 0.0, gamma[i, direct + k]
            for t in range(len(u)):
                drive[t, i] += weight * (u[t, k] - level)
            for t in range(len(u) if direct > n else 0):
                for j in range(n):
                    G[t, i, j] += gamma[i, (k + 1) * n + j] * (u[t, k] - level)


@kernel
def _gather(
    handle: int, gamma: Matrix, u: Matrix, x: Matrix, pull: Matrix, by_G: Array, by_noise: Matrix
) -> None:
    """Add an experiment's gradient to the slope, given the parts that `kalman` returns."""
    theta, slope, where = vector(handle, POINT), vector(handle, SLOPE), places(handle, GAMMA)
    y0, u0, noise = indices(handle, Y0), indices(handle, U0), places(handle, NOISE)
    size, n, direct = by_G.shape[1], by_G.shape[2], gamma.shape[1] - u.shape[1]
    squares, outer = np.empty((size, size)), np.empty((size, n))
    cross(squares, pull, pull)
    cross(outer, pull, x[: len(pull)])
    for i in range(size):
        for j in range(size):
            slope[noise[i, j]] += by_noise[i, j] + 0.5 * squares[i, j]
        for j in range(n):
            for t in range(len(by_G)):
                outer[i, j] += by_G[t, i, j]
            slope[where[i, j]] += outer[i, j]
        total = 0.0
        for t in range(len(pull)):
            total += pull[t, i]
        if i >= n and len(y0):
            slope[y0[i - n]] += total
        for k in range(u.shape[1]):
            level, value = theta[u0[k]] if len(u0) else 0.0, 0.0
            for t in range(len(u)):
                value += pull[t, i] * (u[t, k] - level)
            slope[where[i, direct + k]] += value
            by_level = total * gamma[i, direct + k]
            for j in range(n if direct > n else 0):
                value = 0.0
                for t in range(len(u)):
                    value += (by_G[t, i, j] + pull[t, i] * x[t, j]) * (u[t, k] - level)
                slope[where[i, (k + 1) * n + j]] += value
                by_level += outer[i, j] * gamma[i, (k + 1) * n + j]
            if len(u0):
                slope[u0[k]] -= by_level


@kernel
def _through_steady(handle: int, G: Matrix, steady: Steady, by_start: Matrix) -> None:
    """Add what reaches [A; C] and Π through P∞ = L P∞ L' + W Π W', with W = [I, -K], L = W G."""
    slope, where, noise = vector(handle, SLOPE), places(handle, GAMMA), places(handle, NOISE)
    size, n = G.shape
    W, L, LP = np.empty((n, size)), np.empty((n, n)), np.empty((n, n))
    for i in range(n):
        for j in range(size):
            W[i, j] = -steady.K[i, j - n] if j >= n else 1.0 if i == j else 0.0
    product(L, W, G)
    product(LP, L, steady.P)
    through, by_G, by_noise = np.empty((size, n)), np.empty((size, n)), np.empty((size, size))
    cross(through, W, lyapunov(L, by_start))
    product(by_G, through, LP)
    product(by_noise, through, W)
    for i in range(size):
        for j in range(size):
            slope[noise[i, j]] += by_noise[i, j]
        for j in range(n):
            slope[where[i, j]] += 2 * by_G[i, j]


def log_likelihood(handle: int, mode: int, key: int) -> float:
    theta, slope, x0 = vector(handle, POINT), vector(handle, SLOPE), places(handle, X0)
    means = _taken(theta, x0) if len(x0) else matrix(handle, MEANS)
    gamma, joint = _taken(theta, places(handle, GAMMA)), _taken(theta, places(handle, NOISE))
    size, n, total = len(gamma), means.shape[1], 0.0
    add(joint, 1.0, matrix(handle, FLOOR))
    noise, linear = joint.reshape((1, size, size)), np.empty((size, n))
    covariance, by_start = np.empty((n, n)), np.zeros((n, n))
    assign(linear, gamma)
    assign(covariance, matrix(handle, COVARIANCE))
    steady, settles = Steady(by_start, joint, linear), indices(handle, STEADY)[0] != 0
    if settles:
        steady = steady_state(linear, joint)
        for i in range(n):
            settles &= abs(steady.P[i, i]) < 1e200
    if settles:
        add(covariance, 1.0, steady.P)
    for j in range(len(slope)):
        slope[j] = 0.0
    for experiment in range(len(means)):
        u = matrix(handle, EXPERIMENTS + 2 * experiment)
        y = matrix(handle, EXPERIMENTS + 2 * experiment + 1)
        G, drive = stack(handle, TRANSITIONS)[: len(y)], matrix(handle, DRIVE)[: len(y)]
        _fill(handle, gamma, u, G, drive)
        gains = filter_gains(G, noise, covariance, y)
        x, white, value = filter_means(G, gains, drive, means[experiment], y)
        total += value
        if not abs(total) < np.inf:
            return -np.inf
        if mode == GRADIENT:
            pull, r = adjoint_means(G, gains, x, white)
            by_G, by_noise, _, N = adjoint_covariances(G, noise, gains, covariance[:0])
            _gather(handle, gamma, u, x, pull, by_G, by_noise[0])
            for i in range(n):
                for j in range(n):
                    by_start[i, j] += 0.5 * (r[i] * r[j] - N[i, j])
                if len(x0):
                    slope[x0[experiment, i]] = r[i]
    if settles and mode == GRADIENT:
        _through_steady(handle, linear, steady, by_start)
    return total
