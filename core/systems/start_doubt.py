"""What an initial state that is not known adds to the variance of a simulation.

A simulation's first state is fitted to the measurements by weighted least squares. With Φ the
outputs' response to it and W the weights, its error is (Φ'WΦ)⁻¹ Φ'W v, where v is the outputs'
disturbance. For a basis in which Φ'WΦ = I, entry j of that is Σ λⱼ[t]' w[t] over the model's own
noises w, and the adjoint recursion gives λⱼ. So the covariance is Σ λ' Π λ, whatever their colour.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from core.arrays import Array, Matrix, Vector
from core.numerics.kalman.filter import RANK_FLOOR, adjoint_means, filter_means
from core.numerics.kalman.smoother import Matrices, constant_gains
from core.numerics.signals import semidefinite_factor

# The rows at which a response is first looked at, and the share of its peak at which it is over.
_FIRST_ROWS, _DECAYED = 256, 1e-6
# The measurements do not tell a direction whose weighted response is this far below the largest.
_UNSEEN = 1e-9
# A pole this near to the unit circle leaves the noise no stationary law.
_UNIT_ROOT = 1 - 1e-6


def _responses(G: Array, starts: Matrix, rows: int) -> Array:
    """Return the outputs (rows, p, columns) from each column of `starts`, until they are over."""
    n, length = G.shape[2], min(rows, _FIRST_ROWS)
    while True:
        gains = constant_gains(np.zeros((n, G.shape[1] - n)), length)
        drive, y = np.zeros((length, G.shape[1])), np.zeros((length, G.shape[1] - n))
        # The errors against outputs of zero are minus the response.
        found = np.stack([-filter_means(G, gains, drive, x.copy(), y)[1] for x in starts.T], axis=2)
        sizes = np.abs(found)
        if length == rows or (sizes[length // 2 :] <= _DECAYED * sizes.max(axis=0)).all():
            return found
        length = min(4 * length, rows)


def fitted_start(
    model: Matrices, fitted: Matrix, weights: Matrix, sizes: Vector
) -> tuple[Matrix, Matrix]:
    """Return a root of the covariance of the first state's error, and the variance (rows, p) that
    this gives the outputs.

    The state is fitted along the columns of `fitted`, with `weights` (rows, p) that are zero where
    no measurement is used. The model's `covariance` is that of the rest of the first state. What
    the measurements cannot tell is taken to move an output by up to its `sizes`.
    """
    if not fitted.size:
        return fitted, np.zeros(weights.shape)
    root, variance = fitting_error(_responses(model.G, fitted, len(weights)), model, weights, sizes)
    return fitted @ root, variance


def fitting_error(
    Phi: Array, model: Matrices, weights: Matrix, sizes: Vector
) -> tuple[Matrix, Matrix]:
    """The same for any coefficients whose responses are `Phi` (first rows, p, coefficients), where
    the `model` gives the disturbance."""
    variance = np.zeros(weights.shape)
    if not np.isfinite(Phi).all():
        return np.zeros((Phi.shape[2], 0)), variance
    rows, roots = len(Phi), np.sqrt(weights[: len(Phi)])
    peaks = np.abs(Phi).max(axis=(0, 1))
    peaks[peaks == 0] = 1.0
    weighted = (Phi / peaks * roots[:, :, None]).reshape(-1, len(peaks))
    _, strengths, axes = np.linalg.svd(np.linalg.qr(weighted, mode="r"))
    seen = np.count_nonzero(strengths > _UNSEEN * strengths[0])
    basis, unseen = (
        axes[:seen].T / strengths[:seen] / peaks[:, None],
        axes[seen:].T / peaks[:, None],
    )
    head = replace(model, G=model.G[:rows], noise=model.noise[:rows])
    values, turn = np.linalg.eigh(_covariance(head, Phi @ basis * weights[:rows, :, None]))
    moves = np.abs(Phi @ unseen).max(axis=0)
    shown = moves.max(axis=0) > np.sqrt(_UNSEEN)
    vague = unseen[:, shown] / (moves[:, shown] / np.maximum(sizes, 1e-300)[:, None]).max(axis=0)
    root = np.hstack([basis @ turn * np.sqrt(np.maximum(values, 0.0)), vague])
    variance[:rows] = np.square(Phi @ root).sum(axis=2)
    return root, variance


def _covariance(model: Matrices, loads: Array) -> Matrix:
    """Return that of the sums Σ loads[t, :, j]' v[t], for the disturbance v at the outputs."""
    (rows, p, count), n = loads.shape, model.G.shape[2]
    gains, states = constant_gains(np.zeros((n, p)), rows), np.zeros((rows + 1, n))
    # A constant noise often has a far lower rank than the states' number.
    root = semidefinite_factor(model.noise[0], RANK_FLOOR)
    root, left, right, first = root[:, root.any(axis=0)], [], [], np.empty((count, n))
    for j in range(count):
        pull, first[j] = adjoint_means(model.G, gains, states, loads[:, :, j].copy())
        if len(model.noise) == 1:
            pull = pushed = pull @ root
        else:
            pushed = np.einsum("ti,tij->tj", pull, model.noise)
        left.append(pull.ravel())
        right.append(pushed.ravel())
    return np.asarray(first @ model.covariance @ first.T + np.inner(left, right))


def running_noise(model: Matrices, states: slice, rows: int) -> tuple[Matrix, Matrix]:
    """For a disturbance that was under way before the first row: return the covariance that its
    stationary law gives these `states`, and the variance (rows, p) that this adds to the outputs.

    Both are zero if it has no such law.
    """
    n, (G,), (noise,) = model.G.shape[2], model.G, model.noise
    A, Q = G[:n][states, states], noise[:n, :n][states, states]
    covariance, variance = np.zeros((n, n)), np.zeros((rows, len(G) - n))
    if Q.any() and np.abs(np.linalg.eigvals(A)).max() < _UNIT_ROOT:
        covariance[states, states] = solve_discrete_lyapunov(A, Q)
        values, turn = np.linalg.eigh(covariance)
        root = turn[:, values > 0] * np.sqrt(values[values > 0])
        found = np.square(_responses(model.G, root, rows)).sum(axis=2)
        variance[: len(found)] = found
    return covariance, variance
