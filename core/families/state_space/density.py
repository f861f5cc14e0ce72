"""The log-likelihood of a linear or bilinear model for the samplers, with no Python in its way."""

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.families.state_space import mapping
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, matrix, places, vector
from core.numerics.compiled import kernel
from core.numerics.kalman.algebra import add, assign
from core.numerics.kalman.filter import filter_gains, filter_means
from core.numerics.kalman.smoother import smoother_pass
from core.numerics.kalman.steady import Steady, steady_state

# The rows of the table: places in θ as in `Layout`, those of the levels as one row each; what is
# added to Π; the initial means where θ has none; their covariance, to which the steady filter's
# or the stationary one is added as STEADY[0] says. Then u and y of each experiment.
GAMMA, NOISE, Y0, U0, X0, FLOOR, MEANS, COVARIANCE, STEADY, EXPERIMENTS = range(OWN, OWN + 10)
AS_GIVEN, FILTER, STATIONARY = range(3)


@kernel
def _taken(theta: Vector, where: Indices) -> Matrix:
    values = np.empty(where.shape)
    for i in range(where.shape[0]):
        for j in range(where.shape[1]):
            values[i, j] = theta[where[i, j]]
    return values


@kernel
def _put(slope: Vector, where: Indices, values: Matrix) -> None:
    for i in range(where.shape[0]):
        for j in range(where.shape[1]):
            slope[where[i, j]] += values[i, j]


@kernel
def _regressors(u: Matrix, u0: Vector) -> Matrix:
    v = np.ones((len(u), 1 + u.shape[1]))
    for k in range(u.shape[1]):
        level = u0[k] if len(u0) else 0.0
        for t in range(len(u)):
            v[t, 1 + k] = u[t, k] - level
    return v


def log_likelihood(handle: int, mode: int, key: int) -> float:
    theta, slope, x0 = vector(handle, POINT), vector(handle, SLOPE), places(handle, X0)
    means = _taken(theta, x0) if len(x0) else matrix(handle, MEANS)
    gamma, joint = _taken(theta, places(handle, GAMMA)), _taken(theta, places(handle, NOISE))
    y0, u0 = _taken(theta, places(handle, Y0))[0], _taken(theta, places(handle, U0))[0]
    size, n, total = len(gamma), means.shape[1], 0.0
    add(joint, 1.0, matrix(handle, FLOOR))
    noise, linear = joint.reshape((1, size, size)), np.empty((size, n))
    covariance, by_start, by_means = np.empty((n, n)), np.zeros((n, n)), np.empty(means.shape)
    by_gamma, by_joint = np.zeros((size, gamma.shape[1] + 1)), np.zeros((size, size))
    assign(linear, gamma)
    assign(covariance, matrix(handle, COVARIANCE))
    steady, start = Steady(by_start, joint, linear), indices(handle, STEADY)[0]
    settles = start != AS_GIVEN
    if start == FILTER:
        steady = steady_state(linear, joint)
    elif start == STATIONARY:
        steady = mapping.stationary(linear, joint)
    if settles:
        for i in range(n):
            settles &= abs(steady.P[i, i]) < 1e200
    if start == STATIONARY and not settles:
        return -np.inf
    if settles:
        add(covariance, 1.0, steady.P)
    for experiment in range(len(means)):
        v = _regressors(matrix(handle, EXPERIMENTS + 2 * experiment), u0)
        y, G = matrix(handle, EXPERIMENTS + 2 * experiment + 1), mapping.transitions(gamma, v, n)
        drive, mean = mapping.drive(gamma, y0, v), means[experiment]
        if mode == GRADIENT:
            found = smoother_pass(G, noise, drive, mean, covariance, y, covariance[:0])
            value, by_G, by_noise, pull, r, by_covariance = found[:6]
            mapping.add_gradient(by_gamma, by_G, pull, v)
            add(by_joint, 1.0, by_noise[0])
            add(by_start, 1.0, by_covariance)
            for i in range(n):
                by_means[experiment, i] = r[i]
        else:
            value = filter_means(G, filter_gains(G, noise, covariance, y), drive, mean, y)[2]
        total += value
        if not abs(total) < np.inf:
            return -np.inf
    if mode == GRADIENT:
        for j in range(len(slope)):
            slope[j] = 0.0
        by_u0 = mapping.by_input_levels(gamma, by_gamma, len(u0), n)
        _put(slope, places(handle, U0), by_u0.reshape((1, len(u0))))
        for i in range(len(y0)):
            slope[places(handle, Y0)[0, i]] = by_gamma[n + i, -1]
        if settles:
            mapping.add_through_steady(by_gamma, by_joint, linear, steady.K, steady.P, by_start)
        _put(slope, places(handle, GAMMA), by_gamma)
        _put(slope, places(handle, NOISE), by_joint)
        _put(slope, x0, by_means)
    return total
