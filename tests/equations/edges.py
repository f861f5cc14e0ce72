"""A hidden autoregression seen through a curve and a uniform error, and its exact likelihood."""

import numpy as np
from scipy.optimize import minimize
from scipy.signal import lfilter

from tests.equations.models import equations, free

# The text of each curve, the curve, and its inverse. Where the cube is flat, an edge that passes a
# measurement puts a cusp in the likelihood.
CURVES = {
    "cube": ("x^3", lambda x: x**3, np.cbrt),
    "sinh": ("sinh(2*x)", lambda x: np.sinh(2 * x), lambda y: np.arcsinh(y) / 2),
}
CELLS, STEP = np.linspace(-4, 4, 322, retstep=True)
GRID = CELLS[1:] - STEP / 2


def uniform_sensor(rng, curve, rows=100):
    text, bend, _ = CURVES[curve]
    y = bend(lfilter([0.5], [1, -0.8], rng.standard_normal(rows))) + rng.uniform(-1.5, 1.5, rows)
    model = equations(
        {"a": 0.5, "s": 0.8, "w": free(2.5)},
        {"x": ("normal(0, 0.5)", "normal(a*x, s)")},
        {"y": f"uniform({text} - w, {text} + w)"},
    )
    return {"y": y}, model


def by_grid(y, curve, theta):
    a, s, w = theta
    ends = CURVES[curve][2](np.array([y - w, y + w]))
    inside = np.diff(CELLS.clip(*ends[:, :, None])) / STEP / (2 * w)
    weights, move, total = _cells(GRID, 0.5), _cells(GRID[:, None] - a * GRID, s), 0.0
    for row in inside:
        mass = weights @ row
        weights, total = move @ (weights * row / mass), total + np.log(mass)
    return total


def _cells(x, sd):
    return STEP * np.exp(-0.5 * (x / sd) ** 2) / (sd * np.sqrt(2 * np.pi))


def shortfall(y, curve, theta, errors):
    """Return what the highest point within about two standard `errors` of θ gains on it."""

    def cost(z):
        return -by_grid(y, curve, theta + errors * z)

    start = min(np.outer(np.linspace(-2, 2, 101), [0, 0, 1]), key=cost)
    simplex = start + 0.1 * np.eye(4, 3)
    options = {"initial_simplex": simplex, "fatol": 1e-3, "xatol": 0.02}
    return cost(np.zeros(3)) - minimize(cost, start, method="Nelder-Mead", options=options).fun
