"""The likelihood of each row from the Kalman filter, and new data by simulation."""

from dataclasses import replace

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.data.records import Data
from core.forms.linear_gaussian.form import LinearGaussian
from core.forms.linear_gaussian.sampling import draw_states
from core.forms.replicas import Replicas
from core.numerics.kalman.filter import filter_means
from core.numerics.kalman.smoother import Matrices, constant_gains, gains_of, smooth

# A diffuse state is given so many times the variance that the whole record leaves it. The rows that
# only tell that state are those whose density falls by a factor if it is made vaguer still.
_VAGUE, _VAGUER, _FALL = 1e7, 100.0, 3.0


class KalmanReplicas(Replicas):
    """`data` are the user's, where the form has more rows ahead of them or between them."""

    def __init__(self, form: LinearGaussian, data: Data) -> None:
        self._form, self.data, self.work = form, data, form.work()
        self._rows = np.arange(form.data.rows)[form.reported][-data.rows :]

    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector:
        found = []
        for model, part in zip(
            self._form.matrices(theta), self._form.data.experiments, strict=True
        ):
            if not model.diffuse:
                found.append(_by_row(model, part.y))
                continue
            vague = _vague(model, part.y)
            values = _by_row(vague, part.y)
            vaguer = _by_row(replace(vague, covariance=_VAGUER * vague.covariance), part.y)
            found.append(np.where(values - vaguer > np.log(_FALL), np.nan, values))
        return np.concatenate(found)[self._rows]

    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        pairs = zip(self._form.matrices(theta), self._form.data.experiments, strict=True)
        return np.concatenate([simulated(model, part.y, rng) for model, part in pairs])[self._rows]


def _by_row(model: Matrices, y: Matrix) -> Vector:
    return np.asarray(by_output(model, y).sum(axis=1))


def by_output(model: Matrices, y: Matrix) -> Matrix:
    """Return the log density of each measurement, given those before it in its row too."""
    gains, known = gains_of(model, y), ~np.isnan(y)
    white = filter_means(model.G, gains, model.drive, model.mean, y)[1]
    scales = np.where(known, gains.whiten.diagonal(axis1=1, axis2=2)[gains.slot], 1.0)
    values = np.log(np.abs(scales)) - 0.5 * (white**2 + np.log(2 * np.pi) * known)
    return np.where(np.isfinite(values), values, -np.inf)


def _vague(model: Matrices, y: Matrix) -> Matrices:
    found = smooth(model, y, variances=True)
    seen = found.precision.diagonal()
    covariance = np.diag(_VAGUE * (found.variance[0] + 1 / np.where(seen > 0, seen, 1.0)))
    return replace(model, mean=found.mean[0].copy(), covariance=covariance, diffuse=False)


def simulated(model: Matrices, y: Matrix, rng: np.random.Generator) -> Matrix:
    """Return new outputs. A diffuse state has no law but that which the measured `y` give it."""
    n, noise = len(model.mean), rng.standard_normal(model.drive.shape)
    if model.diffuse:
        first = draw_states(_vague(model, y), y, rng)[0][0].copy()
    else:
        first = model.mean + _roots(model.covariance[None])[0] @ rng.standard_normal(n)
    roots = _roots(model.noise)
    noise = noise @ roots[0].T if len(roots) == 1 else np.einsum("tij,tj->ti", roots, noise)
    gains = constant_gains(np.zeros((n, y.shape[1])), len(y))
    # With no gain, the errors against outputs of zero are minus the outputs.
    return -filter_means(model.G, gains, model.drive + noise, first, np.zeros(y.shape))[1]


def _roots(covariances: Array) -> Array:
    """They may be singular, and in any units."""
    sizes = np.sqrt(np.maximum(covariances.diagonal(axis1=1, axis2=2), 1e-300))[:, :, None]
    values, axes = np.linalg.eigh(np.nan_to_num(covariances / sizes / sizes.swapaxes(1, 2)))
    return np.asarray(sizes * axes * np.sqrt(np.maximum(values, 0.0))[:, None])
