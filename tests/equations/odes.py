"""Differential equations for the tests, and their solutions by SciPy."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import least_squares
from scipy.stats import multivariate_normal

from tests.equations.models import equations

# When blood is drawn, in hours.
DRAWN = np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])


def rates(parameters, states, outputs, **more):
    """`states` maps a name to its `initial`, its `rate` and any `diffusion`."""
    keys = ("initial", "rate", "diffusion")
    full = {name: dict(zip(keys, state, strict=False)) for name, state in states.items()}
    return equations(parameters, full, outputs, **more)


def solution(f, start, t, u=None):
    """Return the states at the times, for dx/dt = f(t, x, u) with u held from each to the next."""
    path = [np.array(start, float)]
    for k in range(len(t) - 1):
        held = [None if u is None else u[k]]
        step = solve_ivp(f, t[k : k + 2], path[-1], "LSODA", args=held, rtol=1e-11, atol=1e-15)
        path.append(step.y[:, -1])
    return np.array(path)


def least(curve, y, start):
    """Return the least-squares estimate, and its log-likelihood."""
    found = least_squares(
        lambda p: curve(p) - y, start, x_scale=np.abs(start), diff_step=1e-5, gtol=None
    )
    return found.x, -len(y) / 2 * (np.log(2 * np.pi * np.mean(found.fun**2)) + 1)


def robertson(k1=0.04):
    """Robertson's kinetics, whose fast mode is not yet there in the first state."""
    states = {
        "p": (1, "-k1*p + 1e4*q*r"),
        "q": (0, "k1*p - 1e4*q*r - 3e7*q^2"),
        "r": (0, "3e7*q^2"),
    }
    return rates({"k1": k1}, states, {"y": "p"})


def robertson_curve(k1, t):
    def f(t, x, u):
        lost, bound = k1 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
        return [-lost, lost - bound, bound]

    return solution(f, [1, 0, 0], t)[:, 0]


def linear_sde_likelihood(A, B, noise, C, sd, t, u, y):
    """Return the log density of y = C x + sd e, for dx = (A x + B u) dt + dW from x = 0, where dW
    has the covariance `noise` dt. It is that of one dense Gaussian."""
    n, rows = len(A), len(t)
    mean, P = np.zeros((rows, n)), np.zeros((rows, n, rows, n))
    for k, h in enumerate(np.diff(t)):
        F = expm(np.block([[A, noise], [0 * A, -A.T]]) * h)
        Phi, Q = F[:n, :n], F[:n, n:] @ F[:n, :n].T
        mean[k + 1] = Phi @ mean[k] + np.linalg.solve(A, Phi - np.eye(n)) @ B * u[k]
        P[k + 1, :, : k + 1] = np.einsum("ij,jkl->ikl", Phi, P[k, :, : k + 1])
        P[: k + 1, :, k + 1] = P[k + 1, :, : k + 1].transpose(1, 2, 0)
        P[k + 1, :, k + 1] = Phi @ P[k, :, k] @ Phi.T + Q
    covariance = np.einsum("i,aibj,j->ab", C, P, C) + sd**2 * np.eye(rows)
    return multivariate_normal(mean @ C, covariance).logpdf(y)
