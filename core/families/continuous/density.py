"""The log-likelihood of `innovations` for the samplers, with a gradient by central differences."""

import math

import numpy as np

from core.arrays import Vector
from core.families.continuous.innovations import ends, innovations
from core.families.continuous.noise import VARIANCE
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, matrix, places, vector
from core.numerics.compiled import kernel
from core.numerics.signals import dot

# The rows of the table: a `Model`'s arrays, and after three more a `Record`'s and a work array for
# each experiment. Each row of PAIRS has two entries, of which the first must be the larger.
TABLE, WAITS, NOISES, OWNERS, LIMITS, SETTINGS, MOVING, PAIRS, RECORDS = range(OWN, OWN + 9)
PLAN, LEVELS, TIMES, U, Y, WORK, PER_RECORD = range(7)
# The settings end with each output's number of innovations.
SAMPLE_TIME, EXPERIMENTS, COUNTS = range(3)


@kernel
def _value(handle: int, theta: Vector) -> float:
    settings, noises = vector(handle, SETTINGS), places(handle, NOISES)
    total, log_scales = 0.0, np.empty(len(noises))
    for experiment in range(int(settings[EXPERIMENTS])):
        row = RECORDS + PER_RECORD * experiment
        packed = (
            places(handle, TABLE),
            vector(handle, WAITS),
            noises,
            indices(handle, OWNERS),
            matrix(handle, LIMITS),
            settings[SAMPLE_TIME],
            indices(handle, row + PLAN),
            matrix(handle, row + LEVELS),
            vector(handle, row + TIMES),
            matrix(handle, row + U),
            matrix(handle, row + Y),
        )
        white = matrix(handle, row + WORK)
        innovations(theta, packed, white, log_scales)
        for i in range(len(noises)):
            total += dot(white[i], white[i]) / theta[noises[i, VARIANCE]] + log_scales[i]
    for i in range(len(noises)):
        total += settings[COUNTS + i] * math.log(2 * math.pi * theta[noises[i, VARIANCE]])
    return -0.5 * total if abs(total) < np.inf else -np.inf


def log_likelihood(handle: int, mode: int, key: int) -> float:
    theta, slope, pairs = vector(handle, POINT), vector(handle, SLOPE), places(handle, PAIRS)
    for k in range(len(pairs)):
        if theta[pairs[k, 0]] < theta[pairs[k, 1]]:
            return -np.inf
    value: float = _value(handle, theta)
    if mode == GRADIENT and value > -np.inf:
        for entry in indices(handle, MOVING):
            at = theta[entry]
            low, high = ends(at, matrix(handle, LIMITS)[entry])
            theta[entry] = high
            rise = _value(handle, theta)
            theta[entry] = low
            slope[entry] = (rise - _value(handle, theta)) / (high - low)
            theta[entry] = at
    return value
