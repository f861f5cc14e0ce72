"""The likelihood of each row of a model in continuous time, and new data from it."""

from collections.abc import Iterator

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.families.continuous import innovations as k
from core.families.continuous.disturbance import disturbance
from core.families.continuous.noise import DRIFT
from core.families.continuous.records import Records
from core.forms.linear_gaussian.replicas import by_output, simulated
from core.forms.replicas import Replicas
from core.numerics.kalman.smoother import Matrices

# A walk's flat start is given this many times the variance of its output's first other noise and of
# a row's growth. That errs by its inverse.
_VAGUE = 1e9


class ContinuousReplicas(Replicas):
    """A drift goes on from its first measurement. That, and any that a dead time puts before the
    likelihood, is credited with the mean of the others, as in the criteria."""

    def __init__(self, records: Records) -> None:
        self._records, self.data = records, records.data
        self._drifting: Indices = np.flatnonzero(records.model.noises[:, DRIFT] >= 0)
        self._unused = np.hstack([np.isnan(one.y) for one in records.each]).T
        per_row = 3000 if self.data.uneven else 200
        self.work = 3e5 * len(records.each) + per_row * self.data.y.size

    def _runs(self, theta: Vector) -> Iterator[tuple[Matrix, Matrix, Matrices]]:
        """Yield each experiment's response, the errors that it leaves, and their model."""
        model = self._records.model
        for one, experiment in zip(self._records.each, self.data.experiments, strict=True):
            k.simulate(theta, (*model, *one), k.EVERY_BLOCK, response := np.empty(one.y.shape))
            yield response.T, (one.y - response).T.copy(), disturbance(theta, model, experiment)

    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector:
        found, p = [], len(self.data.outputs)
        for _, errors, noise in self._runs(theta):
            for i in self._drifting:
                size = noise.covariance[i, i] + noise.noise[0].diagonal()[i::p].sum()
                noise.mean[p + i] = np.nan_to_num(errors[np.isnan(errors[:, i]).argmin(), i])
                noise.covariance[p + i, p + i] = _VAGUE * size
            found.append(by_output(noise, errors))
        predicted, measured = self._records.predicted.T, ~np.isnan(self.data.y)
        terms = np.where(predicted, np.concatenate(found), 0.0)
        credits = (measured & ~predicted) * terms.sum() / max(predicted.sum(), 1)
        return np.asarray((terms + credits).sum(axis=1))

    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        found = []
        for response, errors, noise in self._runs(theta):
            drawn = simulated(noise, errors, rng)
            for i in self._drifting:
                first = np.isnan(errors[:, i]).argmin()
                drawn[:, i] += np.nan_to_num(errors[first, i] - drawn[first, i])
            found.append(response + drawn)
        return np.where(self._unused & ~np.isnan(self.data.y), self.data.y, np.concatenate(found))
