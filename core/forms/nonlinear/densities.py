"""The nonlinear form's likelihoods behind the samplers' calling convention.

Each table begins with CODE, the addresses of the model's compiled functions, and then its CONSTANTS
and SIGNALS.
"""

import numpy as np

from core.arrays import Vector
from core.codegen.native import call
from core.compiled import inline
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, indices, matrix, vector
from core.forms.nonlinear.filter import log_likelihood

# SIZES is the length of θ, the number of states and the number of particles.
CODE, CONSTANTS, SIGNALS, SIZES, FIRST_OWN = range(OWN, OWN + 5)
# Of `joint`: z, its gradient, the places in it of the hidden values, and the stiffness and pulls;
# the states; the signals, states and results with a lane for each step; and the backward pass's.
(
    _LATENT, _BY_LATENT, _USED, _TUNING, _STATES, _COLUMNS, _ACROSS, _RESULTS, _MEASURING,
    _SEEN, _SUMS,
) = range(FIRST_OWN, FIRST_OWN + 11)  # fmt: skip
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
    """Return log p(z, y | θ), by the passes of `joint.Joint`."""
    point, slope, size = vector(handle, POINT), vector(handle, SLOPE), indices(handle, SIZES)[0]
    z, by_z, used = matrix(handle, _LATENT), matrix(handle, _BY_LATENT), indices(handle, _USED)
    code, constants = indices(handle, CODE), current_constants(handle, point)
    signals, states, tuning = matrix(handle, SIGNALS), matrix(handle, _STATES), matrix(handle, _TUNING)
    across, results, seen = matrix(handle, _ACROSS), matrix(handle, _RESULTS), matrix(handle, _SEEN)
    steps, n, work = len(signals), states.shape[1], vector(handle, _SUMS)
    flat, by_flat = z.reshape(-1), by_z.reshape(-1)
    hidden, by_hidden = point[size:], slope[size:]
    for j in range(len(used)):
        flat[np.uint64(used[j])] = hidden[j]
    for j in range(z.shape[1]):
        constants[size + j] = tuning[0, j]
    call(code[0], steps, 0, (constants, signals, z, tuning[1:], work, states[1:]))
    for j in range(n):
        for t in range(steps):
            across[j, t] = states[t + 1, j]
    call(code[1], 1, across.shape[1], (constants, matrix(handle, _COLUMNS), across, results))
    for j in range(n):
        for t in range(steps):
            seen[t, j] = results[j, t]
    for j in range(len(work)):
        work[j] = 0.0
    # With no latent variable there is no density on the way back, but only the gradient.
    if mode == GRADIENT or len(used):
        read = constants, signals[::-1], z[::-1], tuning[1:][::-1], states[:steps][::-1]
        call(code[2], steps, 0, (*read, seen[::-1], by_z[::-1], work))
    measuring = indices(handle, _MEASURING)
    for j in range(1 + len(measuring)):
        total = 0.0
        for t in range(steps):
            total += results[n + j, t]
        work[n + 1 + measuring[j - 1] if j else n] += total
    for j in range(size):
        slope[j] = work[n + 1 + j]
    for j in range(len(used)):
        by_hidden[j] = by_flat[np.uint64(used[j])]
    return float(work[n]) if work[n] < np.inf else -np.inf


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
