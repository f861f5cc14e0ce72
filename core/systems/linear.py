"""A linear model in innovations form: what every linear family becomes once it has values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from core.arrays import Array, Indices, Matrix, Vector
from core.data.delays import from_row, with_delayed_inputs
from core.data.records import Experiment
from core.numerics.compiled import inline, kernel
from core.numerics.kalman.algebra import NEGLIGIBLE, absorb, assign, product, transpose
from core.numerics.kalman.forecast import forecast
from core.numerics.kalman.smoother import Matrices, best_mean, unseen_start
from core.numerics.kalman.steady import innovations_noise
from core.numerics.signals import semidefinite_factor
from core.systems.dynamics import Track, side_by_side
from core.systems.start_doubt import fitted_start, running_noise

# The rows that are folded into a triangle at once.
_BLOCK = 32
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
            value = drive[t, i]
            for j in range(len(A)):
                value += A[i, j] * x[t, j]
            x[t + 1, i] = 0.0 if abs(value) < NEGLIGIBLE else value
    return x[:-1]


def free_response(A: Matrix, C: Matrix, rows: int) -> Array:
    """Return C A^t for t < rows, as (rows, ny, nx)."""
    # Squaring A would be quicker, but loses every digit for the companion matrix of a slow plant.
    transposed, still = np.ascontiguousarray(A.T), np.zeros((rows, len(A)))
    return np.stack([propagate(transposed, still, row.copy()) for row in C], axis=1)


@inline
def _has_decayed(response: Matrix, peaks: Vector) -> bool:
    """Whether each column is negligible beside its peak so far, which is brought up to date."""
    decayed = True
    for i in range(response.shape[0]):
        for j in range(response.shape[1]):
            peaks[j] = max(peaks[j], abs(response[i, j]))
            decayed &= abs(response[i, j]) <= _DECAYED * peaks[j]
    return decayed


@kernel
def _state_equations(A: Matrix, drive: Matrix, C: Matrix, target: Matrix) -> Matrix:
    """Return the triangle of the rows [C A^t, target[t] - C x[t]], for x' = A x + drive from rest.

    It leaves out missing values, and ends where C A^t has died out or is about to overflow.
    """
    (p, n), used = C.shape, 0
    R, rows, work = np.zeros((n + 1, n + 1)), np.empty((_BLOCK + p, n + 1)), np.empty((1, n + 1))
    response, ahead, x, peaks = C.copy(), np.empty((p, n)), np.zeros((2, n)), np.zeros(n)
    for t in range(len(target)):
        now, size = t % 2, 0.0
        for i in range(p):
            if not np.isnan(target[t, i]):
                left = target[t, i]
                for j in range(n):
                    rows[used, j] = response[i, j]
                    left, size = left - C[i, j] * x[now, j], size + abs(response[i, j])
                rows[used, n], size = left, size + abs(left)
                used += size < 1e150
        if not size < 1e150 or (_has_decayed(response, peaks) and t >= n):
            break
        if used >= _BLOCK:
            absorb(R, rows[:used], work)
            used = 0
        for i in range(n):
            value = drive[t, i]
            for j in range(n):
                value += A[i, j] * x[now, j]
            x[1 - now, i] = value
        product(ahead, response, A)
        for i in range(p):
            for j in range(n):
                response[i, j] = 0.0 if abs(ahead[i, j]) < NEGLIGIBLE else ahead[i, j]
    absorb(R, rows[:used], work)
    return R


def _fit_state(A: Matrix, drive: Matrix, C: Matrix, target: Matrix) -> Vector:
    """Return the x[0] for which C x is nearest to `target`, where x' = A x + drive."""
    R = _state_equations(A, drive, C, target)
    if len(vague := unseen_start(A, C, target)):
        R = np.vstack([R, np.pad(vague, ((0, 0), (0, 1)))])
    scale = np.sqrt(np.square(R[:, :-1]).sum(axis=0))
    scale[scale == 0] = 1.0
    state: Vector = np.linalg.lstsq(R[:, :-1] / scale, R[:, -1], rcond=1e-11)[0] / scale
    return state


@kernel
def _growth(A: Matrix, C: Matrix, kicks: Matrix, first: Vector, rows: int) -> Matrix:
    """Return `first` plus the sums of squares of C A^k `kicks` over k < t, for t < rows."""
    variance, total = np.empty((rows, len(C))), first.copy()
    states, ahead, seen = kicks.copy(), np.empty(kicks.shape), np.empty((len(C), len(C)))
    turned, peaks, t = np.empty((len(C), len(A))), np.zeros(len(A)), 0
    while t < rows:
        product(seen, C, states)
        for i in range(len(C)):
            variance[t, i] = total[i]
            for j in range(len(C)):
                total[i] += seen[i, j] ** 2
        product(ahead, A, states)
        transpose(turned, states)
        assign(states, ahead)
        t += 1
        if _has_decayed(turned, peaks):
            break
    for i in range(len(C)):
        for later in range(t, rows):
            variance[later, i] = total[i]
    return variance


def _joined(first: Track, second: Track, rows: int) -> Track:
    """Return so many `rows` of one track, which are not scored, and then another."""
    variance = None
    if first.variance is not None and second.variance is not None:
        parts = [np.broadcast_to(first.variance, first.mean.shape)[:rows]]
        variance = np.vstack([*parts, np.broadcast_to(second.variance, second.mean.shape)])
    mean, before = np.vstack([first.mean[:rows], second.mean]), ((0, 0), (rows, 0), (0, 0))
    return Track(
        mean, first.initial_state, variance, rows, lambda: np.pad(second.start_variances(), before)
    )


@dataclass(frozen=True)
class LinearSystem:
    """x' = A x + B (u - u0) + K e, y = y0 + C x + D (u - u0) + e, where e has covariance `noise`.

    The first `plant_order` states, or all, form the path from inputs to outputs. Output i sees
    input j later by `delays[i, j]` rows, which cost no states. Delays can differ between
    outputs only if each state has one output, whose number is in `owners`.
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
    delays: Indices | None = None
    owners: Indices | None = None

    @property
    def longest_delay(self) -> int:
        return 0 if self.delays is None else int(self.delays.max(initial=0))

    @property
    def input_delays(self) -> list[int]:
        """The delay of each input, on its way to the output that sees it last."""
        return [0] * len(self.u0) if self.delays is None else self.delays.max(axis=0).tolist()

    @cached_property
    def undelayed(self) -> Self:
        return replace(self, delays=None)

    @cached_property
    def plant(self) -> Self:
        """The system without the states that only noise reaches."""
        n = self.plant_order
        if n is None or n == len(self.A):
            return self
        A, C = self.A[:n, :n].copy(), self.C[:, :n].copy()
        owners = None if self.owners is None else self.owners[:n]
        return replace(self, A=A, B=self.B[:n], C=C, K=self.K[:n], plant_order=None, owners=owners)

    def _of_output(self, i: int) -> Self:
        assert self.owners is not None and self.delays is not None
        own, row = np.flatnonzero(self.owners == i), np.array([i])
        return replace(
            self,
            A=self.A[np.ix_(own, own)],
            B=self.B[own],
            C=self.C[np.ix_(row, own)],
            D=self.D[row],
            K=self.K[np.ix_(own, row)],
            noise=self.noise[np.ix_(row, row)],
            y0=self.y0[row],
            plant_order=int(np.count_nonzero(own < len(self.plant.A))),
            delays=self.delays[row],
            owners=None,
        )

    @cached_property
    def poles(self) -> NDArray[np.complex128]:
        """The plant's poles, slowest first."""
        poles = np.linalg.eigvals(self.plant.A).astype(complex)
        return poles[np.lexsort((-poles.imag, -np.abs(poles)))]

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        if self.longest_delay:
            track = self._delaying(LinearSystem.simulate, experiment, state)
            return replace(track, variance=self._spread(len(experiment)) if bands else None)
        plant, u = self.plant, experiment.u - self.u0
        drive, direct = u.dot(plant.B.T), u.dot(plant.D.T) + self.y0
        mean, start = plant._respond(plant.A, drive, direct, experiment, state)
        track = Track(mean, start, self._spread(len(experiment)) if bands else None)
        if state is not None:
            return track
        fitted, noisy = np.eye(len(self.A), len(plant.A)), slice(len(plant.A), None)
        if np.isnan(experiment.y[: experiment.settle]).all():
            # The plant is taken to rest at its operating point, but its disturbance is not.
            noisy = slice(None)
        return replace(track, doubt=partial(self.doubt, experiment, mean, fitted, noisy))

    def doubt(self, experiment: Experiment, mean: Matrix, fitted: Matrix, noisy: slice) -> Array:
        """Return a track's `doubt`, where the first state was fitted along the columns of `fitted`,
        and the noise has long been driving the `noisy` states."""
        n, variances = len(self.A), self.noise.diagonal()
        G, noise = np.vstack([self.A, self.C]), innovations_noise(self.K.copy(), self.noise.copy())
        model = Matrices(G[None].copy(), noise[None], mean[:0], np.zeros(n), np.zeros((n, n)))
        model.covariance, running = running_noise(model, noisy, len(mean))
        weights = ~np.isnan(experiment.y) / np.where(variances > 0, variances, 1.0)
        weights[experiment.settle or len(mean) :] = 0.0
        fitted = fitted[:, : None if weights.any() else 0]
        return np.array([fitted_start(model, fitted, weights, mean.std(axis=0))[1], running])

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        if self.longest_delay:
            return self._delaying(
                lambda system, part, x: system.predict(part, horizon, x), experiment, state
            )
        if np.isnan(experiment.y).any():
            return self._predict_over_gaps(experiment, horizon, state)
        u, y = experiment.u - self.u0, experiment.y
        direct = u.dot(self.D.T) + self.y0
        drive = np.hstack([u, y - direct]).dot(np.hstack([self.B, self.K]).T)
        mean, state = self._respond(self.A - self.K @ self.C, drive, direct, experiment, state)
        if (reach := min(horizon, len(y))) <= 1:
            return Track(mean, state, self.noise.diagonal()[None])
        errors = y - mean
        for lag, gain in enumerate(free_response(self.A, self.C, reach - 1) @ self.K, 1):
            mean[lag:] -= errors[:-lag].dot(gain.T)
        return Track(mean, state, self._spread(reach)[np.minimum(np.arange(len(y)), reach - 1)])

    def _delaying(
        self,
        method: Callable[[Self, Experiment, Vector | None], Track],
        experiment: Experiment,
        state: Vector | None,
    ) -> Track:
        """Return what `method` gives for the undelayed system on the delayed inputs.

        Before a known start, or one that no measurement tells of, the inputs were u0. Otherwise
        they are the experiment's `before`, or else unknown: then the first row's stand in, the rows
        that they reach are not scored, and the state is fitted anew after those.
        """
        if self.owners is not None:
            return self._by_output(method, experiment, state, self.owners)
        run, delays, lost = partial(method, self.undelayed), self.input_delays, self.longest_delay
        if state is not None or np.isnan(experiment.y[: experiment.settle]).all():
            return run(with_delayed_inputs(experiment, delays, self.u0), state)
        whole = with_delayed_inputs(experiment, delays, experiment.inputs_at_rest)
        if experiment.before is not None:
            return run(whole, None)
        later, unscored = from_row(whole, lost), lost
        if experiment.settle and experiment.settle < 2 * lost:
            # Too few `settle` rows are left to tell the state, so later ones are spent on it.
            later = replace(later, settle=min(experiment.settle, lost))
            unscored += min(experiment.settle, lost)
        if np.isnan(later.y[: later.settle]).all():
            return replace(run(whole, None), unscored=0 if np.isnan(later.y).all() else lost)
        second, first = run(later, None), replace(whole, u=whole.u[:lost], y=whole.y[:lost])
        if np.isnan(first.y).all():
            first = whole
        return replace(_joined(run(first, None), second, lost), unscored=unscored)

    def _by_output(
        self,
        method: Callable[[Self, Experiment, Vector | None], Track],
        experiment: Experiment,
        state: Vector | None,
        owners: Indices,
    ) -> Track:
        tracks = []
        for i in range(len(self.C)):
            own = None if state is None else state[owners[: len(state)] == i]
            tracks.append(method(self._of_output(i), experiment.of_output(i), own))
        track = side_by_side(tracks)
        found = np.empty(len(track.initial_state))
        found[np.argsort(owners[: len(found)], kind="stable")] = track.initial_state
        return replace(track, initial_state=found)

    def _respond(
        self, A: Matrix, drive: Matrix, direct: Matrix, experiment: Experiment, state: Vector | None
    ) -> tuple[Matrix, Vector]:
        """Return C x + direct for x' = A x + drive, and the initial state, given or fitted."""
        if state is None:
            head, scale = slice(experiment.settle), np.sqrt(self.noise.diagonal())
            scale = np.where(scale > 0, scale, 1.0)
            target = (experiment.y[head] - direct[head]) / scale
            state = _fit_state(A, drive, np.divide(self.C, scale[:, None], order="C"), target)
        return propagate(A, drive, state).dot(self.C.T) + direct, state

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

    def _spread(self, rows: int) -> Matrix:
        """Return the variance of each output 1, 2, ... `rows` steps after a known state."""
        kicks = self.K @ semidefinite_factor(self.noise.copy(), 0.0)
        return _growth(self.A, self.C, kicks, self.noise.diagonal().copy(), rows)
