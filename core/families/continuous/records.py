"""A model's experiments as the kernels take them, and the likelihood's sums over all of them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from core.arrays import Array, Indices, Mask, Matrix, Vector
from core.data.records import Data, Experiment
from core.families.continuous import innovations as k
from core.families.continuous.innovations import Model, Packed, Record
from core.families.continuous.noise import DRIFT, whiten
from core.numerics.signals import solve_normal

_EVEN, _NO_TRAIL = np.empty(0), np.empty((0, 0))


def record(
    experiment: Experiment,
    places: tuple[int, int, int],
    first_rows: Sequence[int] | Indices,
    point: Vector,
    before: Vector | None,
) -> Record:
    """`places` begin the plan. Outputs before their `first_rows` count as missing."""
    levels = np.empty((len(point), 2))
    levels[:, 0], levels[:, 1] = point, np.nan if before is None else before
    y, times = experiment.y.T.copy(), _EVEN if experiment.times is None else experiment.times
    for signal, first in zip(y, first_rows, strict=True):
        signal[:first] = np.nan
    plan = np.array([*places, *first_rows], np.int64)
    return Record(plan, levels, times, np.ascontiguousarray(experiment.u.T), y)


def rows_within(experiment: Experiment, sample_time: float, durations: Vector) -> Indices:
    """Return the number of rows that come sooner than each duration after the first."""
    if experiment.times is not None:
        return np.searchsorted(experiment.times, durations)
    return np.minimum(np.ceil(durations / sample_time - 1e-9), len(experiment)).astype(np.int64)


def predicted(model: Model, one: Record) -> Mask:
    """Mark the values that have an innovation: all that are measured, but a drift's first."""
    found = ~np.isnan(one.y)
    for own in (found[i] for i in np.flatnonzero(model.noises[:, DRIFT] >= 0)):
        own[own.argmax()] = False
    return found


def with_white_noise(model: Model) -> Model:
    return model._replace(noises=np.full(model.noises.shape, -1, np.int64))


def slopes_of(theta: Vector, packed: Packed, entries: Indices) -> tuple[Array, Matrix]:
    """Return the results of `innovations.slopes` for one experiment."""
    shape = len(entries), *packed[-1].shape
    J, by_scale = np.empty(shape), np.empty(shape[:2])
    k.slopes(theta, packed, entries, J, by_scale)
    return J, by_scale


class Records:
    """Signals are (outputs, rows), with the experiments end to end. `own` has for each experiment
    a mask of the entries of θ that it depends on."""

    def __init__(self, model: Model, data: Data, each: Sequence[Record], own: Mask) -> None:
        self.model, self.data, self.each, self._own = model, data, each, own
        self._packed: list[Packed] = [(*model, *one) for one in each]

    def with_white_noise(self) -> "Records":
        return Records(with_white_noise(self.model), self.data, self.each, self._own)

    @cached_property
    def predicted(self) -> Mask:
        return np.hstack([predicted(self.model, one) for one in self.each])

    @cached_property
    def counts(self) -> Indices:
        return np.asarray(self.predicted.sum(axis=1))

    def innovations(self, theta: Vector) -> tuple[Matrix, Vector]:
        """Return the standardised innovations, and each output's Σ log of their variances."""
        parts = []
        for packed in self._packed:
            out, log_scales = np.empty(packed[-1].shape), np.empty(len(packed[-1]))
            k.innovations(theta, packed, out, log_scales)
            parts.append((out, log_scales))
        if len(parts) == 1:
            return parts[0]
        return np.hstack([out for out, _ in parts]), np.sum([own for _, own in parts], axis=0)

    def slopes(self, theta: Vector, entries: Indices) -> tuple[Array, Matrix]:
        """Return those of both, with a first axis for the `entries`."""
        if len(self.each) == 1:
            return slopes_of(theta, self._packed[0], entries)
        shape = len(entries), len(self.data.outputs)
        J, by_scale = np.zeros((*shape, self.data.rows)), np.zeros(shape)
        for packed, own, span in zip(self._packed, self._own, self.data.spans, strict=True):
            used = np.flatnonzero(own[entries])
            J[used, :, span], scales = slopes_of(theta, packed, entries[used])
            by_scale[used] += scales
        return J, by_scale

    def weighed(self, theta: Vector) -> tuple[float, Vector]:
        """Return -2 log-likelihood less a constant, or inf, and the variances that minimise it."""
        white, log_scales = self.innovations(theta)
        squares = np.einsum("it,it->i", white, white) + self._rounding
        value = float(self.counts @ np.log(squares) + log_scales.sum())
        return value if value < np.inf else np.inf, squares / np.maximum(self.counts, 1)

    def deviance(self, theta: Vector) -> float:
        return self.weighed(theta)[0]

    @cached_property
    def _rounding(self) -> Vector:
        return 1e-20 * self.data.rows * np.square(self.data.output_moments[1])

    def log_information(self, theta: Vector) -> float:
        """Return log det of the information on each output's level and on a factor of its response,
        for innovations of unit variance. A drift's level has that of its first measurement."""
        grams = np.zeros((len(self.data.outputs), 2, 2))
        for packed, one in zip(self._packed, self.each, strict=True):
            k.simulate(theta, packed, k.EVERY_BLOCK, response := np.empty(one.y.shape))
            response -= self.data.output_moments[0][:, None]
            for gram, places, y, own in zip(grams, self.model.noises, one.y, response, strict=True):
                signals = np.array([np.ones(len(y)), own])
                for signal in signals:
                    whiten(theta, places, self.model.sample_time, one.times, y, signal, _NO_TRAIL)
                gram += signals @ signals.T
        grams[self.model.noises[:, DRIFT] >= 0, 0, 0] = 1.0
        grams[:, 1, 1] += self._rounding + 1e-12 * grams[:, 1, 1]
        return float(np.linalg.slogdet(grams)[1].sum())

    def solved(self, theta: Vector, entries: Indices) -> Vector:
        """Return θ with the least-squares values of `entries`, in which the outputs are linear."""
        white, J = self.innovations(theta)[0], self.slopes(theta, entries)[0]
        if len(white) > 1:
            weights = 1 / self.data.output_moments[1][:, None]
            white, J = white * weights, J * weights
        theta, J = theta.copy(), J.reshape(len(entries), white.size)
        theta[entries] -= regress(J, white.ravel())
        return theta


def regress(regressors: Matrix, target: Vector) -> Vector:
    """Return the weights of the rows of `regressors`; zero for one that earlier ones mimic."""
    weights = solve_normal(regressors @ regressors.T, regressors @ target, 1e-11)
    return weights if np.isfinite(weights).all() else np.zeros(len(weights))
