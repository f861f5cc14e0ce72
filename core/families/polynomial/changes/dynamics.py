"""Predictions that agree row by row with the likelihood of `innovations`."""

from dataclasses import dataclass, field, replace

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.data.records import Experiment
from core.families.polynomial.changes.innovations import LEADING, MEASURED
from core.families.polynomial.changes.records import changes
from core.families.polynomial.gaps import FIRST, MEAN, gap_polynomials
from core.families.polynomial.structure import Structure, monic
from core.problem.selection import filled
from core.systems.dynamics import Track
from core.systems.linear import free_response
from core.systems.rest import AtRest, Resting


@dataclass(frozen=True)
class ChangesDynamics(Resting):
    """Under a drift nothing predicts the first measurement: it and the rows before it are not
    scored, and their variance is infinite."""

    structure: Structure = field(kw_only=True)
    theta: Vector = field(kw_only=True)

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        y, s = experiment.y[:, 0], self.structure
        first = int(np.isnan(y).argmin())
        if np.isnan(y[first]):
            return self.simulate(experiment, state, bands=True)
        if isinstance(state, AtRest):
            track = self._filtered(experiment, horizon, *state.split(len(s.b)))
        else:
            track = super().predict(experiment, horizon, state)
        if not s.orders.drifts:
            return track
        assert track.variance is not None
        variance = np.broadcast_to(track.variance, track.mean.shape).copy()
        variance[: first + 1] = np.inf
        return replace(track, variance=variance, unscored=np.maximum(track.unscored, first + 1))

    def _filtered(
        self, experiment: Experiment, horizon: int, inputs: Vector, level: Vector
    ) -> Track:
        s, theta, y = self.structure, self.theta, experiment.y[:, 0]
        record = changes(s, experiment, inputs, own=len(theta))
        trail = record.innovations(s, np.append(theta, level))[-1]
        v, variance = trail[:, -1] + trail[:, MEAN], 1 + trail[:, FIRST]
        v[record.kinds == LEADING] = 0.0
        mean = (y if record.missing is None else filled(y)) - v
        if horizon > 1:
            self._look_back(mean, variance, v, trail, record.kinds == MEASURED, horizon)
        state = np.zeros(len(self.system.A))
        return Track(mean[:, None], state, theta[s.variance] * variance[:, None])

    def _look_back(
        self,
        mean: Vector,
        variance: Vector,
        v: Vector,
        trail: Matrix,
        measured: Mask,
        horizon: int,
    ) -> None:
        """Take from one-step predictions, in place, what the last `horizon` - 1 rows told them.

        The innovation of a row moves the state by the Kalman gain (T P[0] + C - Φ)/f, where T has
        the poles of the noise's denominator Φ. Innovations are independent, so variances add.
        """
        c, phi = gap_polynomials(self.theta, self.structure.layout)
        if self.structure.orders.drifts:
            c, phi = np.append(c, 0.0), np.convolve(monic(phi), [1, -1])[1:]
        T, f = np.eye(len(c), k=1), variance.copy()
        T[:, 0] = -phi
        gains = (trail[:, FIRST : FIRST + len(c)] @ T.T + c - phi) * (measured / f)[:, None]
        responses = free_response(T, np.eye(1, len(c)), min(horizon, len(v)) - 1)[:, 0]
        for lag, response in enumerate(responses, 1):
            weights = gains[:-lag] @ response
            mean[lag:] -= weights * v[:-lag]
            variance[lag:] += weights**2 * f[:-lag]
