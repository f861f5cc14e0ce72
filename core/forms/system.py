"""A linear model in innovations form: what every linear family becomes once it has values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from core.arrays import Array, Matrix, Vector
from core.compiled import kernel
from core.data import Experiment
from core.forms.dynamics import Track
from core.forms.linear_gaussian.forecast import forecast
from core.forms.linear_gaussian.smoother import Matrices, best_mean
from core.forms.linear_gaussian.steady import innovations_noise
from core.signals import dot, triangle

_BLOCK = 512
# A transient this far below its peak no longer tells anything about the initial state.
_DECAYED = 1e-12


@kernel
def propagate(A: Matrix, drive: Matrix, state: Vector) -> Matrix:
    """Return the (rows, nx) states of x[t+1] = A x[t] + drive[t] from x[0] = `state`."""
    x = np.empty((len(drive) + 1, len(A)))
    for i in range(len(A)):
        x[0, i] = state[i]
    for t in range(len(drive)):
        for i in range(len(A)):
            value = drive[t, i] + dot(A[i], x[t])
            # Subnormal numbers are a hundred times slower, and a decaying state ends among them.
            x[t + 1, i] = 0.0 if abs(value) < 1e-250 else value
    return x[:-1]


def free_response(A: Matrix, C: Matrix, rows: int) -> Array:
    """Return C A^t for t < rows, as (rows, ny, nx)."""
    # Squaring A would be quicker, but loses every digit for the companion matrix of a slow plant.
    transposed, still = np.ascontiguousarray(A.T), np.zeros((rows, len(A)))
    return np.stack([propagate(transposed, still, row.copy()) for row in C], axis=1)


def fit_state(A: Matrix, C: Matrix, gap: Matrix, whiten: Matrix) -> Vector:
    """Return the x that minimises Σ ‖whiten (gap[t] - C A^t x)‖² over the rows with values."""
    n = len(A)
    if n == 0 or np.isnan(gap).all():
        return np.zeros(n)
    R, peak = np.empty((0, n + 1)), 0.0
    for start in range(0, len(gap), _BLOCK):
        part = gap[start : start + _BLOCK, :, None]
        response = free_response(A, C, len(part))
        rows = np.concatenate([response, part], axis=2)
        rows[np.isnan(part[:, :, 0])] = 0.0
        if not np.abs(rows).max() < 1e150:
            break
        R = triangle(np.vstack([R, (whiten @ rows).reshape(-1, n + 1)]))
        C, peak = response[-1] @ A, max(peak, np.abs(response).max())
        if np.abs(C).max() < _DECAYED * peak:
            break
    scale = np.linalg.norm(R[:, :n], axis=0)
    scale[scale == 0] = 1.0
    state: Vector = np.linalg.lstsq(R[:, :n] / scale, R[:, n], rcond=1e-11)[0] / scale
    return state


@dataclass(frozen=True)
class LinearSystem:
    """x' = A x + B (u - u0) + K e, y = y0 + C x + D (u - u0) + e, where e has covariance `noise`.

    The first `plant_order` states, or all, form the path from inputs to outputs.
    """

    A: Matrix
    B: Matrix
    C: Matrix
    D: Matrix
    K: Matrix
    noise: Matrix
    u0: Vector
    y0: Vector
    plant_order: int | None = None

    @cached_property
    def plant(self) -> Self:
        """The system without the states that only noise reaches."""
        n = self.plant_order
        if n is None or n == len(self.A):
            return self
        A, C = self.A[:n, :n].copy(), self.C[:, :n].copy()
        return replace(self, A=A, B=self.B[:n], C=C, K=self.K[:n], plant_order=None)

    @cached_property
    def poles(self) -> NDArray[np.complex128]:
        """The plant's poles, slowest first."""
        poles = np.linalg.eigvals(self.plant.A).astype(complex)
        return poles[np.lexsort((-poles.imag, -np.abs(poles)))]

    def response(self, z: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Return the plant's transfer function at the points z, as (points, ny, nu)."""
        plant = self.plant
        return _transfer(plant.A, plant.B, plant.C, z) + plant.D

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        plant, u = self.plant, experiment.u - self.u0
        drive, direct = u @ plant.B.T, u @ plant.D.T + self.y0
        weights = np.diag(1 / self._output_scale)
        mean, state = _respond(plant.A, drive, plant.C, direct, experiment, state, weights)
        variance = self._spread(len(experiment)) if bands else None
        return Track(mean, state, variance)

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        if np.isnan(experiment.y).any():
            return self._predict_over_gaps(experiment, horizon, state)
        u, y = experiment.u - self.u0, experiment.y - self.y0
        direct = u @ self.D.T
        drive = u @ self.B.T + (y - direct) @ self.K.T
        weights = np.diag(1 / self._output_scale)
        closed = self.A - self.K @ self.C
        mean, state = _respond(closed, drive, self.C, direct + self.y0, experiment, state, weights)
        errors, reach = experiment.y - mean, min(horizon, len(y))
        for lag, gain in enumerate(free_response(self.A, self.C, reach - 1) @ self.K, 1):
            mean[lag:] -= errors[:-lag] @ gain.T
        spread = self._spread(reach)
        return Track(mean, state, spread[np.minimum(np.arange(len(y)), reach - 1)])

    def _predict_over_gaps(
        self, experiment: Experiment, horizon: int, state: Vector | None
    ) -> Track:
        """After a missing output the state is uncertain, and the best gain is no longer K."""
        n, u, y = len(self.A), experiment.u - self.u0, experiment.y - self.y0
        silent = self.noise.diagonal() == 0
        model = Matrices(
            G=np.vstack([self.A, self.C])[None].copy(),
            noise=innovations_noise(self.K, self.noise + np.diag(silent))[None].copy(),
            drive=u @ np.vstack([self.B, self.D]).T,
            mean=np.zeros(n),
            covariance=np.zeros((n, n)),
        )
        model.mean = best_mean(model, y[: experiment.settle]) if state is None else state.copy()
        mean, variance = forecast(model, y, horizon)
        return Track(mean + self.y0, model.mean, variance * ~silent)

    @property
    def _output_scale(self) -> Vector:
        scale: Vector = np.sqrt(self.noise.diagonal())
        return np.where(scale > 0, scale, 1.0)

    def _spread(self, rows: int) -> Matrix:
        """Return the variance of each output 1, 2, ... `rows` steps after a known state."""
        variance = np.zeros((rows, len(self.C)))
        variance[:1] = self.noise.diagonal()
        values, vectors = np.linalg.eigh(self.noise)
        for kick in (self.K @ vectors * np.sqrt(np.maximum(values, 0))).T:
            states = propagate(self.A, np.zeros((rows, len(self.A))), kick.copy())
            variance[1:] += (states[:-1] @ self.C.T) ** 2
        return variance.cumsum(axis=0)


def _respond(
    A: Matrix,
    drive: Matrix,
    C: Matrix,
    direct: Matrix,
    experiment: Experiment,
    state: Vector | None,
    whiten: Matrix,
) -> tuple[Matrix, Vector]:
    """Return C x + direct for x' = A x + drive, and the initial state, given or fitted."""
    if state is None:
        head = slice(experiment.settle)
        forced = propagate(A, drive[head], np.zeros(len(A))) @ C.T + direct[head]
        state = fit_state(A, C, experiment.y[head] - forced, whiten)
    return propagate(A, drive, state) @ C.T + direct, state


def _transfer(A: Matrix, B: Matrix, C: Matrix, z: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Return C (zI - A)⁻¹ B by back substitution in the Schur form, at all z at once."""
    from scipy.linalg import matrix_balance, schur

    n = len(A)
    if n == 0:
        return np.zeros((len(z), len(C), B.shape[1]), complex)
    balanced, (scale, _) = matrix_balance(A, permute=False, separate=True)
    T, U = schur(balanced, output="complex")
    x = np.repeat((U.conj().T @ (B / scale[:, None]))[:, None, :], len(z), axis=1)
    for i in range(n - 1, -1, -1):
        x[i] += np.tensordot(T[i, i + 1 :], x[i + 1 :], 1)
        x[i] /= (z - T[i, i])[:, None]
    response: NDArray[np.complex128] = np.tensordot((C * scale) @ U, x, 1).transpose(1, 0, 2)
    return response
