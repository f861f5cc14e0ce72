"""The log-likelihood of `innovations` for the samplers, and its gradient.

Noise that is not Gaussian is the law of the standardised innovations. Those are e itself, once the
filter has forgotten the start or a gap.
"""

import math

import numpy as np

from core.families.polynomial import density as d
from core.families.polynomial import kernels as k
from core.families.polynomial.changes.innovations import innovations
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, matrix, places, vector
from core.numerics.signals import dot

# The rows of the table, whose settings are those of `density`; then those of each experiment.
LAYOUT, SETTINGS, SCRATCH, EXPERIMENTS = range(OWN, OWN + 4)
PLAN, REST, U, Y, KINDS, ENTRIES, RECIPES, PER_EXPERIMENT = range(8)


def log_likelihood(handle: int, mode: int, key: int) -> float:
    theta, slope, scratch = vector(handle, POINT), vector(handle, SLOPE), vector(handle, SCRATCH)
    layout, settings = indices(handle, LAYOUT), vector(handle, SETTINGS)
    # A literal False would have the kernels compiled a second time.
    simulation, wanted = len(layout) == 0, mode == GRADIENT
    if not k.is_stable(theta, layout, simulation, settings[d.RADIUS], scratch):
        return -np.inf
    noise, at = int(settings[d.NOISE]), int(settings[d.VARIANCE_AT])
    variance, shape = theta[at], theta[at + 1] if noise == d.STUDENT_T else settings[d.POWER]
    for j in range(len(slope) * wanted):
        slope[j] = 0.0
    loss, stretch, log_scale = 0.0, 0.0, 0.0
    for experiment in range(int(settings[d.COUNT])):
        row = EXPERIMENTS + PER_EXPERIMENT * experiment
        entries = indices(handle, row + ENTRIES)
        entries = entries[: wanted * len(entries)]
        e, part, J, by_scale, _ = innovations(
            theta,
            layout,
            simulation,
            indices(handle, row + PLAN),
            vector(handle, row + REST),
            matrix(handle, row + U),
            vector(handle, row + Y),
            indices(handle, row + KINDS),
            entries,
            places(handle, row + RECIPES),
        )
        loss, log_scale = loss + d.loss_of(noise, variance, shape, e), log_scale + part
        if wanted:
            pull = np.empty(len(e))
            d.pull_of(noise, variance, shape, e, pull)
            stretch -= dot(e, pull)
            for j in range(len(entries)):
                total = -0.5 * by_scale[j]
                for t in range(len(e)):
                    total += pull[t] * J[t, j]
                slope[entries[j]] += total
    count = settings[d.OBSERVED]
    if wanted:
        d.scale_slopes(noise, variance, shape, count, loss, stretch, slope[at:])
    value: float = count * (d.log_peak(noise, shape) - 0.5 * math.log(variance)) - loss
    value -= 0.5 * log_scale
    return value if abs(value) < np.inf else -np.inf
