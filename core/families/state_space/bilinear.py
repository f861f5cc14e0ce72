"""A bilinear model with values: linear, with matrices that vary with the input."""

from dataclasses import replace
from functools import partial

import numpy as np

from core.arrays import Array, Matrix, Vector
from core.data.records import Experiment
from core.families.state_space.layout import Layout
from core.numerics.kalman.filter import filter_means
from core.numerics.kalman.forecast import forecast
from core.numerics.kalman.smoother import Matrices, best_mean, constant_gains
from core.systems.dynamics import Track
from core.systems.start_doubt import fitted_start


class Bilinear:
    """`covariance` is that with which the predictor starts."""

    def __init__(self, layout: Layout, theta: Vector, covariance: Matrix) -> None:
        self._layout, self._theta, self._covariance = layout, theta, covariance

    def _matrices(self, u: Matrix) -> Matrices:
        layout, theta = self._layout, self._theta
        v, noise = layout.regressors(theta, u), theta[layout.noise] + layout.floor
        G, drive = layout.transitions(theta, v), layout.drive(theta, v)
        return Matrices(G, noise[None], drive, np.zeros(layout.n), self._covariance)

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        n, p, model = self._layout.n, self._layout.p, self._matrices(experiment.u)
        model.covariance = np.zeros((n, n))
        if fitted := state is None:
            noise = np.diag(np.r_[np.zeros(n), _output_variances(model)])
            state = best_mean(replace(model, noise=noise[None]), experiment.y[: experiment.settle])
        assert state is not None
        model.mean, unseen = state, np.full(experiment.y.shape, np.nan)
        if bands:
            mean, variance = forecast(model, unseen)
            doubt = partial(_doubt, model, experiment, mean) if fitted else None
            return Track(mean, state, variance, doubt=doubt)
        gains = constant_gains(np.zeros((n, p)), len(unseen))
        x = filter_means(model.G, gains, model.drive, state, unseen)[0]
        return Track(np.einsum("tij,tj->ti", model.G[:, n:], x[:-1]) + model.drive[:, n:], state)

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        model = self._matrices(experiment.u)
        model.mean = best_mean(model, experiment.y[: experiment.settle]) if state is None else state
        mean, variance = forecast(model, experiment.y, horizon)
        return Track(mean, model.mean, variance)


def _output_variances(model: Matrices) -> Vector:
    variances = model.noise[0].diagonal()[len(model.mean) :]
    return np.where(variances > 0, variances, 1.0)


def _doubt(model: Matrices, experiment: Experiment, mean: Matrix) -> Array:
    weights, found = ~np.isnan(experiment.y) / _output_variances(model), np.zeros((2, *mean.shape))
    weights[experiment.settle or len(mean) :] = 0.0
    if weights.any():
        found[0] = fitted_start(model, np.eye(len(model.mean)), weights, mean.std(axis=0))[1]
    return found
