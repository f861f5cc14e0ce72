"""The least-squares problems of Moré, Garbow and Hillstrom (1981), with their published minima.

Each gives residuals that take complex arguments, so that a complex step gives an exact Jacobian.
"""

from types import SimpleNamespace

import numpy as np

PROBLEMS = {}


def problem(start, *minima):
    """`minima` are the sums of squares at the minima that a descent may reach from `start`."""

    def add(residuals):
        start_ = np.array(start, float)
        PROBLEMS[residuals.__name__] = SimpleNamespace(
            residuals=lambda x: np.hstack(residuals(x)), start=start_, minima=minima
        )

    return add


def jacobian(residuals, x):
    return np.array([residuals(x + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(x))]).T


def _count(n):
    return np.arange(1.0, n + 1)


@problem([-1.2, 1], 0)
def rosenbrock(x):
    return [10 * (x[1] - x[0] ** 2), 1 - x[0]]


@problem([0.5, -2], 0, 48.9842)
def freudenstein_roth(x):
    return [
        -13 + x[0] + ((5 - x[1]) * x[1] - 2) * x[1],
        -29 + x[0] + ((x[1] + 1) * x[1] - 14) * x[1],
    ]


@problem([0, 1], 0)
def powell_badly_scaled(x):
    return [1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001]


@problem([1, 1], 0)
def brown_badly_scaled(x):
    return [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]


@problem([1, 1], 0)
def beale(x):
    return [np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** np.arange(1, 4))]


@problem([0.3, 0.4], 124.362)
def jennrich_sampson(x):
    i = _count(10)
    return [2 + 2 * i - np.exp(i * x[0]) - np.exp(i * x[1])]


@problem([-1, 0, 0], 0)
def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    return [10 * (x[2] - 10 * turn), 10 * (np.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


@problem([1, 1, 1], 8.21487e-3)
def bard(x):
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    u = _count(15)
    return [y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])]


@problem([0.4, 1, 0], 1.12793e-8)
def gaussian(x):
    half = np.array([9, 44, 175, 540, 1295, 2420, 3521, 3989]) / 1e4
    t = (8 - _count(15)) / 2
    return [x[0] * np.exp(-x[1] * (t - x[2]) ** 2 / 2) - np.r_[half, half[-2::-1]]]


@problem([0.02, 4000, 250], 87.9458)
def meyer(x):
    y = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744]
    y += [8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872]
    return [x[0] * np.exp(x[1] / (45 + 5 * _count(16) + x[2])) - y]


@problem([0, 10, 20], 0)
def box_3d(x):
    t = _count(10) / 10
    return [np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))]


@problem([3, -1, 0, 1], 0)
def powell_singular(x):
    linear = [x[0] + 10 * x[1], 5**0.5 * (x[2] - x[3])]
    return [*linear, (x[1] - 2 * x[2]) ** 2, 10**0.5 * (x[0] - x[3]) ** 2]


@problem([-3, -1, -3, -1], 0)
def wood(x):
    valleys = [10 * (x[1] - x[0] ** 2), 1 - x[0], 90**0.5 * (x[3] - x[2] ** 2), 1 - x[2]]
    return [*valleys, 10**0.5 * (x[1] + x[3] - 2), (x[1] - x[3]) / 10**0.5]


@problem([0.25, 0.39, 0.415, 0.39], 3.07505e-4)
def kowalik_osborne(x):
    y = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    u = np.array([4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625])
    return [y - x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3])]


@problem([25, 5, -5, -1], 85822.2)
def brown_dennis(x):
    t = _count(20) / 5
    return [(x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2]


@problem([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne_1(x):
    y = [844, 908, 932, 936, 925, 908, 881, 850, 818, 784, 751, 718, 685, 658, 628, 603, 580]
    y += [558, 538, 522, 506, 490, 478, 467, 457, 448, 438, 431, 424, 420, 414, 411, 406]
    t = 10 * np.arange(33)
    return [np.array(y) / 1e3 - x[0] - x[1] * np.exp(-t * x[3]) - x[2] * np.exp(-t * x[4])]


@problem([1, 2, 1, 1, 1, 1], 0, 5.65565e-3)
def biggs_exp6(x):
    t = _count(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return [x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y]


@problem(np.zeros(9), 1.39976e-6)
def watson(x):
    powers = (_count(29) / 29)[:, None] ** np.arange(len(x))
    slope = powers[:, :-1] @ (np.arange(1, len(x)) * x[1:])
    return [slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1]


@problem(_count(10), 7.08765e-5)
def penalty_1(x):
    return [1e-5**0.5 * (x - 1), x @ x - 0.25]


@problem(np.full(4, 0.5), 9.37629e-6)
def penalty_2(x):
    i, e = np.arange(2, 5), np.exp(x / 10)
    pairs = e[1:] + e[:-1] - np.exp(i / 10) - np.exp((i - 1) / 10)
    small = 1e-5**0.5 * np.r_[pairs, e[1:] - np.exp(-0.1)]
    return [x[0] - 0.2, small, np.arange(4, 0, -1) @ x**2 - 1]


@problem(1 - _count(10) / 10, 0)
def variably_dimensioned(x):
    weighted = _count(10) @ (x - 1)
    return [x - 1, weighted, weighted**2]


@problem(np.full(10, 0.1), 0, 2.79506e-5)
def trigonometric(x):
    return [10 - np.cos(x).sum() + _count(10) * (1 - np.cos(x)) - np.sin(x)]


@problem(np.full(10, 0.5), 0, 1)
def brown_almost_linear(x):
    return [x[:-1] + x.sum() - 11, x.prod() - 1]


@problem(-np.ones(10), 0)
def broyden_tridiagonal(x):
    padded = np.r_[0, x, 0]
    return [(3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1]


@problem(np.ones(5), 10 * 9 / (2 * 21))
def linear_rank_1(x):
    return [_count(10) * (_count(5) @ x) - 1]


@problem(_count(8) / 9, 3.51687e-3)
def chebyquad(x):
    means = np.polynomial.chebyshev.chebvander(2 * x - 1, 8).mean(axis=0)[1:]
    return [means - [0 if i % 2 else -1 / (i**2 - 1) for i in range(1, 9)]]
