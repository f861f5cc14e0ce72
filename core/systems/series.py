"""A linear model with no input, whose initial state is random."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Matrix, Vector
from core.data.records import Experiment
from core.numerics.kalman.forecast import forecast
from core.numerics.kalman.smoother import Matrices, best_mean
from core.systems.dynamics import Track
from core.systems.linear import LinearSystem


@dataclass(frozen=True)
class Series:
    """`system`, with the exact Kalman filter in place of a fitted initial state.

    The filter has states of its own: `G` is their [A; C], `noise` their [[Q, S], [S', R]], and
    they start with mean zero and `covariance`. If that is partly `diffuse`, the data place the
    mean, and the first rows have a huge variance.
    """

    system: LinearSystem
    G: Matrix
    noise: Matrix
    covariance: Matrix
    diffuse: bool = False

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        """With nothing to tell its state, a stationary series is expected at its level."""
        if state is not None or experiment.settle or self.diffuse:
            return self.system.simulate(experiment, state, bands)
        n = len(self.covariance)
        variance = (self.G[n:] @ self.covariance @ self.G[n:].T + self.noise[n:, n:]).diagonal()
        mean = np.tile(self.system.y0, (len(experiment), 1))
        return Track(mean, np.zeros(len(self.system.plant.A)), variance[None] if bands else None)

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        if state is not None:
            return self.system.predict(experiment, horizon, state)
        y, drive = experiment.y - self.system.y0, np.zeros((len(experiment), len(self.G)))
        mean, state = np.zeros(len(self.covariance)), np.zeros(len(self.system.A))
        model = Matrices(self.G[None].copy(), self.noise[None].copy(), drive, mean, self.covariance)
        if self.diffuse:
            model.mean = best_mean(model, y)
            state = self.system.predict(experiment).initial_state
        predicted, variance = forecast(model, y, horizon)
        return Track(predicted + self.system.y0, state, variance)
