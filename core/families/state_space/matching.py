"""The state basis in which an estimate comes closest to the entries that the user has given."""

import numpy as np

from core.arrays import Matrix, Vector

# Beyond this order the n² unknowns cost more than a poor start does.
_LARGEST = 20


def matching_basis(gamma: Matrix, stated: Matrix, n: int) -> Matrix:
    """Return T such that T x are the user's states. `stated` is like Γ, with NaN where unknown."""
    from scipy.optimize import least_squares

    known = ~np.isnan(stated)
    known[n:, n:] = False
    if n > _LARGEST:
        return np.eye(n)

    def moved(T: Matrix) -> Matrix:
        result = gamma.copy()
        result[:n] = T @ result[:n]
        result[:, :n] = result[:, :n] @ np.linalg.pinv(T)
        return result

    first = _linear_match(gamma, stated, n)
    # Each column of B and each row of C is compared in its own units; A has none.
    sizes = np.where(known & (stated != 0), np.abs(stated), np.abs(moved(first)))
    scale = np.ones(gamma.shape)
    scale[:n, n:], scale[n:, :n] = sizes[:n, n:].max(axis=0), sizes[n:, :n].max(axis=1)[:, None]
    scale[scale == 0] = 1.0

    def misses(flat: Vector) -> Vector:
        change = flat.reshape(n, n)
        gaps = ((moved(first + first @ change) - stated) / scale)[known]
        return np.concatenate([gaps, 1e-3 * flat])

    change = least_squares(misses, np.zeros(n * n), max_nfev=30).x.reshape(n, n)
    T = first + first @ change
    return T if _invertible(T) else first


def _linear_match(gamma: Matrix, stated: Matrix, n: int) -> Matrix:
    """Solve what is linear in T: whole rows of A T = T Â and C T = Ĉ, and entries of T B̂ = B."""
    eye, whole = np.eye(n), ~np.isnan(stated[:, :n]).any(axis=1)
    rows, targets = [np.empty((0, n * n))], [np.empty(0)]
    for i in np.flatnonzero(whole):
        equation, size = np.kron(stated[i, :n], eye), np.linalg.norm(stated[i, :n])
        if i < n:
            rows.append(equation - np.kron(eye[i], gamma[:n, :n].T))
            targets.append(np.zeros(n))
        elif size:
            rows.append(equation / size)
            targets.append(gamma[i, :n] / size)
    for i, j in np.argwhere(~np.isnan(stated[:n, n:])):
        if size := np.linalg.norm(gamma[:n, n + j]):
            rows.append(np.kron(eye[i], gamma[:n, n + j])[None] / size)
            targets.append(stated[i, n + j, None] / size)
    M, target = np.vstack(rows), np.concatenate(targets)
    # What the equations leave open is filled from a fixed matrix of no special structure.
    filler = np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0].ravel()
    filler *= np.abs(target).max(initial=0.0) or 1.0
    for softness in (1e-6, 1e-2, 1e2):
        gram = M.T @ M + softness * np.eye(n * n)
        T = np.linalg.solve(gram, M.T @ target + softness * filler).reshape(n, n)
        if _invertible(T):
            return T
    return eye


def _invertible(T: Matrix) -> bool:
    sizes = np.linalg.norm(T, axis=1, keepdims=True)
    return bool(np.isfinite(T).all() and sizes.all() and np.linalg.cond(T / sizes) < 1e6)
