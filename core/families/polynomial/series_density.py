"""The exact Gaussian log-likelihood of a time series for the samplers, and its gradient."""

import math

import numpy as np

from core.families.polynomial import kernels as k
from core.families.polynomial.gaps import (
    FIRST,
    bridge_gaps,
    bridge_slopes,
    gap_polynomials,
    polynomial_slopes,
)
from core.families.polynomial.stationary import initial_law, is_stationary
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, mask, matrix, places, vector
from core.numerics.kalman.algebra import transpose
from core.numerics.signals import dot

# The rows of the table; then those of each experiment in turn. The gradient is in ENTRIES of θ,
# whose Jacobian has the RECIPES; the first SETTINGS[COEFFICIENTS] of them are not the level.
LAYOUT, SETTINGS, DIFFERENCED, ENTRIES, RECIPES, LEVELS, SCRATCH, EXPERIMENTS = range(OWN, OWN + 8)
U, Y, MISSING, WORK, PER_EXPERIMENT = range(5)
RADIUS, COUNT, OBSERVED, VARIANCE_AT, COEFFICIENTS, DIFFUSE_SCALE = range(6)


def log_likelihood(handle: int, mode: int, key: int) -> float:
    theta, slope, scratch = vector(handle, POINT), vector(handle, SLOPE), vector(handle, SCRATCH)
    layout, settings = indices(handle, LAYOUT), vector(handle, SETTINGS)
    differenced, entries = mask(handle, DIFFERENCED), indices(handle, ENTRIES)
    # A literal False would have the kernels compiled a second time.
    simulation, wanted = len(layout) == 0, mode == GRADIENT
    stable = k.is_stable(theta, layout, simulation, settings[RADIUS], scratch)
    if not (stable and is_stationary(theta, layout, differenced, scratch)):
        return -np.inf
    at, coefficients = int(settings[VARIANCE_AT]), entries[: wanted * int(settings[COEFFICIENTS])]
    polynomials, changes = (
        gap_polynomials(theta, layout),
        polynomial_slopes(theta, layout, coefficients),
    )
    for j in range(len(slope) * wanted):
        slope[j] = 0.0
    squares, log_scale = 0.0, -settings[DIFFUSE_SCALE]
    for experiment in range(int(settings[COUNT])):
        row = EXPERIMENTS + PER_EXPERIMENT * experiment
        y, missing = vector(handle, row + Y), mask(handle, row + MISSING)
        work, rows = matrix(handle, row + WORK), len(y)
        k.prediction_errors(theta, layout, simulation, experiment, matrix(handle, row + U), y, work)
        law, e = initial_law(theta, layout, differenced, work[k.Y], coefficients), work[k.E].copy()
        trail = np.empty((rows * wanted, FIRST + 1 + polynomials.shape[1]))
        log_scale += bridge_gaps(e, missing, polynomials, law[0], trail)
        for t in range(rows):
            e[t] = 0.0 if missing[t] else e[t]
        squares += dot(e, e)
        if wanted:
            signals, lengths = np.empty((k.BY_INPUT, rows)), np.empty(k.BY_INPUT, np.int64)
            k.sensitivities(theta, layout, simulation, mask(handle, LEVELS), work, signals, lengths)
            J, columns = np.empty((rows, len(entries))), np.arange(len(coefficients))
            transpose(J, k.gather(signals, lengths, places(handle, RECIPES), len(y[:0]), rows))
            by_scale = bridge_slopes(
                J, work[k.E], missing, polynomials, trail, columns, changes, law[1:]
            )
            for j in range(len(entries)):
                by_squares = 0.0
                for t in range(rows):
                    by_squares += J[t, j] * e[t]
                slope[entries[j]] -= by_squares / theta[at] + 0.5 * by_scale[j]
    count, variance = settings[OBSERVED], theta[at]
    if wanted:
        slope[at] = 0.5 * (squares / variance - count) / variance
    value: float = count * math.log(2 * math.pi * variance) + squares / variance + log_scale
    return -0.5 * value if abs(value) < np.inf else -np.inf
