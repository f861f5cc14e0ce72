"""The nonlinear form's likelihoods behind the samplers' calling convention.

Each table begins with CODE, the addresses of the model's compiled functions, and then its CONSTANTS
and SIGNALS.
"""

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.density import GRADIENT, OWN, POINT, SLOPE, VALUE, evaluate, indices, matrix, vector
from core.forms.nonlinear.filter import log_likelihood
from core.numerics.codegen.native import call
from core.numerics.compiled import inline, kernel
from core.numerics.signals import copy

# SIZES is the length of θ, the number of states and the number of particles.
CODE, CONSTANTS, SIGNALS, SIZES, FIRST_OWN = range(OWN, OWN + 5)
# Of `joint`: z, the places in it of the hidden values, the tuning and the pulls; the states, their
# adjoint and what a recursion carries; signals, arguments and results with a lane for each step;
# `Joint.sums` and `Pulls.entries`; the stiffness with its Jacobian, and the slopes in θ and in it.
(
    _LATENT, _USED, _TUNING, _PULLS, _STATES, _ADJOINT, _CARRY, _COLUMNS, _ACROSS, _ROWS,
    _SUMS, _ENTRIES, _STIFFNESS, _SLOPES,
) = range(FIRST_OWN, FIRST_OWN + 14)  # fmt: skip
# Of `complete`: the random states of a path, and the work array of its function.
_PATH, _WORK = range(FIRST_OWN, FIRST_OWN + 2)
# Of `redrawn`: the handles of `joint` and of the conditional filter, the address of
# `joint.inverse`; and the filter's path.
_PARTS, _FILTERED = range(OWN, OWN + 2)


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


@kernel
def _turn(out: Matrix, source: Matrix) -> None:
    """Set `out` to the transpose of `source`, as far as both reach."""
    rows, columns = min(len(out), source.shape[1]), min(out.shape[1], len(source))
    if out.shape[0] == source.shape[1] == 1 or out.shape[1] == source.shape[0] == 1:
        flat, values = out.reshape(-1), source.reshape(-1)
        for j in range(rows * columns):
            flat[j] = values[j]
        return
    for i in range(rows):
        for j in range(columns):
            out[i, j] = source[j, i]


@kernel
def _clear(values: Vector) -> None:
    for j in range(len(values)):
        values[j] = 0.0


@kernel
def _place_pulls(handle: int) -> None:
    """Set the stiffness and the pulls for the θ in the constants."""
    code, constants = indices(handle, CODE)[4:], vector(handle, CONSTANTS)
    signals, tuning, pulls = (
        matrix(handle, SIGNALS),
        matrix(handle, _TUNING),
        matrix(handle, _PULLS),
    )
    stiffness, carry = vector(handle, _STIFFNESS), vector(handle, _CARRY)
    size, (steps, width) = indices(handle, SIZES)[0], pulls.shape
    path = tuning[steps + 3 :]
    for k in range(width):
        constants[size + width + k] = tuning[steps + 1, k]
    for k in range(width):
        t = np.int64(tuning[steps + 2, k])
        call(code[0], 1, 0, (constants, signals[t], path[t], tuning[0], carry))
        constants[size + k] = carry[k]
        for j in range(size):
            stiffness[k * size + j] = carry[width + k * size + j]
    _clear(carry)
    read = constants, signals[::-1], path[:steps][::-1], path[::-1], tuning[1 : steps + 1][::-1]
    call(code[1], steps, 0, (*read, carry, pulls[::-1]))


@kernel
def _through_pulls(handle: int, by_pull: Matrix, slopes: Vector) -> None:
    """Add to the slopes in θ what passes through the pulls and the stiffness."""
    constants, signals = vector(handle, CONSTANTS), matrix(handle, SIGNALS)
    pulls, entries, carry = (
        matrix(handle, _PULLS),
        indices(handle, _ENTRIES),
        vector(handle, _CARRY),
    )
    size, (steps, width) = indices(handle, SIZES)[0], pulls.shape
    path, stiffness = matrix(handle, _TUNING)[steps + 3 :], vector(handle, _STIFFNESS)
    _clear(carry)
    if len(entries):
        arrays = constants, signals, path, path[1:], pulls, by_pull, carry
        call(indices(handle, CODE)[6], steps, 0, arrays)
    for j in range(len(entries)):
        slopes[entries[j]] += carry[width + j]
    for k in range(width):
        for j in range(size):
            slopes[j] += slopes[size + k] * stiffness[k * size + j]


def joint(handle: int, mode: int, key: int) -> float:
    """Return log p(z, y | θ), by the passes of `joint.Joint`."""
    point, slope, size = vector(handle, POINT), vector(handle, SLOPE), indices(handle, SIZES)[0]
    code, constants = indices(handle, CODE), current_constants(handle, point)
    signals, columns = matrix(handle, SIGNALS), matrix(handle, _COLUMNS)
    z, pulls, used = matrix(handle, _LATENT), matrix(handle, _PULLS), indices(handle, _USED)
    states, adjoint, rows = matrix(handle, _STATES), matrix(handle, _ADJOINT), matrix(handle, _ROWS)
    across, sums, carry = matrix(handle, _ACROSS), indices(handle, _SUMS), vector(handle, _CARRY)
    steps, n, width, lanes = len(signals), states.shape[1], z.shape[1], rows.shape[1]
    hidden, by_hidden, flat = point[size:], slope[size:], z.reshape(-1)
    slopes, by_step = vector(handle, _SLOPES), across[n + 2 * width :]
    for j in range(len(flat)):
        flat[j] = hidden[j] if len(used) == len(flat) else 0.0
    for j in range(len(used) if len(used) < len(flat) else 0):
        flat[used[j]] = hidden[j]
    if width:
        _place_pulls(handle)
    _clear(carry)
    call(code[0], steps, 0, (constants, signals, z, pulls, carry, states[1:]))
    _turn(across[:n], states[1:])
    call(code[1], 1, lanes, (constants, columns, across, rows))
    summed = 1
    while sums[summed] >= 0:
        summed += 1
    if mode == GRADIENT or width:
        _turn(adjoint, rows[:n])
        _clear(carry)
        read = constants, signals[::-1], z[::-1], pulls[::-1], states[:steps][::-1]
        call(code[2], steps, 0, (*read, adjoint[::-1], carry))
        noise, pulled = across[n : n + width], across[n + width : n + 2 * width]
        _turn(across[:n], states[:steps])
        _turn(noise, z)
        _turn(pulled, pulls)
        _turn(rows[:n], adjoint)
        arrays = constants, columns, across, noise, pulled, rows, by_step, rows[n + summed :]
        call(code[3], 1, lanes, arrays)
        summed = len(sums)
    value = 0.0
    _clear(slopes)
    for j in range(summed):
        total, row = 0.0, rows[n + j]
        for t in range(steps):
            total += row[t]
        if sums[j] < 0:
            value += total
        else:
            slopes[sums[j]] += total
    if mode == GRADIENT and width:
        _turn(z, by_step[width:])
        _through_pulls(handle, z, slopes)
        _turn(z, by_step[:width])
    for j in range(size):
        slope[j] = slopes[j]
    for j in range(len(used) if len(used) == len(flat) else 0):
        by_hidden[j] = flat[j]
    for j in range(len(used) if len(used) < len(flat) else 0):
        by_hidden[j] = flat[used[j]]
    return value if value < np.inf else -np.inf


def redrawn(handle: int, mode: int, key: int) -> float:
    """Replace the z of a point of `joint` by that of a path from the conditional filter."""
    point, path, parts = vector(handle, POINT), matrix(handle, _FILTERED), indices(handle, _PARTS)
    whole, sweep = parts[0], parts[1]
    trial, theta, states = vector(whole, POINT), vector(sweep, POINT), matrix(whole, _STATES)
    copy(trial, point)
    copy(theta, point)
    evaluate(whole, VALUE, key)
    copy(path.reshape(-1), states.reshape(-1))
    changed, z, used = evaluate(sweep, VALUE, key), matrix(whole, _LATENT), indices(whole, _USED)
    arrays = vector(whole, CONSTANTS), matrix(whole, SIGNALS), path, path[1:], matrix(whole, _PULLS)
    call(parts[2], len(z), 0, (*arrays, z))
    flat = z.reshape(-1)
    for j in range(len(used)):
        trial[len(theta) + j] = flat[used[j]]
    # A state that rounding has put on the edge of its range has no z.
    if evaluate(whole, VALUE, key) > -np.inf:
        copy(point, trial)
    return changed


def complete(handle: int, mode: int, key: int) -> float:
    """Return log p(path, y | θ), for the path that the table holds."""
    constants, slope = current_constants(handle, vector(handle, POINT)), vector(handle, SLOPE)
    code, signals, work = indices(handle, CODE), matrix(handle, SIGNALS), vector(handle, _WORK)
    path, n = matrix(handle, _PATH), indices(handle, SIZES)[1]
    _clear(work)
    steps = len(signals)
    call(code[0], steps, 0, (constants, signals, path[1:], path, path[1:]))
    call(code[1], steps, 0, (constants, signals[::-1], path[::-1], path[:steps][::-1], work))
    for j in range(len(slope)):
        slope[j] = work[n + 1 + j]
    return float(work[n]) if work[n] < np.inf else -np.inf
