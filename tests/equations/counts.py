"""Records of counts, and the likelihood of a hidden autoregression by quadrature."""

import numpy as np
from scipy import stats
from scipy.optimize import minimize

from tests.equations.models import equations, fixed, free

NAMES, TRUTH = ("a", "s", "c"), np.array([0.7, 0.4, 1.5])
# Boys in bed on each day of an influenza outbreak at a boarding school (BMJ, 4 March 1978).
IN_BED = [1, 6, 26, 73, 222, 293, 258, 236, 191, 124, 69, 26, 11, 4]
# The maximum of the model below and its error, from King and Ionides' course on such models.
INFLUENZA_MAXIMUM = -73.66, 0.26


def hidden_counts(rng, rows=114, start=(0.5, 0.5, 1.0)):
    """Return Poisson counts whose log rate is a stationary AR(1), and their model."""
    a, s, c = TRUTH
    x = np.full(rows, s / np.sqrt(1 - a * a) * rng.standard_normal())
    for t in range(1, rows):
        x[t] = a * x[t - 1] + s * rng.standard_normal()
    model = equations(
        {"a": free(start[0], -0.999, 0.999), "s": start[1], "c": start[2]},
        {"x": ("normal(0, s/sqrt(1 - a^2))", "normal(a*x, s)")},
        {"y": "poisson(exp(c + x))"},
    )
    return {"y": rng.poisson(np.exp(c + x))}, model


def by_grid(y, theta):
    a, s, c = theta
    spread = s / np.sqrt(1 - a * a)
    grid, step = np.linspace(-6 * spread, 6 * spread, 121, retstep=True)
    move = stats.norm.pdf(grid[:, None], a * grid, s) * step
    weights, total = stats.norm.pdf(grid, 0, spread) * step, 0.0
    for likelihood in stats.poisson.pmf(np.asarray(y)[:, None], np.exp(c + grid)):
        mass = weights @ likelihood
        weights, total = move @ (weights * likelihood / mass), total + np.log(mass)
    return total


def grid_maximum(y, near):
    """Return the highest log-likelihood, and the standard errors from the Hessian there."""
    bounds = [(-0.99, 0.99), (0.02, None), (None, None)]
    best = minimize(lambda theta: -by_grid(y, theta), near, bounds=bounds, tol=1e-8)
    steps = 1e-3 * np.eye(3)
    hessian = [
        [
            sum(i * j * by_grid(y, best.x + i * a + j * b) for i in (1, -1) for j in (1, -1)) / 4e-6
            for a in steps
        ]
        for b in steps
    ]
    return -best.fun, np.sqrt(-np.linalg.inv(hessian).diagonal())


def daily_influenza(beta=0.005, mu=2.0, rho=0.9):
    """Return the record, from the day before it, and a binomial epidemic model."""
    model = equations(
        {
            "beta": free(beta, 0, 0.02),
            "mu": free(mu, 0, 5),
            "rho": free(rho, 0, 1),
            "nu": fixed(512 / sum(IN_BED)),
        },
        {
            "S": ("762", "S - infected"),
            "I": ("1", "I + infected - confined"),
            "B": ("0", "B + confined - risen"),
        },
        {"y": "poisson(rho*B + 1e-6)"},
        define={
            "infected": "binomial(S, 1 - exp(-beta*I*dt))",
            "confined": "binomial(I, 1 - exp(-mu*dt))",
            "risen": "binomial(B, 1 - exp(-nu*dt))",
        },
        substeps=12,
    )
    return {"y": [np.nan, *IN_BED]}, model


def influenza(beta=0.005, mu=2.0, rho=0.9):
    """Return the same at twelve rows a day, with the draws written as states."""
    y = np.full(12 * len(IN_BED) + 1, np.nan)
    y[12::12] = IN_BED
    model = equations(
        {
            "beta": free(beta, 0, 0.02),
            "mu": free(mu, 0, 5),
            "rho": free(rho, 0, 1),
            "nu": fixed(512 / sum(IN_BED)),
        },
        {
            "S0": ("762", "S"),
            "I0": ("1", "I"),
            "B0": ("0", "B"),
            "infected": ("0", "binomial(S, 1 - exp(-beta*I*dt))"),
            "confined": ("0", "binomial(I, 1 - exp(-mu*dt))"),
            "risen": ("0", "binomial(B, 1 - exp(-nu*dt))"),
        },
        {"y": "poisson(rho*B + 1e-6)"},
        define={
            "S": "S0 - infected",
            "I": "I0 + infected - confined",
            "B": "B0 + confined - risen",
        },
    )
    return {"y": y}, model
