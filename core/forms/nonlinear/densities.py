"""The nonlinear form's likelihoods behind the samplers' calling convention.

Each table begins with CODE, the addresses of the model's compiled functions, and then its CONSTANTS
and SIGNALS.
"""

import numpy as np

from core.arrays import Vector
from core.codegen.native import call
from core.compiled import inline
from core.forms.density import OWN, POINT, SLOPE, indices, matrix, vector
from core.forms.nonlinear.filter import log_likelihood
from core.forms.nonlinear.joint import log_joint

# SIZES is the length of θ, the number of states and the number of particles.
CODE, CONSTANTS, SIGNALS, SIZES, FIRST_OWN = range(OWN, OWN + 5)
# Of `joint`: z, its gradient, the states, and the places in z of the hidden values that are read.
_LATENT, _BY_LATENT, _STATES, _USED = range(FIRST_OWN, FIRST_OWN + 4)
# Of `complete`: the random states of a path, and the work array of its function.
_PATH, _WORK = range(FIRST_OWN, FIRST_OWN + 2)


@inline
def current_constants(handle: int, theta: Vector) -> Vector:
    constants = vector(handle, CONSTANTS)
    for i in range(indices(handle, SIZES)[0]):
        constants[i] = theta[i]
    return constants


def estimated(handle: int, mode: int, key: int) -> float:
    constants, sizes = current_constants(handle, vector(handle, POINT)), indices(handle, SIZES)
    code, signals = indices(handle, CODE), matrix(handle, SIGNALS)
    value = log_likelihood(code, constants, signals, key, sizes[2], sizes[1])
    return value if value < np.inf else -np.inf


def joint(handle: int, mode: int, key: int) -> float:
    point, slope, size = vector(handle, POINT), vector(handle, SLOPE), indices(handle, SIZES)[0]
    z, by_z, used = matrix(handle, _LATENT), matrix(handle, _BY_LATENT), indices(handle, _USED)
    flat, by_flat, hidden, by_hidden = z.reshape(-1), by_z.reshape(-1), point[size:], slope[size:]
    for j in range(len(used)):
        flat[np.uint64(used[j])] = hidden[j]
    code, constants = indices(handle, CODE), current_constants(handle, point)
    signals, states = matrix(handle, SIGNALS), matrix(handle, _STATES)
    value = log_joint(code, constants, signals, z, states, by_z, slope[:size])
    for j in range(len(used)):
        by_hidden[j] = by_flat[np.uint64(used[j])]
    return value if value < np.inf else -np.inf


def complete(handle: int, mode: int, key: int) -> float:
    """Return log p(path, y | θ), for the path that the table holds."""
    constants, slope = current_constants(handle, vector(handle, POINT)), vector(handle, SLOPE)
    code, signals, work = indices(handle, CODE), matrix(handle, SIGNALS), vector(handle, _WORK)
    path, n = matrix(handle, _PATH), indices(handle, SIZES)[1]
    for j in range(len(work)):
        work[j] = 0.0
    steps = len(signals)
    call(code[0], steps, 0, (constants, signals, path[1:], path, path[1:]))
    call(code[1], steps, 0, (constants, signals[::-1], path[::-1], path[:steps][::-1], work))
    for j in range(len(slope)):
        slope[j] = work[n + 1 + j]
    return float(work[n]) if work[n] < np.inf else -np.inf
