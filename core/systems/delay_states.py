"""Delays written out as states, for those who want four matrices and nothing else."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lstsq

from core.arrays import Matrix, Vector
from core.data.records import Experiment
from core.systems.dynamics import Track
from core.systems.linear import LinearSystem

# Rows that no score counts weigh this little, so that they yield where not all can be matched.
_UNSCORED_WEIGHT = 1e-4
# Beyond the longest delay, so many rows for each other state are matched, and this many more.
_ROWS_PER_STATE, _MORE_ROWS = 4, 50


def with_delay_lines(plant: LinearSystem) -> LinearSystem:
    """Return a system that is all plant, and has delays, as one with none.

    After its own states come, for each input in turn, the deviations u[t-1], ..., u[t-delay].
    """
    if plant.delays is None:
        return plant
    delays, n = plant.input_delays, len(plant.A)
    more = sum(delays)
    A, C = np.pad(plant.A, (0, more)), np.pad(plant.C, ((0, 0), (0, more)))
    B, D, K = np.pad(plant.B, ((0, more), (0, 0))), plant.D.copy(), plant.K
    owners = np.zeros(n, int) if plant.owners is None else plant.owners
    first = n
    for i, delay in enumerate(delays):
        line, late = np.arange(first, first + delay), plant.delays[:, i]
        if delay:
            B[first, i], A[line[1:], line[:-1]] = 1.0, 1.0
        states, outputs = np.flatnonzero(late[owners]), np.flatnonzero(late)
        A[states, line[late[owners[states]] - 1]], B[states, i] = plant.B[states, i], 0.0
        C[outputs, line[late[outputs] - 1]], D[outputs, i] = plant.D[outputs, i], 0.0
        first += delay
    K = np.pad(K, ((0, more), (0, 0)))
    return replace(plant, A=A, B=B, C=C, D=D, K=K, delays=None, owners=None)


def matching_state(
    plant: LinearSystem, other_states: int, experiment: Experiment, track: Track
) -> Vector:
    """Return the state from which a plant that has its delays as states simulates `track`.

    The free response C A^t x must make up what the inputs do not. A is nearly a shift, so it is
    applied as a sparse matrix.
    """
    from scipy.sparse import csr_array

    n, outputs = len(plant.A), len(plant.C)
    rows = min(len(experiment), n + _ROWS_PER_STATE * other_states + _MORE_ROWS)
    A, u = csr_array(plant.A), experiment.u[:rows] - plant.u0
    turned, drive = A.T.tocsr(), u @ plant.B.T
    free, forced = np.empty((rows, outputs, n)), np.empty((rows, n))
    response, x = plant.C.T, np.zeros(n)
    for t in range(rows):
        free[t], forced[t] = response.T, x
        response, x = turned @ response, A @ x + drive[t]
    left = track.mean[:rows] - forced @ plant.C.T - u @ plant.D.T - plant.y0
    weights = np.where(track.scored(rows), 1.0, _UNSCORED_WEIGHT)
    weights /= np.abs(free).max(axis=(0, 2)) + 1e-300
    return _solved((free * weights[:, :, None]).reshape(-1, n), (left * weights).ravel())


def _solved(matrix: Matrix, target: Vector) -> Vector:
    """Solve by least squares, whatever the units of the unknowns; rows that overflowed go."""
    finite = np.isfinite(matrix).all(axis=1) & np.isfinite(target)
    if not finite.any():
        return np.zeros(matrix.shape[1])
    scale = np.abs(matrix[finite]).max(axis=0)
    scale[scale == 0] = 1.0
    found = lstsq(matrix[finite] / scale, target[finite], 1e-13, lapack_driver="gelsy")[0]
    return np.asarray(found / scale)
