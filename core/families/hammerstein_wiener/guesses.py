"""Guesses of the hidden signals from the data alone, and of the linear block from those."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Data
from core.families.hammerstein_wiener.layout import Layout, companion, stabilised
from core.families.state_space.subspace import Subspace
from core.numerics.kalman.smoother import inverse_root
from core.numerics.roots import radius
from core.numerics.signals import autoregression, lagged_gram, solve_normal
from core.problem.selection import filled
from core.systems.linear import free_response, propagate

_LEAST_ROWS, _MOST_ROWS = 2000, 20_000
_HINGES, _LAGS = 6, 30


def standardised(signals: Matrix) -> Matrix:
    """Return the columns with their gaps bridged, and of zero mean and unit variance."""
    whole = signals.T.copy()
    for x in (x for x in whole if np.isnan(x).any()):
        x[:] = 0.0 if np.isnan(x).all() else filled(x)
    centred = whole.T - whole.mean(axis=1)
    return np.asarray(centred / (centred.std(axis=0) + 1e-300))


def is_long(data: Data) -> bool:
    """Whether starting values are sought on an excerpt."""
    return data.rows > 2 * _LEAST_ROWS


def excerpt(data: Data, from_start: bool) -> Data:
    """Return the liveliest stretch of each experiment, long enough for the plant's slowness."""
    if not is_long(data):
        return data
    y, lag = standardised(data.y), 1
    while 64 * lag < _MOST_ROWS and max(x[lag:] @ x[:-lag] for x in y.T) > 0.5 * len(y):
        lag *= 2
    rows = max(max(64 * lag, _LEAST_ROWS) // len(data.experiments), 200)
    parts = []
    for one, span in zip(data.experiments, data.spans, strict=True):
        count, start = len(one) // rows, 0
        if count > 1 and not from_start:
            signals = (*one.u.T, *np.where(np.isnan(one.y), 0.0, y[span]).T)
            sizes = [x[: count * rows].reshape(count, rows).std(axis=1) for x in signals]
            start = rows * int(np.log(np.array(sizes) + 1e-300).sum(axis=0).argmax())
        parts.append(replace(one, u=one.u[start:][:rows], y=one.y[start:][:rows]))
    return replace(data, experiments=tuple(parts))


def blend(signals: Matrix, second: float = 0.0) -> Vector:
    """Return the first principal component of standardised signals, and a share of the second."""
    vectors = np.linalg.eigh(signals.T @ signals)[1][:, ::-1]
    return np.asarray(signals @ (vectors[:, 0] + second * vectors[:, 1:2].sum(axis=1)))


def normal_scores(signal: Vector) -> Vector:
    """Return the Gaussian signal of which this one is a rising function."""
    from scipy.special import ndtri

    _, places, counts = np.unique(signal, return_inverse=True, return_counts=True)
    return np.asarray(ndtri((counts.cumsum() - counts / 2)[places] / len(signal)))


def input_shapes(u: Matrix, y: Matrix, order: int) -> Matrix:
    """Return each input's curve at the inputs, up to scale and level.

    An ARX model in hinge functions of the inputs has coefficients of rank one, lags by hinges.
    """
    bases, lags = [], min(2 * order + 2, max(order, 40 // u.shape[1]))
    for x in standardised(u).T:
        hinges = np.maximum(x[:, None], np.quantile(x, np.arange(_HINGES) / _HINGES))
        hinges -= hinges.mean(axis=0)
        bases.append(hinges @ inverse_root(hinges.T @ hinges / len(x))[0])
    signals = np.ascontiguousarray(np.hstack([y, *bases]).T)
    gram, outputs = lagged_gram(signals, lags), y.shape[1]
    rest, weights = gram[outputs:, outputs:].copy(), np.zeros((outputs, len(gram)))
    for i in range(outputs):
        weights[i, outputs:] = solve_normal(rest, gram[i, outputs:].copy(), 1e-9)
    weights, ends = weights.reshape(-1, len(signals)), np.cumsum([b.shape[1] for b in bases])
    blocks = np.split(weights[:, outputs:], ends[:-1], axis=1)
    pairs = zip(bases, blocks, strict=True)
    return np.array([basis @ np.linalg.svd(block)[2][0] for basis, block in pairs]).T


def by_curvature(v: Matrix, y: Matrix) -> Matrix:
    """Return the filtered inputs along which each output bends most: principal Hessian directions.

    They find z behind an even curve, which no linear model can see through.
    """
    lags, v = max(min(_LAGS, len(v) // (10 * v.shape[1])), 1), standardised(v)
    past = np.hstack([np.pad(v, ((k, 0), (0, 0)))[: len(v)] for k in range(lags)])
    values, vectors = np.linalg.eigh(past.T @ past / len(past))
    kept = values >= 1e-3 * values.max()
    white, found = past @ (vectors[:, kept] / np.sqrt(values[kept] + 1e-300)), []
    for left in (y - white @ (white.T @ y) / len(y)).T:
        bends, directions = np.linalg.eigh(white.T * left @ white)
        found.append(white @ directions[:, np.abs(bends).argmax()])
    return np.array(found).T


def denominator(layout: Layout, data: Data, v: Matrix, z: Matrix, largest: float = 1.0) -> Vector:
    """Return the a(q) of a subspace model from v to z.

    It is made stable, unless its poles are within `largest` and one is clearly no integrator's. A
    descent could not take that one through 1, where the levels and the first state run off.
    """
    pairs = zip(data.experiments, data.spans, strict=True)
    parts = tuple(replace(one, u=v[span], y=z[span]) for one, span in pairs)
    signals = replace(data, experiments=parts, outputs=data.outputs[: z.shape[1]])
    subspace, n = Subspace(signals, layout.n, bool(layout.D.size)), layout.n
    A = subspace.estimate(subspace.recipes()[:2][-1])[0][:n, :n]
    a = np.asarray(np.poly(np.nan_to_num(A)).real[1:], float)
    return a if 1 + 1 / max(map(len, parts)) < radius(a) < largest else stabilised(a, 0.998)


def random_denominator(order: int, rng: np.random.Generator) -> Vector:
    pairs = int(rng.binomial(order // 2, 0.7))
    radii = 1 - 0.6 * 0.05 ** rng.random(order)
    upper = radii[:pairs] * np.exp(1j * np.pi * 0.03 ** rng.random(pairs))
    return np.asarray(np.poly([*upper, *upper.conj(), *radii[2 * pairs :]]).real[1:])


def _least_squares(regressors: Matrix, target: Vector) -> Vector:
    regressors = np.column_stack([np.ones(len(target)), regressors])
    return np.asarray(solve_normal(regressors.T @ regressors, target @ regressors, 1e-11)[1:])


def _gains(
    a: Vector, spans: Sequence[slice], v: Matrix, z: Matrix, more: Matrix
) -> tuple[Matrix, Vector]:
    """Return the B with which the first state best follows a blend of z, and the weights of `more`
    regressors."""
    n, m, transposed = len(a), v.shape[1], companion(a).T.copy()
    lagged = np.empty((len(v), n, m))
    for span, j in product(spans, range(m)):
        lagged[span, :, j] = propagate(transposed, v[span, [j]] * np.eye(1, n), np.zeros(n))
    weights = _least_squares(np.hstack([lagged.reshape(len(v), -1), more]), blend(z, 0.5))
    return weights[: n * m].reshape(n, m), weights[n * m :]


def fit_gains(layout: Layout, theta: Vector, data: Data, v: Matrix, z: Matrix) -> None:
    """Set B, C, D and the initial states of θ so that the block follows z, given its poles."""
    n, A = layout.n, companion(theta[layout.a])
    free, direct = np.zeros((len(v), len(layout.x0), n)), v[:, : layout.D.shape[1]]
    for i, span in enumerate(data.spans[: len(layout.x0)]):
        free[span, i] = free_response(A, np.eye(1, n), span.stop - span.start)[:, 0]
    more = np.hstack([free.reshape(len(v), -1), direct])
    others = np.r_[layout.x0.ravel(), layout.D[0]]
    theta[layout.B], theta[others] = _gains(theta[layout.a], data.spans, v, z, more)
    if layout.C.size:
        regressors = np.hstack([layout.states(theta, data, v), direct])
        theta[np.hstack([layout.C, layout.D])] = [_least_squares(regressors, x) for x in z.T]


def fit_noise_gains(layout: Layout, theta: Vector, z: Matrix) -> None:
    """Set K, C, L and the noise's variances for several z, from the residuals of a long VAR."""
    lags, covariance = autoregression(z.T.copy(), min(4 * layout.n, len(z) // (5 * layout.p)))
    residuals = z - sum(np.roll(z, k, axis=0) @ lag.T for k, lag in enumerate(lags, 1))
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(layout.p))
    L, a = root / root.diagonal(), theta[layout.a]
    w = np.linalg.solve(L, residuals.T).T
    theta[layout.K] = K = _gains(a, [slice(None)], w, z, w)[0]
    states = propagate(companion(a), w @ K.T, np.zeros(layout.n))
    theta[layout.C] = [_least_squares(states, x) for x in (z - residuals).T]
    theta[layout.q], theta[layout.mixing] = root.diagonal() ** 2, L[np.tril_indices(layout.p, -1)]
